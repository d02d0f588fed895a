"""Declared shapes of inner values and outputs are claims, and count only where facts end."""

import numpy as np
import onnx
import pytest
from support import HAS_SOUND_ATTENTION, MODELS, parse

import onnxlink
from onnxlink.graph.types import describe
from onnxlink.infer.facts import Facts
from onnxlink.storage.skeleton import Skeleton
from reading.tools import assert_runs_as, normal

IMAGES = "float[1,4,H,W]"
STALE = "<float[1,4,1,1] a>"


def types_in(model):
    facts = Facts.of_model(Skeleton.borrowing(model))
    return {name: describe(facts.type_of(name)) for name in facts.index.producers}


def softmax(x):
    rows = np.exp(x.reshape(len(x), -1))
    return (rows / rows.sum(1, keepdims=True)).reshape(x.shape)


def test_a_claim_serves_only_where_inference_has_nothing_to_say():
    model = parse(
        """g (float[N,4] x, int64[R] s) => (float[1,4] y) <float[1,4] a, float[2,4] b, float[9,9] c, float[3,3] d> {
            a = Relu(x) b = com.microsoft.SampleOp(a) c = Neg(b) d = Reshape(x, s) y = Abs(x) }""",
        com_microsoft=1,
    )
    found = types_in(model)
    wanted = ["float[N,4]", "float[2,4]", "float[2,4]", "float[?,?]", "float[N,4]"]
    assert [found[name] for name in "abcdy"] == wanted


SOFTMAXES = {
    "a size that the input refutes": f"({IMAGES} x) => ({IMAGES} y) {STALE} {{ a = Identity(x) y = Softmax(a) }}",
    "an output that is read": f"({IMAGES} x) => ({IMAGES} y, float[1,4,1,1] a) {{ a = Identity(x) y = Softmax(a) }}",
    "a size that nothing refutes": f"""({IMAGES} x, int64[4] s) => (float[A,B,C,D] y) {STALE}
        {{ a = Reshape(x, s) y = Softmax(a) }}""",
    "an output that nothing refutes": f"""({IMAGES} x, int64[4] s) => (float[A,B,C,D] y, float[1,4,1,1] a)
        {{ a = Reshape(x, s) y = Softmax(a) }}""",
    "in a branch": f"""({IMAGES} x) => ({IMAGES} y) <bool c = {{1}}> {{ y = If(c) <
        then_branch = t () => ({IMAGES} u) {STALE} {{ a = Identity(x) u = Softmax(a) }},
        else_branch = e () => ({IMAGES} v) {{ v = Neg(x) }}> }}""",
    "read by a function": f"""({IMAGES} x) => ({IMAGES} y) {STALE} {{ a = Identity(x) y = local.F(a) }}
        <domain: "local", opset_import: ["": 11]> F (p) => (q) {{ q = Softmax(p) }}""",
}


@pytest.mark.parametrize("text", SOFTMAXES.values(), ids=SOFTMAXES)
def test_a_stale_size_neither_skips_a_rewrite_nor_misleads_its_nodes(text):
    model, x = parse(f"g {text}", 11), normal(1, 4, 3, 2)
    feeds = {"x": x, "s": np.array(x.shape)}
    feeds = {value.name: feeds[value.name] for value in model.graph.input}
    for result in (onnxlink.convert(model, 13), onnxlink.inline(model, opset=13)):
        assert_runs_as(result, feeds, {"y": softmax(x)})


def test_a_stale_size_does_not_reach_the_next_part():
    net = parse(
        f"net ({IMAGES} x) => (float[A,B,C,D] y) {STALE} {{ a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) y = Neg(a) }}"
    )
    size = parse("size (float[A,B,C,D] y) => (int64[4] s) { s = Shape(y) }")
    linked = onnxlink.chain(net, size)
    assert_runs_as(linked, {"x": normal(1, 4, 6, 8)}, {"s": [1, 4, 3, 4]})
    assert "cleared 2 declared sizes" in str(linked.report)


def test_a_stale_output_that_a_new_reshape_makes_loses_its_wrong_sizes():
    model = parse(
        f"g (float[1,4,3,2] x) => (float[1,4,1,1] y) {STALE} {{ a = Identity(x) y = Softmax(a) }}",
        11,
    )
    result = onnxlink.convert(model, 13)
    declared = result.to_proto().graph.output[0].type.tensor_type.shape.dim
    assert [size.dim_value for size in declared] == [1, 4, 0, 0]
    x = normal(1, 4, 3, 2)
    assert_runs_as(result, {"x": x}, {"y": softmax(x)})


@pytest.mark.parametrize("name", ["vit_dynamo", "llama_cached"])
def test_the_true_claims_of_a_real_export_survive_a_link(name):
    p = onnxlink.Pipeline()
    p.add("net", MODELS / f"{name}.onnx")
    assert "cleared" not in str(p.build().report)


@pytest.mark.skipif(not HAS_SOUND_ATTENTION, reason="onnx has no sound body for Attention")
def test_a_conversion_keeps_the_interface_of_a_real_export():
    model = onnx.load(MODELS / "llama_opset23.onnx")
    result = onnxlink.convert(model, 17).to_proto()
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
