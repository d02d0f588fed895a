"""A file means what a runtime makes of it: what onnxruntime runs is taken, and the result runs."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from support import parse, run

import onnxlink
from reading.tools import assert_runs_as, cut_at, normal


def softmax_of_each_sample(x):
    rows = np.exp(x.reshape(len(x), -1))
    return (rows / rows.sum(1, keepdims=True)).reshape(x.shape)


# Sizes written as -1


def test_softmax_behind_a_conv_of_unknown_size_keeps_its_meaning():
    model = parse(
        """net (float[-1,3,-1,-1] x) => (float[N,2,H,W] y) {
        a = Conv<pads=[3,3,3,3], strides=[4,4]>(x, w)
        y = Softmax<axis=1>(a)
    }""",
        11,
    )
    model.graph.initializer.append(from_array(normal(2, 3, 7, 7) / 10, "w"))
    feeds = {"x": normal(1, 3, 16, 16)}
    assert_runs_as(onnxlink.convert(model, 13), feeds, run(model, feeds))


def test_split_of_a_padded_unknown_size_takes_any_size():
    model = parse(
        """net (float[-1,-1] x) => (float[A,B] y, float[A,C] z) <int64[4] pads = {0,2,0,2}> {
        a = Pad(x, pads)
        y, z = Split<axis=1, num_outputs=2>(a)
    }""",
        18,
    )
    x = normal(1, 8)
    y, z = np.split(np.pad(x, [(0, 0), (2, 2)]), 2, axis=1)
    assert_runs_as(onnxlink.convert(model, 13), {"x": x}, {"y": y, "z": z})


def test_a_cut_declares_no_size_computed_from_minus_one():
    model = parse(
        """net (float[-1,4,-1,-1] x) => (float[N,4,H,W] y) {
        a = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = Relu(a)
    }""",
        11,
    )
    result, x = cut_at(model, "a").to_proto(), normal(1, 4, 6, 6)
    assert_runs_as(result, {"x": x}, {"a": x.reshape(1, 4, 3, 2, 3, 2).max((3, 5))})
    dims = result.graph.output[0].type.tensor_type.shape.dim
    assert [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
    ] == [None, 4, None, None]


ANY_BATCH = "net (float[-1,4] x) => (float[-1,4] y) { y = Relu(x) }"


def test_a_fixed_batch_feeds_a_batch_of_minus_one():
    pre = parse("pre (float[1,4] raw) => (float[1,4] x) { x = Neg(raw) }", 11)
    x = normal(1, 4)
    assert_runs_as(onnxlink.chain(pre, parse(ANY_BATCH, 11)), {"raw": x}, {"y": np.maximum(-x, 0)})


def test_a_batch_of_minus_one_feeds_a_fixed_batch():
    post = parse("post (float[1,4] y) => (int64[1,1] best) { best = ArgMax<axis=1>(y) }", 11)
    x = normal(1, 4)
    assert_runs_as(onnxlink.chain(parse(ANY_BATCH, 11), post), {"x": x}, {"best": [[x.argmax()]]})


# Stale declarations, and other faults that a source already has


def test_stale_value_info_does_not_freeze_a_free_size():
    model = parse(
        """net (float[1,4,H,W] x) => (float[1,4,H,W] y) <float[1,4,6,6] a> {
        a = Relu(x)
        y = Softmax<axis=1>(a)
    }""",
        11,
    )
    x = normal(1, 4, 12, 12)
    assert_runs_as(
        onnxlink.convert(model, 13), {"x": x}, {"y": softmax_of_each_sample(np.maximum(x, 0))}
    )


def test_a_wrong_output_size_stays_the_sources_fault_when_its_node_is_rewritten():
    model = parse("net (float[N,4,H,W] x) => (int64[2] y) { y = Shape<start=1, end=2>(x) }", 15)
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        result = onnxlink.convert(model, 13)
    assert_runs_as(result, {"x": normal(1, 4, 2, 2)}, {"y": [4]})


def test_a_part_with_a_missing_import_links():
    net = parse("net (float[N,4] x) => (float[N,4] y) { y = com.microsoft.Gelu(x) }")
    post = parse("post (float[N,M] y) => (float[N,M] z) { z = Abs(y) }")
    feeds = {"x": normal(2, 4)}
    assert_runs_as(onnxlink.chain(net, post), feeds, {"z": abs(run(net, feeds)["y"])})


@pytest.mark.parametrize("opset", [9, 13])
def test_an_operator_that_onnx_has_dropped_converts(opset):
    model = parse(
        """net (float[1,3,2,2] x) => (float[1,3,2,2] y) {
        a = ImageScaler<scale=0.5, bias=[0.0,1.0,2.0]>(x)
        y = Relu(a)
    }""",
        8,
        ir=3,
    )
    x = normal(1, 3, 2, 2)
    want = np.maximum(x / 2 + np.arange(3).reshape(3, 1, 1), 0)
    assert_runs_as(onnxlink.convert(model, opset), {"x": x}, {"y": want})


# Unsorted nodes. Float16 converters leave a Cast after its reader, and onnxruntime sorts a main graph.

UNSORTED = """net (float[N,4] x) => (float[N,4] y) {
    b = Relu(a)
    y = Neg(b)
    a = Cast<to=1>(x)
}"""


def test_an_unsorted_model_runs_as_a_branch():
    other = parse("other (float[N,4] x) => (float[N,4] y) { y = Abs(x) }", 13)
    result, x = onnxlink.switch("c", then=parse(UNSORTED, 13), otherwise=other), normal(2, 4)
    assert_runs_as(result, {"x": x, "c": np.array(True)}, {"y": -np.maximum(x, 0)})


def test_an_unsorted_model_runs_as_a_step():
    result, x = onnxlink.loop(parse(UNSORTED, 13), carry={"y": "x"}, count=1), normal(2, 4)
    assert_runs_as(result, {"x": x}, {"y": -np.maximum(x, 0)})


def test_an_unsorted_model_can_be_cut():
    x = normal(2, 4)
    assert_runs_as(cut_at(parse(UNSORTED, 13), "b"), {"x": x}, {"b": np.maximum(x, 0)})


# Tables of strings


def picker_and_labels():
    pick = parse("pick (float[N,1000] x) => (int64[N] i) { i = ArgMax<axis=1, keepdims=0>(x) }")
    post = parse("post (int64[N] j) => (string[N] s) { s = Gather(names, j) }")
    post.graph.initializer.append(
        from_array(np.array([f"label {i}" for i in range(1000)], object), "names")
    )
    return pick, post


@pytest.mark.parametrize(
    "join",
    [onnxlink.chain, lambda a, b: onnxlink.compose.merge_models(a, b, [("i", "j")])],
    ids=["chain", "merge_models"],
)
def test_a_large_table_of_strings_is_no_fault(join):
    result = join(*picker_and_labels())
    x = normal(3, 1000)
    assert run(result, {"x": x})["s"].tolist() == [f"label {i}" for i in x.argmax(1)]


# Types that follow from what reads a value


@pytest.mark.filterwarnings("ignore:.*'shape' of 'type' is required")
def test_the_scores_before_a_zipmap_can_be_an_output():
    model = parse(
        """trees (float[N,1] x) => (int64[N] label, seq(map(int64, float[])) table) {
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<
            classlabels_int64s=[0,1,2], nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
            nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.0,0.0,0.0],
            nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], class_treeids=[0,0,0,0,0,0],
            class_nodeids=[1,1,1,2,2,2], class_ids=[0,1,2,0,1,2], class_weights=[0.7,0.2,0.1,0.1,0.3,0.6]>(x)
        table = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(scores)
    }""",
        13,
        ai_onnx_ml=1,
    )
    assert_runs_as(
        cut_at(model, "scores"),
        {"x": np.float32([[-1], [1]])},
        {"scores": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]},
    )


@pytest.mark.filterwarnings("ignore:.*'shape' of 'type' is required")
def test_a_value_after_a_custom_operator_can_be_an_output():
    model = parse(
        """net (float[N,4] x) => (float[N,4] y) {
        a = com.microsoft.Gelu(x)
        b = Relu(a)
        y = Neg(b)
    }""",
        13,
        com_microsoft=1,
    )
    feeds = {"x": normal(2, 4)}
    assert_runs_as(cut_at(model, "b"), feeds, {"b": -run(model, feeds)["y"]})
