"""Operators that put the elements of a tensor into another shape."""

from __future__ import annotations

from functools import reduce

from onnxlink.infer import formulas
from onnxlink.infer.known import Shape
from onnxlink.infer.node import Misfit, Node, RankVaries, Shapes, Undecided
from onnxlink.infer.sizes import (
    UNKNOWN,
    Size,
    at_most,
    ceil_divide,
    differ,
    is_zero_if,
    product_of,
    unless_zero,
    unmarked,
)


def shape(node: Node) -> Shapes:
    if node.input(0).shape is None:
        return [(UNKNOWN,)]
    return [(len(sizes_read(node)),)]


def sizes_read(node: Node) -> Shape:
    """The sizes that a Shape or a Size reads."""
    return node.shape()[node.get("start") : node.get("end")]


def reshape(node: Node) -> Shapes:
    source, target = node.input(0).shape, node.values(1, "shape")
    count = UNKNOWN if source is None else product_of(source)
    stated = product_of(unmarked(size) for size in target if size != -1)
    # A computed size is taken as it stands only if it cannot be a second way to write -1.
    is_complete = -1 in target or (count == stated and count is not UNKNOWN)
    result = [
        size if size == -1 else _stated_size(node, axis, size, is_complete, -1 in target)
        for axis, size in enumerate(target)
    ]
    stated = product_of(size for size in result if size != -1)
    if -1 not in target:
        is_misfit = differ(count, stated)
    else:
        result[target.index(-1)] = rest = count // stated
        is_misfit = isinstance(count, int) and differ(count, rest * stated)
    if is_misfit:
        wanted = ", ".join(map(formulas.describe, target))
        raise Misfit(f"{formulas.describe(count)} values do not make the shape [{wanted}]")
    return [result]


def _stated_size(node: Node, axis: int, size: Size, is_complete: bool, has_rest: bool) -> Size:
    """Without `allowzero`, a zero stands for the size that the input has on that axis."""
    source = node.input(0).shape
    if not is_complete and not at_most(0, size):
        return UNKNOWN
    size = unmarked(size)
    if node.get("allowzero") or differ(size, 0):
        return size
    if source is None or size == 0:
        return UNKNOWN if source is None else source[axis]
    if axis >= len(source):
        return size
    # If `size` is 0, so is the count, and a copied size fails unless another axis is empty too.
    if not has_rest and is_zero_if(product_of(source), size):
        return size
    return unless_zero(size, source[axis])


def flatten(node: Node) -> Shapes:
    shape, axis = node.shape(), node.get("axis", 1)
    if abs(axis) > len(shape):
        raise Misfit(f"it has no axis {axis}")
    return [(product_of(shape[:axis]), product_of(shape[axis:]))]


def squeeze(node: Node) -> Shapes:
    shape = node.shape()
    axes = {node.axis(axis, len(shape)) for axis in node.integers(1, "axes")}
    for axis in axes:
        node.same(shape[axis], 1)
    if not axes:
        if not all(size == 1 or differ(size, 1) for size in shape):
            raise RankVaries
        axes = {axis for axis, size in enumerate(shape) if size == 1}
    return [[size for axis, size in enumerate(shape) if axis not in axes]]


def unsqueeze(node: Node) -> Shapes:
    result, axes = list(node.shape()), node.integers(1, "axes")
    for axis in sorted([node.axis(axis, len(result) + len(axes)) for axis in axes]):
        result.insert(axis, 1)
    return [result]


def transpose(node: Node) -> Shapes:
    order = node.get("perm")
    if order is None:
        return [node.shape()[::-1]]
    if node.input(0).shape is None:
        return [[UNKNOWN] * len(order)]
    if sorted(order) != list(range(len(node.shape()))):
        raise Misfit(f"its axes cannot be put in the order {order}")
    return [[node.shape()[axis] for axis in order]]


def concat(node: Node) -> Shapes:
    shapes = [known.shape for known in node.inputs if known and known.shape is not None]
    if not shapes:
        raise Undecided
    if len({len(shape) for shape in shapes}) > 1:
        raise Misfit("the ranks differ")
    axis = node.axis(node.get("axis", 1), len(shapes[0]))
    total = sum(shape[axis] for shape in shapes) if len(shapes) == len(node.inputs) else UNKNOWN
    # onnxruntime does not hold an empty input to the sizes of the others.
    filled = [shape for shape in shapes if 0 not in shape] or shapes[:1]
    columns = enumerate(zip(*filled, strict=True))
    return [[total if at == axis else reduce(node.same, column) for at, column in columns]]


def split(node: Node) -> Shapes:
    shape, count = node.shape(), node.output_count
    axis = node.axis(node.get("axis", 0), len(shape))
    if parts := node.values(1, "split"):
        node.same(shape[axis], unmarked(sum(parts)))
    elif node.get("num_outputs") is not None:  # the last part may be shorter
        part = ceil_divide(shape[axis], count)
        parts = [part] * (count - 1) + [shape[axis] - part * (count - 1)]
    elif isinstance(size := shape[axis], int) and size % count:
        raise Misfit(f"the size {size} does not divide into {count} equal parts")
    else:
        parts = [shape[axis] // count]
    return [(*shape[:axis], part, *shape[axis + 1 :]) for part in parts]


def split_to_sequence(node: Node) -> Shapes:
    result = list(node.shape())
    axis = node.axis(node.get("axis", 0), len(result))
    if node.get("keepdims", 1):
        result[axis] = UNKNOWN if node.has(1) else 1
    elif node.has(1):  # runtimes differ on whether `keepdims` counts then
        raise RankVaries
    else:
        del result[axis]
    return [result]


def tile(node: Node) -> Shapes:
    return [[size * times for size, times in zip(node.shape(), node.values(1), strict=True)]]


def pad(node: Node) -> Shapes:
    result, pads = list(node.shape()), node.values(1, "pads")
    axes = node.integers(3) if node.has(3) else range(len(result))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] += before + after
    return [result]


def depth_to_space(node: Node) -> Shapes:
    (batch, channels, height, width), block = node.shape(), node.get("blocksize")
    return [(batch, channels // block**2, height * block, width * block)]


def space_to_depth(node: Node) -> Shapes:
    (batch, channels, height, width), block = node.shape(), node.get("blocksize")
    return [(batch, channels * block**2, height // block, width // block)]
