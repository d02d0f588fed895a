"""`rename`, `metadata` and `strip`."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    ROOT,
    X,
    assert_close,
    checked,
    dense,
    function,
    names,
    parse,
    refused,
    run,
    save,
    unary,
)

import onnxlink
from editing.test_control_flow import TWO_IFS


def test_no_change_leaves_the_model_as_it_is():
    source = onnx.load(MODELS / "vit_dynamo.onnx")
    assert onnxlink.edit(source).to_proto() == source


def test_renames_are_simultaneous_and_reach_into_subgraphs():
    model = parse(TWO_IFS)
    result = onnxlink.edit(model, rename={"x": "y", "y": "x", "c": "flag"}, verify=True)
    yes = np.array(True)
    assert_close(
        run(checked(result), y=X, flag=yes, d=yes)["x"], run(model, x=X, c=yes, d=yes)["y"]
    )


def test_stars():
    rename = {"past_key_values.*.*": "past_*_*", "present.*": "next.*"}
    graph = checked(onnxlink.edit(MODELS / "llama_cached.onnx", rename=rename, verify=True)).graph
    assert (graph.input[3].name, graph.output[-1].name) == ("past_0_key", "next.3.value")


def test_a_rename_reaches_the_training_graphs():
    text = (ROOT / "tests/cases/inline-training-info/model.textproto").read_text()
    model = onnx.load_from_string(text.encode(), format="textproto")
    key = model.training_info[0].update_binding[0].key
    (info,) = onnxlink.edit(model, rename={key: "new"}).to_proto().training_info
    assert info.update_binding[0].key == "new"
    assert key not in [name for node in info.algorithm.node for name in node.input]


@pytest.mark.parametrize(
    ("rename", "words"),
    [
        ({"x": "a"}, ["'x' to 'a'", "taken", "--rename a="]),
        ({"x": "t"}, ["taken", "in a subgraph"]),
        ({"c": "e", "d": "e"}, ["both 'c' and 'd'"]),
        ({"x": "e", "x*": "f*"}, ["both 'e' and 'f'"]),
        ({"*": "e"}, ["same number of *"]),
        ({"x": ""}, ["without a name"]),
        ({"o": "e"}, ["inside a subgraph"]),
        ({"xx": "e"}, ["Did you mean 'x'"]),
    ],
)
def test_bad_renames(rename, words):
    with refused(*words):
        onnxlink.edit(parse(TWO_IFS), rename=rename)


def test_metadata_is_set_in_place():
    model = unary("Neg")
    onnx.helper.set_model_props(model, {"a": "1", "b": "2"})
    result = onnxlink.edit(model, metadata={"c": "", "a": "3"}).to_proto()
    assert [(e.key, e.value) for e in result.metadata_props] == [("a", "3"), ("b", "2"), ("c", "")]


@pytest.mark.parametrize("changes", [{"metadata": {"a": 1}}, {"fix": ["N"]}, {"bind": {1: 1}}])
def test_arguments_of_the_wrong_type(changes):
    with pytest.raises(TypeError, match=next(iter(changes))):
        onnxlink.edit(unary("Neg"), **changes)


def describe_everything(proto):
    for field, value in proto.ListFields():
        for inner in (value if hasattr(value, "add") else [value]) if field.message_type else ():
            describe_everything(inner)
    if hasattr(proto, "doc_string"):
        proto.doc_string = "SECRET"
    if isinstance(proto, onnx.NodeProto | onnx.ValueInfoProto | onnx.TensorProto):
        proto.metadata_props.add(key="source", value="SECRET")


def test_strip_reaches_everywhere_and_keeps_the_models_metadata(here):
    model = parse(TWO_IFS + function("F (a) => (b) { b = LeakyRelu<alpha=0.5>(a) }"))
    model.graph.initializer.add().CopyFrom(dense(0).graph.initializer[0])
    model.graph.initializer[0].name = "large"
    describe_everything(model)
    model.metadata_props.add(key="license", value="MIT")
    onnxlink.edit(save(model, here / "in.onnx"), strip=True, verify=True).save("out.onnx")
    assert b"SECRET" not in (here / "out.onnx").read_bytes()
    result = onnx.load("out.onnx")
    assert (result.metadata_props[0].value, names(result.graph.initializer)) == ("MIT", ["large"])
