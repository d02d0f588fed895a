"""Einsum, as one matrix product for each pair of operands."""

from __future__ import annotations

from typing import NamedTuple

from onnxlink.graph.einsum import einsum_letters
from onnxlink.infer.sizes import Size
from onnxlink.opsets.bodies.common import transpose, unsqueeze
from onnxlink.rewrite.builder import Rewrite, require


class _Operand(NamedTuple):
    name: str
    sizes: dict[str, Size]  # by letter, in the order of the axes


def einsum(node: Rewrite) -> None:
    (result, *others), wanted = _operands(node)
    for at, other in enumerate(others):
        needed = set(wanted).union(*(each.sizes for each in others[at + 1 :]))
        left = _summed(node, result, needed.union(other.sizes))
        result = _product(node, left, _summed(node, other, needed.union(left.sizes)), needed)
    node.replace_by(_arranged(node, _summed(node, result, set(wanted)), wanted))


def _operands(node: Rewrite) -> tuple[list[_Operand], list[str]]:
    shapes = [node.known_shape(at) for at in range(len(node.node.input))]
    terms, result = einsum_letters(node.get("equation"), list(map(len, shapes)))
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    sizes = (dict(zip(*pair, strict=True)) for pair in zip(terms, shapes, strict=True))
    return list(map(_Operand, node.node.input, sizes)), result


def _summed(node: Rewrite, operand: _Operand, kept: set[str]) -> _Operand:
    if not (axes := [at for at, letter in enumerate(operand.sizes) if letter not in kept]):
        return operand
    total = node.before("ReduceSum", operand.name, node.literal(axes), keepdims=0)
    return _Operand(total, {c: size for c, size in operand.sizes.items() if c in kept})


def _product(node: Rewrite, left: _Operand, right: _Operand, needed: set[str]) -> _Operand:
    """MatMul takes one letter each for rows, columns and the sum. The others are its batch."""
    sizes = left.sizes | {c: s for c, s in right.sizes.items() if s != 1 or c not in left.sizes}
    summed = [c for c in sizes if c not in needed and (left.sizes[c] == 1) == (right.sizes[c] == 1)]
    if not summed:
        factors = (_arranged(node, each, list(sizes)) for each in (left, right))
        return _Operand(node.before("Mul", *factors), sizes)
    # An operand that has no letter of its own gets an axis of size 1 for it.
    row = next((c for c in reversed(left.sizes) if c not in right.sizes), "row")
    column = next((c for c in reversed(right.sizes) if c not in left.sizes), "column")
    batch = [c for c in sizes if c not in (row, summed[-1], column)]
    a = _arranged(node, left, [*batch, row, summed[-1]])
    y = node.before("MatMul", a, _arranged(node, right, [*batch, summed[-1], column]))
    order = [*batch, row, column]
    if added := [at for at, letter in enumerate(order) if letter not in sizes]:
        y = node.before("Squeeze", y, node.literal(added))
    return _Operand(y, {letter: sizes[letter] for letter in order if letter in sizes})


def _arranged(node: Rewrite, operand: _Operand, order: list[str]) -> str:
    """With its axes in this order, and one of size 1 for each letter that it lacks."""
    own = list(operand.sizes)
    x = transpose(node, operand.name, [own.index(letter) for letter in order if letter in own])
    return unsqueeze(node, x, *(at for at, letter in enumerate(order) if letter not in own))
