"""Sizes across wires: a part must not silently meet a size that it would refuse alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from onnx import TypeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.check.faults import new_misfit
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import by_name
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Shape
from onnxlink.infer.sizes import Symbol
from onnxlink.linking.parts import End, WiredPart
from onnxlink.passes.declarations import correct_values


class WireSizes:
    """Carries fixed sizes forward through the parts, and the need for one back to an input.

    On the way it corrects what the parts claim of the values that they pass on, since a runtime
    would believe that in the next part too.
    """

    def __init__(
        self,
        parts: Sequence[WiredPart],
        inputs: Mapping[str, TypeProto],
        fixable: Collection[str],
        report: Report,
        *,
        as_onnx_compose: bool = False,
    ) -> None:
        """`inputs` are the result's. Those that are `fixable` may be given fixed sizes in place."""
        self._parts = {part.name: part for part in parts}
        self._inputs, self._fixable, self._report = inputs, fixable, report
        self._as_onnx_compose = as_onnx_compose
        self._types = {End(None, name): type_ for name, type_ in inputs.items()}
        self._wanted: dict[End, list[TypeProto]] = defaultdict(list)  # by what reads a wire
        for part in parts:
            self._types |= {End(part.name, v.name): v.type for v in part.graph.output[:]}
            for value in part.graph.input[:]:
                if value.name in part.feeds:
                    self._wanted[part.feeds[value.name].source].append(value.type)
        self._shapes: dict[End, Shape | None] = {}
        self._assured: dict[tuple[End, int, int], bool] = {}
        self._doubts: list[str] = []
        self._has_fixed_an_input = True

    def settle(self) -> None:
        # A size that is fixed late also holds for the parts before, so they are seen again.
        while self._has_fixed_an_input:
            self._has_fixed_an_input = False
            self._assured.clear()
            self._doubts.clear()
            for part in self._parts.values():
                self._require_fixed_sizes(part)
                self._follow(part)
        self._report.warnings += self._doubts

    def correct_outputs(self) -> None:
        """For parts that become subgraphs, where a runtime holds them to their claims."""
        for part in self._parts.values():
            self._correct(part, Facts.of_model(part.skeleton), by_name(part.graph.output))

    def _require_fixed_sizes(self, part: WiredPart) -> None:
        for value in part.graph.input[:]:
            feed = part.feeds.get(value.name)
            if feed is None or feed.source not in self._shapes:
                continue
            target = End(part.name, value.name)
            doubtful = [
                f"size {size} on axis {axis}"
                for axis, size in types.fixed_sizes(value.type).items()
                if not self._assure(feed.source, axis, size, target)
            ]
            if doubtful:
                self._doubts.append(self._doubt(feed.source, target, value.type, doubtful))

    def _assure(self, source: End, axis: int, size: int, target: End) -> bool:
        """Prove that an axis has this size, or fix the inputs that it comes from."""
        is_sure = True
        pending, seen = [(source, axis)], set()
        while pending:
            end, at = pending.pop()
            if (end, at, size) in self._assured:
                is_sure &= self._assured[end, at, size]
            elif (end, at) not in seen:
                seen.add((end, at))
                cause = self._cause(end, at, size)
                if isinstance(cause, tuple):
                    feeds = self._parts[end.part or ""].feeds
                    pending += [(feeds[name].source, other) for name, other in cause]
                elif cause is None:
                    is_sure &= end.part is None and self._fix_input(end.name, at, size, target)
                elif cause != size:
                    raise LinkError(
                        f"Cannot wire {str(source)!r} to {str(target)!r}: axis {at} of "
                        f"{str(end)!r} would have to be both {min(cause, size)} and "
                        f"{max(cause, size)}."
                    )
        self._assured[source, axis, size] = is_sure
        return is_sure

    def _cause(self, end: End, axis: int, wanted: int) -> int | tuple[tuple[str, int], ...] | None:
        """The size of an axis, or the inputs' axes that must have the `wanted` size if it has."""
        shape = self._shapes.get(end)
        if end.part is None:
            return types.fixed_sizes(self._types[end]).get(axis)
        if shape is None or axis >= len(shape):
            return None
        if isinstance(size := shape[axis], int):
            return size
        members = size.operands if size.op == "broadcast" and wanted == 1 else [size]
        axes = [each.axis for each in members if isinstance(each, Symbol) and each.axis]
        return tuple(axes) if len(axes) == len(members) else None

    def _fix_input(self, name: str, axis: int, size: int, target: End) -> bool:
        """The consumer's own input check is gone, so the result's input declares the size."""
        dimensions = types.dimensions(self._inputs[name])
        if name not in self._fixable or axis >= len(dimensions):
            return False
        dimensions[axis].dim_value = size
        note = f"axis {axis} of {name} is fixed at {size}, as {target} requires"
        if (axis, size) == (0, 1):
            note += f" (--each {target.part} would take any number of rows)"
        self._report.notes.append(note)
        self._has_fixed_an_input = True
        return True

    def _doubt(self, source: End, target: End, wanted: TypeProto, sizes: list[str]) -> str:
        given = types.describe(self._types[source])
        return (
            f"The wire from {str(source)!r} ({given}) to {str(target)!r} "
            f"({types.describe(wanted)}) may not have {' and '.join(sizes)}. {target.part} alone "
            "would refuse another, but linked it may compute nonsense."
        ) + (self._offer(target) if "size 1 on axis 0" in sizes else "")

    def _offer(self, target: End) -> str:
        if self._as_onnx_compose:
            return ""
        return f" To run it on every row, use --each {target.part} or onnxlink.for_each."

    def _follow(self, part: WiredPart) -> None:
        """Work out the sizes that the part passes on, from those that it is given."""
        narrowed = {} if self._as_onnx_compose else self._narrowed_inputs(part)
        names = [
            value.name
            for value in part.graph.output[:]
            if narrowed or self._needs_proof(part, End(part.name, value.name))
        ]
        if not names:
            return
        facts = Facts.of_model(part.skeleton, narrowed)
        if narrowed:
            _require_can_run(part, facts, narrowed)
            for value in part.graph.value_info[:]:
                if types.shape_conflict(value.type, facts.type_of(value.name) or TypeProto()):
                    types.forget_shape(value.type)
        self._correct(part, facts, set(names))

    def _correct(self, part: WiredPart, facts: Facts, names: Collection[str]) -> None:
        self._shapes.update((End(part.name, name), facts.shape_of(name)) for name in names)
        values = [v for v in (*part.graph.value_info[:], *part.graph.output[:]) if v.name in names]
        correct_values(facts, values)

    def _narrowed_inputs(self, part: WiredPart) -> dict[str, TypeProto]:
        narrowed: dict[str, TypeProto] = {}
        for value in part.graph.input[:]:
            feed, shape = part.feeds.get(value.name), types.shape_of(value.type) or ()
            given = {} if feed is None else types.fixed_sizes(self._types[feed.source])
            for axis, size in enumerate(shape):
                if axis in given and not isinstance(size, int):
                    type_ = narrowed.setdefault(value.name, copy_of(value.type))
                    type_.tensor_type.shape.dim[axis].dim_value = given[axis]
        return narrowed

    def _needs_proof(self, part: WiredPart, output: End) -> bool:
        """onnx.compose runs no inference, so its stand-in does only where there is a reason."""
        if output not in self._wanted or not self._as_onnx_compose:
            return output in self._wanted
        claim = self._types[output]
        fixed = types.fixed_sizes(claim)
        if any(types.fixed_sizes(wanted) != fixed for wanted in self._wanted[output]):
            return True
        # Freeing an input by hand leaves the outputs as the exporter fixed them.
        return _is_fixed(claim) and not all(_is_fixed(v.type) for v in part.graph.input[:])


def _require_can_run(part: WiredPart, facts: Facts, narrowed: Mapping[str, TypeProto]) -> None:
    """One name may get two sizes, since exporters reuse names, unless the part then fails."""
    if (misfit := new_misfit(facts, [part.skeleton])) is None:
        return
    sizes: dict[str, set[int]] = defaultdict(set)
    for value in part.graph.input[:]:
        given = types.fixed_sizes(narrowed.get(value.name, value.type))
        for axis, symbol in enumerate(types.shape_of(value.type) or ()):
            if isinstance(symbol, str) and axis in given:
                sizes[symbol].add(given[axis])
    for symbol, found in sizes.items():
        if len(found) > 1:
            raise LinkError(
                f"The dimension {symbol!r} of {part.name} would have to be both "
                f"{min(found)} and {max(found)}, as its inputs are wired."
            )
    raise LinkError(f"{part.name} cannot run as its inputs are wired: {misfit}.")


def _is_fixed(type_: TypeProto) -> bool:
    return all(isinstance(size, int) for size in types.shape_of(type_) or ())
