"""The three routes by which a body is written give the same nodes."""

import onnx
import pytest
from support import function, parse

from onnxlink.graph.binding import Body
from onnxlink.graph.columns import NodeTable
from onnxlink.inlining.stamp import Writer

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


@pytest.mark.parametrize("names", NAMES, ids=range(len(NAMES)))
@pytest.mark.parametrize("body", BODIES)
def test_routes_agree(body, names):
    [proto] = parse(f"g () => () {{ }}{function(BODIES[body])}").functions
    writer = Writer(NodeTable(proto), ["a", "b", "r"], lambda: Body.bind(proto, onnx.NodeProto()))
    encoded = [name.encode() for name in names]
    results = [writer.plain(encoded), *(writer.write(encoded) for _ in range(4))]
    assert len(writer.stamps) == 1
    graphs = [onnx.GraphProto.FromString(result) for result in results]
    assert all(graph == graphs[0] for graph in graphs)
    assert len(graphs[0].node) == len(proto.node)


def test_a_stamp_tells_hundreds_of_arguments_apart():
    formals = [f"a{index}" for index in range(300)]
    proto = onnx.FunctionProto(input=formals, output=["r"])
    proto.node.add(op_type="Sum", input=formals, output=["r"])
    writer = Writer(NodeTable(proto), [*formals, "r"], lambda: Body.bind(proto, onnx.NodeProto()))
    actuals = [f"{index:03}" for index in range(300)]
    results = [writer.write([name.encode() for name in ["c", *actuals, "y"]]) for _ in range(3)]
    assert writer.stamps
    assert onnx.GraphProto.FromString(results[-1]).node[0].input == actuals
