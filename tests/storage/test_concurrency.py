"""Other processes and threads, which make models or write the same output."""

import itertools
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from unittest import mock

import onnx
import pytest
from support import X, assert_close, dense, function, parse, python, run, save, weights

import onnxlink
from storage.test_writer import ROWS, posix_only, product

# Both children start from the same state, as two workers of a pool do.
FORKED_WORKERS = """
import os, pathlib, pickle, onnxlink
onnxlink.inline("0.onnx")
for name in "01":
    if not os.fork():
        pathlib.Path(name).write_bytes(pickle.dumps(onnxlink.inline(f"{name}.onnx")))
        os._exit(0)
    os.wait()
"""


@posix_only
def test_models_made_in_other_processes_keep_their_own_weights(here):
    for seed in (0, 1):
        save(dense(seed), here / f"{seed}.onnx")
    done = python("-c", FORKED_WORKERS)
    assert done.returncode == 0, done.stderr
    first, second = (pickle.loads((here / name).read_bytes()) for name in "01")
    linked = onnxlink.chain(first, second, dense(2))
    assert_close(run(linked, x=ROWS), product(0, 1, 2), 1e-3)


@posix_only
@pytest.mark.parametrize("external_data", [True, "w.bin"])
@pytest.mark.parametrize("is_replacing", [False, True])
def test_two_writers_of_one_output_leave_one_whole_model(external_data, is_replacing, here):
    """A rival saves just before our first call to the file system, then our second, and so on."""
    models = [onnxlink.chain(dense(seed)) for seed in range(3)]

    def try_to_save(seed):
        with suppress(onnxlink.LinkError):
            models[seed].save(path, external_data=external_data)
            return seed

    def interrupted(real):
        def call(*arguments, **options):
            if next(calls) == turn:
                rivals.append(pool.submit(try_to_save, 1))
                wait(rivals, timeout=0.03)  # it may be waiting for our lock
            return real(*arguments, **options)

        return call

    hooked = ("lstat", "open", "link", "replace", "unlink")
    hooks = {name: interrupted(getattr(os, name)) for name in hooked}
    with ThreadPoolExecutor(1) as pool:
        for turn in itertools.count():
            path, calls, rivals = here / str(turn) / "out.onnx", itertools.count(), []
            path.parent.mkdir()
            if is_replacing:
                try_to_save(2)
            with mock.patch.multiple(os, **hooks):
                ours = try_to_save(0)
            if not rivals:
                break
            succeeded = {ours, rivals[0].result()} - {None}
            [stored] = onnx.load(path).graph.initializer
            assert stored.raw_data in [weights(seed, 32, 32).tobytes() for seed in succeeded]
            assert len(os.listdir(path.parent)) == 2
    assert turn > 5


def test_converting_in_threads_leaves_the_recursion_limit_alone():
    bodies = [f"local.F{i + 1}(p)" for i in range(90)] + ["Neg(p)"]
    functions = [function(f"F{i} (p) => (q) {{ q = {body} }}") for i, body in enumerate(bodies)]
    model = parse("g (float[N] x) => (float[N] y) { y = local.F0(x) }" + "".join(functions))
    with mock.patch.object(sys, "setrecursionlimit") as set_limit, ThreadPoolExecutor(2) as pool:
        results = list(pool.map(onnxlink.convert, [model] * 2, [19] * 2))
    set_limit.assert_not_called()
    assert_close(run(onnxlink.inline(results[-1]), x=X)["y"], -X)
