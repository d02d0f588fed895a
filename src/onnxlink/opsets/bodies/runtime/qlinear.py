"""Operators from integers to integers: a standard one between dequantizing and quantizing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.infer.sizes import product_of
from onnxlink.opsets.bodies.common import attributes, plus, scalar, times, transpose
from onnxlink.opsets.bodies.runtime.fused_layers import CONV_ATTRIBUTES
from onnxlink.rewrite.builder import Rewrite

POOL_ATTRIBUTES = "auto_pad ceil_mode count_include_pad kernel_shape pads strides"


def standard(node: Rewrite) -> None:
    node.become(node.node.op_type, *node.node.input, **attributes(node, "axis"))


def unary(node: Rewrite) -> None:
    y = node.before(_plain(node), _dequantized(node, 0), **attributes(node, "alpha"))
    node.replace_by(_quantized(node, y, 3))


def binary(node: Rewrite) -> None:
    y = node.before(_plain(node), _dequantized(node, 0), _dequantized(node, 3))
    node.replace_by(_quantized(node, y, 6))


def where(node: Rewrite) -> None:
    y = node.before("Where", node.input(0), _dequantized(node, 1), _dequantized(node, 4))
    node.replace_by(_quantized(node, y, 7))


def concat(node: Rewrite) -> None:
    parts = [_dequantized(node, at) for at in range(2, len(node.node.input), 3)]
    node.replace_by(_quantized(node, node.before("Concat", *parts, axis=node.get("axis")), 0))


def softmax(node: Rewrite) -> None:
    op, x, axis = node.before, _dequantized(node, 0), node.get("axis", -1)
    if node.get("opset") >= FIRST_SOFTMAX_OF_ONE_AXIS or axis == -1:
        y = op("Softmax", x, axis=axis)
    else:
        y = op("Softmax", op("Flatten", x, axis=axis), axis=1)
        y = op("Reshape", y, op("Shape", node.input(0)), allowzero=1)
    node.replace_by(_quantized(node, y, 3))


def pool(node: Rewrite) -> None:
    def write(x: str) -> str:
        settings = attributes(node, POOL_ATTRIBUTES)
        return _quantized(node, node.before(_plain(node), _dequantized(node, 0, x), **settings), 3)

    _with_channels_first(node, write)


def conv(node: Rewrite) -> None:
    others, settings = [*map(node.input, range(1, 9))], attributes(node, CONV_ATTRIBUTES)
    _with_channels_first(node, lambda x: node.before("QLinearConv", x, *others, **settings))


def _with_channels_first(node: Rewrite, write: Callable[[str], str]) -> None:
    if not node.get("channels_last"):
        return node.replace_by(write(node.input(0)))
    rank = len(node.known_shape(0))
    y = write(transpose(node, node.input(0), [0, rank - 1, *range(1, rank - 1)]))
    return node.replace_by(transpose(node, y, [0, *range(2, rank), 1]))


def gemm_of_integers(node: Rewrite) -> None:
    """The bias is in the scale of the product. A result that has no scale is a float."""
    a, b = (
        transpose(node, node.input(at), [1, 0] if node.get(flag) else [0, 1])
        for at, flag in ((0, "transA"), (3, "transB"))
    )
    op, scale = node.before, node.before("Mul", node.input(1), node.input(4))
    total = plus(node, op("MatMulInteger", a, b, node.input(2), node.input(5)), 6)
    scale = times(node, scale, node.get("alpha", 1.0), np.dtype(np.float32))
    y = op("Mul", op("Cast", total, to=TensorProto.FLOAT), scale)
    node.replace_by(_quantized(node, y, 7) if node.input(7) else y)


def gemm(node: Rewrite) -> None:
    op, alpha, bias = node.before, node.get("alpha", 1.0), node.input(6)
    if product_of(node.known_shape(4)) == 1:
        b = _dequantized(node, 3)
    else:
        axis = 0 if node.get("transB") else 1
        b = op("DequantizeLinear", *map(node.input, range(3, 6)), axis=axis)
    if bias:
        scale = op("Mul", node.input(1), node.input(4))
        bias = op("Mul", op("Cast", bias, to=TensorProto.FLOAT), scale)
    settings = attributes(node, "transA transB")
    y = op("Gemm", _dequantized(node, 0), b, bias, alpha=alpha, beta=alpha, **settings)
    node.replace_by(_quantized(node, y, 7) if node.input(7) else y)


def _plain(node: Rewrite) -> str:
    return node.node.op_type.removeprefix("QLinear")


def _dequantized(node: Rewrite, index: int, x: str = "") -> str:
    """An input, or `x` in its place. Its scale and zero point come after it."""
    scale, zero = scalar(node, index + 1), scalar(node, index + 2)
    return node.before("DequantizeLinear", x or node.input(index), scale, zero)


def _quantized(node: Rewrite, y: str, scale: int) -> str:
    zero = scalar(node, scale + 1) or node.literal(np.zeros(()), node.known_dtype(0))
    return node.before("QuantizeLinear", y, scalar(node, scale), zero)
