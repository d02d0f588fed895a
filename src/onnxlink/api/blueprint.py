"""A pipeline said in strings, as the command line, recipes and `chain` say it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError

from onnx import TypeProto

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError
from onnxlink.api.builder import Builder
from onnxlink.api.model import Model, artifact_of
from onnxlink.api.spelling import split_at_equals, split_end
from onnxlink.check.ports import PORT_ADVICE
from onnxlink.graph import types
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import stable_order
from onnxlink.linking.chain import WireFinder
from onnxlink.linking.parts import End, Feed
from onnxlink.linking.wiring import Wiring, inputs_matching
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import has_open_ports
from onnxlink.storage.skeleton import Skeleton


def name_parts(parts: Sequence[tuple[str | None, Artifact]]) -> dict[str, Artifact]:
    """A part that has no name gets its file's, numbered if that repeats."""
    given = [name for name, _ in parts if name is not None]
    taken = set(given)
    if len(taken) < len(given):
        raise LinkError(f"Two parts are named {next(n for n in given if given.count(n) > 1)!r}.")
    named, numbers = {}, dict[str, int]()
    for name, artifact in parts:
        stem = artifact.name
        while name is None:
            numbers[stem] = numbers.get(stem, 0) + 1
            candidate = stem if numbers[stem] == 1 else f"{stem}_{numbers[stem]}"
            name = None if candidate in taken else candidate
        taken.add(name)
        named[name] = artifact
    return named


@dataclass
class Blueprint:
    parts: dict[str, Artifact]
    is_chain: bool = False
    wires: list[str] = field(default_factory=list)  # PART.OUT=PART.IN
    inputs: list[str] = field(default_factory=list)  # NAME=PART.IN
    share: list[str] = field(default_factory=list)
    casts: list[str] = field(default_factory=list)  # PART.IN
    each: list[str] = field(default_factory=list)  # the parts that run on every row
    share_dims: list[str] = field(default_factory=list)  # one size in all the parts
    input_order: list[str] = field(default_factory=list)  # these inputs come first

    def wired(self) -> Builder:
        if not self.parts:
            raise LinkError("There is nothing to link: give at least one model.")
        for name in patterns.select(self.each, self.parts, "part"):
            from onnxlink.api.control import for_each

            self.parts[name] = artifact_of(for_each(Model(self.parts[name])))
        self._read_strings()
        builder = Builder()
        builder.expected_inputs = self._expected_inputs()
        finder = WireFinder(builder.wiring, builder.notes)
        for name in self._in_order():
            bound = self._given(builder.wiring, name)
            if self.is_chain:
                bound |= self._found(finder, builder.wiring, name, bound)
            builder.add(name, self.parts[name], self._with_casts(name, bound))
        builder.arrange(self.share_dims, self.input_order)
        return builder

    def _read_strings(self) -> None:
        # By part: what feeds which of its inputs. Either side may be a pattern.
        self._feeds: dict[str, list[tuple[End, str]]] = {name: [] for name in self.parts}
        for text in self.wires:
            source, target = self._split(text, "PART.OUT=PART.IN")
            self._feeds[target.part or ""].append((self._end(source), target.name))
        for text in self.inputs:
            name, target = self._split(text, "NAME=PART.IN")
            self._feeds[target.part or ""].append((End(None, name), target.name))
        self._declared = {
            name: feedable_inputs(_with_ports(artifact, len(self._feeds[name])).proto)
            for name, artifact in self.parts.items()
        }
        self._cast = {
            End(end.part, name) for end in map(self._end, self.casts) for name in self._targets(end)
        }
        every_input = dict.fromkeys(name for inputs in self._declared.values() for name in inputs)
        self._shared = set(patterns.select(self.share, every_input, "input"))

    def _expected_inputs(self) -> dict[str, TypeProto]:
        """The types of the shared and the named inputs, from the parts that declare one."""
        expected: dict[str, TypeProto] = {}
        for part, declared in self._declared.items():
            named = {target: end.name for end, target in self._feeds[part] if end.part is None}
            for name, value in declared.items():
                is_input = name in named or name in self._shared
                if is_input and types.is_known(value.type) and End(part, name) not in self._cast:
                    expected.setdefault(named.get(name, name), value.type)
        return expected

    def _found(
        self, finder: WireFinder, wiring: Wiring, part: str, bound: dict[str, Feed]
    ) -> dict[str, Feed]:
        artifact = self.parts[part]
        if has_open_ports(artifact):
            previous = next(reversed(wiring.parts.values()), None)
            count = len(bound) + (0 if previous is None else len(previous.graph.output))
            skeleton = _with_ports(artifact, count, with_optional=False)
            return finder.find_by_position(part, skeleton, bound)
        casts = {name for name in self._declared[part] if End(part, name) in self._cast}
        return finder.find(part, artifact.skeleton, bound, casts)

    def _end(self, text: str) -> End:
        return split_end(text, self.parts)

    def _split(self, text: str, form: str) -> tuple[str, End]:
        if (sides := split_at_equals(text, self.parts)) is None:
            raise LinkError(f"{text!r} is not of the form {form}.")
        return sides[0], self._end(sides[1])

    def _targets(self, end: End) -> list[str]:
        part = end.part or ""
        return list(inputs_matching(end.name, part, self._declared[part]).values())

    def _in_order(self) -> list[str]:
        """The parts as given, with each moved behind those that feed it."""
        names = list(self.parts)
        positions = {name: position for position, name in enumerate(names)}
        needs = [
            [positions[end.part] for end, _ in self._feeds[name] if end.part] for name in names
        ]
        for position in range(1, len(names)) if self.is_chain else ():
            needs[position].append(position - 1)
        try:
            return [names[position] for position in stable_order(needs)]
        except CycleError as error:
            raise LinkError(
                f"The wires form a cycle: {' -> '.join(names[at] for at in error.args[1])}. "
                "To repeat a model, use a loop. To put a part inside another, use `onnxlink edit "
                "--insert`, or cut that one in two with `onnxlink split`."
            ) from None

    def _given(self, wiring: Wiring, part: str) -> dict[str, Feed]:
        """The feeds that the wires, inputs and shared names ask for."""
        declared = self._declared[part]
        bindings = [(target, Feed(source)) for source, target in self._feeds[part]]
        shared = {name: Feed(End(None, name)) for name in declared if name in self._shared}
        return shared | wiring.resolve(part, declared, bindings)

    def _with_casts(self, part: str, bound: dict[str, Feed]) -> dict[str, Feed]:
        cast = dict(bound)
        for name, declaration in self._declared[part].items():
            if End(part, name) not in self._cast:
                continue
            if name not in bound:
                raise LinkError(
                    f"Nothing is wired to '{part}.{name}', so there is nothing to cast. "
                    f"{PORT_ADVICE}"
                )
            if not declaration.type.HasField("tensor_type"):
                found = types.describe(declaration.type)
                raise LinkError(f"Cannot cast to '{part}.{name}': it is a {found}.")
            element = declaration.type.tensor_type.elem_type
            cast[name] = Feed(bound[name].source, (*bound[name].casts, element))
        return cast


def _with_ports(part: Artifact, count: int, *, with_optional: bool = True) -> Skeleton:
    """As `offering`, which a link of plain models must not import."""
    if not has_open_ports(part):
        return part.skeleton
    from onnxlink.glue.placing import offering

    return offering(part, count, with_optional=with_optional)
