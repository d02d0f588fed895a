"""Finding the wires of a chain: by name, or else by type."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, product
from shlex import quote
from typing import TypeVar

from onnx import ValueInfoProto

from onnxlink._errors import LinkError
from onnxlink._text import printable
from onnxlink.check.ports import differ_only_in_element
from onnxlink.graph import types
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import initializer_names
from onnxlink.linking.advice import how_to_mend
from onnxlink.linking.parts import End, Feed, WiredPart, type_offered
from onnxlink.linking.wiring import Wiring
from onnxlink.storage.skeleton import Skeleton

Candidate = tuple[ValueInfoProto, ValueInfoProto]  # an output and an input

T = TypeVar("T")

_MOST_CANDIDATES = 6
_ROOM_FOR_CANDIDATES = 550  # characters


class WireFinder:
    """Asked once for each part, just before that is added to the wiring."""

    def __init__(self, wiring: Wiring, notes: list[str]) -> None:
        self._wiring, self._notes = wiring, notes
        self._latest: dict[str, End] = {}  # the nearest output of each name

    def find(
        self, part: str, skeleton: Skeleton, bound: Mapping[str, Feed], casts: Collection[str]
    ) -> dict[str, Feed]:
        """Feeds for the inputs that are not `bound`. Those in `casts` take any element type."""
        if (previous := self._previous()) is None:
            return {}
        free = {n: value for n, value in feedable_inputs(skeleton.proto).items() if n not in bound}
        found = {name: Feed(self._latest[name]) for name in free if name in self._latest}
        for name, feed in list(found.items()):
            is_skip = feed.source.part != previous.name and name not in casts
            offered = self._wiring.type_of(feed) if is_skip else None
            if offered is not None and types.kind_conflict(offered, free[name].type):
                self._notes.append(f"{part}.{name} does not take {feed.source}, of another type")
                del found[name]
        if any(feed.source.part == previous.name for feed in found.values()):
            return found

        given = {feed.source.name for feed in bound.values() if feed.source.part == previous.name}
        outputs = [value for value in previous.graph.output[:] if value.name not in given]
        with_default = set(initializer_names(skeleton.proto.graph))
        inputs = [value for name, value in free.items() if name not in with_default]
        unnamed = [value for value in inputs if value.name not in found]
        fitting = _fitting(previous, outputs, unnamed, casts)
        if not fitting and found and not given:
            # A name like `x` may recur by chance. If its first use is served, the row goes on.
            served = [
                v
                for v in inputs
                if v.name in found and self._wiring.checker.is_read(found[v.name].source)
            ]
            fitting = _fitting(previous, outputs, served, casts)
            if len(fitting) != 1:
                return found
            output, input_ = fitting[0]
            self._notes.append(
                f"{part}.{input_.name} takes {previous.name}.{output.name}, which nothing else "
                f"would read, and not {found[input_.name].source}"
            )
        if len(fitting) == 1:
            output, input_ = fitting[0]
            return found | {input_.name: Feed(End(previous.name, output.name))}
        if given or (bound and not inputs):  # a part that is fully fed starts a side branch
            return found
        raise _cannot_chain(previous, part, fitting, outputs, inputs)

    def find_by_position(
        self, part: str, skeleton: Skeleton, bound: Mapping[str, Feed]
    ) -> dict[str, Feed]:
        """The same for an operator, whose inputs take the previous part's outputs in order."""
        previous = self._previous()
        if previous is None or any(feed.source.part == previous.name for feed in bound.values()):
            return {}
        outputs = previous.graph.output[:]
        inputs = [value for value in skeleton.proto.graph.input if value.name not in bound]
        if not 0 < len(outputs) <= len(inputs):
            raise _cannot_chain(
                previous, part, _first_few(product(outputs, inputs)), outputs, inputs
            )
        pairs = zip(inputs, outputs, strict=False)
        return {input_.name: Feed(End(previous.name, output.name)) for input_, output in pairs}

    def _previous(self) -> WiredPart | None:
        previous = next(reversed(self._wiring.parts.values()), None)
        if previous is not None:
            self._latest |= {v.name: End(previous.name, v.name) for v in previous.graph.output[:]}
        return previous


def _fitting(
    previous: WiredPart,
    outputs: list[ValueInfoProto],
    inputs: list[ValueInfoProto],
    casts: Collection[str],
) -> list[Candidate]:
    """The first few pairings whose types fit: as declared, or else as inference corrects them."""

    def fits(pairing: Candidate) -> bool:
        output, input_ = pairing
        if input_.name in casts and differ_only_in_element(output.type, input_.type):
            return True
        return types.conflict(output.type, input_.type) is None

    found = _first_few(filter(fits, _pairings(outputs, inputs)))
    if found or len(outputs) * len(inputs) > _MOST_CANDIDATES:
        return found
    return [
        (output, input_)
        for output, input_ in product(outputs, inputs)
        if not types.conflict(type_offered(previous.skeleton, output, input_.type), input_.type)
    ]


def _pairings(outputs: list[ValueInfoProto], inputs: list[ValueInfoProto]) -> Iterator[Candidate]:
    """All pairings, but only a few for each type, since a cache has hundreds of values of one."""

    def few_of_each_type(values: list[ValueInfoProto]) -> list[ValueInfoProto]:
        by_type: dict[str, list[ValueInfoProto]] = {}
        for value in values:
            by_type.setdefault(types.describe(types.without_symbols(value.type)), []).append(value)
        return [value for same in by_type.values() for value in _first_few(same)]

    return product(few_of_each_type(outputs), few_of_each_type(inputs))


def _first_few(items: Iterable[T]) -> list[T]:
    return list(islice(items, _MOST_CANDIDATES + 1))


def _cannot_chain(
    previous: WiredPart,
    later: str,
    fitting: list[Candidate],
    outputs: list[ValueInfoProto],
    inputs: list[ValueInfoProto],
) -> LinkError:
    earlier = previous.name
    if not outputs or not inputs:
        return LinkError(f"Cannot chain {earlier} to {later}: {later} has no input left to feed.")
    every = _pairings(outputs, inputs)
    castable = _first_few((o, i) for o, i in every if differ_only_in_element(o.type, i.type))
    others = (pairing for pairing in _pairings(outputs, inputs) if pairing not in castable)
    candidates = fitting or _first_few(chain(castable, others))
    lines = [
        f"--wire {quote(f'{earlier}.{output.name}={later}.{input_.name}')}   "
        f"({types.describe(output.type)} to {types.describe(input_.type)})"
        for output, input_ in candidates[:_MOST_CANDIDATES]
    ]
    while len(lines) > 1 and sum(map(len, lines)) > _ROOM_FOR_CANDIDATES:
        lines.pop()
    if len(candidates) > len(lines):
        lines.append("and more")
    count = "many" if len(fitting) > _MOST_CANDIDATES else len(fitting)
    problem = f"{count} pairings fit" if fitting else "no pairing of types fits"
    advice = ""
    for output, input_ in () if fitting else candidates:
        target = End(later, input_.name)
        if mend := how_to_mend(previous, output.name, output.type, target, input_.type):
            advice = f" '{earlier}.{output.name}' comes near. {mend}"
            break
    return LinkError(
        f"Cannot chain {earlier} to {later}: no names match, and {problem}.{advice} Say which you "
        "mean with --wire on `onnxlink chain` or `onnxlink link`, with `wires` in a recipe, "
        "or with a Pipeline:" + "".join(f"\n  {printable(line)}" for line in lines)
    )
