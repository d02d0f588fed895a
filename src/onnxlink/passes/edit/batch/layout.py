"""How rows pass through operators that move or pick elements."""

from __future__ import annotations

from onnxlink._errors import Inexact
from onnxlink.infer.known import Shape
from onnxlink.infer.rules.indexing import slice_bounds
from onnxlink.infer.rules.layout import sizes_read
from onnxlink.infer.sizes import LARGEST, UNKNOWN, Size, exact_quotient, product_of
from onnxlink.passes.edit.batch.rows import RowNode, Rows
from onnxlink.rewrite.builder import require

ALONG = "it works along the batch axis"
_FIRST_GATHER_ND_WITH_BATCHES = 12


def shape(node: RowNode) -> None:
    """Whatever is computed from it must stay as it is for one run of the source."""
    sizes = sizes_read(node.view())
    if node.op_type == "Size":
        node.become("Reshape", node.vector([product_of(sizes)]), node.literal([]))
    else:
        node.become("Identity", node.vector(sizes))


def reshape(node: RowNode) -> None:
    rows, before, after = node.only_rows(), node.sizes(), node.result()
    x, found = node.input(0), _place_in(node, after, product_of(before[: rows.axis]) * rows.outer)
    if found is None:
        x, found = node.aligned(0, node.leading(before)), node.leading(after)
    node.become("Reshape", x, node.reshape_target(node.with_new_batch(after, found)))
    node.gives(found)


def _place_in(node: RowNode, sizes: Shape, ahead: Size) -> Rows | None:
    """Where the rows fall, given the number of elements that the axes ahead of them span.

    A batch of 1 may fall between two axes, and then joins either. The last is usually features.
    """
    found = []
    for axis in range(len(sizes)):
        outer = exact_quotient(ahead, product_of(sizes[:axis]))
        inner = exact_quotient(sizes[axis], outer * node.batch.old)
        if UNKNOWN not in (outer, inner):
            found.append(Rows(axis, outer, inner))
    return min(
        found, key=lambda r: (r.width != 1, r.axis == len(sizes) - 1, r.outer != 1), default=None
    )


def flatten(node: RowNode) -> None:
    rows, sizes, axis = node.only_rows(), node.sizes(), node.from_front(node.get("axis", 1))
    if axis == 0 and node.batch.old == 1:  # an axis of size 1 for the rows
        return reshape(node)
    start, end = (0, axis) if rows.axis < axis else (axis, len(sizes))
    outer = product_of(sizes[start : rows.axis]) * rows.outer
    inner = rows.inner * product_of(sizes[rows.axis + 1 : end])
    return node.gives(Rows(int(rows.axis >= axis), outer, inner))


def unsqueeze(node: RowNode) -> None:
    rows, rank = node.only_rows(), len(node.result())
    added = {axis % rank for axis in node.view().integers(1, "axes")}
    node.gives(rows.at([axis for axis in range(rank) if axis not in added][rows.axis]))


def squeeze(node: RowNode) -> None:
    rows, rank = node.only_rows(), len(node.sizes())
    removed = {axis % rank for axis in node.view().integers(1, "axes")}
    if not removed or rows.axis in removed:
        return reshape(node)
    return node.gives(rows.at(rows.axis - sum(axis < rows.axis for axis in removed)))


def transpose(node: RowNode) -> None:
    rows, rank = node.only_rows(), len(node.sizes())
    node.gives(rows.at((node.get("perm") or list(range(rank))[::-1]).index(rows.axis)))


def expand(node: RowNode) -> None:
    rows, before, after = node.only_rows(), node.sizes(), node.result()
    rows = rows.at(rows.axis + len(after) - len(before))
    if len(after) > len(before) or after[rows.axis] != before[rows.axis]:
        rows = node.leading(after) if node.batch.old == 1 else rows
    x = node.aligned(0, rows, len(after))
    node.become("Expand", x, node.vector([*after[: rows.axis], 1, *after[rows.axis + 1 :]]))
    node.gives(rows)


def tile(node: RowNode) -> None:
    rows = node.only_rows()
    node.gives(rows._replace(outer=rows.outer * node.view().integers(1)[rows.axis]))


def concat(node: RowNode) -> None:
    inputs = range(len(node.original.input))
    parts = inputs[2::3] if node.op_type == "QLinearConcat" else inputs
    require(not any(node.rows(at) for at in inputs if at not in parts), "its scales have rows")
    rows = next(filter(None, map(node.rows, parts)))
    require(rows.axis != node.get("axis") % len(node.result()), ALONG)
    for index in parts:
        node.align(index, rows)
    node.gives(rows)


def split(node: RowNode) -> None:
    rows = node.only_rows()
    if rows.axis == node.from_front(node.get("axis", 0)):
        require(len(node.original.output) == 1, ALONG)
        node.become("Identity", node.input(0))
    node.gives(rows)


def slice_(node: RowNode) -> None:
    """A cut that took all of the old batch takes all of the new one."""
    rows, bounds = node.only_rows(), slice_bounds(node.view())
    for at, (axis, _, _, step) in enumerate(bounds):
        if axis == rows.axis:
            is_whole = node.result()[axis] == node.sizes()[axis]
            require(is_whole and step == 1, ALONG)
            for index, (name, bound) in enumerate((("starts", 0), ("ends", LARGEST)), 1):
                values = [bound if i == at else each[index] for i, each in enumerate(bounds)]
                _set_bounds(node, index, name, values)
    node.gives(rows)


def _set_bounds(node: RowNode, index: int, name: str, values: list[Size]) -> None:
    if node.get(name) is not None:
        node.set(**{name: values})
    else:
        require(node.dtype(index) == "int64", "its bounds are not int64")
        node.set_input(index, node.vector(values))


def pad(node: RowNode) -> None:
    rows, view, rank = node.only_rows(), node.view(), len(node.sizes())
    axes = [axis % rank for axis in view.integers(3)] or list(range(rank))
    if rows.axis in axes:
        require(view.values(1, "pads")[axes.index(rows.axis) :: len(axes)] == [0, 0], ALONG)
    node.gives(rows)


def resize(node: RowNode) -> None:
    rows, view, rank = node.only_rows(), node.view(), len(node.sizes())
    axes = [axis % rank for axis in node.get("axes") or range(rank)]
    if rows.axis in axes:
        is_plain = not node.get("coordinate_transformation_mode", "").startswith("tf_")
        require(is_plain and node.get("keep_aspect_ratio_policy", "stretch") == "stretch", ALONG)
        if view.values(3):
            require(node.result()[rows.axis] == node.sizes()[rows.axis], ALONG)
            sizes = node.with_new_batch(node.result(), rows)
            node.set_input(3, node.vector([sizes[axis] for axis in axes]))
        else:
            scales = view.values(1 if len(view.inputs) < 3 else 2, "scales")
            require(scales[axes.index(rows.axis)] == 1, ALONG)
    node.gives(rows)


def gather(node: RowNode) -> None:
    axis = node.from_front(node.get("gather_axis", node.get("axis", 0)))
    if (rows := node.rows(1)) is not None:
        return node.gives(node.only_rows(1).at(axis + rows.axis))
    rows = node.only_rows()
    if rows.axis != axis:
        return node.gives(rows.at(rows.axis + (rows.axis > axis) * (len(node.sizes(1)) - 1)))
    return _from_each_row(node, node.before("Gather", _stacked(node), node.input(1), axis=axis + 1))


def gather_nd(node: RowNode) -> None:
    if (rows := node.rows(1)) is not None:
        require(rows.axis < len(node.sizes(1)) - 1 and not node.get("batch_dims"), ALONG)
        return node.gives(node.only_rows(1))
    require(node.source >= _FIRST_GATHER_ND_WITH_BATCHES, ALONG)
    counts = node.vector([node.batch.new] + [1] * len(node.sizes(1)))
    inputs = _stacked(node), node.before("Expand", node.input(1), counts)
    depth = node.get("batch_dims", 0) + 1
    return _from_each_row(node, node.before("GatherND", *inputs, batch_dims=depth))


def _stacked(node: RowNode) -> str:
    """An index into a batch of 1 can only mean the row itself. Exporters write masks so."""
    require(node.batch.old == 1, ALONG)
    return node.stacked(node.input(0), node.sizes(), node.only_rows())


def _from_each_row(node: RowNode, stacked: str) -> None:
    rows = node.leading(node.result())
    node.become("Reshape", stacked, node.reshape_target(node.with_new_batch(node.result(), rows)))
    node.gives(rows)


def by_elements(node: RowNode) -> None:
    """GatherElements and ScatterElements: the indices have the rank of the data."""
    count = len(node.original.input)
    rows = next(filter(None, map(node.rows, range(count))))
    require(rows.axis != node.from_front(node.get("axis", 0)), ALONG)
    if len({node.sizes(index)[rows.axis] for index in range(count)}) > 1:
        raise Inexact("its indices cover only some of the rows")
    for index in range(count):
        node.align(index, rows)
    node.gives(rows)


def one_hot(node: RowNode) -> None:
    rows = node.only_rows()
    node.gives(rows.at(rows.axis + (rows.axis >= node.get("axis", -1) % len(node.result()))))
