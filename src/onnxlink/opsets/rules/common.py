"""Rules that serve many operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxlink.rewrite.builder import Rewrite, Rule, require


def attributes_to_inputs(*names: str, dtype: Any = np.int64) -> Rule:
    """The attributes become the inputs after the first. An empty list is no input."""

    def rule(node: Rewrite) -> None:
        for index, name in enumerate(names, 1):
            value = node.pop(name)
            if value is not None and (value != [] or name in ("starts", "ends")):
                values = value if isinstance(value, list) else [value]
                node.set_input(index, node.literal(values, dtype))

    return rule


def inputs_to_attributes(*names: str) -> Rule:
    def rule(node: Rewrite) -> None:
        for index, name in enumerate(names, 1):
            if node.input(index):
                node.set(**{name: node.known(index, name)})
        node.keep_inputs(1)

    return rule


def count_from_front(name: str) -> Rule:
    """Before opset 11 an axis could not be negative."""

    def rule(node: Rewrite) -> None:
        value = node.get(name)
        if isinstance(value, int) and value < 0:
            node.set(**{name: node.from_front(value)})
        elif isinstance(value, list) and min(value, default=0) < 0:
            extra = len(value) if node.node.op_type == "Unsqueeze" else 0
            node.set(**{name: [node.from_front(axis, extra=extra) for axis in value]})

    return rule


def without(*names: str) -> Rule:
    """The attributes concern only element types that the older operator does not take."""
    return lambda node: node.drop(*names)


def lacks_value(name: str, *values: str) -> Rule:
    def rule(node: Rewrite) -> None:
        value = node.get(name)
        require(value not in values, f"the older operator has no {name}={value!r}")

    return rule


def renamed_to(op_type: str) -> Rule:
    return lambda node: node.rename(op_type)


def spread_over_axes(node: Rewrite, index: int, axes: list[int], fill: Any, rows: int = 1) -> str:
    """An input that has `rows` values for each of `axes`, extended to all the axes of input 0.

    `fill` is the name of a tensor with the values for all axes, or a list of them.
    """
    rank = len(node.known_shape(0))
    given = {node.from_front(axis): position for position, axis in enumerate(axes)}
    picks = [
        row * len(axes) + given[axis] if axis in given else rows * len(axes) + row * rank + axis
        for row in range(rows)
        for axis in range(rank)
    ]
    values = node.constant(index)
    if values is not None and not isinstance(fill, str):
        return node.literal(np.concatenate([values, fill])[picks], values.dtype)
    rest = fill if isinstance(fill, str) else node.literal(fill, node.known_dtype(index))
    both = node.before("Concat", node.input(index), rest, axis=0)
    return node.before("Gather", both, node.literal(picks))


def zeros_unless(node: Rewrite, faults: str) -> str:
    """Zeros in the shape of `faults`. It fails at run time if one of those is above 0."""
    return node.before("Gather", node.literal([0]), faults)
