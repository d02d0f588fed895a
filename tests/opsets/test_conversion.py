"""Conversion as a whole: functions, custom operators, stored constants, versions and errors."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    function,
    names,
    operators,
    opset_of,
    parse,
    refused,
    run,
    unary,
    weights,
)

import onnxlink
from onnxlink import inliner

IDS = {
    "input_ids": np.array([[5, 77, 30], [9, 1, 0]]),
    "attention_mask": np.array([[1, 1, 1], [1, 1, 0]]),
}
MEAN = function("Mean <ax> (p) => (q) { q = ReduceMean <axes: ints = @ax, keepdims = 0> (p) }", 13)


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("llama_opset23", 18),
        ("llama_opset23", 13),
        ("bert_functions", 14),
        ("bert_functions", 23),
        ("t5_encoder", 13),
    ],
)
def test_real_models_keep_their_outputs_and_functions(name, opset):
    path = MODELS / f"{name}.onnx"
    result = checked(onnxlink.convert(path, opset))
    assert opset_of(result) == opset
    assert names(result.functions) == names(onnx.load(path).functions)
    assert_close(run(result, IDS), run(path, IDS), 1e-4)


def test_mixed_opsets_are_inlined():
    x = weights(0, 3, 8)
    centred = np.maximum(x - x.mean(1, keepdims=True), 0)
    result = checked(onnxlink.inline(MODELS / "onnxscript_mixed_opsets.onnx"))
    assert_close(run(result, x=x)["return_val"], centred.mean(1, keepdims=True) - centred)


def test_a_function_is_cloned_only_where_its_calls_need_different_bodies():
    calls = (
        "a = local.Mean <ax = [0]> (x) b = local.Mean <ax = [1]> (x) c = local.Mean <ax = [0]> (x)"
    )
    model = parse(
        f"g (float[2,3] x) => (float[3] a, float[2] b, float[3] c) {{ {calls} }}{MEAN}", 13
    )
    result = checked(onnxlink.convert(model, 18))
    assert names(result.functions) == ["Mean", "Mean_1"]
    assert_close(run(result, x=weights(0, 2, 3)), run(model, x=weights(0, 2, 3)))


def test_a_function_that_nothing_calls_and_cannot_move_is_dropped_with_a_warning():
    model = parse(f"g (float[3] x) => (float[3] y) {{ y = Neg(x) }}{MEAN}", 13)
    with pytest.warns(onnxlink.LinkWarning, match="local.Mean"):
        result = onnxlink.convert(model, 18)
    assert not checked(result).functions
    assert "local.Mean" in str(result.report)


def test_an_input_that_the_call_omits_is_omitted_for_the_rewrite_too():
    clip = function("Limit (p, low, high) => (q) { q = Clip(p, low, high) }", 13)
    model = parse(
        f"g (float[3] x) => (float[3] y) <float h = {{2}}> {{ y = local.Limit(x, , h) }}{clip}", 13
    )
    assert_close(run(checked(onnxlink.convert(model, 10)), x=X)["y"], np.minimum(X, 2))


@pytest.mark.parametrize("target", [13, 18])
def test_types_after_a_contrib_operator_are_traced_back_from_further_on(target):
    nodes = "g = com.microsoft.SampleOp(x) c = Clip <max = 1.0> (g) s = Softmax(c) y = Neg(s)"
    model = parse(f"g (float[2,3,4] x) => (float[2,3,4] y) {{ {nodes} }}", 10, com_microsoft=1)
    x = weights(0, 2, 3, 4)
    assert_close(run(checked(onnxlink.convert(model, target)), x=x), run(model, x=x))


def test_a_type_that_cannot_be_known_takes_cast_like_or_is_refused():
    nodes = "g = com.microsoft.SampleOp(x) c = Clip <max = 1.0> (g) y = Cast <to = 11> (c)"
    model = parse(f"g (float[3] x) => (double[3] y) {{ {nodes} }}", 10, com_microsoft=1)
    assert_close(run(checked(onnxlink.convert(model, 15)), x=X), run(model, x=X))
    with refused("type of 'g' is not known", "nearest that works is opset 15"):
        onnxlink.convert(model, 14)


def test_a_constant_in_a_data_file_becomes_an_attribute_and_is_then_dropped(tmp_path):
    model = parse("g (float[2,3] x) => (float[2,1] y) { y = ReduceMax(x, a) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "a"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    result = checked(onnxlink.convert(tmp_path / "m.onnx", 13))
    assert not result.graph.initializer
    assert_close(run(result, x=weights(0, 2, 3))["y"], weights(0, 2, 3).max(1, keepdims=True))


def test_invented_names_avoid_those_in_use_and_a_subgraph_still_reads_the_value():
    branch = 't () => (float[2,3,4] o) { "Softmax/Reshape" = Neg(s) o = Add("Softmax/Reshape", "Softmax/constant") }'
    nodes = f's = Softmax(x) "Softmax/constant" = Abs(x) y = If(c) <then_branch = {branch}, else_branch = {branch}>'
    model = parse(f"g (float[2,3,4] x, bool c) => (float[2,3,4] y) {{ {nodes} }}", 11)
    feeds = {"x": weights(0, 2, 3, 4), "c": np.array(True)}
    assert_close(run(checked(onnxlink.convert(model, 13)), feeds), run(model, feeds))


def test_a_loop_body_takes_its_untyped_inputs_from_the_loop():
    body = "b (int64 i, bool go, s) => (go2, t) { go2 = Identity(go) t = Clip <max = 1.0> (s) }"
    model = parse(
        f"g (float[3] x) => (float[3] y) <int64 n = {{2}}> {{ y = Loop(n, , x) <body = {body}> }}",
        10,
    )
    assert_close(run(onnxlink.convert(model, 13), x=X)["y"], np.minimum(X, 1))


def test_the_ir_version_rises_as_far_as_needed_and_ir_3_weights_stop_being_inputs():
    model = parse(
        "g (float[3] x, float[3] w = {1, 2, 3}) => (float[3] y) { y = Mul(x, w) }", 8, ir=3
    )
    result = checked(onnxlink.convert(model, 21))
    assert (result.ir_version, names(result.graph.input)) == (10, ["x"])
    assert onnxlink.convert(model, 13).to_proto().ir_version == 7


def test_helper_nodes_inherit_metadata():
    model = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }", 11)
    model.graph.node[0].metadata_props.add(key="layer", value="head")
    nodes = onnxlink.convert(model, 13).to_proto().graph.node
    assert [node.metadata_props[0].value for node in nodes] == ["head"] * 3


def test_an_error_names_the_part_node_operator_versions_and_nearest_opset():
    with refused(
        "t5_decoder.onnx",
        "SelfAttention/Min",
        "(Min)",
        "17 to 11",
        "nearest that works is opset 12",
    ):
        onnxlink.convert(MODELS / "t5_decoder.onnx", 11)


@pytest.mark.parametrize("opset", [6, 999, "13", 13.5, True])
def test_an_impossible_opset_is_refused(opset):
    with refused("opset"):
        onnxlink.convert(unary("Neg"), opset)


def test_a_malformed_node_gets_a_clear_error():
    model = parse("g (float[3] x) => (float[3] y) { y = Pad(x) }", 10)
    with refused("Pad", "do not fit", error=onnxlink.InvalidModelError):
        onnxlink.convert(model, 13)


def test_without_convert_version_only_an_unchanged_meaning_is_inlined():
    relu = function("Act (p) => (q) { q = Relu(p) }", 13)
    outer = function("Outer (p) => (q) { a = local.Act(p) q = ReduceMean <axes = [0]> (a) }", 13)
    text = f"g (float[3] x) => (float[3] y, float[1] z) {{ y = local.Act(x) z = local.Outer(x) }}{relu}{outer}"
    with pytest.warns(onnxlink.LinkWarning, match="local.Outer.*convert_version=True"):
        result = inliner.inline_local_functions(parse(text))
    assert [node.op_type for node in result.graph.node] == ["Relu", "Outer"]
    assert names(result.functions) == ["Act", "Outer"]
    assert operators(inliner.inline_local_functions(parse(text), True)) == [
        "Relu",
        "Constant",
        "Relu",
        "ReduceMean",
    ]
