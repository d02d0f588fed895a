"""Lists of operators, and what `lower` and `split` do around the bodies."""

import json

import numpy as np
import onnx
import pytest
from faults.samples import assert_still_quantized, four_bit, qdq, with_weights
from simplifying.checks import PROMPT, feeds_for
from support import (
    MODELS,
    assert_close,
    checked,
    cli,
    function,
    operators,
    opset_of,
    parse,
    refused,
    run,
    save,
    weights,
)

import onnxlink
from lowering.checks import PUBLISHED, assert_convolutions_quantized, run_stages
from onnxlink.infer.facts import Facts
from onnxlink.storage.skeleton import Skeleton

X = weights(0, 2, 3)
LAYER = parse("g (float[2, 3] x) => (float[2, 3] y) { a = LeakyRelu(x)  y = Tanh(a) }")
FOUR_BITS = MODELS / "genai_llama_int4.onnx"


@pytest.mark.parametrize(
    "data",
    [
        b"leakyrelu",
        b"LeakyRelu,\r\n\r\n",
        "# our NPU\rLEAKYRELU # slow\r".encode("utf-16"),
        b"\xef\xbb\xbf\tai.onnx.LeakyRelu\n",
        b'"LeakyRelu";"Einsum"\n',
        "LeakyRelu\u00a0\n".encode(),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(data, here):
    (here / "ops").write_bytes(data)
    found = json.loads(
        cli("inspect", save(LAYER, here / "m.onnx"), "--forbid", "ops", "--json", code=1).stdout
    )
    assert found["outside_the_list"] == {"LeakyRelu": 1}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("LeakyRelo", "Did you mean 'LeakyRelu'"),
        ("com.microsoft.MatMulNBit", "'com.microsoft.MatMulNBits'"),
        ("missing.txt", "missing.txt: cannot be read"),
        ("# nothing", "is empty"),
        ("latin.txt", "not UTF-8"),
        ("long.txt", "1 MB"),
    ],
)
def test_a_bad_list_is_named(entry, words, here):
    (here / "latin.txt").write_bytes(b"Relu # \xe9")
    (here / "long.txt").write_text("Relu\n" * 300_000)
    assert (
        words
        in cli(
            "lower", save(LAYER, here / "m.onnx"), "--allow", entry, "-o", "out.onnx", code=1
        ).output
    )
    assert not (here / "out.onnx").exists()


def test_the_list_is_not_overwritten(here):
    (here / "ops.txt").write_text("Tanh")
    cli("lower", save(LAYER, here / "m.onnx"), "--forbid", "ops.txt", "-o", "ops.txt", code=1)
    assert (here / "ops.txt").read_text() == "Tanh"


def test_a_plain_name_is_the_standard_operator():
    path = PUBLISHED / "opt_bert.onnx"
    assert len(onnxlink.split(path, forbid="Attention")) == 1
    assert len(onnxlink.split(path, forbid="com.microsoft.attention")) == 5
    assert len(onnxlink.split(path, forbid=["BiasGelu", "acme.Warp"])) == 5


def test_an_allowed_operator_of_another_domain_stays():
    others = set(operators(onnxlink.lower(FOUR_BITS).to_proto()))
    left = operators(
        onnxlink.lower(FOUR_BITS, allow=[*others, "com.microsoft.MatMulNBits"]).to_proto()
    )
    assert left.count("MatMulNBits") == 11 and "GroupQueryAttention" not in left


def test_simplifying_brings_in_nothing_that_the_list_lacks():
    source = parse(
        "g (float[2, 3] x) => (float[1, 2, 3] y) <int64[1] a = {0}, int64[1] n = {-1}> { f = Reshape(x, n)  s = Constant<value_ints=[1, 2, 3]>()  y = Reshape(f, s) }"
    )
    assert operators(onnxlink.lower(source).to_proto()) == ["Unsqueeze"]
    assert set(operators(onnxlink.lower(source, allow="Reshape").to_proto())) == {"Reshape"}


def test_functions_and_subgraphs_are_lowered():
    source = parse(
        """g (float[2, 3] x, bool c) => (float[2, 3] y) {
        y = If(c) <then_branch = t () => (float[2, 3] a) { a = local.f(x) },
                   else_branch = e () => (float[2, 3] b) { b = com.microsoft.QuickGelu(x) }> }"""
        + function("f (x) => (y) { y = HardSwish(x) }"),
        com_microsoft=1,
    )
    result = checked(onnxlink.lower(source, forbid="HardSwish,HardSigmoid", verify=True))
    assert not result.functions and set(operators(result)) == {
        "If",
        "Mul",
        "Add",
        "Clip",
        "Sigmoid",
    }
    for truth in (True, False):
        assert_close(run(result, x=X, c=np.array(truth)), run(source, x=X, c=np.array(truth)))


def test_the_opset_is_raised_only_if_a_body_needs_it():
    def source(type_):
        text = f"g (float[2, 3] x) => ({type_}[2, 3] y) <float s = {{0.1}}, {type_} z = {{9}}> {{ y = com.microsoft.QuantizeLinear(x, s, z) }}"
        return parse(text, 11, com_microsoft=1)

    assert opset_of(checked(onnxlink.lower(source("uint8")))) == 11
    result = checked(onnxlink.lower(source("uint16")))
    assert opset_of(result) == 21
    assert_close(run(result, x=X), run(source("uint16"), x=X))
    with refused("com.microsoft.QuantizeLinear", "--opset 21"):
        onnxlink.lower(source("uint16"), opset=13)


def test_an_operator_that_an_old_opset_lacks_is_lowered_there():
    source = parse(
        'g (float[2, 3] x) => (float[2, 2] y) { y = Einsum<equation="ij,kj->ik">(x, x) }'
    )
    assert_close(run(checked(onnxlink.lower(source, opset=9)), x=X), {"y": X @ X.T})


@pytest.mark.parametrize("count", [5, 1025, 70_000])
def test_a_range_of_a_fixed_length_keeps_it_below_opset_11(count):
    source = parse(
        f"g () => (int64[{count}] y) <int64 a = {{3}}, int64 b = {{{3 + 2 * count}}}, int64 c = {{2}}> {{ y = Range(a, b, c) }}"
    )
    result = checked(onnxlink.convert(source, 10))
    assert "NonZero" not in operators(result) and result.ByteSize() < 10_000
    assert_close(run(result), {"y": np.arange(3, 3 + 2 * count, 2)})


@pytest.mark.parametrize("opset", [17, 22])
def test_packed_weights_stay_on_disk_and_keep_their_size(opset, here):
    source = parse(
        "g (float[N, S, 512] x) => (float[N, S, 256] y) { y = com.microsoft.MatMulNBits<K=512, N=256, bits=4, block_size=32>(x, w, ws) }",
        opset,
        com_microsoft=1,
    )
    path = save(with_weights(source, **four_bit("w", 512, 256)), here / "m.onnx", "m.data")
    cli("lower", path, "-o", "out.onnx", "--verify")
    assert (here / "out.onnx.data").stat().st_size <= 1.1 * (here / "m.data").stat().st_size
    assert ("DequantizeLinear" in operators(onnx.load("out.onnx"))) == (opset == 22)
    x = weights(0, 1, 2, 512)
    assert_close(run("out.onnx", x=x), run(path, x=x), 1e-4)


def test_a_wrong_part_is_not_excused_by_rounded_activations():
    nearly = onnxlink.parse("(x) => (y) <float k = {1.003}> { s = Sigmoid(x)  y = Mul(s, k) }")
    with pytest.raises(onnxlink.VerificationError):
        onnxlink.replace(FOUR_BITS, {"Sigmoid": nearly}, verify=True)


def test_a_star_expands_only_standard_operators():
    left = operators(
        onnxlink.inline(PUBLISHED / "genai_whisper_decoder.onnx", expand="*").to_proto()
    )
    assert "MultiHeadAttention" in left and "LayerNormalization" not in left
    result = onnxlink.inline(
        FOUR_BITS, expand=["com.microsoft.*", "SimplifiedLayerNormalization"], verify=True
    )
    assert [entry.domain for entry in result.to_proto().opset_import] == [""]


def test_an_omitted_output_is_not_taken_for_an_omitted_input():
    source = parse(
        """g (float[2, 3] x, float[3] s) => (float[2, 3] y) <float top = {1}> {
        a, "", d = LayerNormalization(x, s)  y = Clip(a, "", top) }"""
    )
    facts = Facts.of_model(Skeleton.borrowing(source))
    facts.infer_all()
    assert facts.view(facts.index.nodes[1]).inputs[1] is None


def test_a_split_takes_the_fewest_stages():
    """In the order of the file, the sides change five times."""
    source = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { a = Relu(x)  b = Tanh(x)  c = Relu(a)  d = Tanh(b)  e = Neg(c)  y = Add(d, e) }"
    )
    stages = onnxlink.split(source, forbid="Tanh")
    assert [set(operators(stage.to_proto())) for stage in stages] == [
        {"Tanh"},
        {"Relu", "Neg", "Add"},
    ]
    assert "outside the list: Tanh" in str(stages[0].report)
    assert_close(run_stages(stages, {"x": X})["y"], run(source, x=X)["y"])


def test_a_weight_does_not_take_its_reader_outside_the_list():
    source = parse("g (float[2, 3] x) => (float[2, 2] y) { t = Transpose(w)  y = MatMul(x, t) }")
    (stage,) = onnxlink.split(with_weights(source, w=X), allow="MatMul", verify=True)
    assert operators(stage.to_proto()) == ["MatMul"]


def test_a_call_is_outside_the_list_if_its_function_is():
    source = parse(
        "g (float[2, 3] x) => (float[2, 3] y) { a = Relu(x)  y = local.f(a) }"
        + function("f (x) => (y) { y = Tanh(x) }")
    )
    assert [len(onnxlink.split(source, allow=names)) for names in ("Relu", "Relu, Tanh")] == [2, 1]


@pytest.mark.parametrize(
    "cuts",
    [
        {"stages": 2},
        {"stages": 9},
        {"max_bytes": 9000},
        {"forbid": "Sigmoid"},
        {"after": "*Conv_output_0"},
    ],
    ids=str,
)
def test_every_cut_passes_integers_between_quantized_operators(cuts):
    path = MODELS / "detector_qdq.onnx"
    stages = onnxlink.split(path, **cuts)
    assert len(stages) == cuts.get("stages", len(stages)) > 1
    assert_convolutions_quantized(stages)
    for graph in (stage.to_proto().graph for stage in stages):
        quantized = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
        assert all(node.output[0] in quantized for node in graph.node if node.op_type == "Conv")
    feeds = feeds_for(onnx.load(path), *PROMPT)
    assert_close(run_stages(stages, feeds)["out"], run(path, feeds, optimize=False)["out"])


def test_each_stage_dequantizes_for_itself():
    model = qdq({"a": ("Conv", ["in"]), "b": ("Conv", ["a"]), "c": ("Add", ["a", "b"])})
    assert_still_quantized(onnxlink.split(model, after=["/a", "/b"]))
