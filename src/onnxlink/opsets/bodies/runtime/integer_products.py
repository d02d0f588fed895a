"""Operators that multiply integers and give floats."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxlink.opsets.bodies.common import cast, plus
from onnxlink.rewrite.builder import Rewrite

_FLOAT = np.dtype(np.float32)


def integer_product(node: Rewrite, operands: list[str], scales: list[str]) -> str:
    """`operands` are those of MatMulInteger."""
    op = node.before
    product = op("Cast", op("MatMulInteger", *operands), to=TensorProto.FLOAT)
    return op("Mul", product, op("Mul", *scales))


def matmul_to_float(node: Rewrite) -> None:
    a, b, _, _, a_zero, b_zero = map(node.input, range(6))
    dtype = node.known_dtype(2)
    scales = [cast(node, node.input(at), dtype, _FLOAT) for at in (2, 3)]
    y = integer_product(node, [a, b, a_zero, b_zero], scales)
    node.replace_by(plus(node, cast(node, y, _FLOAT, dtype), 6))


def dynamic_matmul(node: Rewrite) -> None:
    x, b, b_scale, b_zero = map(node.input, range(4))
    a, a_scale, a_zero = node.before_all(3, "DynamicQuantizeLinear", x)
    y = integer_product(node, [a, b, a_zero, b_zero], [a_scale, b_scale])
    node.replace_by(plus(node, y, 4))
