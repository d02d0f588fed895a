"""The sizes of a loop's carried values: which stay the same from step to step, and which grow."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import zip_longest

from onnx import GraphProto, TypeProto

from onnxlink._errors import LinkError, about
from onnxlink._report import Report
from onnxlink.graph import types
from onnxlink.graph.edit import remove_where
from onnxlink.graph.walk import by_name
from onnxlink.infer.facts import Facts
from onnxlink.linking.control.own_nodes import Axis, KnownSize, axes_by_symbol
from onnxlink.linking.parts import End, WiredPart
from onnxlink.passes.redeclare import corrected_type
from onnxlink.rewrite.guards import Guard
from onnxlink.storage.skeleton import Skeleton


def guard_carried(step: WiredPart, carried: Mapping[str, str], report: Report) -> None:
    """Guard the inputs to which a step may hand on a size or rank that it does not take.

    They then declare none of it, since a runtime would believe that in every step.
    """
    inputs, facts = by_name(step.graph.input), Facts.of_model(step.skeleton)
    guards = {}
    for target, source in carried.items():
        end = End(step.name, target)
        if guard := Guard.needed(source, facts.known(source), end, inputs[target].type):
            guards[target] = guard
    for target, guard in guards.items():
        for axis, _ in guard.sizes:
            types.dimensions(inputs[target].type)[axis].ClearField("dim_value")
        if guard.rank is not None:
            types.forget_shape(inputs[target].type)
    remove_where(step.graph.value_info, lambda value: value.name in guards)
    step.add_guards(guards, report)


def steady_symbols(step: GraphProto, carried: Mapping[str, str]) -> set[str]:
    """The symbols of the inputs that have one size through all the steps."""
    shapes = {value.name: types.shape_of(value.type) or () for value in step.input[:]}
    outputs = by_name(step.output)
    steady = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    for target, source in carried.items():
        after = types.shape_of(outputs[source].type) or ()
        steady -= {size for size, later in zip_longest(shapes[target], after) if size != later}
    return steady


def empty_starts(
    step: Skeleton, names: Collection[str], carried: Mapping[str, str], index: str | None
) -> dict[str, list[KnownSize]]:
    """The first sizes of carried inputs that start with size 0 along the dimension that grows."""
    if not names:
        return {}
    inputs, outputs = by_name(step.proto.graph.input), by_name(step.proto.graph.output)
    provided = {*names, index}
    known = axes_by_symbol(value for name, value in inputs.items() if name not in provided)
    facts, starts = Facts.of_model(step), {}
    for name in names:
        after = corrected_type(facts, outputs[carried[name]])
        with about(f"{name!r} ({types.describe(inputs[name].type)}) cannot start empty"):
            starts[name] = _empty_start(inputs[name].type, after, known)
    return starts


def _empty_start(
    before: TypeProto, after: TypeProto, known: Mapping[types.Size, Axis]
) -> list[KnownSize]:
    shape = types.shape_of(before)
    if shape is None or not before.HasField("tensor_type"):
        raise LinkError("it is not a tensor of known rank.")
    later = types.shape_of(after) or (None,) * len(shape)
    free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    growing = [axis for axis in free if shape[axis] is None or shape[axis] != later[axis]]
    if len(growing) > 1:
        growing = [axis for axis in growing if shape[axis] not in known] or growing
    if len(growing) != 1:
        found = f"axes {', '.join(map(str, growing))} may" if growing else "none can"
        raise LinkError(
            f"exactly one free dimension must grow. It is carried from {types.describe(after)}, "
            f"so {found}. Feed its first value instead."
        )
    sizes: list[KnownSize] = []
    for axis, size in enumerate(shape):
        if axis in growing or isinstance(size, int):
            sizes.append(size if isinstance(size, int) else 0)
        elif size in known:
            sizes.append(known[size])
        else:
            raise LinkError(f"no input of the loop has its dimension {size!r} to give that size.")
    return sizes
