"""Sizes across wires: each that a part requires is proved, or fixed at an input, or guarded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from onnx import TypeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink._stack import lazy
from onnxlink.check.faults import new_misfit
from onnxlink.fast import NameScan
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.index import Index
from onnxlink.graph.walk import owners
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known, Shape
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.linking.parts import End, WiredPart, followed_back
from onnxlink.passes.pin_sizes import runtimes_differ
from onnxlink.passes.redeclare import correct_values
from onnxlink.passes.stale_shapes import drop_refuted
from onnxlink.rewrite.guards import Guard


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
        self._parts = {part.name: part for part in parts}
        self._inputs, self._fixable, self._report = inputs, fixable, report
        self._as_onnx_compose = as_onnx_compose
        self._types = {End(None, name): type_ for name, type_ in inputs.items()}
        self._required: set[End] = set()  # the wires whose sizes or rank may be asked for
        for part in parts:
            self._types |= {End(part.name, v.name): v.type for v in part.graph.output[:]}
            self._required.update(feed.source for feed in part.feeds.values())
        self._shapes: dict[End, Shape | None] = {}
        self._symbols: dict[tuple[str, int], Symbol] = {}
        self._has_fixed_an_input = True

    def settle(self) -> None:
        # A size that is fixed late also holds for the parts before, so they are seen again.
        while self._has_fixed_an_input:
            self._has_fixed_an_input = False
            for part in self._parts.values():
                self._require_fixed_sizes(part)
                self._follow(part)
        for part in self._parts.values():
            part.add_guards(self._guards(part), self._report)

    def _wired_inputs(self, part: WiredPart) -> Iterator[tuple[End, End, TypeProto]]:
        """The source of each input, the input, and its type."""
        for value in part.graph.input[:]:
            if value.name in part.feeds:
                source = followed_back(part.feeds[value.name], self._parts).source
                yield source, End(part.name, value.name), value.type

    def _require_fixed_sizes(self, part: WiredPart) -> None:
        for source, target, type_ in self._wired_inputs(part):
            for axis, size in types.fixed_sizes(type_).items():
                self._require(source, axis, size, target)

    def _guards(self, part: WiredPart) -> dict[str, Guard]:
        guards = {}
        for source, target, type_ in self._wired_inputs(part):
            shape = self._shape(source)
            if guard := Guard.needed(source, Known(shape=shape), target, type_):
                if shape is not None and guard.rank is not None:
                    raise LinkError(
                        f"Cannot feed {str(target)!r}: it takes rank {guard.rank}, and "
                        f"{str(source)!r} has rank {len(shape)}, whatever its part declares."
                    )
                guards[target.name] = guard
                if (0, 1) in guard.sizes and not self._as_onnx_compose:
                    self._report.notes.append(
                        f"{target} takes one row (--each {part.name} would take any number)"
                    )
        return guards

    def _require(self, source: End, axis: int, wanted: int, target: End) -> None:
        """Fix the inputs that provably have this size whenever the axis has."""
        size = self._size(source, axis)
        if isinstance(size, int):
            # If another runtime may give the wanted size, a guard decides.
            if size != wanted and not self._depends_on_the_runtime(source):
                _require_equal(source, axis, size, wanted, target)
            return
        for member in size.operands if size.op == "broadcast" and wanted == 1 else [size]:
            if isinstance(member, Symbol) and member.axis:
                self._fix_input(*member.axis, wanted, target)

    def _depends_on_the_runtime(self, end: End) -> bool:
        if end.part is None:
            return False
        index = Index(self._parts[end.part].graph)
        return any(runtimes_differ(index.nodes[at]) for at in index.upstream([end.name]))

    def _shape(self, end: End) -> Shape | None:
        """What is proved, in terms of the result's inputs."""
        if end.part is not None:
            return self._shapes.get(end)
        if (shape := types.shape_of(self._types[end])) is None:
            return None
        fixed = types.fixed_sizes(self._types[end])
        places = [(end.name, axis) for axis in range(len(shape))]
        return tuple(fixed.get(p[1], self._symbols.setdefault(p, Symbol(axis=p))) for p in places)

    def _size(self, end: End, axis: int) -> Size:
        shape = self._shape(end) or ()
        return shape[axis] if axis < len(shape) else UNKNOWN

    def _fix_input(self, name: str, axis: int, size: int, target: End) -> None:
        """The consumer's own input check is gone, so the result's input declares the size."""
        if (fixed := types.fixed_sizes(self._inputs[name]).get(axis)) is not None:
            _require_equal(End(None, name), axis, fixed, size, target)
        elif name in self._fixable:
            types.dimensions(self._inputs[name])[axis].dim_value = size
            note = f"axis {axis} of {name} is fixed at {size}, as {target} requires"
            if (axis, size) == (0, 1):
                note += f" (--each {target.part} would take any number of rows)"
            self._report.notes.append(note)
            self._has_fixed_an_input = True

    def _follow(self, part: WiredPart) -> None:
        """Work out the sizes that the part passes on, from those that it is given."""
        narrowed = {} if self._as_onnx_compose else self._narrowed_inputs(part)
        names = [
            value.name
            for value in part.graph.output[:]
            if narrowed or End(part.name, value.name) in self._required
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
            self._shapes[End(part.name, name)] = facts.known(name).with_symbols(fed).proved_shape
        correct_outputs(facts, set(names))
        wired = [name for name in names if End(part.name, name) in self._required]
        if wired and part.name in self._before_shape_readers:
            self._report.add(drop_refuted(facts, wired, is_doubted=True), part.name)

    @lazy
    def _before_shape_readers(self) -> set[str]:
        """The parts whose declarations a runtime would fold into a Shape of a later part."""
        found: set[str] = set()
        for part in reversed(self._parts.values()):
            sources = {feed.source.part for feed in part.feeds.values() if feed.source.part}
            if sources and (part.name in found or _reads_shapes(part)):
                found |= sources
        return found

    def _narrowed_inputs(self, part: WiredPart) -> dict[str, TypeProto]:
        narrowed: dict[str, TypeProto] = {}
        for value in part.graph.input[:]:
            feed, shape = part.feeds.get(value.name), types.shape_of(value.type) or ()
            proved = (feed and self._shape(feed.source)) or ()
            given = {axis: size for axis, size in enumerate(proved) if isinstance(size, int)}
            for axis, size in enumerate(shape):
                if axis in given and not isinstance(size, int):
                    type_ = narrowed.setdefault(value.name, copy_of(value.type))
                    type_.tensor_type.shape.dim[axis].dim_value = given[axis]
        return narrowed


def _reads_shapes(part: WiredPart) -> bool:
    scans = map(NameScan, owners(part.skeleton.proto))
    return any(not set(SHAPE_READERS).isdisjoint(scan.op_types()) for scan in scans)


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


def correct_outputs(facts: Facts, names: Collection[str]) -> None:
    values = (*facts.graph.value_info[:], *facts.graph.output[:])
    correct_values(facts, [value for value in values if value.name in names])


def _require_equal(source: End, axis: int, size: int, wanted: int, target: End) -> None:
    if size != wanted:
        raise LinkError(
            f"Cannot feed {str(target)!r}: axis {axis} of {str(source)!r} would have to be both "
            f"{min(size, wanted)} and {max(size, wanted)}."
        )
