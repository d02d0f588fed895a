"""Rules that give shapes as constants, and join runs of operators that move values about."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from onnxlink._errors import Inexact
from onnxlink.infer.known import Shape, fixed
from onnxlink.infer.rules.indexing import slice_bounds
from onnxlink.infer.sizes import Size, differ, unmarked
from onnxlink.passes.simplify.evaluate import RESHAPING
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.passes.simplify.rules.idle import moves_only_ones
from onnxlink.rewrite.builder import require
from onnxlink.rewrite.reshape_targets import as_constant

_REDUCTIONS = (
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
    "ReduceProd ReduceSum ReduceSumSquare"
).split()
_FIRST_SLICE_WITH_INPUTS = 10
_MOST_JOINED = 64  # inputs; joining a longer run of Concats would take quadratic time


def constant_target(node: Peephole) -> None:
    """A Reshape gets a constant target if that is exact for all sizes, empty axes included."""
    require(not node.is_stored(1), "it has one")
    wanted = node.view().values(1)
    if -1 in wanted and isinstance(rest := node.sizes()[wanted.index(-1)], int) and rest:
        with suppress(Inexact):  # the -1 is then free for another axis
            return _reshape(
                node, node.input(0), _target(node, [rest if s == -1 else s for s in wanted])
            )
    return _reshape(node, node.input(0), _target(node, wanted))


def _target(node: Peephole, wanted: Sequence[Size]) -> list[int]:
    require(not node.get("allowzero") or 0 not in wanted, "it has an empty axis")
    return as_constant(list(map(unmarked, wanted)), node.sizes(0))


def _reshape(node: Peephole, source: str, target: list[int]) -> None:
    node.become("Reshape", source, node.literal(target))


def constant_expansion(node: Peephole) -> None:
    """An Expand needs no size that its input has already."""
    require(not node.is_stored(1), "its shape is a constant")
    wanted, own = list(map(unmarked, node.view().values(1))), dict(enumerate(node.sizes(0)[::-1]))
    sizes = [1 if own.get(at) == size else size for at, size in enumerate(wanted[::-1])][::-1]
    require(fixed(sizes) is not None, "it adds a free size")
    node.become("Expand", node.input(0), node.literal(sizes))


def run_of_reshapes(node: Peephole) -> None:
    """Two nodes that only change the shape become one, or none."""
    first = node.maker(0, *RESHAPING, "Transpose", "Expand")
    require(_only_reshapes(first) and _only_reshapes(node), "one of them moves values")
    source, before, after = first.input(0), first.sizes(0), node.sizes()
    if before == after:
        node.same_as(source)
    elif (axes := _added_ones(before, after)) is not None:
        node.become("Unsqueeze", source)
        node.set_axes(axes)
    elif (axes := _added_ones(after, before)) is not None:
        node.become("Squeeze", source)
        node.set_axes(axes)
    else:
        require(0 not in after, "it has an empty axis")
        _reshape(node, source, as_constant(after, before))


def reshape_of_a_reshape(node: Peephole) -> None:
    """A Reshape that copies no size from the node before it can read past that node."""
    first = node.maker(0, *RESHAPING, "Transpose", "Expand")
    require(_only_reshapes(first), "it moves values")
    before, between = dict(enumerate(first.sizes(0))), dict(enumerate(node.sizes(0)))
    for axis, size in enumerate(() if node.get("allowzero") else node.view().values(1)):
        require(differ(size, 0) or before.get(axis) == between.get(axis), "it may copy a size")
    node.set_input(0, first.input(0))


def _only_reshapes(node: Peephole) -> bool:
    if node.op_type == "Expand":
        return _added_ones(node.sizes(0), node.sizes()) is not None
    return node.op_type != "Transpose" or moves_only_ones(node)


def _added_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that make `long` of `short`, if that is all the difference."""
    axes, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            rest.pop(0)
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def run_of_transposes(node: Peephole) -> None:
    """Two Transposes become one."""
    first = node.maker(0, "Transpose")
    backwards = None if first.get("perm") and node.get("perm") else range(len(node.sizes()))[::-1]
    order = [first.get("perm", backwards)[axis] for axis in node.get("perm", backwards)]
    if order == sorted(order):
        node.same_as(first.input(0))
    else:
        node.become("Transpose", first.input(0), perm=order)


def transpose_between_reshapes(node: Peephole) -> None:
    """Leading axes need not be joined for a Transpose of the others, and parted again."""
    transpose = node.maker(0, "Transpose", alone=True)
    joining, order = transpose.maker(0, "Reshape"), transpose.get("perm")
    require(order[0] == 0, "it moves the joined axis")
    source, moved = joining.sizes(0), len(order) - 1
    kept = len(source) - moved
    require(kept >= 0 and source[kept:] == joining.sizes()[1:], "other axes are joined")
    require(node.sizes() == source[:kept] + transpose.sizes()[1:], "it parts them otherwise")
    perm = [*range(kept), *(axis - 1 + kept for axis in order[1:])]
    node.become("Transpose", joining.input(0), perm=perm)


def run_of_slices(node: Peephole) -> None:
    """Two Slices become one, if they cut other axes or both go forward from the front."""
    first = node.maker(0, "Slice")
    node.sizes(0)
    cuts = {axis: cut for axis, *cut in _cuts(first)}
    for axis, start, end, step in _cuts(node):
        if axis in cuts:
            offset, limit, stride = cuts[axis]
            require(
                min(offset, limit, start, end) >= 0 and min(stride, step) > 0, "one counts back"
            )
            start, end = (min(offset + stride * each, limit) for each in (start, end))
            step *= stride
        cuts[axis] = [start, end, step]
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    if node.source < _FIRST_SLICE_WITH_INPUTS:
        node.become("Slice", first.input(0), starts=starts, ends=ends, axes=list(cuts))
    else:
        node.become("Slice", first.input(0), *map(node.literal, (starts, ends, list(cuts), steps)))


def _cuts(node: Peephole) -> list[tuple[int, int, int, int]]:
    cuts = slice_bounds(node.view())
    require(all(fixed(cut) is not None for cut in cuts), "its bounds are not constants")
    require(len({cut[0] for cut in cuts}) == len(cuts), "it cuts an axis twice")
    return cuts


def run_of_concats(node: Peephole) -> None:
    """A Concat takes the inputs of one before it on the same axis, and leaves out empty ones."""
    axis, inputs = node.get("axis") % len(node.sizes()), list[str]()
    for index, name in enumerate(node.node.input[:]):
        try:
            first = node.maker(index, "Concat", alone=True)
            require(first.get("axis") % len(node.sizes()) == axis, "it joins another axis")
            inputs += first.node.input
        except Inexact:
            shape = node.facts.known(name).proved_shape
            inputs += [] if shape and shape[axis] == 0 else [name]
    require(inputs and inputs != node.node.input[:], "it has none")
    require(
        len(inputs) <= _MOST_JOINED or len(inputs) < len(node.node.input), "it would be very long"
    )
    node.become("Concat", *inputs, axis=node.get("axis"))


def joined_split(node: Peephole) -> None:
    """A Concat of all the parts of a Split, in order and on its axis, gives what was split."""
    split, rank = node.maker(0, "Split"), len(node.sizes())
    is_whole = node.node.input[:] == split.node.output[:]
    require(
        is_whole and (node.get("axis") - split.get("axis", 0)) % rank == 0, "it joins other parts"
    )
    node.same_as(split.input(0))


def axis_put_back(node: Peephole) -> None:
    """An Unsqueeze that puts back the axes which a Gather or a reduction took is not needed."""
    first = node.maker(0, "Gather", *_REDUCTIONS, alone=True)
    rank = len(first.sizes(0))
    axes = sorted(axis % rank for axis in node.view().integers(1, "axes"))
    if first.op_type == "Gather":
        taken = [first.get("axis", 0)] if first.small(1).shape == () else []
    else:
        require(not first.get("keepdims", 1), "it keeps them")
        has_one_axis = first.op_type in ("ArgMax", "ArgMin")
        taken = [first.get("axis", 0)] if has_one_axis else [*first.view().integers(1, "axes")]
    are_same = axes == sorted(axis % rank for axis in taken)
    require(len(node.sizes()) == rank and are_same, "they are other axes")
    node.take_over(first)
    if first.op_type == "Gather":
        node.set_input(1, node.literal(first.small(1).reshape(1)))
    else:
        node.set(keepdims=1)


def element_of_a_list(node: Peephole) -> None:
    """A known element of a sequence that was just made is the tensor that went in."""
    node.same_as(node.maker(0, "SequenceConstruct").node.input[node.small(1).item()])
