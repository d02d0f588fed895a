"""The index of a graph, and its edits."""

import numpy as np
from onnx import helper
from support import X, assert_close, checked, names, parse, refused, run

from onnxlink.graph.index import Index

TEXT = """g (float[N] x, bool c) => (float[N] y) <float[1] w = {2}, float[1] unused = {3}> {
    a = Mul(x, w)
    b = Neg(x)
    dead = Add(b, unused)
    y = If(c) <
        then_branch = t () => (float[N] u) { waste = Exp(b)  u = Abs(a) },
        else_branch = e () => (float[N] v) { v = Relu(x) }
    >
}"""


def order(model):
    return [node.op_type for node in model.graph.node]


def test_a_node_reads_what_its_subgraphs_read():
    index = Index(parse(TEXT).graph)
    assert (index.readers["a"], index.readers["b"], index.producers["y"]) == ([3], [2, 3], 3)
    assert index.upstream(["y"], given={"b"}) == {0, 3}
    assert index.downstream(["b"]) == {2, 3}


def test_dead_nodes_go_at_every_level():
    model = parse(TEXT)
    assert Index(model.graph).remove_dead() == {"nodes": 3, "initializers": 1}
    assert (order(checked(model)), names(model.graph.initializer)) == (["Mul", "If"], ["w"])


def test_a_value_is_replaced_in_subgraphs_too():
    model = parse(TEXT)
    Index(model.graph).replace_values({"a": "x"})
    assert_close(run(checked(model), x=X, c=np.array(True)), {"y": abs(X)})


def test_the_index_is_true_after_a_splice():
    model = parse(TEXT)
    index = Index(model.graph)
    assert index.producers["b"] == 1
    index.splice(
        {0: [helper.make_node("Neg", ["x"], ["n"]), helper.make_node("Exp", ["n"], ["a"])], 2: []}
    )
    assert (index.producers["b"], order(checked(model))) == (2, ["Neg", "Exp", "Neg", "If"])


def test_sorting_moves_only_what_it_must_and_refuses_a_cycle():
    model = parse(
        "g (float[N] x) => (float[N] y) { p = Sin(x)  y = Neg(a)  a = Abs(x)  q = Cos(x) }"
    )
    assert Index(model.graph).sort()
    assert order(model) == ["Sin", "Abs", "Neg", "Cos"]
    assert not Index(model.graph).sort()
    with refused("cycle"):
        Index(parse("g (float[N] x) => (float[N] y) { y = Neg(a)  a = Abs(y) }").graph).sort()
