"""onnxruntime folds a Shape on what onnx infers. Where that is wrong, results state the truth."""

import numpy as np
import onnx
import pytest
from support import function, operators, parse, run

import onnxlink
from onnxlink import compose

# 10 * 0.7 is 7 in onnxruntime, and 6 for onnx's inference.
COUNT = """k = Constant<value_floats=[1.0, 1.0, 0.7]>()  v = Resize(x, , k)
    s = Shape(v)  y = Cast<to=1>(s)"""
HEADER = "count (float[1, 1, n] x) => (float[3] y)"
SOURCES = {
    "graph": f"{HEADER} {{ {COUNT} }}",
    "function": f"{HEADER} {{ y = local.F(x) }}" + function(f"F (x) => (y) {{ {COUNT} }}"),
    "branch": f"""{HEADER} <bool yes = {{1}}> {{ y = If(yes) <
        then_branch = a () => (float[3] t) {{ {COUNT.replace("y =", "t =")} }},
        else_branch = b () => (float[3] e) {{ e = Constant<value_floats=[0.0, 0.0, 0.0]>() }}> }}""",
}
TEN = parse("ten (float[1, 1, 10] u) => (float[1, 1, 10] w) { w = Neg(u) }")
WAYS = {
    "chain": lambda source: onnxlink.chain(TEN, source),
    "merge": lambda source: compose.merge_models(TEN, source, [("w", "x")]),
    "fix": lambda source: onnxlink.edit(source, fix={"n": 10}, rename={"x": "u"}),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("text", SOURCES.values(), ids=SOURCES)
def test_a_size_that_becomes_fixed_keeps_its_true_value(text, way, optimize):
    ten = np.ones((1, 1, 10), np.float32)
    assert run(parse(text), x=ten)["y"].tolist() == [1, 1, 7]
    assert run(way(parse(text)), u=ten, optimize=optimize)["y"].tolist() == [1, 1, 7]


def test_a_size_is_stated_once():
    once = onnxlink.chain(TEN, parse(SOURCES["graph"])).to_proto()
    twice = onnxlink.chain(once, onnxlink.op("Abs")).to_proto()
    assert operators(once).count("Reshape") == operators(twice).count("Reshape") == 1
    onnx.checker.check_model(twice, full_check=True)


@pytest.mark.parametrize("optimize", [False, True])
def test_an_output_that_onnx_declared_follows_the_stated_size(optimize):
    shrink = parse("""shrink (float[1, 1, 10] x) => (float[1, 1, 6] y) {
        k = Constant<value_floats=[1.0, 1.0, 0.7]>()  v = Resize(x, , k)  y = Relu(v) }""")
    result = onnxlink.chain(TEN, shrink).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert run(result, u=np.ones((1, 1, 10), np.float32), optimize=optimize)["y"].shape == (1, 1, 7)


# 5 elements by the specification, and 4 in onnxruntime.
POOL = 'v = MaxPool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[3], strides=[2]>(x)'


def test_a_size_on_which_runtimes_differ_is_left_to_each():
    pool = parse(f"pool (float[1, 1, 10] x) => (float[1, 1, 5] y) {{ {POOL}  y = Relu(v) }}")
    merged = compose.merge_models(TEN, pool, [("w", "x")], reconcile=True)
    assert operators(merged) == ["Neg", "MaxPool", "Relu"]


def test_such_a_size_is_stated_where_a_shape_would_be_folded():
    pool = parse(f"{HEADER} {{ {POOL}  s = Shape(v)  y = Cast<to=1>(s) }}")
    linked, ten = onnxlink.chain(TEN, pool), np.ones((1, 1, 10), np.float32)
    assert run(linked, u=ten, optimize=True)["y"].tolist() == run(pool, x=ten)["y"].tolist()
