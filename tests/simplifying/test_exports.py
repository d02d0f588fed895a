"""Fewer nodes, the same values."""

import numpy as np
import onnx
import pytest
from faults.helpers import MODELS, assert_same, cli, normal, parse, run

import onnxlink
from simplifying.checks import check_simplified, operators

# Nodes other than Constant: the better of onnxslim 0.1.98 and onnxsim 0.8.1, with free sizes and with fixed ones.
PEERS = {
    "llama_cached": (389, 271),
    "t5_decoder": (237, 138),
    "bert_tags": (123, 78),
    "vit_dynamo": (134, 120),
    "detector_static": (35, 35),
}


@pytest.mark.parametrize("name", PEERS)
def test_with_free_sizes_no_peer_leaves_fewer_nodes(name):
    check_simplified(MODELS / f"{name}.onnx", PEERS[name][0])


@pytest.mark.parametrize("name", PEERS)
def test_with_fixed_sizes(name):
    """The peers gain a few nodes by turning MatMul and Add into Gemm, which is not asked for."""
    result = check_simplified(MODELS / f"{name}.onnx", 1.1 * PEERS[name][1], fixed=True)
    assert not {"Shape", "Range", "ConstantOfShape", "BatchNormalization", "Identity"} & set(
        operators(result)
    )


def test_inputs_that_only_share_a_dimension_name_keep_their_own_sizes():
    source = parse("""g (float[seq] ids, float[seq] mask) => (int64[2] both) {
        a = Shape(ids)  b = Shape(mask)  both = Concat<axis=0>(a, b) }""")
    assert_same(
        run(onnxlink.simplify(source), {"ids": normal(1), "mask": normal(5)}, optimize=False),
        {"both": [1, 5]},
    )


def test_a_reshape_still_takes_an_empty_axis():
    source = parse("""g (float[B, S, 6] x) => (float[B, 3, 2, S] y) <int64[2] heads = {3, 2}> {
        t = Transpose<perm=[0, 2, 1]>(x)  b = Shape<end=1>(x)  s = Shape<start=1, end=2>(x)
        shape = Concat<axis=0>(b, heads, s)  y = Reshape<allowzero=1>(t, shape) }""")
    for shape in [(0, 4, 6), (2, 0, 6), (2, 4, 6)]:
        assert_same(
            run(onnxlink.simplify(source), {"x": normal(*shape)}),
            run(source, {"x": normal(*shape)}),
        )


def test_what_only_looks_like_nothing_stays():
    source = parse("""g (float[N] x, float[1] scale) => (float[N] rounded, float[3, N] wide, float[N] scaled, float[N] noise)
        <float[3, 1] ones = {1, 1, 1}, float[1] scale = {1}> {
        half = Cast<to=10>(x)  rounded = Cast<to=1>(half)  wide = Mul(x, ones)  scaled = Mul(x, scale)
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  noise = Sub(a, b) }""")
    feeds = {"x": np.array([1.0001, 70000], np.float32), "scale": np.array([2], np.float32)}
    got, want = (
        run(onnxlink.simplify(source), feeds, optimize=False),
        run(source, feeds, optimize=False),
    )
    assert [each.pop("noise").any() for each in (got, want)] == [True, True]
    assert_same(got, want, tolerance=1e-7)


def test_a_file_does_not_swell():
    source = parse("""g (float[4096, 4096] x) => (float[4096, 4096] y) <int64[2] shape = {4096, 4096}> {
        filled = ConstantOfShape<value = float[1] {2}>(shape)  y = MatMul(x, filled) }""")
    assert onnxlink.simplify(source).to_proto().ByteSize() < 100_000
    quantized = MODELS / "detector_qdq.onnx"
    result = onnxlink.simplify(quantized).to_proto()
    assert result.ByteSize() <= 1.1 * quantized.stat().st_size
    dequantized = {
        node.output[0] for node in result.graph.node if node.op_type == "DequantizeLinear"
    }
    assert all(
        set(node.input) <= dequantized for node in result.graph.node if node.op_type == "Conv"
    )


def test_every_command_that_writes_can_simplify(tmp_path):
    for flags, name in [
        ((), "plain.onnx"),
        (("--simplify", "--verify", "--strict"), "simple.onnx"),
    ]:
        assert (
            cli("inline", MODELS / "bert_functions.onnx", "-o", name, *flags, cwd=tmp_path)[0] == 0
        )
    assert cli("simplify", "plain.onnx", "-o", "again.onnx", cwd=tmp_path)[0] == 0
    plain, simple, again = (
        operators(onnx.load(tmp_path / f"{n}.onnx")).total() for n in ("plain", "simple", "again")
    )
    assert simple == again < 0.75 * plain
