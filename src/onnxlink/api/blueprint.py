"""A pipeline said in strings, as the command line, recipes and `chain` say it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import pairwise
from shlex import quote

from onnx import ValueInfoProto

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError
from onnxlink._text import printable
from onnxlink.api.model import Model, Source, artifact_of
from onnxlink.api.outputs import Outputs, split_at_equals, split_end
from onnxlink.api.pipeline import Pipeline
from onnxlink.api.values import Value
from onnxlink.graph import types
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import by_name, initializer_names
from onnxlink.linking.wires import End, differ_only_in_element, how_to_cast
from onnxlink.opsets.target import Opset
from onnxlink.origins.artifact import Artifact

_MOST_CANDIDATES = 6


def chain(
    *sources: Source,
    share: str | Iterable[str] = (),
    outputs: Outputs | None = None,
    opset: Opset | None = None,
    dedupe: bool = True,
    verify: bool = False,
) -> Model:
    """Link models in a row, each feeding the next.

    An output goes to the next model's input of the same name. Where no name matches, the one
    pairing whose types fit is taken. `share` names inputs that several models read as one.
    `outputs` lists `[NAME=]PART.VALUE`, where a part is named after its file or graph.
    """
    parts = name_parts([(None, artifact_of(source)) for source in sources])
    pipeline = Blueprint(parts, is_chain=True, share=patterns.as_list(share)).pipeline()
    return pipeline.build(outputs=outputs, opset=opset, dedupe=dedupe, verify=verify)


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

    def pipeline(self) -> Pipeline:
        if not self.parts:
            raise LinkError("There is nothing to link: give at least one model.")
        self._declared = {n: feedable_inputs(a.skeleton.proto) for n, a in self.parts.items()}
        self._cast = {
            End(end.part, name) for end in map(self._end, self.casts) for name in self._targets(end)
        }
        every_input = dict.fromkeys(name for inputs in self._declared.values() for name in inputs)
        self._shared = set(patterns.select(self.share, every_input, "input"))
        # By part: what feeds which of its inputs. Either side may be a pattern.
        self._feeds: dict[str, list[tuple[End, str]]] = {name: [] for name in self.parts}
        for text in self.wires:
            source, target = self._split(text, "PART.OUT=PART.IN")
            self._feeds[target.part or ""].append((self._end(source), target.name))
        for text in self.inputs:
            name, target = self._split(text, "NAME=PART.IN")
            self._feeds[target.part or ""].append((End(None, name), target.name))
        for earlier, later in pairwise(self.parts if self.is_chain else ()):
            self._feeds[later] += self._find_wires(earlier, later)
        pipeline = Pipeline()
        for name in self._in_order():
            pipeline._add(name, self.parts[name], self._bindings(pipeline, name))
        return pipeline

    def _end(self, text: str) -> End:
        return split_end(text, self.parts)

    def _split(self, text: str, form: str) -> tuple[str, End]:
        if (sides := split_at_equals(text, self.parts)) is None:
            raise LinkError(f"{text!r} is not of the form {form}.")
        return sides[0], self._end(sides[1])

    def _targets(self, end: End) -> list[str]:
        found = patterns.captures(end.name, self._declared[end.part or ""], f"input of {end.part}")
        return list(found.values())

    def _bound(self, part: str) -> set[str]:
        return {
            name for _, target in self._feeds[part] for name in self._targets(End(part, target))
        }

    def _in_order(self) -> list[str]:
        """The parts as given, with each moved behind those that feed it."""
        needs = {
            name: [end.part for end, _ in feeds if end.part] for name, feeds in self._feeds.items()
        }
        sorter = TopologicalSorter(needs)
        try:
            sorter.prepare()
        except CycleError as error:
            raise LinkError(
                f"The wires form a cycle: {' -> '.join(error.args[1])}. To repeat a model, use a "
                "loop."
            ) from None
        position = {name: index for index, name in enumerate(self.parts)}
        ready: list[tuple[int, str]] = []
        order = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heappush(ready, (position[name], name))
            order.append(heappop(ready)[1])
            sorter.done(order[-1])
        return order

    def _bindings(self, pipeline: Pipeline, part: str) -> list[tuple[str, Value]]:
        declared = self._declared[part]
        given = [
            (target, pipeline._parts[end.part][end.name] if end.part else pipeline.input(end.name))
            for end, target in self._feeds[part]
        ]
        bound = pipeline._resolve(part, declared, given)
        bound |= {
            name: pipeline.input(name)
            for name in declared
            if name in self._shared and name not in bound
        }
        for name, declaration in declared.items():
            if End(part, name) in self._cast:
                if name not in bound:
                    raise LinkError(
                        f"Nothing is wired to '{part}.{name}', so there is nothing to cast."
                    )
                bound[name] = bound[name].cast(declaration.type.tensor_type.elem_type)
        return list(bound.items())

    def _find_wires(self, earlier: str, later: str) -> list[tuple[End, str]]:
        outputs = by_name(self.parts[earlier].skeleton.proto.graph.output)
        taken = self._shared | self._bound(later)
        free = {name: value for name, value in self._declared[later].items() if name not in taken}
        if same := [name for name in free if name in outputs]:
            return [(End(earlier, name), name) for name in same]
        with_defaults = set(initializer_names(self.parts[later].skeleton.proto.graph))
        inputs = [value for name, value in free.items() if name not in with_defaults]
        pairings = [(output, input_) for output in outputs.values() for input_ in inputs]
        fitting = [(o, i) for o, i in pairings if self._fits(o, i, later)]
        if len(fitting) == 1:
            return [(End(earlier, fitting[0][0].name), fitting[0][1].name)]
        if not fitting and any(end.part == earlier for end, _ in self._feeds[later]):
            return []
        raise _cannot_chain(earlier, later, fitting, pairings)

    def _fits(self, output: ValueInfoProto, input_: ValueInfoProto, part: str) -> bool:
        if End(part, input_.name) in self._cast and differ_only_in_element(
            output.type, input_.type
        ):
            return True
        return types.conflict(output.type, input_.type) is None


Pairing = tuple[ValueInfoProto, ValueInfoProto]


def _cannot_chain(
    earlier: str, later: str, fitting: list[Pairing], every: list[Pairing]
) -> LinkError:
    if not every:
        return LinkError(f"Cannot chain {earlier} to {later}: {later} has no input left to feed.")
    castable = [(o, i) for o, i in every if differ_only_in_element(o.type, i.type)]
    candidates = fitting or castable + [pairing for pairing in every if pairing not in castable]
    lines = [
        f"--wire {quote(f'{earlier}.{output.name}={later}.{input_.name}')}   "
        f"({types.describe(output.type)} to {types.describe(input_.type)})"
        for output, input_ in candidates[:_MOST_CANDIDATES]
    ]
    lines += [f"and {len(candidates) - len(lines)} more"] * (len(candidates) > len(lines))
    problem = f"{len(fitting)} pairings fit" if fitting else "no pairing of types fits"
    advice = ""
    if castable and not fitting:
        target = castable[0][1]
        cast = how_to_cast(End(later, target.name), target.type)
        advice = f" The first differs only in its element type. {cast}"
    return LinkError(
        f"Cannot chain {earlier} to {later}: no names match, and {problem}.{advice} Say which you "
        f"mean with `onnxlink link --wire`, or a Pipeline:"
        + "".join(f"\n  {printable(line)}" for line in lines)
    )
