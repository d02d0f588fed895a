"""Every front sorts nodes, adds missing imports and reads unknown sizes as unknown."""

import random

import numpy as np
import onnx
import pytest
from support import MODELS, X, checked, dims, parse, refused, run, save, session, unary

import onnxlink
from onnxlink import compose, inliner, version_converter
from onnxlink.fast import declared_sizes, is_surely_sorted
from onnxlink.graph.index import Index
from onnxlink.graph.types import dimensions
from onnxlink.graph.walk import all_graphs, declarations
from reading.tools import assert_runs_as, imports

SIGNATURE = "net (float[N] x) => (float[N] y)"
FRONTS = {
    "convert": lambda model: onnxlink.convert(model, 17),
    "convert to nothing": onnxlink.convert,
    "inline": onnxlink.inline,
    "chain": lambda model: onnxlink.chain(unary("Identity", "x", "t"), model),
    "for one turn": lambda model: onnxlink.loop(model, carry={"y": "x"}, count=1),
    "simplify": onnxlink.simplify,
    "extract": lambda model: onnxlink.extract(model, outputs="y"),
    "inliner": inliner.inline_local_functions,
    "version_converter": lambda model: version_converter.convert_version(model, 17),
    "merge_models": lambda model: compose.merge_models(
        model, unary("Identity", "p", "q"), [("y", "p")], outputs=["y"]
    ),
}
ODD_FILES = {
    "unsorted": "{ y = Neg(b) b = Relu(a) a = Cast <to = 1> (x) }",
    "read by a branch before it is made": """<bool c = {1}> {
        y = If(c) <then_branch = t () => (float[N] u) { u = Neg(a) }, else_branch = e () => (float[N] v) { v = Abs(a) }>
        a = Relu(x) }""",
    "an initializer twice": "<float w = {3}, float w = {3}> { y = Mul(x, w) }",
    "an initializer and its Constant": "<float w = {3}> { w = Constant <value_float = 3.0> () y = Mul(x, w) }",
    "a Constant twice": """{
        w = Constant <value_float = 3.0> () a = Mul(x, w) w = Constant <value = float {3}> () y = Add(a, w) }""",
    "a missing custom import": "{ y = com.microsoft.Gelu(x) }",
    "a missing standard import": "{ y = ai.onnx.ml.Binarizer(x) }",
}


@pytest.mark.parametrize("front", FRONTS.values(), ids=FRONTS)
@pytest.mark.parametrize("body", ODD_FILES.values(), ids=ODD_FILES)
def test_what_onnxruntime_runs_gives_a_valid_result_and_stays_as_it_was(front, body):
    model = parse(SIGNATURE + body)
    before = model.SerializeToString()
    assert_runs_as(checked(front(model)), {"x": X}, run(model, x=X))
    assert model.SerializeToString() == before


@pytest.mark.parametrize("front", FRONTS.values(), ids=FRONTS)
@pytest.mark.parametrize(
    "body",
    [
        "<float w = {2}, float w = {3}> { y = Mul(x, w) }",
        "<int8 w = {3}, float w = {3}> { y = Mul(x, w) }",
        "<float w = {2}> { w = Constant <value_float = 3.0> () y = Mul(x, w) }",
        "{ w = Constant <value_float = 2.0> () w = Constant <value_float = 3.0> () y = Mul(x, w) }",
    ],
)
def test_different_tensors_with_one_name_are_refused(front, body):
    with refused("Different tensors have the name 'w'", error=onnxlink.InvalidModelError):
        front(parse(SIGNATURE + body))


@pytest.mark.parametrize("location", [None, "w.bin"])
def test_large_weights_with_one_name_are_compared_whole(tmp_path, location):
    def saved(name, *arrays):
        model = parse("net (float[N] x) => (float[N] y) { y = Mul(x, w) }")
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, "w") for a in arrays)
        return save(model, tmp_path / name / "m.onnx", location)

    w = np.arange(5000, dtype=np.float32)
    result = checked(onnxlink.convert(saved("equal", w, w)))
    assert_runs_as(result, {"x": w}, {"y": w * w})
    with refused("m.onnx", "Different tensors have the name 'w'"):
        onnxlink.load(saved("unequal", w, np.where(w == 1000, -w, w)))


@pytest.mark.parametrize("earlier", ["", "<float w = {3}>"])
def test_a_constant_with_the_name_of_an_input_is_its_default(earlier):
    body = "{ w = Constant <value_float = 3.0> () v = Neg(w) y = Mul(x, v) }"
    model = parse(f"net (float[N] x, float w) => (float[N] y) {earlier} {body}")
    result = onnxlink.simplify(model)
    assert "defined 'w' once" in str(result.report)
    for feeds, factor in (({"x": X}, 3), ({"x": X, "w": np.array(5, np.float32)}, 5)):
        for each in (model, checked(result)):
            assert_runs_as(each, feeds, {"y": -factor * X})


def test_sorting_moves_only_what_it_must_and_is_reported(tmp_path):
    model = parse(SIGNATURE + "{ p = Abs(x) b = Relu(a) q = Exp(p) a = Neg(x) y = Add(b, q) }")
    loaded = onnxlink.load(save(model, tmp_path / "m.onnx"))
    assert [node.output[0] for node in loaded.to_proto().graph.node] == list("pqaby")
    assert "topological order" in str(onnxlink.convert(loaded, 17).report)


def test_a_function_gets_the_import_that_its_exporter_forgot():
    result = onnxlink.convert(MODELS / "onnxscript_missing_import.onnx")
    assert "missing import of mylib" in str(result.report)
    session(checked(result))


def test_a_missing_default_import_means_the_newest_operators():
    model = parse(
        "g (float[1,2,2] x) => (float[1,2,2] y) { y = Softmax <axis = 1> (x) }", ai_onnx_ml=1
    )
    del model.opset_import[0]
    feeds = {"x": np.float32([[[1, 2], [3, 5]]])}
    assert imports(onnxlink.convert(model))[""] == 13
    assert_runs_as(onnxlink.convert(model, 11), feeds, run(model, feeds))


@pytest.mark.parametrize("unknown", [-1, -7, "?", "None", "-1"])
def test_two_unknown_sizes_are_not_one(unknown):
    model = parse(
        "g (float[N] a, float[N] b) => (float[N] y) { p = Neg(a) q = Neg(p) r = Neg(b) s = Neg(r) y = Concat <axis = 0> (q, s) }"
    )
    for value in (*model.graph.input, *model.graph.output):
        field = "dim_value" if isinstance(unknown, int) else "dim_param"
        setattr(value.type.tensor_type.shape.dim[0], field, unknown)
    result = checked(onnxlink.convert(model, 13))
    assert [dims(value) for value in result.graph.input] == [[None], [None]]
    assert_runs_as(result, {"a": X, "b": X[:2]}, {"y": [*X, *X[:2]]})
    assert inliner.inline_local_functions(model).graph.input == model.graph.input


def test_merging_does_not_make_the_unknown_sizes_of_two_models_one():
    models = [unary("Neg", *names) for names in ("ab", "cd")]
    for model in models:
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "?"
    merged = compose.merge_models(*models, [])
    assert [dims(value) for value in merged.graph.input] == [[None], [None]]


@pytest.mark.parametrize("name", ["vit_dynamo", "sklearn_classifier_zipmap", "image_preprocess"])
def test_the_fast_routes_agree_with_plain_ones(name):
    graph = onnx.load(MODELS / f"{name}.onnx").graph
    values = [value for inner in all_graphs(graph) for value in declarations(inner)]
    written = [(d, d.WhichOneof("value")) for value in values for d in dimensions(value.type)]
    assert declared_sizes(graph) == {getattr(d, field) for d, field in written if field}
    for seed in range(10):
        nodes = list(graph.node)
        at = random.Random(seed).randrange(len(nodes))
        nodes[at : at + 2] = nodes[at : at + 2][::-1]
        swapped = onnx.GraphProto(node=nodes)
        assert is_surely_sorted(swapped) == (not Index(swapped).sort())
