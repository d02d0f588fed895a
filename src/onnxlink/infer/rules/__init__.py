"""The table of size rules. A rule gives the shapes that onnxruntime computes."""

from __future__ import annotations

from onnxlink.graph.imports import ML
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.infer.node import Rule
from onnxlink.infer.rules import arithmetic, classical, indexing, layout, runtime, windows

_DEFAULT_DOMAIN: list[tuple[str, Rule]] = [
    (
        "Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitwiseNot Cast CastLike Ceil Celu Clip "
        "Cos Cosh CumProd CumSum DequantizeLinear Dropout Elu Erf Exp Expm1 EyeLike Floor Gelu "
        "GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf "
        "IsNaN LRN LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization "
        "MeanVarianceNormalization Mish Neg Not QuantizeLinear RMSNormalization RandomNormalLike "
        "RandomUniformLike Reciprocal RegexFullMatch Relu ReverseSequence RotaryEmbedding Round "
        "Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus "
        "Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu",
        arithmetic.same_shape,
    ),
    (
        "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
        "LessOrEqual Max Mean Min Mod Mul Or PRelu Pow StringConcat Sub Sum Where Xor",
        arithmetic.broadcast,
    ),
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
        "ReduceSum ReduceSumSquare",
        arithmetic.reduction,
    ),
    ("ArgMax ArgMin", arithmetic.arg_extreme),
    ("Attention", arithmetic.attention),
    ("BatchNormalization", arithmetic.batch_normalization),
    ("DynamicQuantizeLinear", lambda node: [node.shape(), ()]),
    ("Einsum", arithmetic.einsum),
    ("Gemm", arithmetic.gemm),
    ("LayerNormalization SimplifiedLayerNormalization", arithmetic.layer_normalization),
    ("MatMul MatMulInteger QLinearMatMul", arithmetic.matmul),
    ("NegativeLogLikelihoodLoss", lambda n: [n.shape(1) if n.get("reduction") == "none" else ()]),
    ("Concat", layout.concat),
    ("ConstantOfShape", lambda node: [node.values(0)]),
    ("DepthToSpace", layout.depth_to_space),
    ("Expand", lambda node: [node.broadcast(node.shape(), node.values(1))]),
    ("Flatten", layout.flatten),
    ("Pad", layout.pad),
    ("Reshape", layout.reshape),
    ("Shape", layout.shape),
    ("Size", lambda _: [()]),
    ("SpaceToDepth", layout.space_to_depth),
    ("Split", layout.split),
    ("SplitToSequence", layout.split_to_sequence),
    ("Squeeze", layout.squeeze),
    ("Tile", layout.tile),
    ("Transpose", layout.transpose),
    ("Unsqueeze", layout.unsqueeze),
    ("Compress", indexing.compress),
    ("Gather", indexing.gather),
    ("GatherElements", lambda node: [node.shape(1)]),
    ("GatherND", indexing.gather_nd),
    ("NonZero", indexing.non_zero),
    ("OneHot", indexing.one_hot),
    ("Range", indexing.range_),
    ("Slice", indexing.slice_),
    ("TopK", indexing.top_k),
    ("AveragePool LpPool MaxPool", windows.pool),
    ("Conv ConvInteger QLinearConv", windows.conv),
    ("ConvTranspose", windows.conv_transpose),
    ("Resize Upsample", windows.resize),
    ("STFT", windows.stft),
]

_ML_DOMAIN: list[tuple[str, Rule]] = [
    ("Binarizer CategoryMapper Imputer LabelEncoder Normalizer Scaler", arithmetic.same_shape),
    ("ArrayFeatureExtractor", classical.feature_extractor),
    ("LinearClassifier SVMClassifier TreeEnsembleClassifier", classical.classifier),
    ("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor", classical.regressor),
]

_MICROSOFT: list[tuple[str, Rule]] = [
    (
        "BiasGelu DequantizeLinear FastGelu Gelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax "
        "QuantizeLinear QuickGelu RotaryEmbedding",
        arithmetic.same_shape,
    ),
    ("Attention QAttention", runtime.attention),
    ("GroupQueryAttention", runtime.group_query_attention),
    ("MultiHeadAttention", runtime.multi_head_attention),
    ("EmbedLayerNormalization QEmbedLayerNormalization", runtime.embedding),
    ("SkipLayerNormalization SkipSimplifiedLayerNormalization", runtime.skip_normalization),
    ("FusedConv", windows.conv),
    ("FusedGemm", arithmetic.gemm),
    ("FusedMatMul", runtime.fused_matmul),
    ("GatherBlockQuantized", runtime.gather_blocks),
    ("MatMulNBits", runtime.matmul_n_bits),
    ("DynamicQuantizeLSTM", runtime.lstm),
    ("DynamicQuantizeMatMul MatMulIntegerToFloat", arithmetic.matmul),
    ("QGemm", runtime.on_inputs(arithmetic.gemm, 0, 3)),
    ("QLinearAdd QLinearMul", runtime.on_inputs(arithmetic.broadcast, 0, 3)),
    ("QLinearAveragePool", runtime.channels_anywhere(windows.pool)),
    ("QLinearConcat", runtime.quantized_concat),
    ("QLinearConv", runtime.channels_anywhere(windows.conv)),
    ("QLinearGlobalAveragePool", runtime.channels_anywhere(runtime.global_pool)),
    ("QLinearWhere", runtime.on_inputs(arithmetic.broadcast, 0, 1, 4)),
]

RULES: dict[tuple[str, str], Rule] = {
    (domain, op_type): rule
    for domain, rows in (("", _DEFAULT_DOMAIN), (ML, _ML_DOMAIN), (MICROSOFT, _MICROSOFT))
    for op_types, rule in rows
    for op_type in op_types.split()
}

# The tests show that onnx infers the sizes of these rightly. Of any other operator without a
# rule, only the element types and the ranks are taken from onnx.
ONNX_IS_RIGHT = frozenset(
    "AffineGrid BitCast BlackmanWindow CenterCropPad Col2Im ConcatFromSequence DFT Det "
    "GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HammingWindow HannWindow Identity "
    "LSTM MaxRoiPool MelWeightMatrix Multinomial NonMaxSuppression "
    "OneHotEncoder Optional OptionalGetElement OptionalHasElement RNN RandomNormal RandomUniform "
    "RoiAlign SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength "
    "SoftmaxCrossEntropyLoss StringSplit TfIdfVectorizer Unique".split()
)

# For these, onnx may infer another number than onnxruntime computes, and onnxruntime believes it.
ONNX_MAY_BE_WRONG = frozenset(
    "AveragePool ConvTranspose Einsum LpPool MaxPool PRelu Range Resize STFT Slice Upsample".split()
)


# onnxruntime folds these on what is declared or inferred.
SHAPE_READERS = ("Shape", "Size")
