"""`add_prefix` and `expand_out_dim`."""

from itertools import product

import numpy as np
import onnx
import onnx.compose
import pytest
from support import (
    ROOT,
    X,
    assert_close,
    checked,
    dims,
    function,
    names,
    operators,
    parse,
    refused,
    run,
    unary,
)

from onnxlink import compose

KINDS = ("nodes", "edges", "inputs", "outputs", "initializers", "value_infos", "functions")
BRANCH = "b () => (float[3] r) <float[3] own = {1, 1, 1}> { [in] s = local.Twice(described) r = Sum(s, w, own) }"
MODEL = parse(
    "g (float[3] x, bool c, float[3] d = {1, 2, 3}) => (float[3] y, float[3] x)"
    " <float[3] w = {4, 5, 6}, float[3] described, float[3] y>"
    " "
    f"{{ [n] edge = Add(x, d) described = Neg(edge) y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}"
    + function("Twice (i) => (o) { o = Add(i, i) }")
)


@pytest.mark.parametrize("flags", list(product([False, True], repeat=len(KINDS))), ids=str)
def test_each_combination_is_valid_and_renames_only_what_was_asked(flags):
    p = {kind: "p/" * flag for kind, flag in zip(KINDS, flags, strict=True)}
    result = checked(compose.add_prefix(MODEL, "p/", *flags))
    graph = result.graph
    assert names(graph.input) == [p["inputs"] + name for name in "xcd"]
    assert names(graph.output) == [p["outputs"] + name for name in "yx"]
    assert sorted(names(graph.initializer)) == sorted([p["inputs"] + "d", p["initializers"] + "w"])
    assert names(graph.node)[:2] == [p["nodes"] + "n", ""]
    assert graph.node[0].output == [p["edges"] + "edge"]
    assert graph.node[1].output == [(p["edges"] or p["value_infos"]) + "described"]
    assert names(result.functions) == [p["functions"] + "Twice"]
    got = run(result, {p["inputs"] + "x": X, p["inputs"] + "c": np.array(True)})
    assert_close(list(got.values()), list(run(MODEL, x=X, c=np.array(True)).values()))


def test_the_defaults_give_what_onnx_gives():
    model = parse(
        "g (float[3] x) => (float[3] y) <float k = {2}, float[3] t> "
        "{ [n] t = local.Twice(x) y = Mul(t, k) }" + function("Twice (i) => (o) { o = Add(i, i) }")
    )
    assert compose.add_prefix(model, "p/") == onnx.compose.add_prefix(model, "p/")


def test_a_prefixed_name_does_not_meet_one_that_stays():
    model = parse(
        "g (float[3] p_t, float[3] x) => (float[3] y) { t = Neg(x) p_y = Abs(t) y = Add(p_y, p_t) }"
    )
    kept_inputs = checked(compose.add_prefix(model, "p_", rename_inputs=False))
    assert_close(run(kept_inputs, x=X, p_t=X)["p_y"], abs(X) + X)
    kept_edges = checked(compose.add_prefix(model, "p_", rename_edges=False))
    assert_close(run(kept_edges, p_x=X, p_p_t=X)["p_y"], abs(X) + X)
    with refused("'p_y'", "another prefix"):
        compose.add_prefix(unary("Neg", "p_y", "y"), "p_", rename_inputs=False)


def test_inplace_and_name_map():
    graph, renames = parse("g () => (float[3] y) { y = Neg(outer) }").graph, {"outer": "far"}
    assert compose.add_prefix_graph(graph, "p/", inplace=True, name_map=renames) is graph
    assert (graph.node[0].input, renames) == (["far"], {"outer": "far", "y": "p/y"})


def test_training_info_follows_the_prefix():
    model = onnx.load(ROOT / "tests/cases/inline-training-info/model.textproto")
    result = compose.add_prefix(model, "p/")
    [info], [old] = result.training_info, model.training_info
    assert [(b.key, b.value) for b in info.update_binding] == [
        ("p/" + b.key, "p/" + b.value) for b in old.update_binding
    ]
    assert all(
        name.startswith("p/")
        for node in info.algorithm.node
        for name in (*node.input, *node.output)
    )


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_expand_out_dim_keeps_symbolic_dimensions_at_any_opset(opset, axis):
    branch = "b () => (float[N] r) { r = Abs(y) }"
    text = f"g (float[N] x, bool c) => (float[N] y, float[N] z) {{ y = Neg(x) z = If(c) <then_branch = {branch}, else_branch = {branch}> }}"
    result = checked(compose.expand_out_dim(parse(text, opset), axis))
    assert dims(result.graph.output[0]) == ([1, "N"] if axis in (0, -2) else ["N", 1])
    wanted = {"y": np.expand_dims(-X, axis), "z": np.expand_dims(abs(X), axis)}
    assert_close(run(result, x=X, c=np.array(True)), wanted)


def test_expand_out_dim_gives_what_onnx_gives_and_can_be_repeated():
    model = unary("Neg", type_="float[3]")
    once = compose.expand_out_dim(model, 0)
    assert operators(once) == operators(onnx.compose.expand_out_dim(model, 0))
    assert compose.expand_out_dim_graph(model.graph, 0) == once.graph
    assert run(checked(compose.expand_out_dim(once, 0)), x=X)["y"].shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[3] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }", "from -1 to 0"),
        ("(float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x) }", "not a tensor"),
        ("(float[3] y) => (float[3] y) { }", "also an input"),
    ],
)
def test_expand_out_dim_refuses_before_it_changes_anything(text, reason):
    model = parse(f"g {text}")
    with refused("'y'", reason):
        compose.expand_out_dim(model, 1, inplace=True)
    assert model == parse(f"g {text}")
