"""What a compiler for a device needs of a result: static sizes and quantized operators."""

import numpy as np

import onnxlink
from faults.helpers import assert_same, parse, proto, run
from faults.samples import assert_still_quantized, made, qdq


def test_a_static_model_stays_static_below_opset_11():
    grid = parse("""g (float[N] x) => (float[N] y) <float zero = {0}, float one = {1}, int64 first = {0}> {
        s = Shape(x)  n = Gather(s, first)  f = Cast<to=1>(n)  r = Range(zero, f, one)  y = Add(x, r) }""")
    old = proto(onnxlink.convert(onnxlink.edit(grid, fix={"N": 5}), 10))
    assert_same(run(old, {"x": np.zeros(5, np.float32)}), {"y": np.arange(5)})
    assert "NonZero" not in [node.op_type for node in old.graph.node]


def test_a_split_after_a_scope_keeps_the_next_operator_quantized():
    model = qdq({"a": ("Conv", ["in"]), "b": ("Conv", ["a"])})
    assert_still_quantized(made(lambda: onnxlink.split(model, after="/a")))
