"""The three routes by which a body is written give the same nodes."""

from itertools import pairwise

import onnx
import pytest
from generated import twins
from support import ROOT, function, parse

from onnxlink import inliner
from onnxlink.graph.binding import Body
from onnxlink.passes.inline.callee import template_of

BODIES = {
    "flat": 'F (a, b) => (r) { [n] "t%s" = Clip(a, , b) k = Constant <value_string = "\n!a"> () [n] r = Add("t%s", a) }',
    "branching": "F (a, b) => (r) { r = If(b) <then_branch = t () => (u) { u = Neg(a) }, else_branch = e () => (a) { a = Not(b) }> }",
    "empty": "F (a, b) => (r) { }",
}
NAMES = [
    ["c", "x", "y", "z"],
    ["call/7", "x", "x", "z"],
    ["c", "x", "", "t%s"],
    ["näme", "入力", "%b", "\n"],
    ["l" * 130, "x" * 127, "y" * 128, "z" * 20000],
]


def body_of(proto):
    return Body.bind(proto, onnx.NodeProto())


@pytest.mark.parametrize("names", NAMES, ids=range(len(NAMES)))
@pytest.mark.parametrize("body", BODIES)
def test_routes_agree(body, names):
    [proto] = parse(f"g () => () {{ }}{function(BODIES[body])}").functions
    template = template_of(body_of(proto))
    plain = twins.PlainTemplate(body_of(proto))
    results = [each.write(names[0], names[1:]) for each in [plain, *[template] * 4]]
    assert len(template.stamps) == 1
    graphs = [onnx.GraphProto.FromString(result) for result in results]
    assert all(graph == graphs[0] for graph in graphs)
    assert len(graphs[0].node) == len(proto.node)


def test_a_stamp_tells_hundreds_of_arguments_apart():
    formals = [f"a{index}" for index in range(300)]
    proto = onnx.FunctionProto(input=formals, output=["r"])
    proto.node.add(op_type="Sum", input=formals, output=["r"])
    template = template_of(body_of(proto))
    actuals = [f"{index:03}" for index in range(300)]
    results = [template.write("c", [*actuals, "y"]) for _ in range(3)]
    assert template.stamps
    assert onnx.GraphProto.FromString(results[-1]).node[0].input == actuals


INNER = "G (a, b) => (r) { t = Clip(a, , b) [n] u = Neg(t) [n] r = Add(u, outside) }"
NESTED = {
    "unnamed": "t = local.G(a, b) u = local.G(t, ) Neg = Neg(u) r = Neg(Neg)",
    "clashing labels": '[t] "t/u" = local.G(a, b) [t] u = local.G("t/u", a) [t] r = Neg(u)',
    "labels in folders": '["m/x"] t = local.G(a, b) ["m/x/n"] u = local.G(t, b) [m] r = local.G(u, b)',
    "swapped": "t = local.G(b, a) r = local.G(t, t)",
    "an omitted input": "t = local.G(a) r = local.G(t, b)",
    "an unused output": '"" = local.G(a, b) r = local.G(a, b)',
    "a returned input": "t = local.Same(a) r = local.G(t, b)",
    "an empty callee": "t = local.Empty() r = local.G(a, b)",
}


def both_ways(model):
    quick = inliner.inline_local_functions(model)
    with twins.in_place_of_the_fast_routes():
        return quick, inliner.inline_local_functions(model)


@pytest.mark.parametrize("body", NESTED)
def test_nested_bodies_agree_with_the_plain_route(body):
    texts = [
        f"F (a, b) => (r) {{ {NESTED[body]} }}",
        INNER,
        "Same (a) => (a) {}",
        "Empty () => (r) {}",
    ]
    calls = (
        "p = local.F(x, x) q = local.F(p, ) r = local.F(p, q) s = local.F(r, p) y = local.F(s, x)"
    )
    quick, plain = both_ways(
        parse(f"g (float x) => (float y) {{ {calls} }}" + "".join(map(function, texts)))
    )
    assert quick == plain
    assert {node.domain for node in quick.graph.node} == {""}


@pytest.mark.parametrize("body", BODIES)
def test_many_calls_agree_with_the_plain_route(body):
    """Calls with names of three lengths, and other nodes, take turns. Each length fills a matrix."""
    model = parse(f"g (float x) => (float y) {{ }}{function(BODIES[body])}")
    values = ["x", *(f"{('v', 'é', '入')[index % 3]}{index:03}" for index in range(900)), "y"]
    for index, (before, after) in enumerate(pairwise(values)):
        if index % 10:
            model.graph.node.add(op_type="F", domain="local", input=[before, "x"], output=[after])
        else:
            model.graph.node.add(op_type="Neg", input=[before], output=[after])
    quick, plain = both_ways(model)
    assert quick == plain
    assert {node.domain for node in quick.graph.node} == {""}


@pytest.mark.parametrize("name", ["bert_functions", "jax_functions", "onnxscript_functions"])
def test_exports_agree_with_the_plain_route(name):
    quick, plain = both_ways(onnx.load(ROOT / "examples" / "models" / f"{name}.onnx"))
    assert quick == plain
