"""Operators that only onnxruntime defines: their sizes, types and rounding."""

import onnxlink
from faults.helpers import assert_same, normal, parse, proto, run
from faults.samples import (
    MICROSOFT,
    between_quantized_operators,
    four_bit,
    layers_that_round_activations,
    made,
    sizes,
    two_normed_layers,
    with_weights,
)


def test_a_quantized_max_pool_is_not_written_at_an_opset_that_lacks_it():
    source = between_quantized_operators("MaxPool<kernel_shape=[2,2]>(a)")
    feeds = {"x": normal(1, 1, 4, 4)}
    want = run(source, feeds)
    if (old := made(lambda: onnxlink.convert(source, 11))) is not None:
        assert_same(run(old, feeds), want)


def test_outline_takes_layers_with_simplified_layer_normalization():
    model, feeds = two_normed_layers("SimplifiedLayerNormalization", 17), {"x": normal(3, 8)}
    assert_same(run(onnxlink.outline(model), feeds), run(model, feeds))


def test_an_exact_conversion_passes_where_matmul_nbits_rounds_its_activations():
    onnxlink.convert(layers_that_round_activations(), 14, verify=True)


def test_fixed_sizes_pass_through_matmul_nbits():
    model = parse(
        """g (float[batch, seq, 32] x) => (float[batch, seq, 4, 8] y) <int64[2] heads = {4, 8}> {
        q = com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>(x, w, ws)
        front = Shape<end=2>(q)  shape = Concat<axis=0>(front, heads)  y = Reshape(q, shape) }""",
        imports=MICROSOFT,
    )
    fixed = proto(
        onnxlink.edit(with_weights(model, **four_bit("w", 32, 32)), fix={"batch": 1, "seq": 4})
    )
    assert "Shape" not in [node.op_type for node in fixed.graph.node]


def test_the_last_position_before_a_four_bit_head_leaves_the_logits_their_sizes():
    model = parse(
        """g (float[1, 4, 32] x) => (float[1, 4, 64] logits) {
        hidden = Relu(x)
        logits = com.microsoft.MatMulNBits<K=32, N=64, bits=4, block_size=32>(hidden, w, ws) }""",
        imports=MICROSOFT,
    )
    last = onnxlink.parse("(h) => (row) <int64[1] at = {-1}> { row = Gather<axis=1>(h, at) }")
    edited = onnxlink.edit(with_weights(model, **four_bit("w", 32, 64)), insert={"hidden": last})
    assert sizes(proto(edited).graph.output[0]) == [1, 1, 64]


def test_verify_finds_the_head_size_of_a_group_query_attention_cache():
    model = parse(
        """g (float[1, 1, 96] q, float[1, 1, 48] k, float[1, 1, 48] v,
            float[1, 1, 3, head] keys, float[1, 1, 3, head] values)
            => (float[1, 1, 96] y, float[1, 1, 4, head] new_keys, float[1, 1, 4, head] new_values)
            <int32[1] last = {3}, int32 total = {4}> {
        y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            q, k, v, keys, values, last, total) }""",
        imports=MICROSOFT,
    )
    converted = onnxlink.convert(model, 18)
    assert onnxlink.verify(converted, dims={"head": 48})
    assert onnxlink.verify(converted)


def test_replace_a_fast_gelu_behind_a_layer_normalization_below_opset_17():
    """The bias alone shows that the part works on floats."""
    source = parse(
        """g (float[B, S, 4] x) => (float[B, S, 4] y) {
        n = LayerNormalization<axis=-1>(x, scale, shift)  y = com.microsoft.FastGelu(n, bias) }""",
        12,
        ir=7,
        imports=MICROSOFT,
    )
    with_weights(source, scale=normal(4), shift=normal(4, seed=1), bias=normal(4, seed=2))
    gelu = onnxlink.parse('(x, bias) => (y) { a = Add(x, bias)  y = Gelu<approximate="tanh">(a) }')
    feeds = {"x": normal(1, 2, 4)}
    want = run(source, feeds)
    replaced = onnxlink.replace(source, {"com.microsoft.FastGelu": gelu})
    assert_same(run(replaced, feeds), want, 1e-4)
