"""A node as a size rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import NodeProto

from onnxlink.graph.attributes import FLAGS, value_of
from onnxlink.graph.constants import Array
from onnxlink.infer import formulas, sizes
from onnxlink.infer.known import MOST_VALUES, Known, Shape, fixed
from onnxlink.infer.sizes import UNKNOWN, Size

# Rules take a node to fit its schema, and fail in any way on one that does not.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


class Misfit(Exception):  # noqa: N818
    """The node fails on such inputs in every run. The message is the reason, as a clause."""


class Undecided(Exception):  # noqa: N818
    """The rule needs something that is not known."""


class RankVaries(Undecided):
    """The rank of the output depends on a free size."""


class Node:
    """The attributes of a node, and what is known of its inputs. An omitted input is None."""

    def __init__(self, proto: NodeProto, version: int, inputs: Sequence[Known | None]) -> None:
        self.proto, self.version, self.inputs = proto, version, inputs
        self.op_type, self.output_count = proto.op_type, len(proto.output)
        self.equalities: list[tuple[Size, Size]] = []  # what the node expects of free sizes
        self._attributes = {attribute.name: attribute for attribute in proto.attribute[:]}

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._attributes:
            return default
        value = value_of(self._attributes[name])
        if name in FLAGS and value not in (0, 1):
            raise Undecided
        return value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Known:
        return (self.inputs[index] if self.has(index) else None) or Known()

    def shape(self, index: int = 0) -> Shape:
        if (shape := self.input(index).shape) is None:
            raise Undecided
        return shape

    def shapes(self) -> list[Shape]:
        return [self.shape(index) for index in range(len(self.inputs)) if self.has(index)]

    def values(self, index: int, attribute: str = "") -> list[Any]:
        """The elements of an input, or of the attribute that held them in older opsets.

        Some may be UNKNOWN. There are none if the input is omitted.
        """
        if attribute in self._attributes:
            value = self.get(attribute)
            return value if isinstance(value, list) else [value]
        if not self.has(index):
            return []
        if (values := self.input(index).values) is not None:
            return list(values)
        count = sizes.product_of(self.shape(index))
        if not isinstance(count, int) or count > MOST_VALUES:
            raise Undecided
        return [UNKNOWN] * count

    def integers(self, index: int, attribute: str = "") -> tuple[int, ...]:
        if (numbers := fixed(self.values(index, attribute))) is None:
            raise Undecided
        return numbers

    def array(self, index: int = 0) -> Array:
        """The elements of an input, in its shape."""
        if (shape := fixed(self.shape(index))) is None:
            raise Undecided
        return np.array(self.values(index), object).reshape(shape)

    def axis(self, axis: int, rank: int) -> int:
        """The axis, counted from the front."""
        if not -rank <= axis < rank:
            raise Misfit(f"it has no axis {axis}")
        return axis % rank

    def same(self, first: Size, second: Size) -> Size:
        """The size of two axes that must be equal."""
        if first != second:
            if sizes.differ(first, second):
                raise Misfit(f"the sizes {_both(first, second)} must be equal")
            self.equalities.append((first, second))
        return sizes.simplest(first, second)

    def broadcast(self, *shapes: Sequence[Size]) -> Shape:
        columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
        return tuple(reduce(self._broadcast, column) for column in columns)[::-1]

    def _broadcast(self, first: Size, second: Size) -> Size:
        if first != second and 1 not in (first, second):
            if isinstance(first, int) and isinstance(second, int):
                raise Misfit(f"the sizes {_both(first, second)} do not broadcast")
            self.equalities.append((first, second))
        return sizes.broadcast(first, second)


# The shapes of the outputs. The last one serves for all further outputs.
Shapes = Sequence[Sequence[Size] | None]
Rule = Callable[[Node], Shapes]


def _both(first: Size, second: Size) -> str:
    return f"{formulas.describe(first)} and {formulas.describe(second)}"
