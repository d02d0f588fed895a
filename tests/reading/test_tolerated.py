"""What onnxruntime overlooks in a source must not come to matter in a result."""

import numpy as np
import onnx
import pytest
from lowering.runtime_cases import CASES
from support import X, checked, function, names, parse, refused, run, session, unary

import onnxlink
from onnxlink import compose, inliner
from reading.tools import assert_runs_as, normal

SIGNATURE = "net (float[N] x) => (float[N] y)"
INLINERS = {"inline": onnxlink.inline, "inliner": inliner.inline_local_functions}
YES = np.array(True)


@pytest.mark.parametrize("inline", INLINERS.values(), ids=INLINERS)
@pytest.mark.parametrize("declared", ["float[2]", "double[3]", "float[1,3]", "seq(float[3])"])
@pytest.mark.parametrize("in_branch", [False, True])
def test_the_value_info_of_a_function_may_describe_another_call(inline, declared, in_branch):
    scaled = function(f"""Scaled (p) => (q) <{declared} t> {{
        t = Neg(p)  n = Shape(t)  f = CastLike(n, t)  q = Mul(t, f) }}""")
    call = "y = local.Scaled(x)"
    if in_branch:
        call = """y = If(c) <then_branch = a () => (float[N] u) { u = local.Scaled(x) },
            else_branch = b () => (float[N] v) { v = Abs(x) }>"""
    model = parse(f"net (float[N] x, bool c) => (float[N] y) {{ {call} }}" + scaled)
    x = np.float32([1, 2, 3, 4, 5])
    for each in (model, checked(inline(model))):
        assert_runs_as(each, {"x": x, "c": YES}, {"y": -5 * x})


@pytest.mark.parametrize("inline", INLINERS.values(), ids=INLINERS)
def test_a_size_that_a_function_declares_after_data_is_not_folded(inline):
    count = function("Count (p) => (q) <int64[1,2] t> { t = NonZero(p)  q = Shape(t) }")
    model = parse("net (float[3] x) => (int64[2] y) { y = local.Count(x) }" + count)
    assert_runs_as(checked(inline(model)), {"x": np.float32([1, 2, 3])}, {"y": [1, 3]})


def test_inlining_keeps_the_value_info_that_holds():
    twice = function("Twice (p) => (q) <float[3] t> { t = Neg(p)  q = Neg(t) }")
    model = parse("net (float[3] x) => (float[3] y) <float[9] w> { y = local.Twice(x) }" + twice)
    declared = inliner.inline_local_functions(model).graph.value_info
    wanted = [model.graph.value_info[0].type, model.functions[0].value_info[0].type]
    assert sorted(str(value.type) for value in declared) == sorted(map(str, wanted))


def test_simplify_does_not_take_one_call_for_all():
    text = """F (p) => (q) <float[3] w> {
        k = Constant <value = int64 {2}> ()  n = Neg(p)  w = CastLike(k, n)  q = Mul(n, w) }"""
    calls = "{ y = local.F(x)  d = Cast <to = 11> (x)  z = local.F(d) }"
    model = parse("net (float[3] x) => (float[3] y, double[3] z)" + calls + function(text))
    assert_runs_as(onnxlink.simplify(model), {"x": X}, {"y": -2 * X, "z": -2 * X})


@pytest.mark.parametrize("declared", ["float", "float[3]", "float[M]", "float[2,3]"])
def test_a_part_after_a_stale_output_gets_its_true_shape(declared):
    body = "<float[M] t> { t = Neg(x)  u = Abs(t)  v = Neg(u)  y = Concat <axis = 0> (v, v) }"
    model = parse(f"net (float[N] x) => ({declared} y) {body}")
    part = parse("count (float[K] a) => (int64[1] b) { b = Shape(a) }")
    assert_runs_as(onnxlink.edit(model, insert={"y": part}), {"x": X}, {"y": [6]})


STALE = {
    "an inner value": "(float[N,N] y) <float[2,2] t> { t = Abs(x)  y = Neg(t) }",
    "after data": "(float[2,K] y) <int64[2,2] t> { t = NonZero(x)  y = Cast <to = 1> (t) }",
    "after a custom operator": "(float[N,N] y) <float[2,2] t> { t = com.microsoft.Inverse(x)  y = Neg(t) }",
    "a custom operator's output": "(float[2,2] y) { y = com.microsoft.Inverse(x) }",
}
WIDTH = parse("""width (float[A,B] a) => (float[?,?] b) {
    n = Neg(a)  s = Shape <start = 1> (n)  f = Cast <to = 1> (s)  b = Flatten(f) }""")


def with_a_last_node_replaced(model):
    model.graph.value_info.append(model.graph.output.pop())
    model.graph.node.add(op_type="Relu", input=["y"], output=["z"])
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", 1, [None, None]))
    return onnxlink.replace(model, {"Relu": WIDTH})


BEFORE_A_SHAPE = {
    "chain": lambda model: onnxlink.chain(model, WIDTH),
    "longer chain": lambda model: onnxlink.chain(
        model, unary("Abs", "p", "q", "float[P,Q]"), WIDTH
    ),
    "merge_models": lambda model: compose.merge_models(model, WIDTH, [("y", "a")]),
    "insert": lambda model: onnxlink.edit(model, insert={"y": WIDTH}),
    "replace": with_a_last_node_replaced,
}


@pytest.mark.parametrize("join", BEFORE_A_SHAPE.values(), ids=BEFORE_A_SHAPE)
@pytest.mark.parametrize("text", STALE.values(), ids=STALE)
def test_a_shape_in_a_later_part_is_not_folded_on_a_stale_size(text, join):
    result = join(parse(f"net (float[N,N] x) => {text}"))
    for optimize in (True, False):
        (width,) = run(result, x=np.eye(3, dtype=np.float32), optimize=optimize).values()
        assert width.tolist() == [[3]]


def overloaded():
    negative = function("F (p) => (q) { q = Neg(p) }").replace(
        "domain:", 'overload: "neg", domain:'
    )
    body = '{ ["block/F"] t = local.F:neg(x)  ["block/Add"] y = Add(t, t) }'
    return parse(SIGNATURE + body + negative + function("F (p) => (q) { q = Abs(p) }"))


def test_an_overload_that_moves_into_a_function_gets_a_name_of_its_own():
    host = parse(SIGNATURE + "{ y = local.H(x) }" + function("H (p) => (q) { q = Relu(p) }"))
    for result in (
        onnxlink.outline(overloaded(), scopes="block"),
        onnxlink.replace(host, {"Relu": overloaded()}),
    ):
        assert_runs_as(checked(result), {"x": X}, {"y": -2 * X})
        assert "local.F_neg" in str(result.report)


@pytest.mark.parametrize("declared", ["float", "float[7]", "float[1,N]"])
def test_a_stale_branch_may_move_into_a_function(declared):
    part = parse(f"""net (float[3] x) => (float[3] y) <bool c = {{1}}> {{
        ["block/If"] y = If(c) <then_branch = a () => (float[3] u) {{ u = Neg(x) }},
            else_branch = b () => ({declared} v) {{ v = Abs(x) }}> }}""")
    host = parse(
        "net (float[3] x) => (float[3] y) { y = local.H(x) }"
        + function("H (p) => (q) { q = Relu(p) }")
    )
    for result in (onnxlink.outline(part, scopes="block"), onnxlink.replace(host, {"Relu": part})):
        assert_runs_as(checked(result), {"x": X}, {"y": -X})


def test_a_stale_loop_input_may_move_into_a_function():
    model = parse("""net (float[3] x) => (float[3] y) <int64 n = {2}> {
        ["block/Loop"] y = Loop(n, "", x) <body = step (int64 i, bool c, float[7] a) => (bool d, float[3] b) {
            d = Identity(c)  b = Add(a, a) }> }""")
    assert_runs_as(checked(onnxlink.outline(model, scopes="block")), {"x": X}, {"y": 4 * X})


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_outlining_leaves_out_what_does_not_load_in_a_function(case):
    model = case.model(17)
    model.graph.node.add(op_type="Shape", input=model.graph.node[0].output[:1], output=["sizes"])
    model.graph.output.add(name="sizes")
    for number, node in enumerate(model.graph.node):
        node.name = f"block/node_{number}"
    result = onnxlink.outline(model, scopes="block").to_proto()
    assert [value.name for value in session(result).get_outputs()] == names(model.graph.output)


def test_outlining_spells_out_the_axes_that_a_function_would_lack():
    body = '{ ["block/Norm"] y = MeanVarianceNormalization(x) }'
    model = parse("net (float[2,2,2,2] x) => (float[2,2,2,2] y)" + body)
    x = normal(2, 2, 2, 2)
    wanted = (x - x.mean((0, 2, 3), keepdims=True)) / x.std((0, 2, 3), keepdims=True)
    assert_runs_as(onnxlink.outline(model, scopes="block"), {"x": x}, {"y": wanted})


ON_FUNCTIONS_ALONE = {
    "simplify": onnxlink.simplify,
    "lower": onnxlink.lower,
    "extract": lambda model: onnxlink.extract(model, outputs=["y", "again=y"]),
    "retype": lambda model: onnxlink.edit(model, types={"y": "double"}),
    "insert": lambda model: onnxlink.edit(model, insert={"y": unary("Identity", opset=13)}),
    "loop": lambda model: onnxlink.loop(model, carry={"y": "x"}, count=1),
    "guard": lambda model: onnxlink.chain(
        unary("Identity", "x", "t", "float[N]"), onnxlink.op("Squeeze"), model
    ),
}


@pytest.mark.parametrize("transform", ON_FUNCTIONS_ALONE.values(), ids=ON_FUNCTIONS_ALONE)
def test_a_model_may_leave_the_default_opset_to_its_functions(transform):
    model = parse(
        "net (float[3] x) => (float[3] y) { y = local.F(x) }"
        + function("F (p) => (q) { q = Add(p, p) }")
    )
    del model.opset_import[:]
    model.opset_import.add(domain="local", version=1)
    result = transform(model).to_proto()
    assert_runs_as(result, {"x": X}, {"y": 2 * X})


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
@pytest.mark.parametrize("node", ["Neg(x)", "com.microsoft.Inverse(x)"])
@pytest.mark.parametrize("is_empty", [False, True])
def test_an_output_without_a_type_can_be_linked(node, is_empty):
    model = parse(f"net (float[1,1] x) => (y) {{ y = {node} }}")
    if is_empty:
        model.graph.output[0].type.SetInParent()
    x = np.float32([[4]])
    for result, feeds in (
        (onnxlink.chain(unary("Identity", "x", "t", "float[1,1]"), model), {"x": x}),
        (onnxlink.switch("c", then=model, otherwise=model), {"x": x, "c": YES}),
    ):
        assert_runs_as(result, feeds, run(model, x=x))


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
def test_a_flag_that_is_neither_0_nor_1_is_not_interpreted():
    body = "{ s = ReduceSum <axes = [1], keepdims = 2> (x)  y = Unsqueeze <axes = [0]> (s) }"
    model = parse("net (float[2,3] x) => (float[1,2] y)" + body, 11)
    x = np.ones((2, 3), np.float32)
    for each in (model, onnxlink.simplify(model), onnxlink.extract(model, outputs="y")):
        assert_runs_as(each, {"x": x}, {"y": [[3, 3]]})
    body = "{ y = com.microsoft.FusedMatMul <transB = 2> (x, x) }"
    with refused("transB=2"):
        onnxlink.lower(parse("net (float[2,3] x) => (float[2,2] y)" + body))
