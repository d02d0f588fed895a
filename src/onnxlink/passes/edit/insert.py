"""Putting parts between values and all that read them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from onnx import TypeProto

from onnxlink._errors import LinkError, about, listing
from onnxlink._report import Report, Wire
from onnxlink._text import counted
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import by_name, defined_names, initializer_names
from onnxlink.linking.parts import End, WiredPart, require_fit
from onnxlink.passes.edit.stale import withdraw_downstream
from onnxlink.passes.host import Graft, Host, may_miss_fixed_sizes
from onnxlink.passes.specialize import Propagated
from onnxlink.storage.skeleton import Skeleton

_MOST_SIZES = 16  # a list up to this long may hold the sizes or scales of another tensor


@dataclass
class Stale:
    """The values whose declared sizes were withdrawn, and the names that their sizes went by."""

    names: set[str] = field(default_factory=set)
    symbols: dict[str, str] = field(default_factory=dict)


def insert(
    skeleton: Skeleton,
    values: Collection[str],
    part_for: Callable[[str, TypeProto], WiredPart],
    fixed: Mapping[str, int],
    report: Report,
) -> Stale:
    """Insert a part after each value of a sorted model, in the order of the values."""
    inserter = _Inserter(skeleton, fixed, report)
    for value in [name for name in defined_names(skeleton.proto.graph) if name in values]:
        inserter.add(value, part_for)
    inserter.settle()
    return inserter.stale


def ports(part: WiredPart) -> tuple[str, str]:
    """The one input and the one output. Inputs with a default do not count."""
    defaults = set(initializer_names(part.graph))
    inputs = [value.name for value in part.graph.input if value.name not in defaults]
    outputs = [value.name for value in part.graph.output]
    for side, names, flag in (
        ("input", inputs, "edit --bind"),
        ("output", outputs, "extract --to"),
    ):
        if len(names) != 1:
            found = counted(len(names), side) + (f" ({listing(names)})" if names else "")
            advice = f" Make it so with `onnxlink {flag}`." if names else ""
            raise LinkError(
                f"{part.name} has {found}, and a part to insert has one input and one "
                f"output.{advice}"
            )
    return inputs[0], outputs[0]


@dataclass(frozen=True)
class _Insertion:
    graft: Graft
    port: str
    type: TypeProto  # of the part's output
    changes_type: bool


class _Inserter:
    """Parts that change no type wait, and go in together: inference runs once for them all."""

    def __init__(self, skeleton: Skeleton, fixed: Mapping[str, int], report: Report) -> None:
        self._skeleton, self._fixed, self._report = skeleton, fixed, report
        self._graph = skeleton.proto.graph
        self._host = Host(skeleton, report)
        # By the id of the part's skeleton. Holding the skeleton keeps that unique.
        self._grafts: dict[int, tuple[Skeleton, Graft]] = {}
        self._waiting: dict[str, _Insertion] = {}
        self._unsettling: list[str] = []  # the waiting values that sizes may depend on
        self._types: Propagated | None = None
        self.stale = Stale()

    def add(self, value: str, part_for: Callable[[str, TypeProto], WiredPart]) -> None:
        known = self._types = self._types or Propagated(self._skeleton, self._fixed)
        given = known.type_of(value)
        part = part_for(value, known.declarable(given))
        port, _ = ports(part)
        self._check_wire(value, known.declarable(given), End(part.name, port), part)
        with about(part.name):
            made = _output_type(part, given)
        changes_type = made != given or types.shape_of(given) is None
        graft = self._graft(part)
        self._waiting[value] = _Insertion(graft, port, known.declarable(made), changes_type)
        if changes_type or _may_hold_sizes(given):
            self.stale.symbols |= known.claimed_symbols(given)
            self._unsettling.append(value)
            if changes_type or known.may_rest_on(value):
                self.settle(ranks_too=types.rank_of(made) not in (None, types.rank_of(given)))

    def settle(self, *, ranks_too: bool = False) -> None:
        """Put the waiting parts in, and withdraw the claims that they may have made stale."""
        outputs = self._place_waiting()
        if changed := [outputs[value] for value in self._unsettling]:
            model = self._skeleton.proto
            self.stale.names |= {*changed, *withdraw_downstream(model, changed, ranks_too=False)}
            if ranks_too:  # only the last part can have changed a rank
                withdraw_downstream(model, changed[-1:], ranks_too=True)
        self._unsettling, self._types = [], None

    def _place_waiting(self) -> dict[str, str]:
        """Returns the name of the part's output for each value."""
        graph, waiting, self._waiting = self._graph, self._waiting, {}
        outputs = waiting.keys() & by_name(graph.output).keys()
        if both := outputs & by_name(graph.input).keys():
            raise LinkError(
                f"{min(both)!r} is both an input and an output, so they cannot come to differ."
            )
        # The model's outputs keep their names, so there it is the old value that gets a new one.
        names = Names.of_values(graph)
        before = {v: names.fresh(f"{v}_before") if v in outputs else v for v in waiting}
        after = {v: v if v in outputs else waiting[v].graft.fresh_output() for v in waiting}
        returned = [declared for declared in graph.output if declared.name in outputs]
        rename(graph, before)
        originals = {new: value for value, new in before.items()}
        for declared in returned:
            declared.name = originals[declared.name]
            insertion = waiting[declared.name]
            if insertion.changes_type and types.is_known(insertion.type):
                declared.type.CopyFrom(insertion.type)
        Index(graph).replace_values({before[value]: after[value] for value in waiting})
        for value, insertion in waiting.items():
            graft = insertion.graft
            fed = [before[value] if name == insertion.port else "" for name in graft.inputs]
            graph.node.extend(graft.place(fed, [after[value]], graph))
            if value not in outputs and types.is_known(insertion.type):
                graph.value_info.add(name=after[value], type=insertion.type)
        Index(graph).sort()
        return after

    def _graft(self, part: WiredPart) -> Graft:
        key = id(part.skeleton)
        if key not in self._grafts:
            self._grafts[key] = part.skeleton, self._host.take(part.name, part.skeleton)
        return self._grafts[key][1]

    def _check_wire(self, value: str, given: TypeProto, target: End, part: WiredPart) -> None:
        wanted = by_name(part.graph.input)[target.name].type
        advice = "Put a Cast in front of the part."
        require_fit(value, given, target, wanted, cast_advice=advice)
        shown = given if types.is_known(given) else wanted
        self._report.wires.append(Wire(value, str(target), types.describe(shown)))
        if may_miss_fixed_sizes(given, wanted):
            self._report.warnings.append(
                f"{str(target)!r} takes only {types.describe(wanted)}, and {value!r} is "
                f"{types.describe(given)}. Nothing checks that any more: fix the sizes with "
                "--fix or --shape (fix=, shapes=)."
            )


def _output_type(part: WiredPart, given: TypeProto) -> TypeProto:
    """What the part makes of a value of this type, in the value's own symbols."""
    skeleton = part.skeleton.copy()
    Index(skeleton.proto.graph).sort()
    port, output = ports(part)
    declared = by_name(skeleton.proto.graph.input)[port].type
    if types.shape_of(declared) is None and types.is_known(given):
        declared.CopyFrom(types.without_symbols(given))
    sizes: dict[str, types.Size] = {}
    for axis, (dimension, size) in enumerate(
        zip(types.dimensions(declared), types.shape_of(given) or (), strict=False)
    ):
        symbol = types.size_of(dimension)
        if not isinstance(symbol, int):
            symbol = f"@{axis}" if symbol is None or symbol in sizes else symbol
            sizes[symbol] = size
            types.set_size(dimension, size if isinstance(size, int) else symbol)
    fixed = {symbol: size for symbol, size in sizes.items() if isinstance(size, int)}
    made = copy_of(Propagated(skeleton, fixed).type_of(output))
    for dimension in types.dimensions(made):
        if dimension.dim_param:
            types.set_size(dimension, sizes.get(dimension.dim_param))
    return made


def _may_hold_sizes(type_: TypeProto) -> bool:
    shape = types.shape_of(type_) or ()
    return len(shape) <= 1 and all(isinstance(n, int) and n <= _MOST_SIZES for n in shape)
