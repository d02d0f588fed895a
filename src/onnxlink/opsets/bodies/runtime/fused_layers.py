"""The forms of Gelu, and the layers that hold a transposition or an activation."""

from __future__ import annotations

from onnxlink.infer.rules.runtime import matmul_axes
from onnxlink.opsets.bodies.common import attributes, narrowed, plus, times, transpose, widened
from onnxlink.rewrite.builder import Rewrite, require

CONV_ATTRIBUTES = "auto_pad dilations group kernel_shape pads strides"
# The activations that a layer may hold, with their parameters in order.
_ACTIVATIONS = {
    "Clip": "min max",
    "Elu": "alpha",
    "HardSigmoid": "alpha beta",
    "HardSwish": "",
    "LeakyRelu": "alpha",
    "ParametricSoftplus": "alpha beta",
    "Relu": "",
    "ScaledTanh": "alpha beta",
    "Selu": "alpha gamma",
    "Sigmoid": "",
    "Softplus": "",
    "Softsign": "",
    "Tanh": "",
    "ThresholdedRelu": "alpha",
}
_SCALED = {"ParametricSoftplus": "Softplus", "ScaledTanh": "Tanh"}


def gelu(node: Rewrite) -> None:
    node.replace_by(node.before("Gelu", plus(node, node.input(0), 1)))


def fast_gelu(node: Rewrite) -> None:
    node.replace_by(node.before("Gelu", plus(node, node.input(0), 1), approximate="tanh"))


def quick_gelu(node: Rewrite) -> None:
    op, (x, dtype) = node.before, widened(node)
    gate = op("Sigmoid", times(node, x, node.get("alpha", 1.702), dtype))
    node.replace_by(narrowed(node, op("Mul", x, gate)))


def matmul(node: Rewrite) -> None:
    operands = []
    for index, side in enumerate("AB"):
        x, flags = node.input(index), [node.get(f"trans{side}"), node.get(f"transBatch{side}")]
        if any(flags):
            x = transpose(node, x, matmul_axes(len(node.known_shape(index)), *flags))
        operands.append(x)
    y = node.before("MatMul", *operands)
    alpha = node.get("alpha", 1.0)
    node.replace_by(y if alpha == 1 else times(node, y, alpha, node.known_dtype(0)))


def conv(node: Rewrite) -> None:
    y = node.before("Conv", *map(node.input, range(3)), **attributes(node, CONV_ATTRIBUTES))
    given = zip(_parameters(node), node.get("activation_params", ()), strict=False)
    node.replace_by(_activated(node, plus(node, y, 3), dict(given)))


def gemm(node: Rewrite) -> None:
    settings = attributes(node, "alpha beta transA transB")
    y = node.before("Gemm", *map(node.input, range(3)), **settings)
    given = {name: node.get(f"activation_{name}") for name in _parameters(node)}
    node.replace_by(_activated(node, y, {k: v for k, v in given.items() if v is not None}))


def _parameters(node: Rewrite) -> list[str]:
    kind = node.get("activation")
    require(not kind or kind in _ACTIVATIONS, f"its body does not handle activation={kind!r}")
    return _ACTIVATIONS.get(kind, "").split()


def _activated(node: Rewrite, x: str, given: dict[str, float]) -> str:
    op, kind, dtype = node.before, node.get("activation"), node.known_dtype(0)
    if kind == "Clip":
        return op("Clip", x, *(node.literal(given[bound], dtype) for bound in ("min", "max")))
    if kind in _SCALED:
        curve = op(_SCALED[kind], times(node, x, given["beta"], dtype))
        return times(node, curve, given["alpha"], dtype)
    return op(kind, x, **given) if kind else x
