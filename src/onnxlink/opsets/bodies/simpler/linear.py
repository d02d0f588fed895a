"""Sums, scales and products."""

from __future__ import annotations

from functools import reduce

from onnx import TensorProto

from onnxlink.infer.sizes import product_of
from onnxlink.opsets.bodies.common import (
    as_type,
    cast,
    narrowed,
    reshape,
    scalar,
    times,
    transpose,
    widened,
    working_type,
)
from onnxlink.opsets.bodies.normalizations import channel_column
from onnxlink.rewrite.builder import Rewrite, require

_FLOAT = TensorProto.FLOAT


def negation(node: Rewrite) -> None:
    node.become("Mul", node.input(0), node.literal_like(-1, 0))


def reciprocal(node: Rewrite) -> None:
    node.become("Div", node.literal_like(1, 0), node.input(0))


def difference(node: Rewrite) -> None:
    node.become("Add", node.input(0), node.before("Neg", node.input(1)))


def total(node: Rewrite) -> None:
    wide = working_type(node.known_dtype(0))
    terms = [as_type(node, at, wide) for at in range(len(node.node.input))]
    y = reduce(lambda a, b: node.before("Add", a, b), terms)
    if node.node.op_type == "Mean":
        y = times(node, y, 1 / len(terms), wide)
    node.replace_by(narrowed(node, y))


def gemm(node: Rewrite) -> None:
    op, dtype = node.before, node.known_dtype(0)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    require(dtype.kind not in "iu" or alpha == beta == 1, "it scales integers")
    wide = dtype if alpha == beta == 1 else working_type(dtype)
    a, b = (
        transpose(node, as_type(node, at, wide), [1, 0] if node.get(flag) else [0, 1])
        for at, flag in enumerate(("transA", "transB"))
    )
    y = times(node, op("MatMul", a, b), alpha, wide)
    if node.input(2) and beta:
        y = op("Add", y, times(node, as_type(node, 2, wide), beta, wide))
    node.replace_by(cast(node, y, wide, dtype))


def batch_normalization(node: Rewrite) -> None:
    is_training = node.get("training_mode") or any(node.node.output[1:])
    require(not is_training and node.get("spatial", 1), "it is for training, or not by channel")
    op, (x, dtype), column = node.before, widened(node), channel_column(node)
    scale, bias, mean, variance = (
        op("Reshape", as_type(node, at, dtype), column) for at in range(1, 5)
    )
    deviation = op("Sqrt", op("Add", variance, node.literal(node.get("epsilon", 1e-5), dtype)))
    y = op("Add", op("Mul", op("Sub", x, mean), op("Div", scale, deviation)), bias)
    node.replace_by(narrowed(node, y))


def dequantize(node: Rewrite) -> None:
    require(not node.get("block_size") and not node.get("output_dtype"), "it has blocks or a type")
    op, dtype = node.before, node.known_dtype(1)
    is_by_axis = product_of(node.known_shape(1)) != 1

    def parameter(index: int) -> str:
        if is_by_axis:
            behind = len(node.known_shape(0)) - node.from_front(node.get("axis", 1)) - 1
            return op("Cast", reshape(node, node.input(index), [-1] + [1] * behind), to=_FLOAT)
        return op("Cast", scalar(node, index), to=_FLOAT)

    x = op("Cast", node.input(0), to=_FLOAT)
    y = op("Mul", op("Sub", x, parameter(2)) if node.input(2) else x, parameter(1))
    node.replace_by(cast(node, y, working_type(dtype), dtype))
