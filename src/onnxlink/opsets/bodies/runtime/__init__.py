"""The table of bodies for onnxruntime's own operators. Its CPU kernels say what they mean."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from onnxlink._text import brief
from onnxlink.graph.runtime_operators import MICROSOFT, runtime_schema
from onnxlink.opsets.bodies import normalizations
from onnxlink.opsets.bodies.common import Body
from onnxlink.opsets.bodies.runtime import (
    block_quantized,
    fused_layers,
    fused_norms,
    group_query,
    integer_products,
    multi_head,
    qlinear,
    quantized_lstm,
)
from onnxlink.rewrite.builder import Rewrite, Rule, require

# It has RMSNormalization and RotaryEmbedding. Below it, those become their own bodies.
_WRITTEN_FOR = 23


class Row(NamedTuple):
    """An attribute that a row does not name is refused."""

    rules: list[Rule]
    attributes: str = ""  # `name=value` is taken only with that value
    refused: str = ""  # inputs and outputs


_CONV = fused_layers.CONV_ATTRIBUTES
_HEADS = "num_heads scale mask_filter_value unidirectional"
_NORM = "axis epsilon stash_type"

_MICROSOFT = {
    "Attention": Row(
        [multi_head.attention],
        f"{_HEADS} qkv_hidden_sizes do_rotary=0 rotary_embedding_dim=0 past_present_share_buffer=0",
        "past_sequence_length",
    ),
    "GroupQueryAttention": Row(
        [group_query.attention],
        "num_heads kv_num_heads scale softcap causal local_window_size smooth_softmax do_rotary "
        "rotary_interleaved sliding_window_cache qk_output=0 kv_cache_bit_width=0 "
        "k_quant_type='NONE' v_quant_type='NONE' qk_norm_epsilon=1e-06",
        "k_scale v_scale q_norm_weight k_norm_weight query_seqlens output_qk",
    ),
    "MultiHeadAttention": Row(
        [multi_head.multi_head_attention], _HEADS, "past_sequence_length cache_indirection"
    ),
    "RotaryEmbedding": Row(
        [group_query.rotary_embedding],
        "interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1",
    ),
    "EmbedLayerNormalization": Row([fused_norms.embed], "epsilon mask_index_type"),
    "SkipLayerNormalization": Row([fused_norms.skip], "epsilon"),
    "SkipSimplifiedLayerNormalization": Row([fused_norms.skip_simplified], "epsilon"),
    "BiasGelu": Row([fused_layers.gelu]),
    "FastGelu": Row([fused_layers.fast_gelu]),
    "Gelu": Row([fused_layers.gelu]),
    "QuickGelu": Row([fused_layers.quick_gelu], "alpha"),
    "FusedConv": Row([fused_layers.conv], f"{_CONV} activation activation_params"),
    "FusedGemm": Row(
        [fused_layers.gemm],
        "alpha beta transA transB activation activation_alpha activation_beta activation_gamma",
    ),
    "FusedMatMul": Row([fused_layers.matmul], "alpha transA transB transBatchA transBatchB"),
    "GatherBlockQuantized": Row(
        [block_quantized.gather], "bits block_size gather_axis quantize_axis"
    ),
    "MatMulNBits": Row(
        [block_quantized.matmul_of_dequantized, block_quantized.matmul_of_unpacked],
        "K N bits block_size accuracy_level weight_prepacked=0",
    ),
    "DynamicQuantizeLSTM": Row(
        [quantized_lstm.as_scan, quantized_lstm.as_lstm], quantized_lstm.ATTRIBUTES
    ),
    "DynamicQuantizeMatMul": Row([integer_products.dynamic_matmul]),
    "MatMulIntegerToFloat": Row([integer_products.matmul_to_float]),
    "QAttention": Row(
        [multi_head.quantized_attention], f"{_HEADS} do_rotary=0 past_present_share_buffer=0"
    ),
    "QEmbedLayerNormalization": Row([fused_norms.quantized_embed], "epsilon"),
    "QGemm": Row([qlinear.gemm_of_integers, qlinear.gemm], "alpha transA transB"),
    "DequantizeLinear": Row([qlinear.standard], "axis"),
    "QuantizeLinear": Row([qlinear.standard], "axis"),
    "QLinearAdd": Row([qlinear.binary]),
    "QLinearAveragePool": Row([qlinear.pool], f"{qlinear.POOL_ATTRIBUTES} channels_last"),
    "QLinearConcat": Row([qlinear.concat], "axis"),
    "QLinearConv": Row([qlinear.conv], f"{_CONV} channels_last"),
    "QLinearGlobalAveragePool": Row([qlinear.pool], "channels_last"),
    "QLinearLeakyRelu": Row([qlinear.unary], "alpha"),
    "QLinearMul": Row([qlinear.binary]),
    "QLinearSigmoid": Row([qlinear.unary]),
    "QLinearSoftmax": Row([qlinear.softmax], "axis opset"),
    "QLinearWhere": Row([qlinear.where]),
}
_DEFAULT_DOMAIN = {
    "LayerNormalization": Row([normalizations.layer_normalization], _NORM),
    "SimplifiedLayerNormalization": Row([fused_norms.simplified], _NORM),
}
ROWS = {
    (domain, op_type): row
    for domain, rows in (("", _DEFAULT_DOMAIN), (MICROSOFT, _MICROSOFT))
    for op_type, row in rows.items()
}


def runtime_bodies(domain: str, op_type: str) -> list[Body]:
    """The one that is closest to the kernel comes first."""
    row = ROWS[domain, op_type]
    return [Body(partial(_if_handled, row, rule), _WRITTEN_FOR) for rule in row.rules]


def _if_handled(row: Row, rule: Rule, node: Rewrite) -> None:
    taken = dict(word.partition("=")[::2] for word in row.attributes.split())
    for name in (attribute.name for attribute in node.node.attribute):
        value = node.get(name)
        is_taken = value is None or taken.get(name) in ("", brief(value))
        require(is_taken, f"its body does not handle {name}={brief(value)}")
    schema = runtime_schema(node.node.domain, node.node.op_type)
    assert schema is not None
    for kind, parameters, count, is_used in (
        ("input", schema.inputs, len(node.node.input), node.input),
        ("output", schema.outputs, len(node.node.output), node.uses_output),
    ):
        most = schema.max_input if kind == "input" else schema.max_output
        for at in filter(is_used, range(count)):
            name = parameters[at].name if at < len(parameters) else f"number {at}"
            is_taken = at < most and name not in row.refused.split()
            require(is_taken, f"its body does not handle the {kind} {name}")
    rule(node)
