"""The operators of `ai.onnx.ml`. Most give a row for each row, and take a vector as one row."""

from __future__ import annotations

from onnxlink.infer.node import Node, Shapes
from onnxlink.infer.sizes import UNKNOWN, Size, product_of


def _rows(node: Node) -> Size:
    shape = node.shape()
    return shape[0] if len(shape) > 1 else 1


def classifier(node: Node) -> Shapes:
    """The scores of an SVM, and of a model with one class, have other widths."""
    lists = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
    classes = max(len(node.get(name, ())) for name in lists)
    is_sure = node.op_type != "SVMClassifier" and classes > 1
    return [(_rows(node),), (_rows(node), classes if is_sure else UNKNOWN)]


def regressor(node: Node) -> Shapes:
    return [(_rows(node), node.get("targets") or node.get("n_targets", 1))]


def feature_extractor(node: Node) -> Shapes:
    return [(*(node.shape()[:-1] or (1,)), product_of(node.shape(1)))]
