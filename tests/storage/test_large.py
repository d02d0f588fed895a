"""Models past protobuf's limit of 2 GB."""

import numpy as np
import onnx
import pytest
from support import assert_close, parse, python, run, save

from onnxlink import compose, inliner

ROWS, WIDTH = 280_000, 1000  # 1.12 GB of floats
LINK_AND_PRINT_PEAK = r"""
import re, onnxlink
p = onnxlink.Pipeline()
a = p.add("a", "a.onnx")
p.add("b", "b.onnx", {"i": a["j"], "x": a["y"]})
p.build().save("out.onnx")
print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
"""


def lookup(step):
    """Adds a row of a table in which no two rows are equal, and picks the next row."""
    text = (
        f"g (int64[N] i, float[N, {WIDTH}] x) => (int64[N] j, float[N, {WIDTH}] y) <int64 one = "
        f"{{1}}>"
        " { row = Gather(table, i) y = Add(x, row) j = Sub(i, one) }"
    )
    model = parse(text)
    table = np.arange(ROWS, dtype=np.float32)[:, None] * step + np.arange(WIDTH, dtype=np.float32)
    model.graph.initializer.add(
        name="table", data_type=1, dims=table.shape
    ).raw_data = table.tobytes()
    return model


@pytest.mark.large
def test_a_result_over_2_gb_runs_and_matches_its_parts(here):
    paths = [save(lookup(step), here / name) for step, name in [(1, "a.onnx"), (2, "b.onnx")]]
    done = python("-c", LINK_AND_PRINT_PEAK)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 150_000  # kB
    assert (here / "out.onnx.data").stat().st_size > 2**31

    feeds = {"i": np.array([1, ROWS - 1]), "x": np.zeros((2, WIDTH), np.float32)}
    first = run(paths[0], feeds)
    assert_close(run("out.onnx", feeds), run(paths[1], i=first["j"], x=first["y"]), 0)
    for path in here.iterdir():
        path.unlink()


@pytest.mark.large
def test_the_drop_in_functions_take_protos_over_2_gb():
    merged = compose.merge_models(lookup(1), lookup(2), [("j", "i"), ("y", "x")], prefix2="b_")
    merged = inliner.inline_local_functions(merged)
    merged = compose.expand_out_dim(compose.add_prefix(merged, "p_", inplace=True), 0)
    tables = [t for t in merged.graph.initializer if t.name.endswith("table")]
    last = [onnx.numpy_helper.to_array(table)[-1, 0] for table in tables]
    assert last == [ROWS - 1, 2 * (ROWS - 1)]
