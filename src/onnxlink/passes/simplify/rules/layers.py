"""Rules that fold a node into the Conv, Gemm or BatchNormalization beside it."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array
from onnxlink.infer.known import FLOATS, Shape, fixed
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.rewrite.builder import require
from onnxlink.storage.weights import LARGE

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization")
_FIRST_GEMM_WITHOUT_BIAS = 11
_LARGEST_FACTOR = 1e12


def normalization_into_layer(node: Peephole) -> None:
    """A BatchNormalization for inference goes into the weights and the bias before it."""
    _require_inference(node)
    scale, shift, mean, variance = (node.small(at).astype(np.float64) for at in range(1, 5))
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    _fold_into(node, node.maker(0, *_LAYERS, "MatMul", alone=True), factor, shift - mean * factor)


def scale_or_bias_into_layer(node: Peephole) -> None:
    """A constant with one value for each channel goes into the weights or the bias before it."""
    index = 0 if node.op_type in ("Add", "Mul") and node.is_stored(0) else 1
    layer = node.maker(1 - index, *_LAYERS, "MatMul", alone=True)
    values = _by_channel(node.small(index), layer.sizes())
    require(node.keeps_shape(1 - index), "it broadcasts")
    with np.errstate(all="ignore"):
        values = {"Div": 1 / values, "Sub": -values}.get(node.op_type, values)
    if node.op_type in ("Mul", "Div"):
        _fold_into(node, layer, values, None)
    else:
        _fold_into(node, layer, None, values)


def scale_into_product(node: Peephole) -> None:
    """A constant factor for each column goes into the MatMul before it, and into its bias."""
    index = 0 if node.op_type == "Mul" and node.is_stored(0) else 1
    values = node.small(index).astype(np.float64)
    last = product = node.maker(1 - index, "MatMul", "Add", alone=True)
    if last.op_type == "Add":
        at = 0 if last.is_stored(0) else 1
        product, bias = last.maker(1 - at, "MatMul", alone=True), last.small(at)
    is_by_column = values.shape[-1:] in ((), (values.size,)) and node.keeps_shape(1 - index)
    require(is_by_column and len(product.sizes(1)) == 2, "it varies on other axes")
    require(last is product or last.keeps_shape(1 - at), "its bias broadcasts")
    with np.errstate(all="ignore"):
        factor = (1 / values if node.op_type == "Div" else values).ravel()
    _require_foldable(product, factor)
    node.take_over(product)
    _scale(node, 1, factor, axis=1)
    if last is not product:
        node.after("Add", node.literal(bias * factor, product.known_dtype(0)))


def scale_into_next_conv(node: Peephole) -> None:
    """A constant factor for each input channel goes into the weights after it."""
    product = node.maker(0, "Mul", "Div", alone=True)
    index = 0 if product.op_type == "Mul" and product.is_stored(0) else 1
    values = _by_channel(product.small(index), product.sizes())
    require(product.keeps_shape(1 - index) and node.get("group", 1) == 1, "it is of another kind")
    with np.errstate(all="ignore"):
        factor = 1 / values if product.op_type == "Div" else values
    _require_foldable(node, factor)
    _scale(node, 1, factor, axis=1)
    node.set_input(0, product.input(1 - index))


def padding_into_conv(node: Peephole) -> None:
    """Zeros around the image become the pads of the Conv after them."""
    pad, rank = node.maker(0, "Pad", alone=True), len(node.sizes(0))
    value = pad.small(2).item() if pad.input(2) else pad.get("value", 0)
    require(
        pad.get("mode", "constant") == "constant" and value == 0 and not pad.input(3),
        "it is no zero",
    )
    pads = np.reshape(pad.view().integers(1, "pads"), (2, rank))
    require(pads.min() >= 0 and not pads[:, :2].any(), "it cuts, or pads other axes")
    require(node.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "the pads follow from the size")
    own = node.get("pads", 0) if node.pop("auto_pad", "NOTSET") == "NOTSET" else 0
    node.set(pads=pads[:, 2:].ravel() + own)
    node.set_input(0, pad.input(0))


def transpose_into_gemm(node: Peephole) -> None:
    """A Transpose before a product of two matrices becomes a flag of a Gemm."""
    _require_matrices(node)
    require(node.op_type == "Gemm" or node.source >= _FIRST_GEMM_WITHOUT_BIAS, "it needs a bias")
    makers = [node.facts.producer(name) for name in node.node.input[:2]]
    index = [maker is not None and maker.op_type == "Transpose" for maker in makers].index(True)
    transpose, flag = node.maker(index, "Transpose"), ("transA", "transB")[index]
    require(transpose.get("perm", [1, 0]) == [1, 0], "it moves nothing")
    makers.append(node.facts.producer(transpose.input(0)))
    require(
        not any(each and each.op_type == "DequantizeLinear" for each in makers), "it is quantized"
    )
    node.rename("Gemm")
    node.set(**{flag: int(not node.get(flag, 0))})
    node.set_input(index, transpose.input(0))


def _require_inference(norm: Peephole) -> None:
    is_training = norm.get("training_mode") or any(norm.node.output[1:])
    require(not is_training and norm.get("spatial", 1), "it learns its statistics")


def _require_matrices(product: Peephole) -> None:
    require(len(product.sizes(0)) == len(product.sizes(1)) == 2, "it has other ranks")
    require(product.result.element in FLOATS, "runtimes have no Gemm for it")


def _by_channel(values: Array, shape: Shape) -> Array:
    """One value for each place on axis 1, if the array is the same along all others."""
    sizes = [1] * (len(shape) - values.ndim) + list(values.shape)
    require(
        len(sizes) == len(shape) > 1 and math.prod(sizes) == sizes[1], "it varies on other axes"
    )
    if not isinstance(channels := shape[1], int):
        raise Inexact("the number of channels is free")
    return np.broadcast_to(values.astype(np.float64).ravel(), channels)


def _require_foldable(layer: Peephole, factor: Array | None) -> None:
    """A float16 would round or overflow elsewhere than before, and a shared weight be copied."""
    require(
        layer.result.element in (TensorProto.FLOAT, TensorProto.DOUBLE), "its type is too narrow"
    )
    require(layer.is_stored(1), "its weight is computed, or quantized")
    if factor is not None:
        is_small = math.prod(fixed(layer.sizes(1)) or [LARGE]) * 8 < LARGE
        require(layer.is_only_reader(1) or is_small, "its weight is shared")
        require((np.abs(factor) < _LARGEST_FACTOR).all(), "its weights may overflow")


def _fold_into(node: Peephole, layer: Peephole, factor: Array | None, shift: Array | None) -> None:
    """Let `layer` compute `factor * y + shift`, by channel, and take the place of `node`."""
    _require_foldable(layer, factor)
    require(shift is None or np.isfinite(shift).all(), "its bias is not finite")
    if layer.op_type == "MatMul":
        _require_matrices(layer)
        require(shift is not None or layer.source >= _FIRST_GEMM_WITHOUT_BIAS, "it needs a bias")
    elif layer.op_type == "BatchNormalization":
        _require_inference(layer)
    is_gemm, dtype = layer.op_type in ("Gemm", "MatMul"), layer.known_dtype(0)
    bias = layer.small(2).astype(np.float64) * layer.get("beta", 1) if layer.input(2) else None
    require(
        layer.op_type != "ConvTranspose" or layer.get("group", 1) == 1 or factor is None,
        "it has groups",
    )
    node.take_over(layer)
    if is_gemm:
        node.rename("Gemm")
        node.drop("beta")
    if factor is not None:
        is_second = layer.op_type == "ConvTranspose" or (is_gemm and not layer.get("transB"))
        _scale(node, 1, factor, axis=int(is_second))
        bias = None if bias is None else bias * factor
    if shift is not None:
        bias = shift if bias is None else bias + shift
    if bias is not None:
        node.set_input(2, node.literal(bias, dtype))


def _scale(node: Peephole, index: int, factor: Array, axis: int) -> None:
    """The product is folded like any other, and so is computed only when it is written."""
    trailing = len(node.sizes(index)) - axis - 1
    factors = node.literal(factor.reshape(-1, *[1] * trailing), node.known_dtype(index))
    node.set_input(index, node.before("Mul", node.input(index), factors))
