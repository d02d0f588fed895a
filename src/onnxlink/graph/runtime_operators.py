"""The operators that onnxruntime defines and onnx does not, with their inputs and outputs."""

from __future__ import annotations

from functools import cache

from onnx import TensorProto
from onnx.defs import OpSchema

MICROSOFT = "com.microsoft"

_RESCALED = "X:T X_scale:float X_zero_point?:T Y_scale:float Y_zero_point?:T -> Y:T"
_RESCALED_PAIR = (
    "A:T A_scale:float A_zero_point?:T B:T B_scale:float B_zero_point?:T C_scale:float "
    "C_zero_point?:T -> C:T"
)
_SKIP_OUTPUTS = "output:T mean?:float inv_std_var?:float input_skip_bias_sum?:T"

# Each parameter has an element type, or a letter for one. `?` marks an optional one.
_MICROSOFT = {
    "Attention": "input:T weights:T bias?:T mask_index?:int32 past?:T attention_bias?:T "
    "past_sequence_length?:int32 -> output:T present?:T",
    "GroupQueryAttention": "query:T key?:T value?:T past_key?:C past_value?:C seqlens_k:int32 "
    "total_sequence_length:int32 cos_cache?:T sin_cache?:T position_ids?:int64 attention_bias?:T "
    "head_sink?:T k_scale?:S v_scale?:S q_norm_weight?:T k_norm_weight?:T query_seqlens?:int32 "
    "-> output:T present_key?:C present_value?:C output_qk?:T",
    "MultiHeadAttention": "query:T key?:T value?:T bias?:T key_padding_mask?:int32 "
    "attention_bias?:T past_key?:T past_value?:T past_sequence_length?:int32 "
    "cache_indirection?:int32 -> output:T present_key?:T present_value?:T qk?:Q",
    "RotaryEmbedding": "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T",
    "EmbedLayerNormalization": "input_ids:int32 segment_ids?:int32 word_embedding:T "
    "position_embedding:T segment_embedding?:T gamma:T beta:T mask?:int32 position_ids?:int32 "
    "-> output:T mask_index?:int32 embedding_sum?:T",
    "SkipLayerNormalization": f"input:T skip:T gamma:T beta?:T bias?:T -> {_SKIP_OUTPUTS}",
    "SkipSimplifiedLayerNormalization": f"input:T skip:T gamma:T bias?:T -> {_SKIP_OUTPUTS}",
    "BiasGelu": "A:T B:T -> C:T",
    "FastGelu": "X:T bias?:T -> Y:T",
    "Gelu": "X:T -> Y:T",
    "QuickGelu": "X:T -> Y:T",
    "FusedConv": "X:T W:T B?:T Z?:T -> Y:T",
    "FusedGemm": "A:T B:T C?:T -> Y:T",
    "FusedMatMul": "A:T B:T -> Y:T",
    "GatherBlockQuantized": "data:Q indices:I scales:T zero_points?:Q -> output:T",
    "MatMulNBits": "A:T B:uint8 scales:T zero_points?:Z g_idx?:int32 bias?:T -> Y:T",
    "DynamicQuantizeLSTM": "X:float W:Q R:Q B?:float sequence_lens?:int32 initial_h?:float "
    "initial_c?:float P?:float W_scale:float W_zero_point:Q R_scale:float R_zero_point:Q "
    "-> Y?:float Y_h?:float Y_c?:float",
    "DynamicQuantizeMatMul": "A:T B:Q b_scale:T b_zero_point?:Q bias?:T -> Y:T",
    "MatMulIntegerToFloat": "A:P B:Q a_scale:T b_scale:T a_zero_point?:P b_zero_point?:Q bias?:T "
    "-> Y:T",
    "QAttention": "input:P weight:Q bias:T input_scale:T weight_scale:T mask_index?:int32 "
    "input_zero_point?:P weight_zero_point?:Q past?:T -> output:T present?:T",
    "QEmbedLayerNormalization": "input_ids:int32 segment_ids?:int32 word_embedding_quant:Q "
    "position_embedding_quant:Q segment_embedding?:Q gamma_quant:Q beta_quant:Q mask?:int32 "
    "word_embedding_scale:T position_embedding_scale:T segment_embedding_scale?:T gamma_scale:T "
    "beta_scale:T word_embedding_zero_point:Q position_embedding_zero_point:Q "
    "segment_embedding_zero_point?:Q gamma_zero_point:Q beta_zero_point:Q "
    "-> layernorm_out:T mask_index_out:int32",
    "QGemm": "A:P a_scale:float a_zero_point:P B:Q b_scale:float b_zero_point:Q C?:int32 "
    "y_scale?:float y_zero_point?:Y -> Y:Y",
    "DequantizeLinear": "x:Q x_scale:T x_zero_point?:Q -> y:T",
    "QuantizeLinear": "x:T y_scale:T y_zero_point?:Q -> y:Q",
    "QLinearAdd": _RESCALED_PAIR,
    "QLinearAveragePool": _RESCALED,
    "QLinearConcat": "Y_scale:float Y_zero_point:T inputs*:V -> Y:T",
    "QLinearConv": "x:P x_scale:float x_zero_point:P w:Q w_scale:float w_zero_point:Q "
    "y_scale:float y_zero_point:T B?:int32 -> y:T",
    "QLinearGlobalAveragePool": _RESCALED,
    "QLinearLeakyRelu": _RESCALED,
    "QLinearMul": _RESCALED_PAIR,
    "QLinearSigmoid": _RESCALED,
    "QLinearSoftmax": _RESCALED,
    "QLinearWhere": "condition:bool X:T x_scale:float x_zero_point:T Y:T y_scale:float "
    "y_zero_point:T z_scale:float z_zero_point:T -> Z:T",
}
# These are the same at every opset. onnx has its own LayerNormalization from opset 17.
_DEFAULT_DOMAIN = {
    "LayerNormalization": "X:T Scale:V B?:V -> Y:V Mean?:float InvStdDev?:float",
    "SimplifiedLayerNormalization": "X:T scale:V -> Y:V inv_std_var?:float",
}
SIGNATURES = {
    (domain, op_type): signature
    for domain, rows in (("", _DEFAULT_DOMAIN), (MICROSOFT, _MICROSOFT))
    for op_type, signature in rows.items()
}
# The type of an output whose letter no input has, where it is not that of the first input.
USUAL_OUTPUT_TYPES = {"QGemm": TensorProto.FLOAT, "QuantizeLinear": TensorProto.UINT8}

_OPTIONS = {
    "?": OpSchema.FormalParameterOption.Optional,
    "*": OpSchema.FormalParameterOption.Variadic,
}
_ANY_ELEMENT = "float float16 double bfloat16 int8 uint8 int16 uint16 int32 int64 int4 uint4"


@cache
def runtime_schema(domain: str, op_type: str) -> OpSchema | None:
    """It has no attributes and no inference, and onnx is not told of it."""
    if (signature := SIGNATURES.get((domain, op_type))) is None:
        return None
    inputs, outputs = ([*map(_parameter, side.split())] for side in signature.split("->"))
    letters = {each.type_str for each in inputs + outputs if each.type_str.isupper()}
    allowed = [f"tensor({element})" for element in _ANY_ELEMENT.split()]
    constraints = [(letter, allowed, "") for letter in sorted(letters)]
    return OpSchema(
        op_type, domain, 1, inputs=inputs, outputs=outputs, type_constraints=constraints
    )


def _parameter(text: str) -> OpSchema.FormalParameter:
    name, type_ = text.split(":")
    return OpSchema.FormalParameter(
        name.rstrip("?*"),
        type_ if type_.isupper() else f"tensor({type_})",
        param_option=_OPTIONS.get(name[-1], OpSchema.FormalParameterOption.Single),
        is_homogeneous=name[-1] != "*",
    )
