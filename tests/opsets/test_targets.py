"""Which opset a linked model gets."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import (
    ROOT,
    X,
    assert_close,
    checked,
    dense,
    needs_opset,
    operators,
    opset_of,
    parse,
    python,
    refused,
    run,
    session,
    unary,
    weights,
)

import onnxlink
from onnxlink import compose
from onnxlink.opsets import kernels

ROWS = "float[N, 32]"


def big(opset, first="x", last="y"):
    model = dense(0, first, last, name="big")
    model.opset_import[0].version = opset
    return model


def test_the_biggest_part_stays_wherever_it_stands():
    for opset in (11, 21):
        small = unary("Relu", "a", "b", ROWS, opset=17)
        for parts in [(big(opset), small), (small, big(opset))]:
            linked = onnxlink.chain(*parts)
            assert opset_of(checked(linked)) == opset
            assert [each.subject for each in linked.report.converted] == ["relu"]


def test_otherwise_the_lowest_version_that_all_reach_is_taken_and_reported():
    text = f"s ({ROWS} y) => (float[N, 32] z) {{ c = Cast <to = 3> (y) a = Add(c, c) z = Cast <to = 1> (a) }}"
    linked = onnxlink.chain(big(11), parse(text, 20), verify=True)
    assert opset_of(checked(linked)) == 14
    assert "took opset 14, the lowest that all parts can reach" in str(linked.report)


def test_a_pinned_opset_moves_every_part_or_names_the_one_that_cannot():
    small = unary("Round", "y", "z", ROWS, opset=13)
    assert opset_of(checked(onnxlink.chain(big(11), small, opset=19))) == 19
    with refused("round:", "Round", "13 to 9", "nearest that works is opset 11"):
        onnxlink.chain(big(11), small, opset=9)


def test_unused_and_repeated_imports_do_not_count():
    first, second = big(13), unary("Neg", "y", "z", ROWS, opset=13, com_example=1, ai_onnx_ml=1)
    for domain, version in [("com.example", 2), ("", 13), ("ai.onnx.ml", 3)]:
        first.opset_import.add(domain=domain, version=version)
    linked = checked(onnxlink.chain(first, second))
    assert [entry.domain for entry in linked.opset_import] == ["", "com.example", "ai.onnx.ml"]


def test_a_part_without_the_default_domain_does_not_count():
    scaler = parse(
        f"s ({ROWS} y) => ({ROWS} z) {{ z = ai.onnx.ml.Binarizer(y) }}", 21, ai_onnx_ml=1
    )
    merged = checked(compose.merge_models(big(9), scaler, [("y", "y")], reconcile=True))
    x = weights(1, 2, 32)
    assert opset_of(merged) == 9
    assert_close(run(merged, x=x)["z"], (x @ weights(0, 32, 32) > 0).astype(np.float32))


def test_two_versions_of_a_custom_domain_in_use_are_an_error():
    first = unary("com.example.Op", "x", "y", name="one", com_example=1)
    second = unary("com.example.Op", "y", "z", name="two", com_example=2)
    with refused("'com.example'", "one uses 1", "two uses 2"):
        onnxlink.chain(first, second)


# Steps that onnxruntime does not load

INT8 = """net (float[N,4,2] x) => (float[N,2,4] y) <float s = {0.1}, int8 z = {0}, float s2 = {0.1}, int8 z2 = {0}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s2, z2)
    t = Transpose <perm = [0, 2, 1]> (d)
    y = Relu(t)
}"""
ROI_ALIGN = """net (float[1,2,4,4] x) => (float[1,2,4] y)
    <float[1,4] box = {0,0,3,3}, int64[1] index = {0}, int64[3] shape = {1,2,4}> {
    a = RoiAlign <output_height = 2, output_width = 2> (x, box, index)
    y = Reshape(a, shape)
}"""
GAPS = pytest.mark.parametrize(
    ("text", "shape", "opset", "too_new", "reason"),
    [(INT8, (1, 4, 2), 13, 21, "int8"), (ROI_ALIGN, (1, 2, 4, 4), 16, 22, "RoiAlign")],
    ids=["int8", "RoiAlign"],
)


def head(opset):
    model = parse("head (float[N,2,4] y) => (float[N,2,256] out) { out = MatMul(y, w) }", opset)
    model.graph.initializer.append(numpy_helper.from_array(weights(0, 4, 256), "w"))
    return model


@GAPS
def test_parts_that_load_give_a_link_that_loads(text, shape, opset, too_new, reason):
    net, x = parse(text, opset), weights(1, *shape)
    linked = onnxlink.chain(net, head(too_new))
    assert_close(run(linked, x=x)["out"], run(net, x=x)["y"] @ weights(0, 4, 256))
    assert reason in str(linked.report)


@GAPS
def test_a_target_that_does_not_load_is_a_warning(text, shape, opset, too_new, reason):
    net = parse(text, opset)
    session(onnxlink.convert(net, too_new - 1))
    with pytest.warns(onnxlink.LinkWarning, match=reason):
        onnxlink.convert(net, too_new)
    with pytest.warns(onnxlink.LinkWarning, match=f"net: .*{reason}"):
        onnxlink.chain(net, head(too_new), opset=too_new)


def test_quantization_that_loads_gets_no_warning():
    for text in (
        INT8.replace("int8", "uint8"),
        INT8.replace("Transpose <perm = [0, 2, 1]> (d)", "Neg(d)").replace("N,2,4", "N,4,2"),
    ):
        session(onnxlink.convert(parse(text, 13), 21))


@pytest.mark.exhaustive
@needs_opset(28)
def test_the_table_of_kernels_is_what_its_script_writes():
    table = (ROOT / "src/onnxlink/opsets/kernels.txt").read_text("utf-8")
    if f"onnxruntime {onnxruntime.__version__}," not in table:
        pytest.skip("the table is of another onnxruntime")
    assert python(ROOT / "scripts/kernel_table.py").stdout == table


def test_a_link_without_an_opset_that_loads_offers_to_pin_one():
    noise = parse("a (float[2] x) => (float[2] y) { y = RandomUniformLike(x) }", 17)
    swish = parse("b (float[2] y) => (float[2] z) <int64 a = {0}> { z = CumProd(y, a) }", 26, 13)
    if onnx.defs.has("CumProd"):
        with refused("RandomUniformLike on float", "--opset 26"):
            onnxlink.chain(noise, swish)
    with refused("cannot move", "RandomUniformLike on float"):
        onnxlink.edit(unary("Neg", type_="float[2]", opset=22), insert={"y": noise})


def test_going_down_to_an_opset_without_a_kernel_for_the_type_is_a_warning():
    source = parse("g (double[2] x) => (double[2] y) { y = Max(x, x) }", 13)
    session(onnxlink.convert(source, 8))
    with pytest.warns(onnxlink.LinkWarning, match="opset 7.*Max on double"):
        converted = onnxlink.convert(source, 7)
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        session(converted)


@pytest.mark.parametrize("op_type", ["Softsign", "HardSwish", "Elu", "Softplus", "Mish"])
def test_a_body_on_bfloat16_computes_in_float(op_type):
    def between_casts(to):
        text = f"h = Cast<to={to}>(x)  r = {op_type}(h)  n = Cast<to=16>(r)  y = Cast<to=1>(n)"
        return parse(f"g (float[3] x) => (float[3] y) {{ {text} }}", 22)

    expanded = onnxlink.inline(
        between_casts(16), expand=[op_type, "Softplus"][: 1 + (op_type == "Mish")]
    )
    assert_close(run(expanded, x=X), run(between_casts(1), x=X))


@needs_opset(29)
def test_a_part_that_does_not_load_itself_may_still_be_linked():
    newest = unary("Expm1", opset=29)
    with pytest.warns(onnxlink.LinkWarning, match="loads no opset above"):
        assert opset_of(onnxlink.chain(newest, unary("Neg", "y", "z")).to_proto()) == 29
    assert "Neg" in operators(onnxlink.edit(newest, insert={"y": unary("Neg")}).to_proto())


def test_a_type_variable_that_is_split_in_two_loses_no_kernel():
    assert not kernels.may_lose_support("", "Pow", 11, 21)
    assert kernels.may_lose_support("", "Pow", 21, 11)  # the integers
