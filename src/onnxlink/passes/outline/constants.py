"""The small constants, such as axes, which go into a function. Weights are its arguments."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from onnx import NodeProto, TensorProto, helper

from onnxlink.graph.constants import INDEX_TYPES, SMALL, as_key, constant_value, is_small
from onnxlink.graph.imports import FIRST_OPSET_WITH_INTEGER_CONSTANTS
from onnxlink.infer.facts import Facts


@dataclass(frozen=True)
class Constant:
    node: NodeProto
    value: Hashable
    # A scalar initializer may be a shared epsilon, or one layer's own quantization scale. It
    # becomes an argument where blocks that are otherwise equal disagree on it.
    may_be_weight: bool = False


class Constants:
    """The small constants that one graph can see."""

    def __init__(self, facts: Facts, pinned: Collection[str], outer: Constants | None) -> None:
        self._facts, self._pinned, self._outer = facts, pinned, outer
        self._known: dict[str, Constant | None] = {}
        can_hold = facts.versions.get("", 0) >= FIRST_OPSET_WITH_INTEGER_CONSTANTS
        self._initializers = {t.name: t for t in facts.graph.initializer[:] if can_hold}

    def get(self, name: str) -> Constant | None:
        if not self._facts.defines(name):
            return self._outer.get(name) if self._outer else None
        if name not in self._known:
            self._known[name] = None if name in self._pinned else self._find(name)
        return self._known[name]

    def _find(self, name: str) -> Constant | None:
        node, may_be_weight = self._facts.index.producer(name), False
        if (stored := self._initializers.get(name)) is not None and is_small(stored):
            may_be_weight = stored.data_type not in INDEX_TYPES
            node = helper.make_node("Constant", [], [name], value=stored)
        tensor = node and constant_value(node)
        if node is None or not isinstance(tensor, TensorProto) or math.prod(tensor.dims) > SMALL:
            return None
        is_malformed = node.input or len(node.output) != 1
        if is_malformed or (array := self._facts.constant(name)) is None:
            return None
        return Constant(node, as_key(array), may_be_weight)
