"""Where the rows of a batch lie in a value, and a node as the rules for rows see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from onnxlink._errors import Inexact
from onnxlink.infer.known import Shape
from onnxlink.infer.node import Node
from onnxlink.infer.rules import RULES
from onnxlink.infer.rules.arithmetic import broadcast
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol, exact_quotient, unmarked
from onnxlink.rewrite.builder import Rewrite, require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.size_vectors import SizeVectors

_DEEPEST = 8  # how far back a constant is followed


class Rows(NamedTuple):
    """The axis runs over `outer`, then the batch, then `inner`, as in `[batch * heads, ...]`."""

    axis: int
    outer: Size = 1
    inner: Size = 1

    @property
    def width(self) -> Size:
        """What one row takes of the axis."""
        return self.outer * self.inner

    def at(self, axis: int) -> Rows:
        return self._replace(axis=axis)


@dataclass
class Batch:
    """A value without rows is the same for all of them."""

    old: int
    new: Symbol
    rows: dict[str, Rows]  # by value
    vectors: SizeVectors = field(default_factory=SizeVectors)


class RowNode(Rewrite):
    """All that it knows of sizes is of the source, with its old batch.

    What it writes is at the model's own opset.
    """

    def __init__(self, node: NodeProto, place: Place, batch: Batch) -> None:
        super().__init__(node, place)
        self.batch, self.op_type = batch, node.op_type

    def rows(self, index: int) -> Rows | None:
        inputs = self.original.input
        return self.batch.rows.get(inputs[index]) if index < len(inputs) else None

    def only_rows(self, index: int = 0) -> Rows:
        """Those of one input, which must be the only one that has any."""
        others = (self.rows(at) for at in range(len(self.original.input)) if at != index)
        if any(others) or (rows := self.rows(index)) is None:
            raise Inexact("an input that it shares among the rows differs from row to row")
        return rows

    def sizes(self, index: int = 0) -> Shape:
        return self._sizes_of(self.original.input[index])

    def result(self, index: int = 0) -> Shape:
        return self._sizes_of(self.original.output[index])

    def view(self) -> Node:
        view = self.facts.view(self.original)
        assert view is not None  # outside a function, no attribute is a reference
        return view

    def gives(self, *rows: Rows) -> None:
        """Say where the outputs have their rows. The last serves for all further outputs."""
        for at, name in enumerate(self.original.output):
            if name:
                self.batch.rows[name] = rows[min(at, len(rows) - 1)]

    def leading(self, sizes: Shape, axis: int = 0) -> Rows:
        """Rows that lie one after the other along an axis of these sizes."""
        require(sizes, "it makes a scalar of each row")
        width = exact_quotient(sizes[axis], self.batch.old)
        require(width is not UNKNOWN, "it mixes the rows")
        return Rows(axis, 1, width)

    def vector(self, sizes: Sequence[Size]) -> str:
        return self.batch.vectors.vector(self, sizes)

    def with_new_batch(self, sizes: Shape, rows: Rows) -> list[Size]:
        return _with(sizes, rows.axis, rows.width * self.batch.new)

    def reshape_target(self, sizes: Sequence[Size]) -> str:
        """For a Reshape. It is a constant wherever a -1 can stand for the one free size."""
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) == len(sizes) - 1 and all(numbers):
            return self.literal([size if isinstance(size, int) else -1 for size in sizes])
        require(0 not in numbers, "it has an empty axis")
        return self.vector(sizes)

    def align(self, index: int, wanted: Rows, rank: int | None = None) -> None:
        """Give an input its rows at `wanted`. With `rank`, it broadcasts to that many axes."""
        self.set_input(index, self.aligned(index, wanted, rank))

    def aligned(self, index: int, wanted: Rows, rank: int | None = None) -> str:
        x, own, sizes = self.original.input[index], self.rows(index), list(self.sizes(index))
        added = 0 if rank is None else rank - len(sizes)
        sizes, own = [1] * added + sizes, own and own.at(own.axis + added)
        if own == wanted or (own is None and rank is not None and sizes[wanted.axis] == 1):
            return x
        if own is None:
            x = self._one_row(index, wanted.axis - added, wanted)
            if self.batch.old > 1:
                sizes[wanted.axis] = wanted.width
            return self._repeated(x, sizes, wanted, has_all_axes=not added)
        require(self.batch.old == 1, "its inputs have their rows on different axes")
        if added:
            x = self._reshaped(x, _with(sizes, own.axis, own.width * self.batch.new))
        if own.width == wanted.width == sizes[wanted.axis] == 1:
            order = list(range(len(sizes)))
            order[own.axis], order[wanted.axis] = wanted.axis, own.axis
            return self.before("Transpose", x, perm=order)
        return self._merged(self.stacked(x, sizes, own), sizes, wanted)

    def stacked(self, x: str, sizes: Sequence[Size], rows: Rows) -> str:
        """The rows along a new first axis, each of these sizes."""
        axis, count = rows.axis, self.batch.new
        if axis or rows.outer != 1:
            x = self._reshaped(x, _with(sizes, axis, rows.outer, count, rows.inner))
            others = [at for at in range(len(sizes) + 2) if at != axis + 1]
            x = self.before("Transpose", x, perm=[axis + 1, *others])
        return self._reshaped(x, [count, *sizes])

    def _merged(self, x: str, sizes: list[Size], rows: Rows) -> str:
        """The reverse of `stacked`. An axis of size 1 is first stretched to what a row takes."""
        axis, count = rows.axis, self.batch.new
        if sizes[axis] != rows.width:
            x = self.before("Expand", x, self.vector([rows.width] + [1] * (len(sizes) - axis - 1)))
        if axis or rows.outer != 1:
            x = self._reshaped(x, [count, *_with(sizes, axis, rows.outer, rows.inner)])
            order = [*range(1, axis + 2), 0, *range(axis + 2, len(sizes) + 2)]
            x = self.before("Transpose", x, perm=order)
        return self._reshaped(x, _with(sizes, axis, rows.width * count))

    def _repeated(self, x: str, sizes: list[Size], rows: Rows, *, has_all_axes: bool) -> str:
        """A value that is the same for all rows, once for each."""
        if rows.width == sizes[rows.axis] == 1 and has_all_axes:
            counts = _with([1] * len(sizes), rows.axis, self.batch.new)
            return self.before("Expand", x, self.vector(counts))
        x = self.before("Expand", x, self.vector([self.batch.new] + [1] * len(sizes)))
        return self._merged(x, sizes, rows)

    def _one_row(self, index: int, axis: int, rows: Rows) -> str:
        """Of a value that was made for a batch above 1. Its rows must be equal."""
        x, count, width = self.original.input[index], self.batch.old, rows.width
        if count == 1:
            return x
        reason = f"{x!r} is made for {count} rows, which may differ"
        if not isinstance(width, int) or axis < 0:
            raise Inexact(reason)
        require(self._is_flat(x, axis - len(self.sizes(index)), _DEEPEST), reason)
        return self.before("Gather", x, self.literal(np.arange(width)), axis=axis)

    def _is_flat(self, name: str, axis: int, depth: int) -> bool:
        """True if a value is proved to be the same all along an axis, counted from the back."""
        sizes, maker = self._sizes_of(name), self.facts.producer(name)
        if -axis > len(sizes) or sizes[axis] == 1:
            return True
        if (value := self.facts.constant(name)) is not None:
            return bool((value == np.take(value, [0], axis)).all())
        if maker is None or maker.domain or not depth:
            return False
        operands = maker.input[:]
        if maker.op_type in ("Cast", "Expand", "Identity", "Not"):
            operands = operands[:1]
        elif maker.op_type == "Gather" and not any(each.i for each in maker.attribute):
            operands, axis = operands[1:], axis + len(self._sizes_of(operands[0])) - 1
        elif RULES.get(("", maker.op_type)) is not broadcast:
            return maker.op_type == "ConstantOfShape"
        return axis < 0 and all(self._is_flat(each, axis, depth - 1) for each in operands)

    def _reshaped(self, x: str, sizes: Sequence[Size]) -> str:
        return self.before("Reshape", x, self.reshape_target(sizes))

    def _sizes_of(self, name: str) -> Shape:
        if (shape := self.facts.known(name).proved_shape) is None:
            raise Inexact(f"the rank of {name!r} is not known")
        return tuple(map(unmarked, shape))


def _with(sizes: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]
