"""Placing a part inside a host model."""

import numpy as np
from support import X, assert_close, checked, function, names, opset_of, parse, refused, run, unary

import onnxlink

SCALE = "part (float[N] a) => (float[N] b) <float w = {3}> { t = Mul(a, w)  b = Neg(t) }"


def test_a_part_that_is_placed_twice_stores_its_weights_once():
    host = parse("m (float[3] x) => (float[3] y) { t = Sin(x)  y = Sin(t) }")
    model = checked(onnxlink.replace(host, {"Sin": parse(SCALE)}))
    assert names(model.graph.initializer) == ["part/w"]
    assert_close(run(model, x=X)["y"], 9 * X)


def test_in_a_function_the_small_weights_are_constants():
    body = function("F (a) => (b) { b = Sin(a) }")
    host = parse("m (float[3] x) => (float[3] y) { y = local.F(x) }" + body)
    model = checked(onnxlink.replace(host, {"Sin": parse(SCALE)}))
    assert not model.graph.initializer
    assert_close(run(model, x=X)["y"], -3 * X)


def test_defaults_and_outputs_that_no_node_makes():
    part = parse(
        "p (float[3] a, float k) => (float[3] a, float[3] b, float[3] b) <float k = {2}>"
        "{ b = Mul(a, k) }"
    )
    host = parse(
        'm (float[3] x) => (float[3] same, float[3] twice) { same, "", twice = my.Op(x) }', my=1
    )
    assert_close(
        run(checked(onnxlink.replace(host, {"Op": part})), x=X), {"same": X, "twice": 2 * X}
    )


def test_the_host_keeps_its_opset_and_its_functions():
    call = "(float[3] x) => (float[{1}] {0}) {{ {0} = local.F(x) }}"
    host = parse("m " + call.format("y", 3) + function("F (a) => (b) { b = Abs(a) }"))
    body = function("F (a) => (b) { b = ReduceMax<axes=[0]>(a) }", 13)
    model = onnxlink.edit(
        host, insert={"y": parse("part " + call.format("z", 1) + body, 13)}
    ).to_proto()
    assert (opset_of(model), names(model.functions)) == (18, ["F", "part_F"])
    assert_close(run(model, x=-X)["y"], np.float32([3]))


def test_a_part_that_needs_a_newer_opset_says_what_to_type():
    part = unary("BitwiseNot", type_="int32[N]", name="part")
    with refused("part cannot move", "opset 13", "--opset 18"):
        onnxlink.edit(unary("Abs", type_="int32[N]", opset=13), insert={"y": part})
