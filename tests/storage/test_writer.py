"""What is written, and that nothing is lost whatever happens meanwhile."""

import errno
import os
import signal
import stat

import numpy as np
import onnx
import pytest
from support import assert_close, cli, dense, python, refused, run, save, weights

import onnxlink
from onnxlink.api.model import artifact_of
from onnxlink.storage import copier, layout, writer

ROWS = weights(9, 2, 32)
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses fork, signals or limits")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def product(*seeds):
    result = ROWS
    for seed in seeds:
        result = result @ weights(seed, 32, 32)
    return {"y": result}


@pytest.mark.parametrize(
    ("location", "flags", "files"),
    [
        (None, [], 1),
        ("w.bin", [], 2),
        (None, ["--external-data"], 2),
        ("w.bin", ["--no-external-data"], 1),
    ],
)
def test_one_file_or_two_with_the_same_bytes_every_time(location, flags, files, here):
    first, second = save(dense(0), here / "a.onnx", location), save(dense(1), here / "b.onnx")
    for folder in ("one", "two"):
        (here / folder).mkdir()
        done = python("-m", "onnxlink", "chain", first, second, "-o", f"{folder}/out.onnx", *flags)
        assert done.returncode == 0, done.stderr
    assert contents(here / "one") == contents(here / "two")
    assert sorted(os.listdir("one")) == ["out.onnx", "out.onnx.data"][:files]
    assert_close(run("one/out.onnx", x=ROWS), product(0, 1), 1e-4)


def test_what_does_not_fit_one_file_gets_two_or_is_refused(here, monkeypatch):
    monkeypatch.setattr(layout, "MAX_MESSAGE_SIZE", 8000)
    model = onnxlink.chain(dense(0), dense(1))
    with refused("2 GB", "external data"):
        model.save("out.onnx", external_data=False)
    model.save("out.onnx")
    assert sorted(os.listdir()) == ["out.onnx", "out.onnx.data"]


def test_tensors_start_on_a_page(here):
    onnxlink.chain(dense(0, width=601), dense(1, width=601)).save("out.onnx", external_data=True)
    tensors = onnx.load("out.onnx", load_external_data=False).graph.initializer
    offsets = [
        int(entry.value) for t in tensors for entry in t.external_data if entry.key == "offset"
    ]
    assert offsets == [0, 23 * 65536]


@pytest.mark.parametrize("kernel", ["absent", "refusing", "idle"])
def test_the_buffer_takes_over_where_the_kernel_does_not_copy(kernel, here, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "cross-device")

    model = onnxlink.chain(save(dense(0), here / "a.onnx"), save(dense(1), here / "b.onnx"))
    monkeypatch.setattr(copier, "_BUFFER", 1000)
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    if kernel != "absent":
        monkeypatch.setattr(
            os, "copy_file_range", refuse if kernel == "refusing" else lambda *_: 0, False
        )
    model.save("out.onnx")
    assert onnx.load("out.onnx") == model.to_proto()


def test_the_output_may_be_an_input_again_and_again(here):
    save(dense(0), here / "m.onnx", "m.onnx.data").chmod(0o600)
    for seeds in ([0, 1], [0, 1, 2]):
        cli("chain", "m.onnx", save(dense(seeds[-1]), here / "next.onnx"), "-o", "m.onnx")
        assert_close(run("m.onnx", x=ROWS), product(*seeds), 1e-3)
        assert [stat.S_IMODE(path.stat().st_mode) for path in here.glob("m.*")] == [0o600] * 2


def test_data_that_another_input_needs_is_neither_overwritten_nor_removed(here):
    save(dense(0), here / "m.onnx", "m.onnx.data")
    (here / "twin.onnx").write_bytes((here / "m.onnx").read_bytes())
    cli("link", "m.onnx", "twin.onnx", "--share", "x", "--output", "m.y", "-o", "m.onnx")
    for path in ("m.onnx", "twin.onnx"):
        assert_close(run(path, x=ROWS), product(0))


def test_a_file_that_only_has_the_data_files_name_is_left_alone(here):
    (here / "out.onnx.data").write_text("someone's")
    onnxlink.chain(dense(0)).save("out.onnx", external_data=True)
    assert (here / "out.onnx.data").read_text() == "someone's"
    assert_close(run("out.onnx", x=ROWS), product(0))


@pytest.mark.parametrize("name", ["m.onnx", "w.bin"])
@pytest.mark.parametrize("change", ["rewritten", "removed"])
def test_a_source_that_changed_since_loading_is_an_error(name, change, here):
    model = onnxlink.load(save(dense(0), here / "m.onnx", "w.bin"))
    before = os.stat(name)
    if change == "removed":
        os.remove(name)
    while change == "rewritten" and os.stat(name).st_ctime_ns == before.st_ctime_ns:
        (here / name).write_bytes(bytes(before.st_size))
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    for use in (lambda: model.save("out.onnx"), model.to_proto):
        with refused(name, "changed"):
            use()
    assert not list(here.glob("*out*"))


@pytest.mark.parametrize("spelling", ["m.onnx.data", "./sub/../m.onnx.data", "door/m.onnx.data"])
def test_an_output_may_not_replace_the_data_of_its_source(spelling, here):
    save(dense(0), here / "m.onnx", "m.onnx.data")
    (here / "sub").mkdir()
    (here / "door").symlink_to(".")
    result = cli("convert", "m.onnx", "--opset", 19, "-o", spelling, code=1)
    assert "the data of the source m.onnx" in result.stderr
    assert_close(run("m.onnx", x=ROWS), product(0))


@pytest.mark.parametrize(
    "flags",
    [
        "-o out.mmd --diagram out.mmd",
        "-o out.onnx --diagram w.mmd",
        "-o out.onnx --data-file out.mmd --diagram out.mmd",
        "--dry-run --diagram w.mmd",
    ],
)
def test_a_diagram_may_not_replace_a_model_or_its_data(flags, here):
    save(dense(0), here / "m.onnx", "w.mmd")
    before = contents(here)
    assert "Choose another name" in cli("chain", "m.onnx", *flags.split(), code=1).stderr
    assert contents(here) == before


def test_private_weights_stay_private_when_their_model_is_replaced(here):
    save(dense(0), here / "m.onnx", "m.onnx.data").chmod(0o644)
    os.chmod("m.onnx.data", 0o600)
    onnxlink.convert("m.onnx", 19).save("m.onnx")
    assert [stat.S_IMODE(path.stat().st_mode) for path in here.glob("*.data")] == [0o600]


def test_a_mount_that_refuses_chmod_and_hard_links(replacing, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    for name in ("chmod", "fchmod", "link"):
        monkeypatch.setattr(os, name, refuse)
    replacing.save("m.onnx", external_data="m.onnx.data")
    assert sorted(os.listdir()) == ["b.onnx", "m.onnx", "m.onnx.data"]
    assert_close(run("m.onnx", x=ROWS), product(0, 1), 1e-4)


def test_the_staged_files_run_and_are_the_ones_committed(replacing):
    with writer.staged(artifact_of(replacing).skeleton, "m.onnx") as staged:
        assert_close(run(staged.path, x=ROWS), product(0, 1), 1e-4)
        assert_close(run("m.onnx", x=ROWS), product(0))
        inodes = {path.name: path.stat().st_ino for path in staged.path.parent.iterdir()}
    assert {path.name: path.stat().st_ino for path in staged.targets} == inodes


def test_staged_files_are_dropped_if_the_block_fails(replacing, here):
    before = contents(here)
    with pytest.raises(KeyError), writer.staged(artifact_of(replacing).skeleton, "m.onnx"):
        raise KeyError
    assert contents(here) == before


def test_bad_output_paths(here):
    for path, cause in [("nowhere/out.onnx", "does not exist"), (here, "folder")]:
        with refused("Cannot write", cause):
            onnxlink.chain(dense(0)).save(path)


@pytest.fixture
def replacing(here):
    """An old model with its data, and a new one to write over it."""
    save(dense(0), here / "m.onnx", "m.onnx.data")
    return onnxlink.chain("m.onnx", save(dense(1), here / "b.onnx"))


# Stops before the Nth line of the writer or its staging, for every N, in a child of its own each time.
STOP_AT_EVERY_LINE = """
import itertools, os, shutil, signal, sys, onnxlink

def save_until(limit, stop):
    lines = itertools.count()
    def trace(frame, event, _):
        if frame.f_code.co_filename.endswith(("writer.py", "staging.py")):
            if event == "line" and next(lines) == limit:
                stop()
            return trace
    model = onnxlink.chain("b.onnx", "m.onnx")
    sys.settrace(trace)
    model.save("m.onnx", external_data=sys.argv[2] or None)

def interrupt():
    raise KeyboardInterrupt

stop = {"kill": lambda: os.kill(os.getpid(), signal.SIGKILL), "interrupt": interrupt}[sys.argv[1]]
onnxlink.chain("start/m.onnx", "start/b.onnx")
for limit in itertools.count():
    shutil.copytree("start", str(limit))
    if not os.fork():
        os.chdir(str(limit))
        try:
            save_until(limit, stop)
        except KeyboardInterrupt:
            pass
        else:
            os._exit(0)
        os._exit(1)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.exhaustive
@posix_only
@pytest.mark.parametrize("stop", ["kill", "interrupt"])
@pytest.mark.parametrize("data_name", ["", "m.onnx.data"])
def test_at_every_instant_the_path_holds_the_old_model_or_the_new(stop, data_name, here):
    save(dense(0), here / "start" / "m.onnx", "m.onnx.data")
    save(dense(1), here / "start" / "b.onnx")
    done = python("-c", STOP_AT_EVERY_LINE, stop, data_name)
    assert done.returncode == 0, done.stderr
    outcomes = set()
    for folder in here.glob("[0-9]*"):
        # A kill can leave the data with a second hard link, which onnx.load refuses.
        path = folder / "m.onnx"
        model = onnxlink.load(path).to_proto() if stop == "kill" else onnx.load(path)
        stored = [tensor.raw_data for tensor in model.graph.initializer]
        assert stored == [weights(seed, 32, 32).tobytes() for seed in (1, 0)[-len(stored) :]]
        outcomes.add(len(stored))
        if stop == "interrupt":
            assert not list(folder.glob(".*"))
            assert len(stored) == 2 or contents(folder) == contents(here / "start")
    assert outcomes == {1, 2}


@posix_only
def test_a_full_disk_leaves_everything_as_it_was(replacing, here):
    import resource

    before, limits = contents(here), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, limits[1]))
    try:
        with refused("Cannot write m.onnx", "too large"):
            replacing.save("m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(here) == before


@posix_only
@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_a_terminal_gets_a_progress_bar_for_a_long_copy(flags, here):
    import subprocess
    import sys

    save(dense(0, width=4200), here / "m.onnx")
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "onnxlink", "inline", "m.onnx", "-o", "out.onnx", *flags]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True
    )
    os.write(terminal, b"end")
    assert (b"writing" in os.read(screen, 65536)) == (not flags)
    assert b"writing" not in done.stdout
    os.close(terminal)
    os.close(screen)


@pytest.mark.parametrize("backup", ["backup.onnx", "m.onnx.bak", "backup.textproto"])
def test_a_copy_of_the_model_keeps_its_weights_however_often_that_is_rewritten(backup, here):
    save(dense(0), here / "m.onnx", "m.onnx.data")
    onnx.save(onnx.load("m.onnx", load_external_data=False), backup)
    for seed in (1, 2, 3):
        onnxlink.chain(dense(seed)).save("m.onnx", external_data=True)
        assert sorted(os.listdir()) == sorted([backup, "m.onnx", "m.onnx.1.data", "m.onnx.data"])
        assert_close(run("m.onnx", x=ROWS), product(seed))
    assert_close(run(onnx.load(backup), x=ROWS), product(0))


def test_no_output_replaces_the_data_of_a_neighbour(here):
    save(dense(0), here / "other.onnx", "w.bin")
    for path, data in [("w.bin", None), ("out.onnx", "w.bin")]:
        with refused("the data of other.onnx"):
            onnxlink.chain(dense(1)).save(path, external_data=data)
    assert_close(run("other.onnx", x=ROWS), product(0))


@posix_only
def test_a_link_to_the_model_follows_it(replacing, here):
    (here / "latest.onnx").symlink_to("m.onnx")
    replacing.save("m.onnx")
    assert sorted(os.listdir()) == ["b.onnx", "latest.onnx", "m.onnx", "m.onnx.data"]
    assert_close(run("latest.onnx", x=ROWS), product(0, 1), 1e-4)


@posix_only
def test_new_files_reach_the_disk_before_they_replace_a_model(replacing, monkeypatch):
    synced, sync, replace = set(), os.fsync, os.replace

    def checked_replace(source, target):
        assert os.stat(source).st_ino in synced or str(target) == "new.onnx"
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), sync(file)))
    monkeypatch.setattr(os, "replace", checked_replace)
    replacing.save("new.onnx", external_data=False)
    assert not synced
    replacing.save("m.onnx")
    assert os.stat(".").st_ino in synced


def test_old_files_that_cannot_be_put_back_are_not_deleted(replacing, here, monkeypatch):
    old, replace, calls = (here / "m.onnx").read_bytes(), os.replace, iter(range(2, -9, -1))

    def failing_from_the_third(source, target):
        if next(calls) <= 0:
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing_from_the_third)
    with refused("The old files are in .onnxlink-"):
        replacing.save("m.onnx")
    assert old in [path.read_bytes() for path in here.glob(".onnxlink-*/*")]


@posix_only
@pytest.mark.parametrize("private", ["m.onnx", "m.onnx.data", "w.npy"])
def test_nothing_is_more_readable_than_what_it_was_made_of(private, here):
    save(dense(0), here / "m.onnx", "m.onnx.data")
    np.save("w.npy", weights(1, 32, 32))
    os.chmod(private, 0o600)
    cli("edit", "m.onnx", "--bind", "w=w.npy", "-o", "out.onnx", "--diagram", "out.mmd")
    assert [stat.S_IMODE(path.stat().st_mode) for path in here.glob("out.*")] == [0o600] * 3
