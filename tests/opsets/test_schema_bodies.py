"""Expanding standard operators into their schema bodies."""

import inspect

import numpy as np
import onnx
import onnx.inliner
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    function,
    names,
    needs_opset,
    operators,
    parse,
    refused,
    run,
    unary,
)

import onnxlink
from onnxlink import inliner


def expand(model, *op_types):
    return inliner.inline_selected_functions(model, [("", op) for op in op_types], False, True)


@pytest.mark.parametrize(
    ("op_type", "opset"), [("Relu", 14), ("Shrink", 9), ("Softplus", 11), ("Elu", 22)]
)
def test_a_body_that_is_written_for_another_opset_is_converted(op_type, opset):
    model = unary(op_type, opset=opset)
    result = checked(expand(model, op_type))
    assert op_type not in operators(result)
    assert_close(run(result, x=X), run(unary(op_type, opset=13), x=X))


def test_a_kept_function_is_cloned_for_each_type_that_it_is_called_with():
    body = function(
        "Half (p) => (q) { k = Constant <value_float = 0.5> () w = CastLike(k, p) q = Mul(p, w) }"
    )
    nodes = "y = local.Half(x) z = local.Half(d) w = local.Half(y)"
    model = parse(f"g (float[3] x, double[3] d) => (float[3] w, double[3] z) {{ {nodes} }}{body}")
    result = checked(onnxlink.inline(model, keep="Half", expand="CastLike"))
    assert names(result.functions) == ["Half", "Half_1"]
    assert "CastLike" not in operators(result)
    assert_close(run(result, x=X, d=X.astype(float)), {"w": X / 4, "z": X.astype(float) / 2})


def test_a_reference_in_a_real_models_function_is_bound_from_its_calls():
    result = onnxlink.inline(MODELS / "bert_functions.onnx", keep="*", expand="Layer*", verify=True)
    assert "LayerNormalization" not in operators(checked(result))
    assert "LayerNormalization (1 node)" in str(result.report)


def test_unknown_types_leave_the_node_with_a_warning_or_are_an_error():
    nodes = "g = com.microsoft.SampleOp(x) n = LayerNormalization(g, g) y = Cast <to = 1> (n)"
    model = parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", com_microsoft=1)
    with pytest.warns(onnxlink.LinkWarning, match="LayerNormalization.*types"):
        assert operators(expand(model, "LayerNormalization")) == operators(model)
    with refused("LayerNormalization", "types"):
        onnxlink.inline(model, expand="LayerNormalization")


@needs_opset(28)
def test_the_drop_in_keeps_a_function_general_where_the_schema_cannot():
    body = function("Shuffle <b> (p) => (q) { q = SpaceToDepth <blocksize: int = @b> (p) }", 28)
    text = f"g (float[1,1,2,2] x) => (float[1,4,1,1] y) {{ y = local.Shuffle <b = 2> (x) }}{body}"
    with pytest.warns(onnxlink.LinkWarning, match="attribute that each call gives"):
        assert "SpaceToDepth" in operators(expand(parse(text, 28), "SpaceToDepth"))
    result = onnxlink.inline(parse(text, 28), keep="*", expand="SpaceToDepth")
    assert "SpaceToDepth" not in operators(checked(result))


def test_the_graph_of_a_sequence_map_keeps_the_models_opset_and_its_outer_names():
    body = "b (float[3] e) => (float[1] o) { a = Add(e, input_sequence) o = ReduceMax(a, k) }"
    nodes = f"s = SequenceConstruct(x, x) r = SequenceMap <body = {body}> (s) y = ConcatFromSequence <axis = 0> (r)"
    model = parse(
        f"g (float[3] x, float[3] input_sequence) => (float[2] y) <int64[1] k = {{0}}> "
        f"{{ {nodes} }}"
    )
    result = checked(expand(model, "SequenceMap"))
    assert_close(run(result, x=X, input_sequence=X)["y"], np.array([6, 6], np.float32))


@pytest.mark.skipif(
    "inline_schema_functions"
    not in inspect.signature(onnx.inliner.inline_selected_functions).parameters,
    reason="this onnx expands no schema bodies",
)
@pytest.mark.parametrize("op_type", ["Softmax", "HardSigmoid", "Softsign"])
def test_where_onnx_is_exact_the_operators_are_those_that_it_writes(op_type):
    model = unary(op_type)
    theirs = onnx.inliner.inline_selected_functions(model, [("", op_type)], False, True)
    assert operators(checked(expand(model, op_type))) == operators(theirs)


def test_a_body_that_needs_no_type_serves_after_a_custom_operator():
    nodes = "g = com.microsoft.SampleOp(x) e = Gelu(g) y = Cast <to = 1> (e)"
    model = parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", 20, com_microsoft=1)
    assert_close(run(checked(onnxlink.convert(model, 17)), x=X), run(model, x=X))


def test_equal_nodes_share_a_body_and_its_constants_but_not_across_types():
    nodes = "a = Softplus(x) y = Softplus(a) z = Softplus(d)"
    model = parse(f"g (float[3] x, double[3] d) => (float[3] y, double[3] z) {{ {nodes} }}")
    result = checked(onnxlink.inline(model, expand="Softplus"))
    assert len(result.graph.initializer) == 2
    once = np.logaddexp(X, 0)
    wanted = {"y": np.logaddexp(once, 0), "z": once.astype(float)}
    assert_close(run(result, x=X, d=X.astype(float)), wanted)


def test_a_refused_body_names_the_callers_value():
    nodes = "r = Reshape(x, s) y, mean = LayerNormalization <axis = 1> (r, x)"
    model = parse(f"g (float[3] x, int64[N] s) => (float[?,?] y) {{ {nodes} }}")
    with refused("rank of 'r'"):
        onnxlink.convert(model, 16)


@pytest.mark.parametrize(
    ("model", "glob", "words"),
    [
        (unary("Gelu", opset=20), "Gelo", ["Did you mean 'Gelu'"]),
        (unary("Gelu", opset=20), "Selu", ["in this model", "'Selu'"]),
        (unary("Neg"), "Neg", ["no schema body"]),
        (unary("Relu", opset=13), "Relu", ["from opset 14", "--opset"]),
    ],
)
def test_what_cannot_be_expanded_is_an_error(model, glob, words):
    with refused(*words):
        onnxlink.inline(model, expand=glob)


def test_expanding_works_on_the_way_to_an_opset_that_has_no_body():
    result = checked(onnxlink.inline(unary("Softmax"), expand="Softmax", opset=11))
    assert "Softmax" not in operators(result)
    assert_close(run(result, x=X), run(unary("Softmax"), x=X))


def test_a_graph_input_without_a_type_is_an_invalid_model():
    model = unary("LayerNormalization")
    model.graph.node[0].input.append("x")
    model.graph.input[0].ClearField("type")
    with refused("'x' must have a type", error=onnx.checker.ValidationError):
        expand(model, "LayerNormalization")
