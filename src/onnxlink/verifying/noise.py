"""Putting fixed noise in place of random operators, so that two models get the same draws.

A seed would not do: a runtime's generator moves on with every run of a session.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from onnxlink._errors import Inexact
from onnxlink.graph import schemas
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import Array
from onnxlink.graph.imports import require_ir_version, versions_of
from onnxlink.infer.context import Context
from onnxlink.infer.node import MALFORMED
from onnxlink.rewrite.builder import Rewrite, Rule, require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

_PERIOD = 65521  # a prime, so that the rows of a tensor do not repeat
_OLDEST_OPSET = 9


def fix_noise(skeleton: Skeleton) -> bool:
    """Says if the model changed. An operator whose type is not known stays random."""
    context = Context(skeleton)
    if not context.calls.count(_RULES) or versions_of(skeleton.proto).get("", 0) < _OLDEST_OPSET:
        return False
    fixer = _NoiseFixer(context, context.calls.called())
    fixer.run()
    require_ir_version(skeleton.proto)
    return fixer.has_changed


class _NoiseFixer(Sweep):
    has_changed = False

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if node.domain or node.op_type not in _RULES or callee_id(node) in self.context.functions:
            return super().rewrite_node(node, place)
        rewrite = Rewrite(node, place)
        try:
            _RULES[node.op_type](rewrite)
        except (Inexact, *MALFORMED):
            return None
        self.has_changed = True
        return rewrite.nodes()


def _noise(
    node: Rewrite, shape: str, count: str, draw: Callable[[np.random.Generator], Array]
) -> str:
    """Floats of this shape, from a table that depends on the node's seed alone."""
    op = node.before
    table = draw(np.random.default_rng(zlib.crc32(repr(node.get("seed")).encode())))
    one = numpy_helper.from_array(np.ones(1, np.float32))
    # Range and Mod came later than these operators.
    ones = op("ConstantOfShape", op("Reshape", count, node.literal([1])), value=one)
    places = op("NonZero", ones)
    period = node.literal(_PERIOD)
    places = op("Sub", places, op("Mul", op("Div", places, period), period))
    return op("Reshape", op("Gather", node.literal(table, np.float32), places), shape)


def _noise_like(node: Rewrite, name: str, draw: Callable[[np.random.Generator], Array]) -> str:
    return _noise(node, node.before("Shape", name), node.before("Size", name), draw)


def _uniform(random: np.random.Generator) -> Array:
    return random.random(_PERIOD)


def _typed(node: Rewrite, name: str) -> str:
    element = node.facts.element_type(node.original.output[0])
    require(element, "its type is not known")
    return node.before("Cast", name, to=element)


def _random(node: Rewrite) -> None:
    def draw(random: np.random.Generator) -> Array:
        if "Normal" in node.node.op_type:
            return random.normal(node.get("mean", 0), node.get("scale", 1), _PERIOD)
        low, high = float(node.get("low", 0)), float(node.get("high", 1))
        return low + (high - low) * _uniform(random)

    if node.input(0):
        values = _noise_like(node, node.input(0), draw)
    else:
        shape = node.get("shape")
        values = _noise(node, node.literal(shape), node.literal(math.prod(shape)), draw)
    node.replace_by(_typed(node, values))


def _bernoulli(node: Rewrite) -> None:
    chance = node.before("Cast", node.input(0), to=TensorProto.FLOAT)
    node.replace_by(_typed(node, node.before("Less", _noise_like(node, chance, _uniform), chance)))


def _multinomial(node: Rewrite) -> None:
    """The largest of the scores plus Gumbel noise is a draw from their softmax."""
    op = node.before
    scores = op("Cast", node.input(0), to=TensorProto.FLOAT)
    scores = op("Reshape", scores, node.literal([0, 1, -1]))
    scores = op("Tile", scores, node.literal([1, node.get("sample_size", 1), 1]))
    noisy = op("Add", scores, _noise_like(node, scores, lambda random: random.gumbel(size=_PERIOD)))
    node.replace_by(_typed(node, op("ArgMax", noisy, axis=2, keepdims=0)))


def _dropout(node: Rewrite) -> None:
    is_training = node.constant(2) if node.input(2) else np.array(False)
    require(is_training is None or is_training.any(), "it is not in training mode")

    def as_float(name: str) -> str:
        return node.before("Cast", name, to=TensorProto.FLOAT)

    op, ratio = node.before, node.input(1) or node.literal(0.5, np.float32)
    ratio = op("Mul", as_float(ratio), as_float(node.input(2)))
    kept = op("Not", op("Less", _noise_like(node, node.input(0), _uniform), ratio))
    factors = op("Div", as_float(kept), op("Sub", node.literal(1, np.float32), ratio))
    node.replace_by(op("Mul", node.input(0), _typed(node, factors)), kept)


_RULES: dict[str, Rule] = dict.fromkeys(schemas.RANDOM_OPERATORS, _random) | {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
