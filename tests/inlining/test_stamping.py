"""The three routes by which a body is written give the same nodes."""

import onnx
import pytest
from support import function, parse

from onnxlink.fast import NodeTable
from onnxlink.graph.binding import Body
from onnxlink.passes.inlining.callee import template_of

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
    return lambda: Body.bind(proto, onnx.NodeProto())


@pytest.mark.parametrize("names", NAMES, ids=range(len(NAMES)))
@pytest.mark.parametrize("body", BODIES)
def test_routes_agree(body, names):
    [proto] = parse(f"g () => () {{ }}{function(BODIES[body])}").functions
    template = template_of(["a", "b", "r"], body_of(proto), NodeTable(proto))
    plain = template_of(["a", "b", "r"], body_of(proto), None)
    results = [each.write(names[0], names[1:]) for each in [plain, *[template] * 4]]
    assert (len(plain.stamps), len(template.stamps)) == (0, 1)
    graphs = [onnx.GraphProto.FromString(result) for result in results]
    assert all(graph == graphs[0] for graph in graphs)
    assert len(graphs[0].node) == len(proto.node)


def test_a_stamp_tells_hundreds_of_arguments_apart():
    formals = [f"a{index}" for index in range(300)]
    proto = onnx.FunctionProto(input=formals, output=["r"])
    proto.node.add(op_type="Sum", input=formals, output=["r"])
    template = template_of([*formals, "r"], body_of(proto), NodeTable(proto))
    actuals = [f"{index:03}" for index in range(300)]
    results = [template.write("c", [*actuals, "y"]) for _ in range(3)]
    assert template.stamps
    assert onnx.GraphProto.FromString(results[-1]).node[0].input == actuals
