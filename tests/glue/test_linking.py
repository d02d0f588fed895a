"""Parts without types in chains, pipelines, commands and recipes."""

import re

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    cli,
    names,
    opset_of,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink import Pipeline, chain, op

TWO = parse("two (float[N] x) => (float[N] a, float[N] b) { a = Neg(x)  b = Abs(x) }")
TOP = "top (logits) => (scores, classes) <int64[1] k = {2}> { p = Softmax(logits)  scores, classes = TopK(p, k) }"


@pytest.mark.parametrize("opset", [11, 17, 22])
def test_glue_takes_its_types_and_never_decides_the_opset(opset):
    result = checked(
        chain(
            unary("Neg", opset=opset, ir=7 if opset < 22 else 10), onnxlink.parse(TOP), verify=True
        )
    )
    assert opset_of(result) == opset
    assert result.ir_version <= {11: 7, 17: 8, 22: 10}[opset]
    p = np.exp(-X) / np.exp(-X).sum()
    assert_close(run(result, x=X), {"scores": p[:2], "classes": np.array([0, 1])})


@pytest.mark.parametrize(("op_type", "wanted"), [("Sub", -X - abs(X)), ("Max", abs(X))])
def test_an_operator_in_a_chain_takes_the_outputs_before_it_in_order(op_type, wanted):
    assert_close([*run(chain(TWO, op(op_type), verify=True), x=X).values()], [wanted])


def test_a_function_is_a_source():
    text = '<domain: "d", opset_import: ["": 15]> twice (p) => (q) { q = Add(p, p) }'
    assert_close(run(chain(unary("Neg"), onnx.parser.parse_function(text)), x=X), {"q": -2 * X})


def test_operators_and_constants_in_a_pipeline():
    p = Pipeline()
    two = p.add(
        "two",
        parse("g (float[N,3] x) => (float[N,3] a, float[N,3] b) { a = Neg(x)  b = Exp(x) }", 11),
    )
    scaled = p.op("Mul", p.op("Mean", two["a"], two["b"]), np.float32(100))
    total = p.op("ReduceSum", p.op("Clip", scaled, None, np.float32(70)), np.array([1]), keepdims=0)
    _, best = p.op("TopK", scaled, np.array([1]), outputs=2)
    labels = p.op("Gather", np.array(["a", "b", "c"]), best)
    result = checked(p.build(outputs={"total": total, "labels": labels}, verify=True))
    assert (names(result.graph.input), opset_of(result)) == (["x"], 11)
    x = weights(0, 2, 3)
    wanted = (np.exp(x) - x) * 50
    got = run(result, x=x)
    assert_close(got["total"], np.minimum(wanted, 70).sum(1), 1e-4)
    assert got["labels"][:, 0].tolist() == ["abc"[at] for at in wanted.argmax(1)]


def test_an_array_feeds_a_typed_part_and_a_bad_one_changes_nothing():
    add = parse("g (float[3] x, float[N] k0, float[N] k1) => (float[N] y) { y = Sum(x, k0, k1) }")
    p = Pipeline()
    with refused("the array", "double[3]", "'add.k0'"):
        p.add("add", add, {"k*": np.ones(3)})
    p.add("add", add, {"k*": np.ones(3, np.float32)})
    assert_close(run(checked(p.build(verify=True)), x=X), {"y": X + 2})


def test_glue_is_not_typed_by_a_stale_claim():
    stale = parse("a (float[N] x) => (float[1] y) { y = Abs(x) }")
    assert_close(run(chain(stale, op("Shape")), x=X), {"shape": np.array([3])})


def test_operators_wires_and_recipes_on_the_command_line(here):
    save(TWO, here / "two.onnx")
    (here / "twice.toml").write_text('[parts]\ng.text = "(float[N] p) => (q) { q = Add(p, p) }"')
    cli(
        "chain",
        "two.onnx",
        "twice.toml",
        "best=op:ArgMax<keepdims=0>",
        "--wire",
        "two.b=twice.p",
        "-o",
        "m.onnx",
        "--verify",
    )
    assert_close(run("m.onnx", x=X), {"a": -X, "reduced": np.array(2)})
    cli("convert", "twice.toml", "--opset", "13", "-o", "m.onnx")
    assert_close(run("m.onnx", p=X), {"q": 2 * X})


def test_one_value_feeds_a_glob_and_input_takes_globs(here):
    save(
        parse(
            "g (float[N] k0, float[N] k1, float[N] v0, float[N] v1) => (float[N] y) { y = Sum(k0, k1, v0, v1) }"
        ),
        here / "g.onnx",
    )
    save(unary("Neg"), here / "neg.onnx")
    cli(
        "link",
        "neg.onnx",
        "g.onnx",
        "--wire",
        "neg.y=g.k*",
        "--input",
        "value.*=g.v*",
        "-o",
        "m.onnx",
    )
    assert_close(run("m.onnx", {"x": X, "value.0": X, "value.1": 5 * X}), {"y": 4 * X})
    cli("link", "g.onnx", "--input", "all=g.*", "-o", "m.onnx")
    assert_close(run("m.onnx", all=X), {"y": 4 * X})


@pytest.mark.parametrize(
    ("recipe", "output"),
    [
        ('[parts]\ntwo = "two.onnx"', "z=two.b"),
        ('outputs = ["last=two.b", "two.a"]\n[parts]\ntwo = "two.onnx"', "z=last"),
        ('[for_each]\nstep = "two.onnx"', "z=b"),
    ],
)
def test_output_beside_a_recipe(here, recipe, output):
    save(TWO, here / "two.onnx")
    (here / "r.toml").write_text(recipe)
    cli("link", "r.toml", "--output", output, "-o", "m.onnx")
    assert_close(run("m.onnx", x=X), {"z": abs(X)})


@pytest.mark.parametrize(
    ("given", "wanted", "shape"),
    [
        ("N,3", "N,1,3", (2, 3)),
        ("3", "1,3", (3,)),
        ("N,1,3", "N,3", (2, 1, 3)),
        ("N,2,3", "N,6", (2, 2, 3)),
        ("N,T,3", "N,3", (2, 4, 3)),
    ],
)
def test_a_rank_mismatch_suggests_an_operator_that_mends_it(here, given, wanted, shape):
    save(unary("Neg", type_=f"float[{given}]"), here / "a.onnx")
    save(unary("Abs", "y", "z", f"float[{wanted}]"), here / "b.onnx")
    said = cli("chain", "a.onnx", "b.onnx", "--dry-run", code=1).stderr
    cli("chain", "a.onnx", re.search("'(op:.*?)'", said)[1], "b.onnx", "-o", "m.onnx")
    assert run("m.onnx", x=weights(0, *shape))["z"].ndim == wanted.count(",") + 1


def test_a_zipmap_on_a_wire_names_the_tensor_behind_it():
    p = Pipeline()
    classifier = p.add("c", MODELS / "sklearn_classifier_zipmap.onnx")
    after = unary("Log", type_="float[N,K]")
    for link in (
        lambda: p.add("log", after, {"x": classifier["output_probability"]}),
        lambda: p.op("Log", classifier["output_probability"]),
    ):
        with refused("ZipMap", "c.probabilities"):
            link()
    p.add("log", after, {"x": classifier["probabilities"]})


@pytest.mark.parametrize(
    ("link", "words"),
    [
        (
            lambda: chain(op("Softmax"), unary("Neg")),
            ["'Softmax.input' has no type", "float[N] input"],
        ),
        (lambda: chain(unary("Neg"), op("Add")), ["'Add.B' has no type"]),
        (lambda: chain(TWO, op("Softmax")), ["--wire two.a=Softmax.input"]),
        (
            lambda: chain(unary("Neg"), onnxlink.parse("g (y, k) => (z) { z = Add(y, k) }")),
            ["'g.k' has no type"],
        ),
        (
            lambda: chain(unary("Neg"), onnxlink.parse("g (y) => (z) {\n z = Not(y) }")),
            ["line 2", "Not"],
        ),
        (lambda: onnxlink.convert(op("Relu"), 13), ["not a model on its own"]),
        (lambda: Pipeline().op("Neg", X, X), ["Neg takes 'X'", "not 2"]),
    ],
)
def test_bad_input(link, words):
    with refused(*words):
        link()


def test_an_operator_is_inserted_from_the_command_line(here):
    save(unary("Neg"), here / "neg.onnx")
    cli("edit", "neg.onnx", "--insert", "x=op:Relu", "-o", "m.onnx", "--verify")
    assert_close(run("m.onnx", x=X), {"y": -X.clip(0)})
