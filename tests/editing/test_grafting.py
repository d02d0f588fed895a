"""Placing a part inside a host model."""

import numpy as np
from support import X, assert_close, checked, function, names, opset_of, parse, refused, run, unary

from onnxlink._report import Report
from onnxlink.passes.host import Host
from onnxlink.storage.skeleton import Skeleton

SCALE = "scale (float[N] a) => (float[N] b) <float w = {3}> { t = Mul(a, w)  b = Neg(t) }"


def graft_into(model, part):
    skeleton = Skeleton.borrowing(model)
    return skeleton.proto, Host(skeleton, Report()).take("part", Skeleton.borrowing(part))


def test_a_part_that_is_placed_twice_stores_its_weights_once():
    model, graft = graft_into(parse("m (float[3] x) => (float[3] y) {}"), parse(SCALE))
    graph = model.graph
    graph.node.extend(graft.place(["x"], ["t"], graph) + graft.place(["t"], ["y"], graph))
    assert names(graph.initializer) == ["part/w"]
    assert_close(run(checked(model), x=X)["y"], 9 * X)


def test_in_a_function_the_weights_are_constants():
    host = parse("m (float[3] x) => (float[3] y) { y = local.F(x) }" + function("F (a) => (b) {}"))
    model, graft = graft_into(host, parse(SCALE))
    model.functions[0].node.extend(graft.place(["a"], ["b"], None))
    assert_close(run(checked(model), x=X)["y"], -3 * X)


def test_defaults_and_outputs_that_no_node_makes():
    part = parse(
        "p (float[3] a, float k) => (float[3] a, float[3] b, float[3] b) <float k = {2}>"
        "{ b = Mul(a, k) }"
    )
    host = parse("m (float[3] x) => (float[3] same, float[3] twice) {}")
    model, graft = graft_into(host, part)
    model.graph.node.extend(graft.place(["x"], ["same", "", "twice"], model.graph))
    assert_close(run(checked(model), x=X), {"same": X, "twice": 2 * X})


def test_the_host_keeps_its_opset_and_its_functions():
    call = "(float[3] x) => (float[3] {0}) {{ {1} = local.F(x) }}"
    host = parse("m " + call.format("y", "t") + function("F (a) => (b) { b = Abs(a) }"))
    body = function("F (a) => (b) { b = ReduceMax<axes=[0]>(a) }", 13)
    model, graft = graft_into(host, parse("p " + call.format("z", "z") + body, 13))
    model.graph.node.extend(graft.place(["t"], ["y"], model.graph))
    assert (opset_of(model), names(model.functions)) == (18, ["F", "part_F"])
    assert_close(run(model, x=-X)["y"], np.float32([3]))


def test_a_part_that_needs_a_newer_opset_says_what_to_type():
    part = unary("BitwiseNot", type_="int32[N]")
    with refused("part cannot move", "opset 13", "--opset 18"):
        graft_into(unary("Abs", type_="int32[N]", opset=13), part)
