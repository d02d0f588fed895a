"""Faults that the generated models found, each cut down to a small case."""

import warnings

import numpy as np
import onnx
import pytest
from support import X, assert_close, function, parse, run, save, unary, weights

import onnxlink
from onnxlink import compose
from onnxlink.check.diagnosis import diagnose
from onnxlink.storage.skeleton import Skeleton

PICK = function(
    "Pick <g> (t, c) => (q) { q = If(c) <then_branch: graph = @g, else_branch: graph = @g> }", 11
)
YES = np.array(True)


def test_a_graph_argument_passes_the_check_under_a_new_name():
    """onnx's inference found `t` only because the callee has a `t` too."""
    call = "y = local.Pick <g = b () => (float[3] r) { r = Neg(t) }> (t, c)"
    model = parse(f"g (float[3] x, bool c) => (float[3] y) {{ t = Abs(x) {call} }}{PICK}", 11)
    assert_close(run(onnxlink.inline(onnxlink.chain(model)), x=X, c=YES)["y"], -abs(X))


def assert_rank_3_reaches_a_softmax(call, functions=""):
    """`call` makes `p = -t`. onnx's inference takes it for a matrix, which needs no rewrite."""
    inputs = "float[2,3,4] t, float[2,3] m, bool c"
    graph = f"g ({inputs}) => (float[?,?,?] y) {{ {call} y = Softmax(p) }}"
    model = parse(graph + PICK + functions, 11)
    t = weights(0, 2, 3, 4)
    got = run(onnxlink.inline(model, opset=14), t=t, m=t[:, :, 0], c=YES)["y"]
    assert_close(got, np.exp(-t) / np.exp(-t).sum((1, 2), keepdims=True))


def test_a_rank_is_not_taken_from_the_callees_value_of_the_same_name():
    assert_rank_3_reaches_a_softmax("p = local.Pick <g = b () => (r) { r = Neg(t) }> (m, c)")


@pytest.mark.parametrize("opset", [18, 13], ids=["under a new name", "behind another fault"])
def test_an_inherited_fault_is_recognised(opset):
    twice = function("F (p) => (q, q) { q = ReduceMax(p) }", opset)
    first = parse(
        "g (float[N] x) => (float[1] y) { y = local.F(x) }"
        + function("F (p) => (q) { q = ReduceMin(p) }")
    )
    second = parse(f"h (float[N] y) => (float[1] a, float[1] b) {{ a, b = local.F(y) }}{twice}")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source.*duplicate outputs"):
        onnxlink.chain(first, second)


def test_an_input_that_only_dead_nodes_read_stays_when_outputs_are_chosen():
    model = unary("Neg")
    model.MergeFrom(parse("g (float[N] u) => () { dead = Abs(u) }"))
    result = onnxlink.chain(model, outputs="g.y")
    assert_close(run(result, x=X, u=X)["y"], -X)


def test_so_does_one_that_only_dead_nodes_of_a_branch_read():
    branch = "b () => (float[N] r) { dead = Abs(u) r = Neg(x) }"
    choice = f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    model = parse(f"g (float[N] x, float[N] u, bool c) => (float[N] y) {{ {choice} }}")
    result = onnxlink.chain(model, outputs="g.y")
    assert_close(run(result, x=X, u=X, c=YES)["y"], -X)
    before = parse("f (float[N] v) => (float[N] u) { u = Neg(v) }")
    result = onnxlink.chain(before, model, outputs="g.y")
    assert_close(run(result, x=X, v=X, c=YES)["y"], -X)


def test_a_default_graph_is_not_captured_by_a_loop_input_of_the_same_name():
    choose = "o = If(go) <then_branch: graph = @g, else_branch: graph = @g>"
    body = f"b (int64 i, bool go, float[3] p) => (bool go, float[3] o) {{ {choose} }}"
    nodes = f"n = Constant <value_int = 1> () a = Abs(p) q = Loop(n, , a) <body = {body}>"
    looping = function(
        f"F <g: graph = d () => (float[3] r) {{ r = Neg(p) }}> (p) => (q) {{ {nodes} }}"
    )
    model = parse(f"g (float[3] x) => (float[3] y) {{ y = local.F(x) }}{looping}")
    assert_close(run(onnxlink.inline(model), x=X)["y"], -X)


def test_a_constant_in_a_default_graph_stays_where_onnx_load_finds_it(tmp_path):
    model = parse("g () => () { }" + function("F <g: graph = d () => (r) { }> () => () { }"))
    constant = onnx.numpy_helper.from_array(weights(0, 300))
    node = onnx.helper.make_node("Constant", [], ["r"], value=constant)
    model.functions[0].attribute_proto[0].g.node.append(node)
    onnxlink.load(save(model, tmp_path / "a.onnx")).save(tmp_path / "b.onnx", external_data=True)
    assert onnx.load(tmp_path / "b.onnx") == model


def test_a_clash_of_imports_hides_no_inherited_fault():
    """The checker stops at the import, and would next find the default's `t` beside the body's."""
    default = "g: graph = d () => (float[3] t) { t = Neg(p) }"
    body = "t = Abs(p) q = If(c) <then_branch: graph = @g, else_branch: graph = @g> r = Add(q, t)"
    model = parse(
        "g (float[3] x, bool c) => (float[3] y) { y = local.F(x, c) }"
        + function(f"F <{default}> (p, c) => (r) {{ {body} }}", 18),
        13,
    )
    with warnings.catch_warnings(action="ignore"):  # older checkers do not look at defaults
        converted = onnxlink.convert(model, 13)
    assert_close(run(onnxlink.inline(converted), x=X, c=YES)["y"], abs(X) - X)


def test_what_follows_an_inherited_fault_is_no_new_fault():
    """Strict inference types nothing after the If, where plain inference does."""
    branch = "b () => (float[3] r) <float[3,1] t> { t = Neg(x) r = Abs(t) }"
    first = parse(
        "g (float[3] x, bool c) => (float[3] y) {"
        f" u = If(c) <then_branch = {branch}, else_branch = {branch}> y = Neg(u) }}"
    )
    second = parse("h (float[3] y) => (float[3] z) { a = Neg(y) z = Add(a, a) }")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source") as caught:
        merged = compose.merge_models(first, second, [("y", "y")], reconcile=True)
    assert [str(each.message) for each in caught if "shape" not in str(each.message).lower()] == []
    assert [value.name for value in merged.graph.output] == ["z"]


@pytest.mark.parametrize(
    ("operator", "functions"),
    [("local.F", function("F (p) => (q) { q = Relu(p) }", 11)), ("Relu", "")],
    ids=["in a function", "in the main graph"],
)
def test_a_fault_that_a_dropped_graph_argument_hid_is_no_new_fault(operator, functions):
    """Relu 11 takes no integers."""
    dead = "d = local.Pick <g = b () => (int64[3] r) { r = Neg(x) }> (x, c)"
    graph = f"g (int64[3] x, bool c) => (int64[3] y) {{ y = {operator}(x) {dead} }}"
    model = parse(graph + PICK + functions, 11)
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source.*unsupported type"):
        result = onnxlink.chain(model, outputs="g.y").to_proto()
    assert [node.op_type for node in result.graph.node] == [operator.removeprefix("local.")]


@pytest.mark.parametrize(
    "argument",
    [
        "g: graph = @g",
        "g = b () => (o) { k = Constant <value = bool {1}> ()"
        " o = If(k) <then_branch: graph = @g, else_branch: graph = @g> }",
    ],
    ids=["as it is", "inside another graph"],
)
def test_a_rank_is_not_taken_from_a_default_graph_that_is_passed_on(argument):
    """The default reads the `t` of `Pass`, and onnx's inference finds the matrix `t` of `Pick`."""
    default = "g: graph = d () => (r) { r = Neg(t) }"
    body = f"q = local.Pick <{argument}> (m, c)"
    passing = function(f"Pass <{default}> (t, m, c) => (q) {{ {body} }}", 11)
    assert_rank_3_reaches_a_softmax("p = local.Pass(t, m, c)", passing)


def test_nor_from_a_scan_input_that_hides_what_a_default_graph_reads():
    choose = "o = If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    scan = f"q = Scan(m) <num_scan_inputs = 1, body = b (t) => (o) {{ {choose} }}>"
    default = "g: graph = d () => (r) { r = Neg(t) }"
    scanning = function(f"F <{default}> (t, m, c) => (q) {{ {scan} }}", 11)
    nodes = "p = local.F(t, m, c) y = Softmax(p)"
    inputs = "float[3,4] t, float[1,3] m, bool c"
    model = parse(f"g ({inputs}) => (float[?,?,?] y) {{ {nodes} }}{scanning}", 11)
    t = weights(0, 3, 4)
    got = run(onnxlink.inline(model, opset=14), t=t, m=t.T[:1], c=YES)["y"]
    assert_close(got, np.exp(-t[None]) / np.exp(-t).sum())


STALE = "b () => (float[2,3,4] r) <float[9] t> { t = Neg(p) r = Abs(t) }"
STALE_IF = f"u = If(c) <then_branch = {STALE}, else_branch = {STALE}>"
SOFTMAX = function("Soft (u) => (q) { q = Softmax <axis = 1> (u) }", 13)


@pytest.mark.parametrize(
    "body",
    [
        f"{STALE_IF} v = Identity(u) q = Softmax <axis = 1> (v)",
        f"{STALE_IF} q = local.Soft(u)",
        "u = local.Stale(p, c) q = Softmax <axis = 1> (u)",
    ],
    ids=["in the same function", "in a callee", "in a caller"],
)
def test_what_follows_an_inherited_fault_is_no_new_fault_in_a_function(body):
    """The nodes that conversion adds have no types either."""
    functions = function(f"F (p, c) => (q) {{ {body} }}", 13) + SOFTMAX * ("Soft(" in body)
    functions += function(f"Stale (p, c) => (u) {{ {STALE_IF} }}", 13) * ("Stale(" in body)
    graph = "g (float[2,3,4] x, bool c) => (float[2,3,4] y) { y = local.F(x, c) }"
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source.*shape"):
        result = onnxlink.convert(parse(graph + functions, 13), 11).to_proto()
    assert "Transpose" in {node.op_type for each in result.functions for node in each.node}


def test_a_fault_hides_none_in_another_branch_with_the_same_names():
    first = "b () => (r) { t = Flatten <axis = 9> (p) r = Neg(t) }"
    second = "b () => (r) { t = Neg(p) r = Transpose <perm = [5]> (t) }"
    body = f"u = If(c) <then_branch = {first}, else_branch = {first}>"
    body += f" v = If(c) <then_branch = {second}, else_branch = {second}>"
    graph = "g (float[3] x, bool c) => (float[3] y, float[3] z) { y, z = local.F(x, c) }"
    found = diagnose(Skeleton(parse(graph + function(f"F (p, c) => (u, v) {{ {body} }}"))))
    assert {fault.place.operator for fault in found} == {"Flatten", "Transpose"}


def test_a_namesake_in_another_branch_lends_a_value_no_type():
    """The Softmax fails only because the If before it does."""
    first = f"one () => (float[2,3,4] q) {{ {STALE_IF} q = Softmax <axis = 1> (u) }}"
    second = "other () => (float[2,3,4] u) { u = Neg(p) }"
    nodes = f"y = If(c) <then_branch = {first}, else_branch = {second}>"
    model = parse(f"g (float[2,3,4] p, bool c) => (float[2,3,4] y) {{ {nodes} }}", 13)
    assert {fault.kind for fault in diagnose(Skeleton(model))} == {"a declared shape is wrong"}


def test_glue_takes_no_rank_from_a_graph_argument_either():
    call = "p = local.Pick <g = b () => (r) { r = Neg(t) }> (m, c)"
    header = '<ir_version: 10, opset_import: ["" : 11, "local" : 1]>'
    text = f"{header} g (float[2,3,4] t, float[2,3] m, bool c) => (OUTPUT) {{ {call} }}{PICK}"
    with pytest.raises(onnxlink.LinkError, match="output 'p' does not infer"):
        onnxlink.chain(onnxlink.parse(text.replace("OUTPUT", "p")))
    result = onnxlink.inline(onnxlink.parse(text.replace("OUTPUT", "float[2,3,4] p")))
    t = weights(0, 2, 3, 4)
    assert_close(run(result, t=t, m=t[:, :, 0], c=YES)["p"], -t)


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")
def test_a_declared_container_without_contents_is_left_alone():
    model = parse(
        "g (float[3] x) => (seq(float[3]) y) { a = Identity(x) y = SequenceConstruct(a) }"
    )
    model.graph.output[0].type.sequence_type.ClearField("elem_type")
    assert [n.op_type for n in onnxlink.simplify(model).to_proto().graph.node] == [
        "SequenceConstruct"
    ]


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")
@pytest.mark.parametrize("missing", [["ir_version"], ["ir_version", "opset_import"]], ids=str)
def test_a_model_without_an_ir_version_gets_its_missing_imports(missing):
    model = parse("g (float[3] x) => (float[3] y) { y = com.microsoft.QuickGelu(x) }")
    for field in missing:
        model.ClearField(field)
    assert_close(run(onnxlink.lower(model), x=X)["y"], X / (1 + np.exp(-1.702 * X)))


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")
def test_a_branch_in_an_attribute_of_another_type_is_no_branch():
    branch = "b () => (float[3] r) { r = Neg(x) }"
    node = f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    model = parse(f"g (float[3] x, bool c) => (float[3] y) {{ {node} }}")
    model.graph.node[0].attribute[0].type = onnx.AttributeProto.STRING
    assert onnxlink.inline(model).to_proto().graph.node == model.graph.node


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")
def test_outlining_takes_no_declaration_for_an_omitted_output():
    model = parse('g (float[3] x) => (float[3] y) { ["block/f"] "", y = local.Unknown(x) }')
    model.graph.value_info.add(name="", type=model.graph.input[0].type)
    (body,) = onnxlink.outline(model, scopes="block").to_proto().functions
    assert [list(node.output[:1]) for node in body.node] == [[""]]


def test_an_input_with_two_types_is_refused():
    model = parse("g (x, float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
    with pytest.raises(onnxlink.InvalidModelError, match="'x' has two types"):
        onnxlink.for_each(model)


def test_an_input_that_is_listed_twice_is_one_input():
    model = parse("g (float[1,3] x, float[1,3] x) => (float[1,3] y) { y = Neg(x) }")
    freed = onnxlink.edit(model, shapes={"x": ["batch", 3]}).to_proto()
    assert [value.name for value in freed.graph.input] == ["x"]
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_close(run(freed, x=x)["y"], -x)


def test_a_trip_count_that_is_no_integer_is_the_fault_of_its_source():
    model = parse("""g (float[3] x, double n) => (float[3] y) <bool go = {1}> {
        y = Loop <body = step (int64 i, bool c, float[3] a) => (bool d, float[3] b) {
            d = Identity(c)  b = Add(a, x) }> (n, go, x) }""")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        bound = onnxlink.edit(model, bind={"n": 1})
    assert [value.name for value in bound.to_proto().graph.input] == ["x"]


def test_two_nodes_with_one_output_do_not_share_their_subgraphs():
    branch = "y = If(c) <then_branch = t () => (float[3] p) { p = Neg(x) }, else_branch = e () => (float[3] q) { q = Abs(x) }>"
    model = parse(f"g (float[3] x, bool c) => (float[3] y) {{ {branch} {branch} }}", 13)
    del model.graph.node[1].attribute[1]
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        converted = onnxlink.convert(model, 18).to_proto()
    assert converted.graph == model.graph


def test_outlining_passes_a_malformed_constant_as_an_argument():
    text = """g (float[3] x) => (float[3] y) {
        w, v = Constant <value = float {2}> ()  ["block/Mul"] y = Mul(x, w) }"""
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        (body,) = onnxlink.outline(parse(text), scopes="block").to_proto().functions
    assert ([node.op_type for node in body.node], len(body.input)) == (["Mul"], 2)


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")
def test_equal_weights_are_stored_once_beside_a_constant_with_no_output():
    model = parse("""g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}> {
        c = Constant <value = float {2}> ()  s = Add(x, a)  y = Mul(s, b) }""")
    del model.graph.node[0].output[:]
    result = onnxlink.simplify(model).to_proto()
    assert [tensor.name for tensor in result.graph.initializer] == ["a"]
    assert [list(node.input) for node in result.graph.node[-2:]] == [["x", "a"], ["s", "a"]]


def test_an_initializer_without_a_name_is_dropped():
    model = parse("g (float[3] x) => (float[3] y) <float w = {1}> { y = Neg(x) }", 9, ir=3)
    model.graph.initializer[0].name = ""
    result = onnxlink.edit(model, shapes={"x": ["batch"]})
    assert "an initializer that has no name" in str(onnxlink.convert(model).report)
    assert [value.name for value in result.to_proto().graph.input] == ["x"]
    assert_close(run(result, x=X)["y"], -X)
