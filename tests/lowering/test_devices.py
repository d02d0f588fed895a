"""Only the operators that a device has, or stages cut where it lacks one."""

import pytest
from faults.helpers import MODELS, cli
from support import parse

import onnxlink
from lowering.checks import (
    DEVICE,
    PUBLISHED,
    assert_convolutions_quantized,
    check_fits_the_device,
    check_split_by_operators,
    words,
)

DETECTOR = MODELS / "detector_static.onnx"


@pytest.mark.parametrize(
    "path", [DETECTOR, PUBLISHED / "vit_static.onnx"], ids=lambda path: path.stem
)
def test_only_the_operators_of_the_device_are_left(path):
    check_fits_the_device(path)


def test_a_list_as_people_save_it(tmp_path):
    lines = [
        "# from the vendor's manual",
        "",
        ", ".join(DEVICE[:5]) + ",",
        *(f"  {name.lower()} " for name in DEVICE[5:]),
    ]
    (tmp_path / "ops.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    code, text = cli("inspect", DETECTOR, "--allow", "ops.txt", cwd=tmp_path)
    assert code == 1 and {"LeakyRelu", "BatchNormalization"} <= words(text)
    assert cli("lower", DETECTOR, "--allow", "ops.txt", "-o", "out.onnx", cwd=tmp_path)[0] == 0
    assert cli("inspect", "out.onnx", "--allow", "ops.txt", cwd=tmp_path)[0] == 0


def test_what_cannot_be_lowered_is_named_with_the_way_out(tmp_path):
    code, text = cli("lower", DETECTOR, "--forbid", "Conv", "-o", "out.onnx", cwd=tmp_path)
    assert (
        code == 1 and {"Conv", "7", "split"} <= words(text) and not (tmp_path / "out.onnx").exists()
    )


def test_split_at_the_operators_that_the_device_lacks():
    check_split_by_operators(DETECTOR, ["Resize", "Softmax"], 5)


def test_cuts_keep_a_quantized_model_quantized():
    path = MODELS / "detector_qdq.onnx"
    assert_convolutions_quantized(check_split_by_operators(path, ["Resize"], 3))
    assert_convolutions_quantized(onnxlink.split(path, stages=3))


MANY = 2**31 - 1
DAMAGED = {
    "heads": (
        "g (float[1,2,H] x, float[1,2,8] k) => (y) "
        f"{{ y = Attention <q_num_heads = {MANY}, kv_num_heads = 1> (x, k, k) }}",
        "more than 65,536 heads",
    ),
    "stretch": (
        f"g (float[1] x) => (y) <int64[1] to = {{{MANY}}}> {{ y = Expand(x, to) }}",
        "it is too large",
    ),
    "strings": (
        "g (string[1,1,2,2] x, float[1,1,1,1] w) => (y) { y = com.microsoft.FusedConv "
        '<activation = "Clip", activation_params = [0.0, 6.0]> (x, w) }',
        "do not fit FusedConv",
    ),
}


@pytest.mark.parametrize(("text", "reason"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_node_is_refused_at_once(text, reason):
    model = parse(text, 23)
    with pytest.raises(onnxlink.LinkError, match=reason):
        onnxlink.lower(model, forbid="Attention,Expand")


def test_a_node_without_an_output_is_refused():
    model = parse("g (float[2] x) => (y) { y = Neg(x) }", -1)
    model.graph.node[0].ClearField("output")
    with pytest.raises(onnxlink.LinkError, match="the Neg node"):
        onnxlink.lower(model)
