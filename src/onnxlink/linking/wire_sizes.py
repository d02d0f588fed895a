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
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Shape
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.linking.parts import End, WiredPart
from onnxlink.passes.redeclare import correct_values


class WireSizes:
    """Carries fixed sizes forward through the parts, and the need for one back to an input.

    On the way it corrects what the parts declare of the values that they pass on, since a runtime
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
        self._parts = parts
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
        self._symbols: dict[tuple[str, int], Symbol] = {}
        self._doubts: list[str] = []
        self._has_fixed_an_input = True

    def settle(self) -> None:
        # A size that is fixed late also holds for the parts before, so they are seen again.
        while self._has_fixed_an_input:
            self._has_fixed_an_input = False
            self._doubts.clear()
            for part in self._parts:
                self._require_fixed_sizes(part)
                self._follow(part)
        self._report.warnings += self._doubts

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
            if not doubtful:
                continue
            doubt = (
                f"The wire from {str(feed.source)!r} ({types.describe(self._types[feed.source])}) "
                f"to {str(target)!r} ({types.describe(value.type)}) may not have "
                f"{' and '.join(doubtful)}. {part.name} alone would refuse another, but linked it "
                "may compute nonsense."
            )
            if "size 1 on axis 0" in doubtful and not self._as_onnx_compose:
                doubt += f" To run it on every row, use --each {part.name} or onnxlink.for_each."
            self._doubts.append(doubt)

    def _assure(self, source: End, axis: int, wanted: int, target: End) -> bool:
        """Prove that an axis has this size, or fix the inputs that it comes from."""
        size = self._size(source, axis)
        if isinstance(size, int):
            _require_equal(source, axis, size, wanted, target)
            return True
        members = size.operands if size.op == "broadcast" and wanted == 1 else [size]
        axes = [each.axis for each in members if isinstance(each, Symbol) and each.axis]
        if len(axes) < len(members):
            return False
        are_fixed = [self._fix_input(*each, wanted, target) for each in axes]
        return all(are_fixed)

    def _size(self, end: End, axis: int) -> Size:
        """A size in terms of the result's inputs."""
        if end.part is None:
            symbol = self._symbols.setdefault((end.name, axis), Symbol(axis=(end.name, axis)))
            return types.fixed_sizes(self._types[end]).get(axis, symbol)
        shape = self._shapes.get(end) or ()
        return shape[axis] if axis < len(shape) else UNKNOWN

    def _fix_input(self, name: str, axis: int, size: int, target: End) -> bool:
        """The consumer's own input check is gone, so the result's input declares the size."""
        dimensions = types.dimensions(self._inputs[name])
        if (fixed := types.fixed_sizes(self._inputs[name]).get(axis)) is not None:
            _require_equal(End(None, name), axis, fixed, size, target)
            return True
        if name not in self._fixable or axis >= len(dimensions):
            return False
        dimensions[axis].dim_value = size
        note = f"axis {axis} of {name} is fixed at {size}, as {target} requires"
        if (axis, size) == (0, 1):
            note += f" (--each {target.part} would take any number of rows)"
        self._report.notes.append(note)
        self._has_fixed_an_input = True
        return True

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

        def fed(symbol: Symbol) -> Size:
            if symbol.axis is None or symbol.axis[0] not in part.feeds:
                return UNKNOWN
            return self._size(part.feeds[symbol.axis[0]].source, symbol.axis[1])

        for name in names:
            self._shapes[End(part.name, name)] = facts.known(name).with_symbols(fed).shape
        correct_outputs(facts, set(names))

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
        declared = self._types[output]
        fixed = types.fixed_sizes(declared)
        if any(types.fixed_sizes(wanted) != fixed for wanted in self._wanted[output]):
            return True
        # Freeing an input by hand leaves the outputs as the exporter fixed them.
        return _is_fixed(declared) and not all(_is_fixed(v.type) for v in part.graph.input[:])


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


def correct_outputs(facts: Facts, names: Collection[str]) -> None:
    values = (*facts.graph.value_info[:], *facts.graph.output[:])
    correct_values(facts, [value for value in values if value.name in names])


def _require_equal(source: End, axis: int, size: int, wanted: int, target: End) -> None:
    if size != wanted:
        raise LinkError(
            f"Cannot feed {str(target)!r}: axis {axis} of {str(source)!r} would have to be both "
            f"{min(size, wanted)} and {max(size, wanted)}."
        )
