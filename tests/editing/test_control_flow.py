"""The forward pass through If, Loop and Scan."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import X, assert_close, checked, cli, function, names, operators, parse, run, weights

import onnxlink
from editing.comparing import edited, free_sizes, shapes

TWO_IFS = """m (float[N] x, bool c, bool d) => (float[N] y) {
    a = If(c) <
        then_branch = yes () => (float[N] o) <float w = {2}> { t = Mul(x, w)  o = Neg(t) },
        else_branch = no () => (float[N] o) <float w = {3}> { t = Add(x, w)  o = Abs(t) }>
    y = If(d) <
        then_branch = yes2 () => (float[N] o) <float w = {5}> { t = Mul(a, w)  o = Add(t, x) },
        else_branch = no2 () => (float[N] o) { t = Relu(a)  o = Sub(t, x) }>
}"""


@pytest.mark.parametrize("bound", ["c", "d", "cd"])
@pytest.mark.parametrize(("c", "d"), [(True, True), (True, False), (False, True)])
def test_branches_with_the_same_names_are_lifted(bound, c, d):
    model = parse(TWO_IFS)
    for branch in (attribute.g for node in model.graph.node for attribute in node.attribute):
        branch.node[0].name = "first"
    flags = {"c": np.array(c), "d": np.array(d)}
    result = edited(model, flags | {"x": X}, bind={name: flags[name] for name in bound})
    assert operators(result).count("If") == 2 - len(bound)
    if bound == "cd":
        assert [node.output[0] for node in result.graph.node] == ["t", "a", "t_2", "y"]


def test_a_branch_may_return_a_weight_or_one_value_twice():
    model = parse(
        """m (float[N] x) => (float[A] a, float[B] b, float[C] c) <int64 three = {3}> {
            n = Size(x)  is = Equal(n, three)
            a, b, c = If(is) <
                then_branch = yes () => (float[1] w, float[N] t, float[N] t) <float[1] w = {2}>
                    { t = Neg(x) },
                else_branch = no () => (float[N] p, float[N] q, float[N] r)
                    { p = Abs(x)  q = Abs(x)  r = Abs(x) }>
        }"""
    )
    result = onnxlink.edit(model, fix={"N": 3}).to_proto()
    assert_close(run(checked(result), x=X), {"a": np.float32([2]), "b": -X, "c": -X})


def test_an_if_in_a_function_is_lifted_with_its_weights():
    body = """F (a, c) => (b) { b = If(c) <
        then_branch = yes () => (float[N] o) <float w = {2}> { o = Mul(a, w) },
        else_branch = no () => (float[N] o) { o = local.G(a) }> }"""
    functions = function(body) + function("G (a) => (b) { b = Neg(a) }")
    model = parse("m (float[N] x, bool c) => (float[N] y) { y = local.F(x, c) }" + functions)
    result = edited(model, {"x": X, "c": np.array(True)}, bind={"c": True})
    assert (operators(result), names(result.functions)) == (["F", "Constant", "Mul"], ["F"])


def loop(step):
    return parse(
        f"""m (float[N] x, int64 trips) => (float[M] y, int64[T, 1] sizes, int64[1] outer) {{
            y, sizes = Loop(trips, , x) <body = b (int64 i, bool go, float[N] v)
                => (bool on, float[N] next, int64[1] n)
                {{ on = Identity(go)  next = {step}  n = Shape(v) }}>
            outer = Shape(y)
        }}"""
    )


def test_a_carried_size_that_holds_is_folded():
    feeds = {"x": X, "trips": np.array(4)}
    result = edited(loop("Add(v, x)"), feeds, fix={"N": 3}, bind={"trips": 4})
    assert (free_sizes(result), "Shape" in operators(result)) == ([], False)


def test_a_carried_size_that_grows_is_not_folded_whatever_is_declared():
    model = loop("Concat<axis=0>(v, x)")
    model.graph.node[0].attribute[0].g.output[1].type.tensor_type.shape.dim[0].dim_param = "K"
    result = edited(model, {"x": X, "trips": np.array(3)}, fix={"N": 3})
    assert operators(result).count("Shape") == 2


def test_a_loop_that_may_stop_early_has_no_fixed_count():
    model = loop("Add(v, x)")
    stop = model.graph.node[0].attribute[0].g.node[0]
    stop.op_type = "Not"
    model.graph.node[0].input[1] = "start"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "start"))
    result = edited(model, {"x": X, "trips": np.array(4)}, fix={"N": 3}, bind={"trips": 4})
    assert shapes(result.graph.output)["sizes"] == ("T", 1)


def test_scan():
    model = parse(
        """m (float[N] start, float[N, T] rows) => (float[N] total, float[N, T] sums) {
            total, sums = Scan(start, rows) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_output_axes = [-1], body = b (float[N] s, float[N] row)
                => (float[N] next, float[N] out)
                { next = Add(s, row)  n = Shape(row)  out = Reshape(next, n) }>
        }"""
    )
    result = edited(model, {"start": X, "rows": weights(0, 3, 5)}, fix={"N": 3, "T": 5})
    assert (free_sizes(result), "Shape" in operators(result)) == ([], False)


@pytest.mark.download
@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_binding_the_sample_rate_of_silero_vad(here, rate, samples):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "silero-vad==6.3"]
    if subprocess.run(pip, check=bool(os.environ.get("CI"))).returncode:
        pytest.skip("offline")
    with zipfile.ZipFile(next(here.glob("*.whl"))) as wheel:
        source = here / wheel.extract("silero_vad/data/silero_vad.onnx")
    feeds = {"input": weights(0, 2, samples), "state": weights(1, 2, 2, 128), "sr": np.array(rate)}
    result = edited(source, feeds, bind={"sr": rate})
    assert "If" not in operators(result)
    assert names(result.graph.input) == ["input", "state"]
    shape = f"input=1,{samples}"
    arguments = "--bind", f"sr={rate}", "--shape", shape, "--shape", "state=2,1,128", "--verify"
    assert "verified  output" in cli("edit", source, "-o", "vad.onnx", *arguments).output
