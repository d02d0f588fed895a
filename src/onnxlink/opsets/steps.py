"""The table of version steps that are not harmless by their schemas alone.

A step that keeps an operator's attributes, inputs and outputs is taken to keep its meaning, unless
it is listed here. A step that changes them must be listed, or it is refused. Whatever a rule does
going down, attributes, inputs and outputs that the step added are then dropped if they are neutral
and refused if not, and element types are checked against the target's schema.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnxlink.graph.imports import ML
from onnxlink.opsets.rules import (
    arithmetic,
    attention,
    control,
    labels,
    layers,
    quantization,
    sampling,
    shapes,
    softmax,
    trees,
)
from onnxlink.opsets.rules.common import (
    attributes_to_inputs,
    count_from_front,
    inputs_to_attributes,
    lacks_value,
    renamed_to,
    without,
)
from onnxlink.rewrite.builder import Rule, refusing


@dataclass(frozen=True)
class Step:
    up: Rule | None = None
    down: Rule | None = None


# The step only added things, and leaving them out gives the old meaning.
ADDITIONS = Step()

_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare"
)
_SOFTMAXES = "Softmax LogSoftmax Hardmax"
_SCATTERS = "ScatterElements ScatterND"
_AXES_TO_INPUT = attributes_to_inputs("axes")
_WITHDRAWN = refusing("version 18 is withdrawn, and has one scale for each group")
_NO_EPSILON = refusing("onnxruntime runs the older operator without its epsilon")

# The version that the step leads to, its operators, and what it takes.
_DEFAULT_DOMAIN: list[tuple[int, str, Step]] = [
    (8, "Max Min Sum Mean", Step(arithmetic.same_shapes_up_8, arithmetic.no_broadcasting)),
    (8, "MaxPool", Step(down=layers.max_pool_down_8)),
    (9, "BatchNormalization", Step(up=layers.batch_norm_up_9)),
    (9, "Constant", Step(down=shapes.constant_down_9)),
    (9, "Scan", Step(control.scan_up_9, control.scan_down_9)),
    (
        9,
        "Upsample",
        Step(attributes_to_inputs("scales", dtype=np.float32), inputs_to_attributes("scales")),
    ),
    (10, "AveragePool", ADDITIONS),
    (10, "Dropout", Step(layers.dropout_up_10, layers.dropout_down_10)),
    (10, "MaxPool", Step(down=layers.no_dilations)),
    (10, "Resize", Step(down=sampling.resize_down_10)),
    (10, "Slice", Step(attributes_to_inputs("starts", "ends", "axes"), shapes.slice_down_10)),
    (10, "TopK", Step(attributes_to_inputs("k"), arithmetic.top_k_down_10)),
    (10, "Upsample", Step(up=sampling.upsample_up_10)),
    (11, "ArgMax ArgMin Compress Concat Flatten Gather Split", Step(down=count_from_front("axis"))),
    (11, _SOFTMAXES, Step(down=count_from_front("axis"))),
    (11, f"{_REDUCTIONS} ReduceSum Squeeze Unsqueeze", Step(down=count_from_front("axes"))),
    (11, "Clip", Step(arithmetic.clip_up_11, arithmetic.clip_down_11)),
    (11, "Constant", Step(down=shapes.constant_down)),
    (11, "DepthToSpace", Step(down=shapes.depth_to_space_down_11)),
    (11, "Gemm", Step(down=arithmetic.gemm_down_11)),
    (11, "If", Step(down=control.if_down_11)),
    (11, "OneHot", Step(shapes.one_hot_11, shapes.one_hot_down_11)),
    (11, "Pad", Step(shapes.pad_up_11, shapes.pad_down_11)),
    (11, "Resize", Step(sampling.resize_up_11, sampling.resize_down_11)),
    (11, "Scan", Step(down=control.scan_down_11)),
    (11, "Scatter", Step(up=renamed_to("ScatterElements"))),
    (11, "ScatterElements", Step(down=renamed_to("Scatter"))),
    (11, "Slice", Step(down=shapes.slice_down_11)),
    (11, "TopK", Step(down=arithmetic.top_k_down_11)),
    (12, "ArgMax ArgMin", Step(down=arithmetic.arg_extreme_down_12)),
    (12, "Clip", Step(down=arithmetic.clip_down_12)),
    (12, "Constant", Step(down=shapes.constant_down)),
    (12, "Dropout", Step(layers.dropout_up_12, layers.dropout_down_12)),
    (12, "GatherND", ADDITIONS),
    (12, "Pow", Step(down=arithmetic.pow_down_12)),
    (13, _SOFTMAXES, Step(softmax.up, softmax.down)),
    (13, "DequantizeLinear QuantizeLinear", Step(down=quantization.per_tensor_only)),
    (13, "MeanVarianceNormalization", Step(up=layers.spell_out_axes)),
    (13, "ReduceSum", Step(_AXES_TO_INPUT, arithmetic.reduce_down)),
    (13, "Resize", Step(sampling.resize_up_13, sampling.resize_down_13)),
    (13, "Split", Step(attributes_to_inputs("split"), shapes.split_down_13)),
    (13, "Squeeze Unsqueeze", Step(_AXES_TO_INPUT, shapes.squeeze_down_13)),
    (14, "BatchNormalization", Step(layers.batch_norm_up_14, layers.batch_norm_down_14)),
    (14, "GRU LSTM RNN", ADDITIONS),
    (14, "Reshape", Step(down=shapes.reshape_down_14)),
    (14, "Trilu", Step(down=shapes.trilu_down_14)),
    (15, "Shape", Step(down=shapes.shape_down_15)),
    (16, "RoiAlign", Step(sampling.roi_align_up_16, sampling.roi_align_down_16)),
    (16, "Scan", Step(down=control.scan_down_16)),
    (16, _SCATTERS, ADDITIONS),
    (18, _REDUCTIONS, Step(_AXES_TO_INPUT, arithmetic.reduce_down)),
    (18, _SCATTERS, Step(down=lacks_value("reduction", "max", "min"))),
    (18, "LpPool", Step(down=layers.no_dilations)),
    (18, "OptionalGetElement", Step(down=control.get_element_down_18)),
    (18, "OptionalHasElement", Step(down=control.has_element_down_18)),
    (18, "Pad", Step(down=shapes.pad_down_18)),
    (18, "Resize", Step(down=sampling.resize_down_18)),
    (18, "Split", Step(shapes.split_up_18, shapes.split_down_18)),
    (19, "AveragePool", Step(down=layers.no_dilations)),
    (19, "Cast CastLike QuantizeLinear", Step(down=without("saturate"))),
    (19, "Pad", Step(down=lacks_value("mode", "wrap"))),
    (19, "Resize", Step(down=sampling.resize_down_19)),
    (20, "DFT", Step(arithmetic.dft_up_20, arithmetic.dft_down_20)),
    (20, "GridSample", Step(sampling.grid_sample_up_20, sampling.grid_sample_down_20)),
    (21, "DequantizeLinear", ADDITIONS),
    (21, "GroupNormalization", Step(layers.group_norm_up_21, _WITHDRAWN)),
    (21, "QuantizeLinear", Step(down=quantization.quantize_down_21)),
    (22, "AveragePool LpPool MaxPool", Step(layers.pool_up_22, layers.pool_down_22)),
    (23, "DequantizeLinear", Step(down=quantization.scale_type_only("output_dtype"))),
    (23, "QuantizeLinear", Step(down=quantization.scale_type_only("precision"))),
    (24, "Attention", Step(attention.up_24, attention.down_24)),
    (24, "Cast CastLike", Step(quantization.cast_up_24, quantization.cast_down_24)),
    (25, "Attention", Step(down=attention.down_25)),
    (27, "Range", Step(down=without("stash_type"))),
    (28, "Mod", Step(down=arithmetic.mod_down_28)),
    (28, "SpaceToDepth", ADDITIONS),
    (29, "CausalConvWithState LinearAttention", ADDITIONS),
    (29, "Gemm", Step(down=arithmetic.gemm_down_29)),
    (29, "HammingWindow", Step(arithmetic.hamming_up_29, arithmetic.hamming_down_29)),
    (29, "MeanVarianceNormalization", Step(layers.mean_variance_up_29, _NO_EPSILON)),
    (29, _SCATTERS, Step(down=lacks_value("reduction", "mean"))),
]

_ML_DOMAIN: list[tuple[int, str, Step]] = [
    (2, "LabelEncoder", Step(labels.up_2, labels.down_2)),
    (3, "TreeEnsembleClassifier TreeEnsembleRegressor", Step(down=trees.down_3)),
    (4, "LabelEncoder", Step(labels.up_4, labels.down_4)),
    (5, "TreeEnsemble", Step(down=trees.ensemble_down_5)),
    (5, "TreeEnsembleClassifier", Step(up=trees.classifier_up_5)),
    (5, "TreeEnsembleRegressor", Step(up=trees.regressor_up_5)),
]

STEPS: dict[tuple[str, str, int], Step] = {
    (domain, op_type, version): step
    for domain, rows in (("", _DEFAULT_DOMAIN), (ML, _ML_DOMAIN))
    for version, op_types, step in rows
    for op_type in op_types.split()
}
