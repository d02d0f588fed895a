"""Published models, in standard operators only."""

import onnx
import pytest
from faults.helpers import MODELS, cli, parse, run
from onnx.reference import ReferenceEvaluator
from simplifying.checks import NEXT_TOKEN, PROMPT, assert_close, dims, feeds_for, operators

import onnxlink
from lowering.checks import PUBLISHED, check_lowered, check_padded, check_verified

LLAMA, FOUR_BITS = PUBLISHED / "genai_llama_fp32.onnx", MODELS / "genai_llama_int4.onnx"


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("genai_llama_fp32", 1e-4),
        ("genai_llama_q4f16_webgpu", 2e-2),
        ("genai_whisper_decoder", 1e-4),
        ("opt_bert", 1e-4),
        ("bert_q4", 1e-4),
        ("opt_bert_q8", 5e-2),
        ("detector_qlinear", 5e-2),
        ("lstm_q8", 5e-2),
    ],
)
def test_only_standard_operators_are_left(name, share):
    check_lowered(PUBLISHED / f"{name}.onnx", share)


def test_a_sliding_window_and_a_soft_cap_are_kept():
    path = PUBLISHED / "genai_gemma2_fp32.onnx"
    feeds = feeds_for(onnx.load(path), *NEXT_TOKEN)
    assert_close(run(onnxlink.lower(path), feeds), {"logits": run(path, feeds)["logits"]}, 1e-4)
    model = onnx.load(path)
    for attribute in (
        a for node in model.graph.node for a in node.attribute if a.name == "sliding_window_cache"
    ):
        attribute.i = 0
    result = onnxlink.lower(model)
    for setting in (PROMPT, NEXT_TOKEN):
        feeds = feeds_for(model, *setting)
        assert_close(run(result, feeds), run(model, feeds), 1e-4)


@pytest.mark.parametrize("opset", [14, 17, 22, 23])
def test_at_other_opsets(opset):
    result = check_lowered(FOUR_BITS, opset=opset)
    assert result.opset_import[0].version == opset


@pytest.mark.parametrize("name", ["genai_llama_fp32", "opt_bert"])
def test_padded_rows(name):
    check_padded(PUBLISHED / f"{name}.onnx")


@pytest.mark.parametrize("capacity", [7, 12], ids=["a cache that grows", "a cache of fixed size"])
def test_the_next_token_of_rows_of_different_lengths(capacity):
    """The mask gives each row's length, and its new key goes behind its own last one."""
    source = onnx.load(LLAMA)
    feeds = feeds_for(source, 2, 1, capacity)
    feeds["attention_mask"] = feeds_for(source, *NEXT_TOKEN, padding=2)["attention_mask"]
    got, want = run(onnxlink.lower(LLAMA), feeds), run(source, feeds)
    assert got["present.0.key"].shape == want["present.0.key"].shape
    got, want = (
        {"logits": each["logits"], "keys": each["present.0.key"][:, :, :6]} for each in (got, want)
    )
    assert_close(got, want, 1e-4)


def test_the_result_is_lean():
    assert operators(onnxlink.lower(FOUR_BITS)).total() <= 300


def test_the_result_runs_outside_onnxruntime():
    source, result = onnx.load(LLAMA), onnxlink.lower(LLAMA).to_proto()
    feeds = feeds_for(source, *NEXT_TOKEN)
    logits = ReferenceEvaluator(result).run(["logits"], feeds)[0]
    assert_close({"logits": logits}, {"logits": run(source, feeds)["logits"]}, 1e-4)


@pytest.mark.parametrize(
    "path", [LLAMA, FOUR_BITS, PUBLISHED / "opt_bert.onnx"], ids=lambda path: path.stem
)
def test_it_verifies_with_no_help(path):
    check_verified(onnxlink.lower(path))


def test_one_operator_can_be_expanded_alone():
    left = operators(onnxlink.inline(FOUR_BITS, expand="com.microsoft.GroupQueryAttention"))
    assert "GroupQueryAttention" not in left and left["MatMulNBits"] == 11


def test_sizes_can_be_fixed_without_lowering():
    fix = {
        "batch_size": 1,
        "sequence_length": 1,
        "past_sequence_length": 7,
        "total_sequence_length": 8,
    }
    result = onnxlink.edit(FOUR_BITS, fix=fix | {"kv_cache_dim": 16}).to_proto()
    assert [dims(value) for value in result.graph.output[:2]] == [[1, 1, 128], [1, 2, 8, 16]]
    with pytest.raises(onnxlink.LinkError):
        onnxlink.edit(FOUR_BITS, fix=fix | {"kv_cache_dim": 64})


def test_a_published_model_is_written_without_noise(tmp_path):
    code, text = cli("convert", LLAMA, "-o", "out.onnx", "-q", cwd=tmp_path)
    assert code == 0 and not text


def test_an_operator_with_no_body_is_named_and_nothing_is_written(tmp_path):
    model = parse(
        "g (float[2] x) => (float[2] y) { a = acme.Warp(x)  y = acme.Warp(a) }",
        imports=', "acme": 1',
    )
    onnx.save(model, tmp_path / "m.onnx")
    code, text = cli("lower", "m.onnx", "-o", "out.onnx", cwd=tmp_path)
    assert (
        code == 1
        and "acme.Warp" in text
        and "replace" in text
        and not (tmp_path / "out.onnx").exists()
    )
