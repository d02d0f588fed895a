"""The table of rules for rows. A node that reads rows and has no rule here is refused."""

from __future__ import annotations

from functools import partial

from onnxlink.graph.imports import ML
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.passes.edit.batch import arithmetic, layout
from onnxlink.passes.edit.batch.arithmetic import RowRule, along, on_axes

_FIRST = on_axes({0: 0})
_RECURRENT = on_axes({0: 1, 4: 0, 5: 1, 6: 1}, 2, 1)

_DEFAULT_DOMAIN: list[tuple[str, RowRule]] = [
    (
        "Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitwiseNot Cast Ceil Celu Clip Cos Cosh "
        "Dropout Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu "
        "Log Log1p Mish Neg Not RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu "
        "Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu",
        arithmetic.elementwise,
    ),
    (
        "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
        "LessOrEqual Max Mean Min Mod Mul Or PRelu Pow Sub Sum Where Xor",
        arithmetic.broadcast,
    ),
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
        "ReduceSum ReduceSumSquare",
        along(arithmetic.reduced_axes),
    ),
    (
        "AveragePool Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool "
        "GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool QLinearConv "
        "SpaceToDepth STFT",
        _FIRST,
    ),
    ("ArgMax ArgMin", along(lambda node: [node.get("axis", 0)])),
    ("CumSum", along(lambda node: node.view().integers(1))),
    ("Hardmax LogSoftmax Softmax", along(arithmetic.softmax_axes)),
    ("LpNormalization TopK", along(lambda node: [node.get("axis", -1)])),
    ("Trilu", along(lambda node: [-2, -1])),
    (
        "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
        along(arithmetic.normalized_axes),
    ),
    ("Attention", arithmetic.attention),
    ("BatchNormalization MaxPool", arithmetic.with_one_output),
    ("CastLike", arithmetic.cast_like),
    ("DequantizeLinear QuantizeLinear", arithmetic.quantization),
    ("Einsum", arithmetic.einsum),
    ("Gemm", arithmetic.gemm),
    ("GridSample", on_axes({0: 0, 1: 0})),
    ("GRU LSTM RNN", _RECURRENT),
    ("MatMul MatMulInteger QLinearMatMul", arithmetic.matmul),
    ("RotaryEmbedding", arithmetic.rotary_embedding),
    ("Concat", layout.concat),
    ("Expand", layout.expand),
    ("Flatten", layout.flatten),
    ("Gather", layout.gather),
    ("GatherElements ScatterElements", layout.by_elements),
    ("GatherND", layout.gather_nd),
    ("OneHot", layout.one_hot),
    ("Pad", layout.pad),
    ("Reshape", layout.reshape),
    ("Resize Upsample", layout.resize),
    ("Shape Size", layout.shape),
    ("Slice", layout.slice_),
    ("Split", layout.split),
    ("Squeeze", layout.squeeze),
    ("Tile", layout.tile),
    ("Transpose", layout.transpose),
    ("Unsqueeze", layout.unsqueeze),
]
_ML_DOMAIN: list[tuple[str, RowRule]] = [
    (
        "Binarizer Imputer LinearClassifier LinearRegressor Normalizer Scaler SVMClassifier "
        "SVMRegressor TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
        _FIRST,
    ),
]
_MICROSOFT: list[tuple[str, RowRule]] = [
    ("Gelu QLinearLeakyRelu QLinearSigmoid QuickGelu", arithmetic.elementwise),
    ("BiasGelu FastGelu MatMulNBits", arithmetic.features_last),
    ("Attention", on_axes({0: 0, 3: 0, 4: 1, 5: 0}, 0, 1)),
    ("DequantizeLinear QuantizeLinear", arithmetic.quantization),
    ("EmbedLayerNormalization", on_axes({0: 0, 1: 0, 7: 0, 8: 0})),
    ("FusedConv", on_axes({0: 0, 3: 0})),
    ("FusedGemm QGemm", arithmetic.gemm),
    ("GatherBlockQuantized", layout.gather),
    ("GroupQueryAttention", arithmetic.group_query_attention),
    ("MultiHeadAttention", on_axes(dict.fromkeys((0, 1, 2, 4, 5, 6, 7), 0))),
    ("QLinearAdd QLinearMul", partial(arithmetic.broadcast, operands=(0, 3))),
    ("QLinearAveragePool QLinearConv QLinearGlobalAveragePool", _FIRST),
    ("QLinearConcat", layout.concat),
    ("QLinearSoftmax", along(arithmetic.softmax_axes)),
    ("QLinearWhere", partial(arithmetic.broadcast, operands=(0, 1, 4))),
    ("SkipLayerNormalization SkipSimplifiedLayerNormalization", arithmetic.skip_normalization),
]

RULES: dict[tuple[str, str], RowRule] = {
    (domain, op_type): rule
    for domain, rows in (("", _DEFAULT_DOMAIN), (ML, _ML_DOMAIN), (MICROSOFT, _MICROSOFT))
    for op_types, rule in rows
    for op_type in op_types.split()
}
