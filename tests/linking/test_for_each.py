"""`for_each`, and carried inputs that start empty."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from support import (
    MODELS,
    assert_close,
    checked,
    cli,
    dims,
    names,
    parse,
    refused,
    run,
    save,
    weights,
)

from onnxlink import chain, for_each, loop

# It flattens its input, so on several rows it would take one softmax over all.
ONE_ROW = """classify (float[1,4] crops) => (float[1,4] p) <int64[2] s = {1,-1}> {
    flat = Reshape(crops, s)  p = Softmax(flat) }"""


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def assert_runs(model, feeds, wanted):
    for optimize in (True, False):
        assert_close(run(model, feeds, optimize=optimize), wanted)


@pytest.mark.parametrize("opset", [9, 12, 13, 21])
def test_a_model_for_one_row_takes_any_batch(opset):
    model = checked(for_each(parse(ONE_ROW, opset), verify=True))
    assert [dims(value) for value in (*model.graph.input, *model.graph.output)] == [
        ["batch", 4]
    ] * 2
    for count in (0, 1, 3):
        assert_runs(model, {"crops": weights(0, count, 4)}, {"p": softmax(weights(0, count, 4))})


@pytest.mark.parametrize("count", [0, 3])
def test_outputs_of_every_form_with_inputs_that_stay_whole(count):
    step = parse("""g (float[rows, T] x, float[T] scale, float[1] w = {2})
        => (float[rows, T] y, float total, float[K] positive, float[L, T] twice) <float zero = {0}> {
        scaled = Mul(x, scale)  y = Mul(scaled, w)  total = ReduceSum<keepdims=0>(x)
        keep = Greater(x, zero)  flat = Flatten<axis=0>(keep)  mask = Squeeze(flat)
        positive = Compress(x, mask)  twice = Concat<axis=0>(x, x) }""")
    model = checked(for_each(step, over="x"))
    assert [dims(value) for value in model.graph.output] == [
        ["rows", "T"],
        ["rows"],
        [None],
        [None, "T"],
    ]
    x, scale = weights(0, count, 5), weights(1, 5)
    wanted = {"y": 2 * x * scale, "total": x.sum(1), "positive": x[x > 0], "twice": x.repeat(2, 0)}
    assert_runs(model, {"x": x, "scale": scale}, wanted)


def test_inputs_of_different_lengths_fail_and_are_not_cut_short():
    model = for_each(parse("g (float[1] a, float[1] b) => (float[1] y) { y = Add(a, b) }"))
    for first, second in ((2, 3), (3, 2), (0, 1)):
        with pytest.raises((Fail, InvalidArgument)):
            run(model, a=weights(0, first), b=weights(1, second))


def test_a_real_model_keeps_its_dimension_names_and_its_weights_in_the_body():
    model = checked(for_each(MODELS / "bert_tags.onnx"))
    assert dims(model.graph.output[0]) == ["batch", "seq", 9]
    assert max(len(tensor.raw_data) for tensor in model.graph.initializer) < 100
    ids = np.arange(12).reshape(3, 4)
    feeds = {"input_ids": ids, "attention_mask": np.minimum(ids, 1)}
    assert_runs(model, feeds, run(MODELS / "bert_tags.onnx", feeds))
    assert run(model, {name: value[:0] for name, value in feeds.items()})["tags"].shape == (0, 4, 9)


def test_the_report_offers_each_and_each_mends_it(here):
    text = "crop (float[B,4] x, bool[B] keep) => (float[K,4] crops) { crops = Compress<axis=0>(x, keep) }"
    files = save(parse(text), here / "crop.onnx"), save(parse(ONE_ROW), here / "classify.onnx")
    assert "--each classify" in str(chain(*files).report)
    assert not cli("chain", *files, "--each", "classify", "-o", "m.onnx", "--verify").stderr
    x, keep = weights(0, 4, 4), np.array([True, False, True, True])
    assert_runs("m.onnx", {"x": x, "keep": keep}, {"p": softmax(x[keep])})
    assert dims(onnx.load("m.onnx").graph.output[0]) == ["K", 4]


def test_for_each_in_a_recipe(here):
    save(parse(ONE_ROW), here / "classify.onnx")
    (here / "r.toml").write_text('[for_each]\nstep = "classify.onnx"\nover = ["crop*"]')
    cli("link", "r.toml", "-o", "m.onnx")
    assert_runs("m.onnx", {"crops": weights(0, 2, 4)}, {"p": softmax(weights(0, 2, 4))})


@pytest.mark.parametrize(
    ("source", "over", "words"),
    [
        (parse("g (float[2,4] x) => (float[2,4] y) { y = Neg(x) }"), None, ["'x' is float[2,4]"]),
        (
            parse("g (float[1] x, float k) => (float[1] y) { y = Mul(x, k) }"),
            None,
            ["'k'", "over="],
        ),
        (parse(ONE_ROW), "crop", ["Did you mean 'crops'"]),
        (MODELS / "sklearn_classifier_zipmap.onnx", None, ["only tensors"]),
    ],
)
def test_bad_input(source, over, words):
    with refused(*words):
        for_each(source, over=over)


GROW = parse("""g (float[B,1,2] x, float[B,past,2] seen) => (float[B,1,2] y, float[B,past,2] more) {
    y = Add(x, x)  more = Concat<axis=1>(seen, x) }""")


@pytest.mark.parametrize("count", [0, 3])
def test_a_carried_input_starts_empty(count):
    model = checked(
        loop(GROW, carry={"y": "x", "more": "seen"}, empty="seen", count=count, verify=count > 0)
    )
    assert names(model.graph.input) == ["x"]
    x = weights(0, 3, 1, 2)
    wanted = np.concatenate([x[:, :0], *(x * 2**step for step in range(count))], 1)
    assert_runs(model, {"x": x}, {"y": x * 2**count, "more": wanted})


def test_a_loop_needs_no_carry():
    step = parse("g (int64 i, float[N] x) => (float y) { y = Gather(x, i) }")
    assert_runs(
        loop(step, count=2, index="i", collect={"ys": "y"}),
        {"x": weights(0, 3)},
        {"ys": weights(0, 3)[:2]},
    )


@pytest.mark.parametrize(
    ("empty", "words"),
    [
        ("x", ["'x'", "cannot start empty", "none can"]),
        (["seen", "sen"], ["No carried input matches 'sen'"]),
    ],
)
def test_bad_empty(empty, words):
    with refused(*words):
        loop(GROW, carry={"y": "x", "more": "seen"}, empty=empty, count=1)


def test_an_empty_start_needs_its_other_sizes():
    step = parse(
        "g (float[B,past] seen) => (float[B,more] all) { all = Concat<axis=1>(seen, seen) }"
    )
    with refused("no input", "'B'"):
        loop(step, carry={"all": "seen"}, empty="seen", count=1)
