"""`bind`."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    dense,
    names,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from editing.comparing import edited, llama_feeds, shapes


def test_a_number_fills_the_shape_and_a_glob_binds_many():
    feeds = llama_feeds(past=0)
    fix = {"batch": 1, "seq": 4, "past_seq": 0}
    bind = {"attention_mask": 1, "past_key_values.*": 0, "position_ids": [[0, 1, 2, 3]]}
    result = edited(MODELS / "llama_cached.onnx", feeds, fix=fix, bind=bind, verify=True)
    assert names(result.graph.input) == ["input_ids"]


def test_an_array_gives_its_sizes_and_is_copied():
    array = np.array([1.0, 2.0])
    model = onnxlink.edit(unary("Neg"), bind={"x": array})
    array[:] = 0
    assert shapes(checked(model).graph.output) == {"y": (2,)}
    assert_close(run(model)["y"], np.float32([-1, -2]))


@pytest.mark.parametrize("location", [None, "weights.bin"])
def test_a_weight_on_disk_is_replaced(here, location):
    source = save(dense(0), here / "in" / "dense.onnx", location)
    onnxlink.edit(source, bind={"w": weights(1, 32, 32)}, verify=True).save("out.onnx")
    x = weights(2, 3, 32)
    assert_close(run("out.onnx", x=x)["y"], x @ weights(1, 32, 32), 1e-4)


@pytest.mark.parametrize(
    "model",
    [
        parse("m (float[N] x) => (float[N] y) { w = Constant<value = float {2}>() y = Mul(x, w) }"),
        parse("m (float[N] x, float w) => (float[N] y) <float w = {2}> { y = Mul(x, w) }"),
        parse("m (float[N] x, float w) => (float[N] y) <float w = {2}> { y = Mul(x, w) }", 8, 3),
        parse(
            """m (float[N] x) => (float[N] y) <bool c = {1}> { y = If(c) <
                then_branch = yes () => (float[N] o) <float w = {2}> { o = Mul(x, w) },
                else_branch = no () => (float[N] o) { o = Neg(x) }> }"""
        ),
    ],
    ids=["constant", "default", "ir3", "branch"],
)
def test_a_weight_wherever_it_is(model):
    assert_close(run(checked(onnxlink.edit(model, bind={"w": 5}, verify=True)), x=X)["y"], 5 * X)


def test_a_sparse_weight():
    model = parse("m (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    halves = map(onnx.numpy_helper.from_array, (np.float32([2]), np.array([1])), ("w", "at"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*halves, [3]))
    assert_close(run(checked(onnxlink.edit(model, bind={"w": X})), x=X)["y"], X * X)


def test_strings():
    model = unary("Identity", type_="string[2]")
    assert run(onnxlink.edit(model, bind={"x": "é"}))["y"].tolist() == ["é", "é"]


@pytest.mark.parametrize(
    ("type_", "value", "words"),
    [
        ("float[N]", 1, ["not fixed", "--fix"]),
        ("float[2]", [1, 2, 3], ["shape [3]", "axis 0"]),
        ("float[2]", "one", ["takes a number"]),
        ("float[2]", None, ["takes a number"]),
        ("float[2]", [[1], [2, 3]], ["rows differ"]),
        ("float[2]", 1e300, ["float cannot hold"]),
        ("float[100000, 100000]", 0, ["2 GB"]),
        ("int64[2]", 0.5, ["int64 cannot hold 0.5"]),
        ("int64[2]", float("nan"), ["cannot hold nan"]),
        ("uint8[2]", 256, ["uint8 cannot hold 256"]),
        ("uint64[2]", -1, ["cannot hold -1"]),
        ("bool[2]", 2, ["bool cannot hold 2"]),
        ("string[2]", 2, ["takes strings"]),
        ("seq(float[2])", 2, ["not a tensor"]),
    ],
)
def test_a_value_that_does_not_fit(type_, value, words):
    with refused("Cannot bind 'x'", *words):
        onnxlink.edit(unary("Identity", type_=type_), bind={"x": value})


@pytest.mark.parametrize(("name", "words"), [("y", "extract --from y"), ("xx", "Did you mean 'x'")])
def test_a_name_that_cannot_be_bound(name, words):
    with refused(words):
        onnxlink.edit(unary("Neg"), bind={name: 1})
