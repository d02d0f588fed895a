"""The steps of ai.onnx.ml."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, checked, operators, opset_of, parse, refused, run, unary

import onnxlink

ML = "ai.onnx.ml"
ROWS = np.array([[0, 0], [2, 0], [2, 9], [np.nan, 1], [1, 5]], np.float32)
# Two trees: one of two branches, and one that is a single leaf.
TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 1, 0, 0, 0],
    "nodes_values": [1.0, 0.0, 4.0, 0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 3, 0, 0, 0],
    "nodes_falsenodeids": [2, 0, 4, 0, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
}
LEAVES = [(0, 1), (0, 3), (0, 4), (1, 0)]


def ensemble(op_type, prefix, count, outputs, **attributes):
    entries = [(tree, leaf, target) for tree, leaf in LEAVES for target in range(count)]
    columns = dict(
        zip(("treeids", "nodeids", "ids"), map(list, zip(*entries, strict=True)), strict=True)
    )
    columns["weights"] = np.random.default_rng(0).standard_normal(len(entries), np.float32).tolist()
    attributes |= TREES | {f"{prefix}_{name}": column for name, column in columns.items()}
    model = parse(f"g (float[N, 2] x) => ({outputs}) {{ }}", 18, ai_onnx_ml=3)
    names = [value.name for value in model.graph.output]
    model.graph.node.append(helper.make_node(op_type, ["x"], names, domain=ML, **attributes))
    return model


def assert_converts(model, version, **feeds):
    result = checked(onnxlink.convert(model, {ML: version}))
    assert opset_of(result, ML) == version
    assert_close(run(result, feeds), run(model, feeds))
    return result


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (1, {}),
        (1, {"aggregate_function": "AVERAGE", "base_values": [2.0]}),
        (1, {"aggregate_function": "MAX"}),
        (2, {"post_transform": "SOFTMAX"}),
        (2, {"post_transform": "SOFTMAX_ZERO"}),
        (2, {"post_transform": "LOGISTIC", "base_values": [1.0, -1.0]}),
    ],
)
def test_regressor_becomes_tree_ensemble_and_back(targets, options):
    outputs = f"float[N, {targets}] y"
    model = ensemble(
        "TreeEnsembleRegressor", "target", targets, outputs, n_targets=targets, **options
    )
    raised = assert_converts(model, 5, x=ROWS)
    assert operators(raised)[0] == "TreeEnsemble"
    assert operators(assert_converts(raised, 1, x=ROWS))[0] == "TreeEnsembleRegressor"


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize(
    ("label", "labels"),
    [
        ("int64", {"classlabels_int64s": [7, 3, 5]}),
        ("string", {"classlabels_strings": ["a", "b", "c"]}),
    ],
)
def test_classifier_becomes_tree_ensemble(label, labels, transform):
    outputs = f"{label}[N] y, float[N, 3] z"
    model = ensemble(
        "TreeEnsembleClassifier", "class", 3, outputs, post_transform=transform, **labels
    )
    assert "TreeEnsemble" in operators(assert_converts(model, 5, x=ROWS))


def test_a_binary_classifier_holds_its_neighbour_back_instead():
    outputs = "int64[N] y, float[N, 2] z"
    binary = ensemble("TreeEnsembleClassifier", "class", 1, outputs, classlabels_int64s=[0, 1])
    with refused("two classes", "nearest that works is ai.onnx.ml 4"):
        onnxlink.convert(binary, {ML: 5})
    scaler = parse(
        "g (float[N, 2] u) => (float[N, 2] x) "
        "{ x = ai.onnx.ml.Scaler <offset = [0.0], scale = [1.0]> (u) }",
        ai_onnx_ml=5,
    )
    scaler.graph.initializer.append(numpy_helper.from_array(np.zeros(999, np.float32), "bulk"))
    merged = onnxlink.compose.merge_models(scaler, binary, [("x", "x")], reconcile=True)
    assert opset_of(merged, ML) == 3
    assert_close(run(merged, u=ROWS), run(binary, x=ROWS))


def test_double_thresholds_go_down_only_if_they_fit():
    model = ensemble("TreeEnsembleRegressor", "target", 1, "float[N, 1] y", n_targets=1)
    [values] = [a for a in model.graph.node[0].attribute if a.name == "nodes_values"]
    thresholds = helper.make_tensor("t", TensorProto.FLOAT, [6], TREES["nodes_values"])
    values.CopyFrom(helper.make_attribute("nodes_values_as_tensor", thresholds))
    assert_converts(model, 1, x=ROWS)
    values.t.CopyFrom(numpy_helper.from_array(np.full(6, 0.1)))
    with refused("rounded"):
        onnxlink.convert(model, {ML: 1})


@pytest.mark.parametrize(
    ("signature", "feed"),
    [
        ("(string[N] x) => (int64[N] y)", np.array(["b", "?", "a"], object)),
        ("(int64[N] x) => (string[N] y)", np.array([1, 7, 0])),
    ],
)
def test_label_encoder_up_and_down(signature, feed):
    node = 'y = ai.onnx.ml.LabelEncoder <classes_strings = ["a", "b"], default_int64 = 9> (x)'
    raised = assert_converts(parse(f"g {signature} {{ {node} }}", ai_onnx_ml=1), 4, x=feed)
    assert_converts(raised, 1, x=feed)


def test_label_encoder_tensors_become_lists():
    attributes = "keys_tensor = int64[2] {4, 2}, values_tensor = float[2] {0.5, 7}, default_tensor = float[1] {-1}"
    text = f"g (int64[N] x) => (float[N] y) {{ y = ai.onnx.ml.LabelEncoder <{attributes}> (x) }}"
    model = parse(text, ai_onnx_ml=4)
    assert_converts(model, 2, x=np.array([2, 3, 4]))
    with refused("strings and their positions"):
        onnxlink.convert(model, {ML: 1})


def test_label_encoder_with_a_repeated_key_is_refused():
    node = "y = ai.onnx.ml.LabelEncoder <keys_int64s = [1, 1], values_int64s = [2, 3]> (x)"
    with refused("repeats"):
        onnxlink.convert(
            parse(f"g (int64[N] x) => (int64[N] y) {{ {node} }}", ai_onnx_ml=2), {ML: 4}
        )


def test_other_domains_cannot_be_asked_for():
    with refused("com.example"):
        onnxlink.convert(unary("Neg"), {"com.example": 2})
