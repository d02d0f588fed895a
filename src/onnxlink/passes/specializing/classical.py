"""The shapes of the `ai.onnx.ml` operators that onnx infers nothing for, or only in late opsets."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import NodeProto, TensorProto

from onnxlink.passes.specializing.known import Known

_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
_REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")


def inferred(node: NodeProto, inputs: Sequence[Known | None]) -> list[Known] | None:
    """Each gives one row for each row of its input."""
    data = next(filter(None, inputs), Known())
    if node.op_type in ("Imputer", "Normalizer", "Scaler"):
        element_type = data.element_type if node.op_type == "Imputer" else TensorProto.FLOAT
        return [Known.of_shape(element_type, data.shape)]
    if data.shape is None or len(data.shape) != 2:
        return None
    rows = data.shape[0]
    if node.op_type in _REGRESSORS:
        stated = (a.i for a in node.attribute if a.name in ("targets", "n_targets"))
        return [Known.of_shape(TensorProto.FLOAT, (rows, next(stated, 1)))]
    if node.op_type in _CLASSIFIERS:
        has_strings = any(a.name == "classlabels_strings" and a.strings for a in node.attribute)
        label = TensorProto.STRING if has_strings else TensorProto.INT64
        return [Known.of_shape(label, (rows,)), Known.of_shape(TensorProto.FLOAT, (rows, None))]
    return None
