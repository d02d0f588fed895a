"""Operators that only pick and move elements."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np
from onnx import numpy_helper

from onnxlink._errors import Inexact
from onnxlink.graph.constants import MOST_MADE_DENSE
from onnxlink.infer.known import Shape, fixed
from onnxlink.infer.sizes import unmarked
from onnxlink.opsets.bodies import common
from onnxlink.opsets.bodies.common import INT64, as_type, known_size, reshape, sliced, transpose
from onnxlink.rewrite.builder import Rewrite, require
from onnxlink.rewrite.reshape_targets import as_constant

_MOST_COPIES = 64  # in one Concat


def by_constant_target(node: Rewrite) -> None:
    wanted = _result_shape(node)
    require(0 not in wanted, "it has an empty axis")
    node.become("Reshape", node.input(0), node.literal(as_constant(wanted, node.known_shape(0))))


def identity(node: Rewrite) -> None:
    require(node.known_shape(0), "it is on a scalar")
    node.become("Concat", node.input(0), axis=0)


def flatten(node: Rewrite) -> None:
    op, x, axis = node.before, node.input(0), node.get("axis", 1)
    sides = op("Shape", x, end=axis), op("Shape", x, start=axis)
    target = op("Concat", *(op("ReduceProd", side) for side in sides), axis=0)
    node.become("Reshape", x, target, allowzero=1)


def unsqueeze(node: Rewrite) -> None:
    """A constant target can add axes at the back, whatever the sizes are."""
    rank, total = len(node.known_shape(0)), len(_result_shape(node))
    added = _axes(node, total)
    sources = [axis for axis in range(total) if axis not in added] + added
    y = reshape(node, node.input(0), [0] * rank + [1] * len(added))
    node.replace_by(transpose(node, y, [sources.index(axis) for axis in range(total)]))


def squeeze(node: Rewrite) -> None:
    shape, rank = node.known_shape(0), len(_result_shape(node))
    removed = _axes(node, len(shape)) or [axis for axis, size in enumerate(shape) if size == 1]
    order = [axis for axis in range(len(shape)) if axis not in removed] + removed
    node.replace_by(reshape(node, transpose(node, node.input(0), order), [0] * rank))


def split(node: Rewrite) -> None:
    axis, count = node.get("axis", 0), len(node.node.output)
    if not (lengths := _listed(node, "split")):
        length = -(-known_size(node, 0, axis) // count)
        lengths = [length] * count
    ends = pairwise([0, *accumulate(lengths)])
    node.replace_by(*(sliced(node, node.input(0), start, end, axis) for start, end in ends))


def expand_by_ones(node: Rewrite) -> None:
    dtype = node.known_dtype(0)
    require(dtype.kind in "fiub", "it is not on numbers")
    product = "And" if dtype.kind == "b" else "Mul"
    if fixed(node.facts.known(node.input(1)).values) is not None:
        y = _with_all_axes(node)
        for axis, count in _stretched_axes(node).items():  # one at a time keeps the ones few
            ones = np.ones([count] + [1] * (len(_result_shape(node)) - axis - 1))
            y = node.before(product, y, node.literal(ones, dtype))
        return node.replace_by(y)
    one = numpy_helper.from_array(np.ones(1, dtype))
    filled = node.before("ConstantOfShape", node.input(1), value=one)
    return node.become(product, node.input(0), filled)


def expand_by_gather(node: Rewrite) -> None:
    y = _with_all_axes(node)
    for axis, count in _stretched_axes(node).items():
        y = node.before("Gather", y, node.literal([0] * count), axis=axis)
    node.replace_by(y)


def expand_by_concat(node: Rewrite) -> None:
    node.replace_by(_repeated(node, _with_all_axes(node), _stretched_axes(node)))


def tile(node: Rewrite) -> None:
    node.replace_by(_repeated(node, node.input(0), dict(enumerate(_listed(node, "repeats")))))


def _with_all_axes(node: Rewrite) -> str:
    added = len(_result_shape(node)) - len(node.known_shape(0))
    return common.unsqueeze(node, node.input(0), *range(added))


def _stretched_axes(node: Rewrite) -> dict[int, int]:
    """The axes of size 1 that an Expand makes longer, with their new sizes."""
    wanted, own = node.known(1, "shape").tolist()[::-1], node.known_shape(0)[::-1]
    rank, stretched = max(len(wanted), len(own)), {}
    for at, count in enumerate(wanted):
        size = own[at] if at < len(own) else 1
        require(count == 1 or isinstance(size, int), "it may stretch a free axis")
        require(count <= MOST_MADE_DENSE, "it is too large")
        if size == 1 and count != 1:
            stretched[rank - 1 - at] = count
    return stretched


def _repeated(node: Rewrite, x: str, counts: dict[int, int]) -> str:
    for axis, count in counts.items():
        require(0 < count <= _MOST_COPIES, f"it makes {count} copies")
        x = node.before("Concat", *[x] * count, axis=axis) if count > 1 else x
    return x


def depth_to_space(node: Rewrite) -> None:
    block = node.get("blocksize")
    channels = known_size(node, 0, 1) // block**2
    # With the channels last, a constant target can part them whatever the other sizes are.
    x = transpose(node, node.input(0), [0, 2, 3, 1])
    if node.get("mode", "DCR") == "DCR":
        y = transpose(node, reshape(node, x, [0, 0, 0, block, block, channels]), [0, 5, 1, 3, 2, 4])
    else:
        y = transpose(node, reshape(node, x, [0, 0, 0, channels, block, block]), [0, 3, 1, 4, 2, 5])
    op, sizes = node.before, fixed(_result_shape(node)[2:])
    if sizes is not None and all(sizes):
        return node.replace_by(reshape(node, y, [0, 0, *sizes]))
    grown = op("Mul", op("Shape", node.input(0), start=2), node.literal(block))
    target = op("Concat", op("Shape", y, end=2), grown, axis=0)
    return node.replace_by(op("Reshape", y, target, allowzero=1))


def space_to_depth(node: Rewrite) -> None:
    op, block = node.before, node.get("blocksize")
    require(node.get("mode", "DCR") == "DCR", "its body does not handle that mode")
    rest = [node.literal(pair) for pair in ([common.TO_THE_END] * 2, [2, 3], [block, block])]
    parts = [op("Slice", node.input(0), node.literal(at), *rest) for at in np.ndindex(block, block)]
    node.become("Concat", *parts, axis=1)


def where_by_logic(node: Rewrite) -> None:
    op, (condition, x, y) = node.before, map(node.input, range(3))
    require(node.known_dtype(1).kind == "b", "it is not on booleans")
    node.become("Or", op("And", condition, x), op("And", op("Not", condition), y))


def where_by_gather(node: Rewrite) -> None:
    """Weighting the two sides by a mask would let a NaN or an infinity through from the other."""
    op, x, y = node.before, node.input(1), node.input(2)
    table = op("Concat", reshape(node, x, [-1]), reshape(node, y, [-1]), axis=0)
    in_x, in_y = (
        op("Reshape", common.positions(node, op("Size", name)), op("Shape", name), allowzero=1)
        for name in (x, y)
    )
    in_y = op("Add", in_y, op("Size", x))
    index = op("Add", in_y, op("Mul", as_type(node, 0, INT64), op("Sub", in_x, in_y)))
    node.become("Gather", table, index)


def _result_shape(node: Rewrite) -> Shape:
    if (shape := node.facts.shape_of(node.node.output[0])) is None:
        raise Inexact("the rank of its result is not known")
    return tuple(map(unmarked, shape))


def _listed(node: Rewrite, name: str) -> list[int]:
    """The second input, or the attribute that it was in older opsets."""
    values = node.known(1, name).ravel() if node.input(1) else node.get(name, [])
    return list(map(int, values))


def _axes(node: Rewrite, rank: int) -> list[int]:
    return sorted(axis % rank for axis in _listed(node, "axes"))
