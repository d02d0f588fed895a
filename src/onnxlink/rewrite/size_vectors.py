"""Nodes that compute sizes, as the engine knows them, from the shapes of the model's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from onnxlink._errors import Inexact
from onnxlink.infer.sizes import Size, Symbol, terms_of, unmarked
from onnxlink.rewrite.builder import Rewrite

_CHOICES = {"min": "Less", "max": "Greater"}
_GIVES_WAY = {"broadcast": 1, "or": 0}  # the value at which the next operand counts


class SizeVectors:
    """For one main graph. Each size is computed once, ahead of the first node that asks for it.

    Its operators mean the same at every opset that has them.
    """

    def __init__(self) -> None:
        self._names: dict[object, str] = {}

    def vector(self, node: Rewrite, sizes: Sequence[Size]) -> str:
        key = tuple(map(unmarked, sizes))
        if all(isinstance(size, int) for size in key):
            return node.literal(key)
        if key not in self._names:
            parts = [self._one(node, size) for size in key]
            self._names[key] = parts[0] if len(key) == 1 else node.before("Concat", *parts, axis=0)
        return self._names[key]

    def _one(self, node: Rewrite, size: Size) -> str:
        if isinstance(size, int):
            return node.literal([size])
        op = node.before
        if size in self._names:
            return self._names[size]
        if isinstance(size, Symbol) and size.axis:
            name, axis = size.axis
            if name not in self._names:
                self._names[name] = op("Shape", name)
            result = op("Gather", self._names[name], node.literal([axis]))
        elif size.op == "+":
            terms = []
            for product, number in terms_of(size).items():
                factors: list[Size] = [*product] if number == 1 and product else [number, *product]
                names = [self._one(node, factor) for factor in factors]
                terms.append(reduce(lambda a, b: op("Mul", a, b), names))
            result = reduce(lambda a, b: op("Add", a, b), terms)
        elif size.op in ("//", *_CHOICES, *_GIVES_WAY):
            operands = [self._one(node, operand) for operand in size.operands]
            result = reduce(lambda a, b: _combined(node, size.op, a, b), operands)
        else:
            raise Inexact("one of its sizes depends on the data")
        self._names[size] = result
        return result


def _combined(node: Rewrite, kind: str, a: str, b: str) -> str:
    op = node.before
    if kind in _CHOICES:
        return op("Where", op(_CHOICES[kind], a, b), a, b)
    if kind in _GIVES_WAY:
        return op("Where", op("Equal", a, node.literal([_GIVES_WAY[kind]])), b, a)
    quotient = op("Div", a, b)  # it rounds towards zero
    is_above = op("Greater", op("Mul", quotient, b), a)
    return op("Where", is_above, op("Sub", quotient, node.literal([1])), quotient)
