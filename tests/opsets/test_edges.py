"""Conversions at edge values and sizes, against answers that are worked out here."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import MODELS, checked, needs_opset, operators, parse, refused, run, weights

import onnxlink


def floats(*values):
    return np.array(values, np.float32)


def assert_gives(result, feeds, wanted, tolerance=1e-5):
    for optimize in (False, True):
        got = run(result, feeds, optimize=optimize)
        for name, value in wanted.items():
            assert got[name].shape == np.shape(value)
            np.testing.assert_allclose(got[name], value, tolerance, tolerance)


@pytest.mark.parametrize(
    ("opset", "x", "scale"),
    [
        pytest.param(16, weights(0, 1, 8, 64) + 3000, np.ones(64, "f"), id="a large mean"),
        pytest.param(13, weights(0, 1, 200, 8) / 20 + 200, np.ones(8, "f"), id="raw pixels"),
        pytest.param(16, np.full((1, 8, 768), 33.3, "f"), np.ones(768, "f"), id="flat rows"),
        pytest.param(16, weights(0, 1, 2, 2), weights(1, 2, 1), id="a scale for each row"),
        pytest.param(16, weights(0, 2, 3, 4), weights(1, 2, 1, 4), id="a scale for each sample"),
        pytest.param(16, weights(0, 2, 0, 4), weights(1, 4), id="an empty sequence"),
    ],
)
def test_layer_normalization_below_17(opset, x, scale):
    data = f"float[B,T,{x.shape[-1]}]"
    ports = f"({data} x, float{list(scale.shape)} s) => ({data} y)"
    model = parse(f"g {ports} {{ y = LayerNormalization(x, s) }}", 17)
    centred = x - x.mean(-1, keepdims=True, dtype=float)
    y = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * scale
    assert_gives(onnxlink.convert(model, opset), {"x": x, "s": scale}, {"y": y}, 2e-2)


def test_a_lowered_vit_is_small_and_onnxruntime_fuses_it_again(tmp_path):
    source = onnx.load(MODELS / "vit_dynamo.onnx")
    result = checked(onnxlink.convert(source, 11))
    assert len(operators(result)) <= 240
    assert "LayerNormalization" not in operators(result)
    [image] = source.graph.input
    sizes = [size.dim_value or 2 for size in image.type.tensor_type.shape.dim]
    feeds = {image.name: weights(0, *sizes)}
    assert_gives(result, feeds, run(source, feeds))

    def optimized(model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return operators(onnx.load(options.optimized_model_filepath))

    fused = optimized(result)
    count = operators(source).count("LayerNormalization")
    assert sum(name.endswith("LayerNormalization") for name in fused) == count > 0
    assert not {"ReduceMean", "Erf"} & set(fused)


def grid(theta, rows, columns):
    y, x = np.meshgrid(rows, columns, indexing="ij")
    return np.einsum("nij,hwj->nhwi", theta, np.stack([x, y, np.ones_like(x)], -1))


def test_affine_grid_of_a_constant_size():
    ports = "(float[2,2,3] t) => (float[2,3,4,2] y) <int64[4] s = {2, 1, 3, 4}>"
    model, t = parse(f"g {ports} {{ y = AffineGrid(t, s) }}", 20), weights(0, 2, 2, 3)
    y = grid(t, [-2 / 3, 0, 2 / 3], [-0.75, -0.25, 0.25, 0.75])
    assert_gives(onnxlink.convert(model, 19), {"t": t}, {"y": y})


@pytest.mark.parametrize(("batch", "width"), [(1, 4), (2, 1)])
def test_affine_grid_at_a_size_of_one(batch, width):
    ports = "(float[N,2,3] t, int64[4] s) => (float[N,H,W,2] y)"
    model = parse(f"g {ports} {{ y = AffineGrid <align_corners = 1> (t, s) }}", 20)
    feeds = {"t": weights(0, batch, 2, 3), "s": np.array([batch, 1, 3, width])}
    y = grid(feeds["t"], [-1.0, 0, 1], np.linspace(-1, 1, width))
    assert_gives(onnxlink.convert(model, 19), feeds, {"y": y})


@pytest.mark.parametrize(
    ("op_type", "x", "y"),
    [
        ("Softplus", floats(-100, 0, 100), [0, np.log(2), 100]),
        ("ReduceLogSumExp", floats(1000, 999), [np.logaddexp(1000, 999)]),
    ],
)
def test_an_expanded_exponent_does_not_overflow(op_type, x, y):
    model = parse(f"g (float[N] x) => (float[M] y) {{ y = {op_type}(x) }}")
    assert_gives(onnxlink.inline(model, expand=op_type), {"x": x}, {"y": y})


PAIR = "(float[2] x) => (float[2] y)"
EDGES = {
    "Clip with min above max": (
        f"{PAIR} <float a = {{2}}, float b = {{1}}> {{ y = Clip(x, a, b) }}",
        (13, 10),
        {"x": floats(0, 3)},
        [1, 1],
    ),
    "Clip of infinity": (
        "(float[2] x, float a) => (float[2] y) { y = Clip(x, a) }",
        (13, 10),
        {"x": floats(0, np.inf), "a": np.array(0, "f")},
        [0, np.finfo("f").max],
    ),
    "Range past 2**24": (
        "(int64 a, int64 b, int64 c) => (int64[N] y) { y = Range(a, b, c) }",
        (11, 10),
        {"a": np.array(0), "b": np.array(2**24 + 1), "c": np.array(2**23)},
        [0, 2**23, 2**24],
    ),
    "Celu with a negative alpha": (
        f"{PAIR} {{ y = Celu <alpha = -2.0> (x) }}",
        (12, 11),
        {"x": floats(-1, 1)},
        [-2 * np.expm1(0.5), 1],
    ),
    "Trilu with the largest offset": (
        "(float[2,2] x, int64 k) => (float[2,2] y) { y = Trilu <upper = 0> (x, k) }",
        (14, 11),
        {"x": floats([1, 2], [3, 4]), "k": np.array(2**63 - 1)},
        [[1, 2], [3, 4]],
    ),
    "MeanVarianceNormalization over no axes, which means all": (
        f"{PAIR} {{ y = MeanVarianceNormalization <axes: ints = []> (x) }}",
        (29, 13),
        {"x": floats(1, 5)},
        [-1, 1],
    ),
    "MeanVarianceNormalization of flat data": (
        "(float[N] x) => (float[N] y) { y = MeanVarianceNormalization <axes = [0]> (x) }",
        (29, 13),
        {"x": np.full(100, 33.3, "f")},
        np.zeros(100),
    ),
}


@pytest.mark.parametrize(("text", "opsets", "feeds", "y"), EDGES.values(), ids=EDGES)
def test_edge_values(text, opsets, feeds, y):
    source, target = opsets
    if source > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is older than this opset")
    assert_gives(onnxlink.convert(parse(f"g {text}", source), target), feeds, {"y": y})


def test_branches_of_a_free_and_a_fixed_size_are_refused_below_11():
    """onnxruntime would fold the Shape to 3."""
    branches = (
        "then_branch = t () => (float[N] p) { p = Neg(a) }, "
        "else_branch = e () => (float[3] q) { q = Neg(b) }"
    )
    ports = "(bool c, float[N] a, float[3] b) => (int64[1] s)"
    with refused("If", "different shapes"):
        onnxlink.convert(parse(f"g {ports} {{ y = If(c) <{branches}> s = Shape(y) }}", 11), 10)


@pytest.mark.parametrize(
    ("pool", "padding", "size"),
    [("LpPool", "NOTSET", "N"), ("LpPool", "NOTSET", "2"), ("AveragePool", "SAME_UPPER", "N")],
)
def test_a_pooling_window_past_the_end_below_22(pool, padding, size):
    call = f'{pool} <kernel_shape = [1], strides = [2], ceil_mode = 1, auto_pad = "{padding}"> (x)'
    ports = f"(float[1,1,4] x) => (float[1,1,{size}] y, int64[3] s)"
    result = onnxlink.convert(parse(f"g {ports} {{ y = {call} s = Shape(y) }}", 22), 21)
    assert_gives(result, {"x": floats([[1, 2, 3, 4]])}, {"y": [[[1, 3]]], "s": [1, 1, 2]})


@needs_opset(24)
@pytest.mark.parametrize(
    ("opset", "target", "length"), [(24, 23, 1), (24, 23, 2), (24, 18, 2), (23, 24, 1), (23, 18, 1)]
)
def test_a_short_attention_mask_is_broadcast_at_23_and_padded_at_24(opset, target, length):
    inputs = f"float[1,1,3,4] q, float[1,1,4,4] k, float[1,1,4,4] v, float[3,{length}] m"
    model = parse(f"g ({inputs}) => (float[1,1,3,4] y) {{ y = Attention(q, k, v, m) }}", opset)
    q, k, v = (weights(seed, 1, 1, count, 4) for seed, count in enumerate((3, 4, 4)))
    m = weights(3, 3, length)
    bias = m if opset == 23 else np.pad(m, [(0, 0), (0, 4 - length)], constant_values=-np.inf)
    scores = np.exp(q @ k.swapaxes(2, 3) / 2 + bias)
    y = scores / scores.sum(-1, keepdims=True) @ v
    assert_gives(onnxlink.convert(model, target), {"q": q, "k": k, "v": v, "m": m}, {"y": y})


def test_a_regressor_without_a_target_count_is_refused_and_not_called_invalid():
    leaf = (
        'nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"], '
        "nodes_values = [0.0], nodes_truenodeids = [0], nodes_falsenodeids = [0], "
        "target_treeids = [0], target_nodeids = [0], target_ids = [0], target_weights = [1.5]"
    )
    node = f"y = ai.onnx.ml.TreeEnsembleRegressor <{leaf}> (x)"
    model = parse(f"g (float[N,1] x) => (float[N,1] y) {{ {node} }}", ai_onnx_ml=3)
    with refused("n_targets", "nearest that works is ai.onnx.ml 4"):
        onnxlink.convert(model, {"ai.onnx.ml": 5})


def test_a_node_without_outputs_survives():
    text = "g (float[1,3] x) => (float[3] y) <int64[1] a = {0}> { y = Squeeze(x, a) }"
    model = parse(text, 13, com_x=1)
    model.graph.node.add(op_type="Log", domain="com.x", input=["x"])
    nodes = onnxlink.convert(model, 11).to_proto().graph.node
    assert [node.input for node in nodes if node.domain == "com.x"] == [["x"]]
