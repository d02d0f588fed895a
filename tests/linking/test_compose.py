"""`compose` beside onnx's on inputs that onnx gets right, and on its own where onnx does not."""

import inspect

import numpy as np
import onnx
import onnx.compose
import onnx.inliner
import pytest
from onnx import helper, numpy_helper
from support import (
    X,
    assert_close,
    checked,
    dense,
    dims,
    function,
    names,
    operators,
    parse,
    refused,
    run,
    unary,
    weights,
)

import onnxlink
from onnxlink import compose, inliner

FIRST = parse(
    "first (float[N] a, float[N] b) => (float[N] sum, float[N] gap) <float k = {2}, float[N] t>"
    " { [add] t = Add(a, b) sum = Mul(t, k) [sub] gap = Sub(a, b) }"
)
SECOND = parse(
    "second (float[N] u, float[N] v) => (float[N] p, float[N] q) "
    "{ p = local.Twice(u) q = Mul(u, v) }" + function("Twice (i) => (o) { o = Add(i, i) }")
)
BOTH = [("sum", "u"), ("gap", "v")]


@pytest.mark.parametrize(("ours", "theirs"), [(compose, onnx.compose), (inliner, onnx.inliner)])
def test_parameters_are_onnxs(ours, theirs):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    for name in ours.__all__:
        wanted = positional(getattr(theirs, name))
        assert positional(getattr(ours, name))[: len(wanted)] == wanted


@pytest.mark.parametrize(
    "options",
    [
        {"io_map": BOTH},
        {"io_map": [("sum", "u"), ("sum", "v")]},
        {
            "io_map": [("gap", "v")],
            "name": "both",
            "doc_string": "text",
            "domain": "d",
            "model_version": 3,
        },
        {"io_map": BOTH, "prefix1": "m1/", "prefix2": "m2/"},
        {"io_map": BOTH, "outputs": ["q", "gap", "p"], "inputs": ["b", "a"]},
    ],
)
def test_merging_gives_what_onnx_gives(options):
    ours, theirs = (
        module.merge_models(FIRST, SECOND, **options) for module in (compose, onnx.compose)
    )
    assert list(ours.graph.node) == list(theirs.graph.node)
    for field in ("input", "output", "initializer", "name", "doc_string"):
        assert getattr(ours.graph, field) == getattr(theirs.graph, field)
    for field in (
        "ir_version",
        "producer_name",
        "producer_version",
        "domain",
        "model_version",
        "functions",
    ):
        assert getattr(ours, field) == getattr(theirs, field)
    graph_options = {
        k: v for k, v in options.items() if k not in ("domain", "model_version", "producer_name")
    }
    graphs = [
        m.merge_graphs(FIRST.graph, SECOND.graph, **graph_options) for m in (compose, onnx.compose)
    ]
    assert list(graphs[0].node) == list(graphs[1].node)


def test_overlapping_names_are_those_that_onnx_finds():
    for io_map in (None, [("sum", "a")]):
        found = [
            m.check_overlapping_names(FIRST.graph, FIRST.graph, io_map)
            for m in (compose, onnx.compose)
        ]
        assert found[0] == [(kind, sorted(overlap)) for kind, overlap in found[1]]
    assert compose.check_overlapping_names(FIRST.graph, SECOND.graph) == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: setattr(model, "ir_version", 9),
        lambda model: setattr(model.opset_import[0], "version", 17),
        lambda model: model.graph.initializer.append(numpy_helper.from_array(X, "k")),
        lambda model: model.metadata_props.add(key="stage", value="two"),
        lambda model: model.functions.append(SECOND.functions[0]),
    ],
)
def test_what_onnx_refuses_names_reconcile_and_works_with_it(spoil):
    first, second = onnx.ModelProto(), unary("Neg", "u", "z")
    first.CopyFrom(FIRST)
    first.metadata_props.add(key="stage", value="one")
    first.functions.append(SECOND.functions[0])
    spoil(second)
    with refused("reconcile=True", error=ValueError):
        compose.merge_models(first, second, [("sum", "u")])
    merged = checked(compose.merge_models(first, second, [("sum", "u")], reconcile=True))
    assert_close(run(merged, a=X, b=X)["z"], -4 * X)
    assert {e.value for e in merged.metadata_props} == {
        "one",
        *(e.value for e in second.metadata_props),
    }


def test_a_clash_is_reported_in_the_words_that_programs_look_for():
    with refused("Found repeated edge names: x", "shared_inputs=['x']", "prefix"):
        compose.merge_graphs(unary("Neg").graph, unary("Abs", "x", "z").graph, [])


def test_two_outputs_of_one_name_are_an_error_even_when_reconciling():
    with refused("'y'", "prefix"):
        compose.merge_models(unary("Neg"), unary("Abs", "u"), [], reconcile=True)


def test_a_shared_input_keeps_its_unprefixed_name_and_joins_dimensions():
    second = unary("Abs", type_="float[M]")
    merged = compose.merge_models(
        unary("Neg"), second, [], prefix1="a_", prefix2="b_", shared_inputs="x"
    )
    assert names(merged.graph.input) == ["x"]
    assert [dims(value) for value in merged.graph.output] == [["N"], ["N"]]
    assert_close(run(merged, x=X), {"a_y": -X, "b_y": abs(X)})


def test_unprefixed_names_are_accepted_only_if_unambiguous():
    prefixes = {"prefix1": "a_", "prefix2": "b_"}
    merged = compose.merge_models(
        FIRST, SECOND, BOTH, inputs=["a", "a_b"], outputs=["p"], **prefixes
    )
    assert (names(merged.graph.input), operators(merged)) == (
        ["a_a", "a_b"],
        ["Add", "Mul", "b_Twice", "Add"],
    )
    with refused("'a_y', 'b_y'"):
        compose.merge_models(unary("Neg"), unary("Abs"), [("y", "x")], outputs=["y"], **prefixes)


def test_an_input_that_is_left_out_becomes_its_default():
    second = parse("s (float[3] u, float[3] gain = {2, 2, 2}) => (float[3] z) { z = Mul(u, gain) }")
    merged = checked(
        compose.merge_models(unary("Neg", type_="float[3]"), second, [("y", "u")], inputs=["x"])
    )
    assert names(merged.graph.input) == ["x"]
    assert_close(run(merged, x=X)["z"], -2 * X)


def test_pruning_drops_the_functions_and_weights_that_only_dropped_nodes_used():
    merged = compose.merge_models(FIRST, SECOND, [("gap", "u"), ("gap", "v")], outputs=["q"])
    assert (operators(merged), names(merged.graph.initializer)) == (["Sub", "Mul"], [])


def unloaded(model, location):
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return model


def test_unloaded_data_passes_through_unless_both_models_name_one_file():
    first, options = unloaded(dense(0), "w.bin"), {"io_map": [("y", "x")], "prefix2": "b_"}
    merged = compose.merge_models(first, unloaded(dense(1), "other.bin"), **options)
    assert merged.graph.initializer[0] == first.graph.initializer[0]
    with refused("'w.bin'", "onnxlink.chain"):
        compose.merge_models(first, unloaded(dense(1), "./w.bin"), **options)


def test_large_weights_arrive_under_their_new_names():
    merged = compose.merge_models(dense(0), dense(1), [("y", "x")], prefix1="a_", prefix2="b_")
    x = weights(2, 1, 32)
    assert_close(run(merged, a_x=x)["b_y"], x @ weights(0, 32, 32) @ weights(1, 32, 32), 1e-4)


def test_a_large_sparse_initializer_passes_the_check():
    first = parse("f (float[600] x) => (float[600] y) { y = Neg(x) }")
    halves = (
        numpy_helper.from_array(weights(0, 300), "s"),
        numpy_helper.from_array(np.arange(0, 600, 2)),
    )
    first.graph.sparse_initializer.append(helper.make_sparse_tensor(*halves, [600]))
    merged = compose.merge_models(first, unary("Abs", "y", "z"), [("y", "y")])
    assert merged.graph.sparse_initializer == first.graph.sparse_initializer


def test_training_info_is_refused_with_the_cure():
    first = unary("Neg")
    first.training_info.add()
    with refused("training_info", "--strip"):
        compose.merge_models(first, unary("Abs", "y", "z"), [("y", "y")])
    assert not onnxlink.edit(first, strip=True, fix={"N": 2}).to_proto().training_info


def test_a_function_does_not_take_the_place_of_the_other_models_custom_operator():
    custom = unary("local.Twice", "p", "z", name="custom")
    merged = compose.merge_models(SECOND, custom, [("p", "p")])
    assert operators(merged) == ["second_Twice", "Mul", "Twice", "Add"]


def test_device_configurations_of_one_name_stay_apart():
    models = unary("Neg", ir=11), unary("Abs", "y", "z", ir=11)
    for count, model in enumerate(models, 2):
        model.configuration.add(name="gpus", num_devices=count)
        model.graph.node[0].device_configurations.add(configuration_id="gpus")
        model.MergeFromString(b"\xfa\x3f\x03new")
    merged = compose.merge_models(*models, [("y", "y")])
    counts = {
        configuration.name: configuration.num_devices for configuration in merged.configuration
    }
    assert [
        counts[node.device_configurations[0].configuration_id] for node in merged.graph.node
    ] == [2, 3]
    assert merged.SerializeToString().count(b"\xfa\x3f\x03new") == 2


def test_a_fault_of_a_source_is_a_warning_only_when_reconciling():
    first = unary("Neg")
    first.graph.output.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None))
    arguments = first, unary("Abs", "y", "z"), [("y", "y")]
    with refused("shape", error=onnx.checker.ValidationError):
        compose.merge_models(*arguments)
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        compose.merge_models(*arguments, reconcile=True)


def test_an_old_fault_does_not_hide_a_new_one():
    first = parse("f (float[3] x) => (float[3] y, float[] z) { y = Neg(x) z = Abs(x) }")
    second = parse("s (float[N] y) => (float[4] w) <float[4] k = {1, 2, 3, 4}> { w = Add(y, k) }")
    with refused("not a valid model", "Add", error=onnxlink.InvalidModelError):
        compose.merge_models(first, second, [("y", "y")], reconcile=True)


@pytest.mark.parametrize("name", compose.__all__)
def test_a_non_proto_is_a_type_error(name):
    arguments = ("a.onnx", "b.onnx", []) if "merge" in name or "check" in name else ("a.onnx", 0)
    with pytest.raises(TypeError, match="must be an onnx"):
        getattr(compose, name)(*arguments)
