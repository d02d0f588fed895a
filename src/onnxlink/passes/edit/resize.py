"""Changing a fixed size that is not the batch. No node is rewritten, so each must follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnx import NodeProto

from onnxlink._errors import LinkError
from onnxlink.graph import schemas, types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import by_name, describe_node
from onnxlink.infer import formulas
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.infer.node import MALFORMED, Node, Undecided
from onnxlink.infer.rules.indexing import slice_bounds
from onnxlink.infer.sizes import UNKNOWN, Size, exact_quotient, product_of, unmarked
from onnxlink.passes.redeclare import withdraw_downstream
from onnxlink.storage.skeleton import Skeleton

NewSizes = Mapping[tuple[str, int], int | str | None]  # by input and axis

_TO_THE_END = 2**31 - 1


def resize_inputs(skeleton: Skeleton, sizes: NewSizes) -> None:
    """The model must be sorted, and have no functions."""
    inputs = by_name(skeleton.proto.graph.input)
    new_types = {name: copy_of(inputs[name].type) for name, _ in sizes}
    for (name, axis), size in sizes.items():
        types.set_size(types.dimensions(new_types[name])[axis], size)
    old, new = Facts.of_model(skeleton), Facts.of_model(skeleton, new_types)
    for before, after in zip(old.with_subgraphs(), new.with_subgraphs(), strict=True):
        for node in after.index.nodes:
            if reason := _why_it_cannot_follow(node, before, after, set(sizes)):
                wanted = ", ".join(f"{n!r} to {types.describe(t)}" for n, t in new_types.items())
                raise LinkError(
                    f"Cannot change {wanted}: the old size is built into {describe_node(node)}, "
                    f"{reason}. Export the model again for the new size."
                )
    for name, type_ in new_types.items():
        inputs[name].type.CopyFrom(type_)
    withdraw_downstream(skeleton.proto, list(new_types), ranks_too=False)


class _Change:
    """One node with the old sizes and with the new."""

    def __init__(self, old: Node, new: Node, before: Facts, after: Facts) -> None:
        self.old, self.new, self._facts = old, new, (before, after)

    def shapes(self, name: str) -> list[tuple[Size, ...]]:
        return [tuple(map(unmarked, facts.shape_of(name) or ())) for facts in self._facts]

    def axes(self, name: str) -> set[int]:
        """Those of a value that change. The two sides have symbols of their own, so by text."""
        texts = ([*map(formulas.describe, shape)] for shape in self.shapes(name))
        return {axis for axis, (a, b) in enumerate(zip(*texts, strict=False)) if a != b}

    def is_constant(self, index: int) -> bool:
        old, new = self.old.input(index), self.new.input(index)
        return not self.new.has(index) or (new.is_constant and old.values == new.values)


def _why_it_cannot_follow(
    node: NodeProto, before: Facts, after: Facts, freed: set[tuple[str, int]]
) -> str:
    old, new = before.view(node), after.view(node)
    if old is None or new is None:
        return ""
    change = _Change(old, new, before, after)
    outcome = after.outcome(node)
    if outcome.misfit and not before.outcome(node).misfit:
        return f"where {outcome.misfit}"
    for pair in outcome.equalities:
        for size, other in (pair, pair[::-1]):
            if isinstance(size, int) and _stems_from(other, freed):
                return f"which takes {formulas.describe(other)} only as {size}"
    if not any(map(change.axes, filter(None, node.input))):
        return ""
    if schemas.definition_at(node.domain, node.op_type, new.version) is None:
        return "or may be: nothing is known of that operator"
    try:
        return _CHECKS[node.op_type](change) if node.op_type in _CHECKS else ""
    except (Undecided, *MALFORMED):
        return "or may be: its sizes are not known well enough"


def _stems_from(size: Size, freed: set[tuple[str, int]]) -> bool:
    return not isinstance(size, int) and any(symbol.axis in freed for symbol in size.symbols)


def _reshape(change: _Change) -> str:
    """With a constant target, an axis that changes must lie whole within one that follows it."""
    if not change.is_constant(1):
        return ""
    (x, *_), (y,) = change.new.proto.input, change.new.proto.output
    old_x, old_y = change.shapes(x)[0], change.shapes(y)[0]

    def lies_within(axis: int, other: int) -> bool:
        ahead = exact_quotient(product_of(old_x[:axis]), product_of(old_y[:other]))
        return exact_quotient(old_y[other], ahead * old_x[axis]) is not UNKNOWN

    pairs = [(a, b) for a in change.axes(x) for b in change.axes(y) if lies_within(a, b)]
    follows = {a for a, _ in pairs} == change.axes(x) and {b for _, b in pairs} == change.axes(y)
    return "" if follows else f"which reshapes to {change.new.values(1, 'shape')}"


def _resize(change: _Change) -> str:
    has_sizes = change.new.values(3) and change.is_constant(3)
    return f"which resizes to {change.new.values(3)}" if has_sizes else ""


def _slice(change: _Change) -> str:
    """A number that was worked out from the size looks like any other. Only the ends are safe."""
    changed = change.axes(change.new.proto.input[0])
    for (axis, *old), (_, start, end, step) in zip(
        slice_bounds(change.old), slice_bounds(change.new), strict=True
    ):
        is_start_safe = not isinstance(start, int) or start != old[0] or start < max(step, 2)
        is_end_safe = not isinstance(end, int) or end != old[1] or end <= 1 or end >= _TO_THE_END
        if axis in changed and not (is_start_safe and is_end_safe):
            return f"which cuts axis {axis} from {start} to {min(end, _TO_THE_END)}"
    return ""


def _gather(change: _Change) -> str:
    data, indices = change.new.proto.input
    axis = change.new.axis(change.new.get("axis", 0), len(change.new.shape()))
    picked = fixed(change.new.input(1).values)
    is_an_end = picked is not None and set(picked) <= {0, -1}
    if axis in change.axes(data) and not change.axes(indices) and not is_an_end:
        return f"which picks fixed places on axis {axis}"
    return ""


def _pool(change: _Change) -> str:
    """That is how an exporter writes a pool that was to span the whole axis."""
    kernel, sizes = change.old.get("kernel_shape"), change.old.shape()
    spatial = (axis for axis in change.axes(change.new.proto.input[0]) if axis >= 2)
    spans = any(1 != kernel[axis - 2] == sizes[axis] for axis in spatial)
    return f"whose kernel {kernel} spans the old axis" if spans else ""


def _normalization(change: _Change) -> str:
    """Its scale has the sizes of the last axes, or 1."""
    x, scale = change.new.proto.input[0], change.new.shape(1)
    rank = len(change.new.shape())
    sized = {rank - len(scale) + axis for axis, size in enumerate(scale) if size != 1}
    return "whose scale has that size" if sized & change.axes(x) else ""


def _by_channel(change: _Change) -> str:
    return "whose scale has that size" if 1 in change.axes(change.new.proto.input[0]) else ""


def _by_indices(change: _Change) -> str:
    data, indices = change.new.proto.input[:2]
    is_left_behind = change.axes(data) and not change.axes(indices)
    return "whose indices keep their sizes" if is_left_behind else ""


_CHECKS: dict[str, Callable[[_Change], str]] = {
    "AveragePool": _pool,
    "BatchNormalization": _by_channel,
    "Gather": _gather,
    "InstanceNormalization": _by_channel,
    "LayerNormalization": _normalization,
    "RMSNormalization": _normalization,
    **dict.fromkeys(("GatherElements", "GatherND", "ScatterElements", "ScatterND"), _by_indices),
    "MaxPool": _pool,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
