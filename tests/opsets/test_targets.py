"""Which opset a linked model gets."""

import numpy as np
from support import assert_close, checked, dense, opset_of, parse, refused, run, unary, weights

import onnxlink
from onnxlink import compose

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
            assert "converted relu" in str(linked.report)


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
