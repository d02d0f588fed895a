"""The drop-in for `onnx.utils.extract_model`."""

import inspect
import os

import numpy as np
import onnx
import onnx.utils
import pytest
from onnx import helper
from support import X, assert_close, checked, dims, names, parse, refused, run, save, weights

from onnxlink import utils
from splitting.helpers import BRANCHING, VIT, stack


def test_the_signature_is_onnx_s():
    ours, theirs = (inspect.signature(m.extract_model).parameters for m in (utils, onnx.utils))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in theirs.values()
    ]


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["h1"], ["h3", "m2"]),
        (["h0"], ["h1"]),
        (["m2", "h0"], ["h3"]),
        (["h1", "w2"], ["h2", "h1"]),
    ],
)
def test_it_gives_what_onnx_gives(inputs, outputs, here):
    model = stack(32, 32, 32, 32)
    model.graph.input.extend(helper.make_tensor_value_info(w, 1, [32, 32]) for w in ("w2", "w3"))
    save(model, here / "m.onnx", location="m.data")
    utils.extract_model("m.onnx", "ours.onnx", inputs, outputs)
    assert sorted(os.listdir()) == ["m.data", "m.onnx", "ours.onnx"]
    onnx.utils.extract_model("m.onnx", "theirs.onnx", inputs, outputs)
    ours, theirs = checked(onnx.load("ours.onnx")).graph, onnx.load("theirs.onnx").graph
    assert (ours.node, ours.input, ours.output) == (theirs.node, theirs.input, theirs.output)
    assert sorted(names(ours.initializer)) == sorted(names(theirs.initializer))
    inner = {name for node in ours.node for name in node.output} - set(outputs)
    assert {v.name: dims(v) for v in ours.value_info} == {name: ["N", 32] for name in inner}
    feeds = {name: weights(0, 32, 32) for name in inputs}
    assert_close(run("ours.onnx", feeds), run("theirs.onnx", feeds))


def test_a_real_model_without_inference_or_checks(here):
    utils.extract_model(VIT, here / "head.onnx", ["add_580"], ["logits"], False, False)
    assert run("head.onnx", add_580=weights(0, 2, 17, 32))["logits"].shape == (2, 10)


def test_a_branch_that_reads_outer_values(here):
    save(parse(BRANCHING), here / "m.onnx")
    utils.extract_model("m.onnx", "p.onnx", ["x", "flag"], ["chosen"])
    got = run(checked(onnx.load("p.onnx")), x=X, flag=np.array(True))
    assert_close(got["chosen"], abs(np.exp(-X) - X))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("none.onnx", "p.onnx", ["a"], ["b"]), "no such file"),
        (("m.onnx", "", ["a"], ["b"]), "output_path is empty"),
        (("m.onnx", "m.onnx", ["a"], ["b"]), "is the input model"),
        (("m.onnx", "p.onnx", [], ["b"]), "input_names is empty"),
        (("m.onnx", "p.onnx", ["a"], ["b", "b"]), "more than once"),
        (("m.onnx", "p.onnx", ["a"], ["b*"]), "No value is named 'b*'"),
        (("m.onnx", "p.onnx", ["a"], ["y"]), "also depend on 'x', 'flag'"),
    ],
)
def test_bad_arguments(arguments, words, here):
    save(parse(BRANCHING), here / "m.onnx")
    with refused(words, error=ValueError):
        utils.extract_model(*arguments)
    assert os.listdir() == ["m.onnx"]
