"""Each route that skips work gives what the plain route gives."""

import numpy as np
import onnx
import pytest
from support import ROOT, dense, parse, run

from onnxlink import version_converter
from onnxlink.compat.prefix import Prefix, prefix_everything
from onnxlink.fast import NodeTable, declared_sizes, nodes_mentioning, nodes_of_each_kind
from onnxlink.opsets.node_converter import Converter
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton


def exported(name):
    return onnx.load(ROOT / "examples" / "models" / f"{name}.onnx")


def odd_names():
    """Unnamed nodes, omitted arguments, and a value that nothing defines."""
    return parse(
        "g (float[3] x) => (float[3] y, float[3] x) <float[3] w = {1, 2, 3}, float[3] c> {"
        ' [first] c = Clip(x, "", outside) d, "" = Dropout(c) [last] y = Add(d, w) }'
    )


@pytest.mark.parametrize(
    "make",
    [odd_names, lambda: exported("t5_encoder"), lambda: parse("g (float x) => (float x) {}")],
)
def test_a_prefix_by_columns_equals_one_by_nodes(make):
    skeleton, wanted = Skeleton(make()), make()
    prefix_everything(skeleton, "é/")
    Prefix("é/").apply_to_model(wanted)
    assert skeleton.proto == wanted


def test_a_name_is_found_inside_subgraphs_but_not_inside_other_names():
    graph = parse(
        "g (float x, bool c) => (float y) { xx = Neg(x) other = Neg(xx) y = If(c) <"
        "then_branch = a () => (float r) { r = Abs(x) },"
        "else_branch = b () => (float s) { s = Abs(other) }> }"
    ).graph
    assert [node.output[0] for node in nodes_mentioning(graph, ["x"])] == ["xx", "y"]


@pytest.mark.parametrize(
    ("name", "opset"), [("t5_decoder", 21), ("t5_decoder", 12), ("vit_dynamo", 13)]
)
def test_skipping_operators_does_not_change_a_conversion(name, opset, monkeypatch):
    quick = version_converter.convert_version(exported(name), opset)
    monkeypatch.setattr(Converter, "candidates", Sweep.candidates)
    assert quick == version_converter.convert_version(exported(name), opset)


@pytest.mark.parametrize(("width", "stubs"), [(32, 0), (512, 1)])
def test_only_a_light_model_is_copied_whole(width, stubs):
    model = dense(0, width=width)
    skeleton = Skeleton.borrowing(model, may_copy_weights=True)
    assert len(skeleton.stubs()) == stubs
    assert skeleton.into_proto() == model


def test_stubs_among_the_nodes_are_all_filled():
    model = dense(0)
    [weight] = model.graph.initializer
    for name in ("one", "two"):
        model.graph.node.append(onnx.helper.make_node("Constant", [], [name], value=weight))
    skeleton = Skeleton.borrowing(model)
    assert len(skeleton.stubs()) == 3
    assert skeleton.into_proto() == model


def test_a_light_model_with_a_damaged_weight_keeps_its_stub():
    model = dense(0)
    model.graph.initializer[0].raw_data = b"short"
    assert len(Skeleton.borrowing(model, may_copy_weights=True).stubs()) == 1


def test_stale_sizes_are_cleared_though_no_node_is_added():
    model = parse(
        "g (float[N, 4] x) => (int64[2] s) <float[1, 1] m> {"
        " m = ReduceMean<axes = [1]>(x) s = Shape(m) }",
        opset=17,
    )
    result = version_converter.convert_version(model, 21)
    assert run(result, {"x": np.ones((2, 4), np.float32)})["s"].tolist() == [2, 1]


@pytest.mark.parametrize(
    "text",
    [
        "g (int8[3] x) => (int8[3] y) { y = Add(x, x) }",
        "g (float[3] x) => (float[3] y) { a = Cast<to = 3>(x) b = Add(a, a) y = Cast<to = 1>(b) }",
        "g () => (float[1] y) <int8[1] a = {1}> { b = Add(a, a) y = Cast<to = 1>(b) }",
        "g (float[3] x) => (int8[3] y) { a = custom.F(x) y = Add(a, a) }",
    ],
    ids=["an input", "an inner value", "a weight", "only a claim"],
)
def test_a_type_that_the_target_lacks_is_found_wherever_it_comes_from(text):
    with pytest.raises(version_converter.ConvertError, match="int8"):
        version_converter.convert_version(parse(text, opset=14), 13)


def test_a_table_sees_subgraphs_and_references_beside_long_lists():
    graph = parse(
        "g (bool c) => (float y) { y = If(c) <"
        "then_branch = a () => (float[7] r) { r = Abs(c) }, else_branch: graph = @other> }"
    ).graph
    graph.node[0].attribute.append(onnx.helper.make_attribute("long", range(10_000)))
    table = NodeTable(graph)
    assert (table.has_subgraphs, table.has_references, declared_sizes(table)) == (True, True, {7})
    del graph.node[0].attribute[:2]
    table = NodeTable(graph)
    assert (table.has_subgraphs, table.has_references, declared_sizes(table)) == (
        False,
        False,
        set(),
    )


def test_one_node_of_each_kind_is_the_first():
    graph = parse(
        "g (float x) => (float d) { a = Elu(x) b = Elu<alpha = 2.0>(a) c = Elu(b) d = Neg(c) }"
    ).graph
    assert [node.output[0] for node in nodes_of_each_kind(graph)] == ["a", "b", "d"]
