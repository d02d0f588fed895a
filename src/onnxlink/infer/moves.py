"""Operators that only move elements about, on arrays of numbers or of sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from onnxlink.graph.constants import Array
from onnxlink.infer.node import Node
from onnxlink.infer.rules.indexing import slice_bounds

# From a node and the shapes of its outputs to the outputs.
Move = Callable[[Node, list[tuple[int, ...]]], Sequence[Array]]


def _concat(node: Node, _: object) -> list[Array]:
    arrays = [node.array(index) for index in range(len(node.inputs))]
    return [np.concatenate(arrays, node.get("axis"))]


def _gather(node: Node, _: object) -> list[Array]:
    return [np.take(node.array(), node.array(1).astype(np.int64), node.get("axis", 0))]


def _slice(node: Node, shapes: list[tuple[int, ...]]) -> list[Array]:
    array = node.array()
    for axis, start, _, step in slice_bounds(node):
        size = array.shape[axis]
        first = max(min(start + size if start < 0 else start, size - 1), 0)
        picks = range(first, first + step * shapes[0][axis], step)
        array = np.take(array, np.array(picks, np.int64), axis)
    return [array]


def _split(node: Node, shapes: list[tuple[int, ...]]) -> list[Array]:
    axis = node.get("axis", 0)
    return np.split(node.array(), list(accumulate(shape[axis] for shape in shapes))[:-1], axis)


MOVES: dict[str, Move] = {
    "Concat": _concat,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, _: [np.tile(node.array(), node.integers(1))],
    "Transpose": lambda node, _: [np.transpose(node.array(), node.get("perm"))],
}
