"""The `Runner` that origins replay themselves with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from onnxlink._errors import LinkError
from onnxlink.graph import types
from onnxlink.origins.artifact import Artifact, CannotRun, Origin, Runner, Values
from onnxlink.origins.single import Given
from onnxlink.storage.skeleton import Skeleton
from onnxlink.verifying import arrays
from onnxlink.verifying.coverage import Coverage, Fork
from onnxlink.verifying.free_dimensions import Sizing
from onnxlink.verifying.inputs import Generator, Style
from onnxlink.verifying.runtime import Runtime
from onnxlink.verifying.tracing import Tracer

# The opset and IR version from which Cast has a type.
_LATE_TYPES = {"float4e2m1": (23, 11), "float8e8m0": (24, 12), "int2": (25, 13), "uint2": (25, 13)}
_MOST_TRACES = 8  # of one model in one replay, since a loop runs its step many times


@dataclass
class Replay:
    """What the sources make of one set of inputs."""

    feeds: Values = field(default_factory=dict)  # for the result
    values: Values = field(default_factory=dict)  # its outputs, then its wires
    outputs: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # of the wires, in the order of the parts
    coverage: Coverage = field(default_factory=Coverage)


class Replayer(Runner):
    def __init__(self, result: Artifact, origin: Origin, runtime: Runtime) -> None:
        self._result, self._origin, self._runtime = result, origin, runtime
        self._current, self._optimized = Replay(), False
        self._traces: Counter[Artifact] | None = None
        self._tracers: dict[Artifact, Tracer | None] = {}
        self._casts: dict[tuple[int, int], Artifact] = {}
        self.tapped: dict[Artifact, tuple[str, Values]] = {}  # results that had to run themselves

    def replay(self, drawn: Values, *, optimized: bool = False, traced: bool = False) -> Replay:
        self._current = replay = Replay()
        self._optimized, self._traces = optimized, Counter() if traced else None
        try:
            replay.feeds, wanted = self._origin.trial(self._result, self, drawn)
        finally:
            self._current, self._optimized, self._traces = Replay(), False, None
        replay.outputs, replay.values = list(wanted), wanted | replay.values | wanted
        return replay

    def run(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str] = ()) -> Values:
        values = self._runtime.run(model, label, feeds, inner, optimized=self._optimized)
        if self._traces is not None and self._traces[model] < _MOST_TRACES:
            self._traces[model] += 1
            self._trace(model, label, feeds)
        return values

    def tap(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str]) -> Values:
        values = self.run(model, label, feeds, inner)
        if not model.origin.sources:
            return values
        self.tapped.setdefault(model, (label, feeds))
        return values | model.replay(self, label, feeds)

    def complete(self, graph: GraphProto, given: Values) -> Values:
        style = Style(omits_empty=True, caution=2)
        return Generator(style, Sizing(), {}, {}).complete(graph, given)

    def cast(self, value: Any, element_type: int) -> Any:
        key = arrays.element_type_of(np.asarray(value)), element_type
        if key not in self._casts:
            self._casts[key] = _cast_model(*key)
        return self._runtime.run(self._casts[key], "a cast", {"x": value})["y"]

    def expect(self, result: Artifact, name: str, value: Any, place: str) -> None:
        if result is self._result:
            self._current.values.setdefault(name, value)
            self._current.places.setdefault(name, place)

    def choose(self, result: Artifact, condition: str, branches: Sequence[str], at: int) -> int:
        at ^= condition in self._runtime.forcing.switches
        fork = Fork(
            f"the switch on {condition!r}", branches, condition=condition, taken={branches[at]}
        )
        self._current.coverage.note(result, fork)
        return at

    def stepped(self, result: Artifact, title: str, steps: int, *, carries: bool) -> None:
        self._current.coverage.note(result, Fork(title, carries=carries, steps={steps}))

    def stop_tracing(self) -> None:
        for tracer in filter(None, self._tracers.values()):
            self._runtime.release(tracer.model)

    def _trace(self, model: Artifact, label: str, feeds: Values) -> None:
        with suppress(CannotRun, LinkError):  # the model itself ran, and that is what counts
            if model not in self._tracers:
                self._tracers[model] = None
                if (tracer := Tracer.of(model)) is not None:
                    self._runtime.load(tracer.model, label)
                    self._tracers[model] = tracer
            if (tracer := self._tracers[model]) is not None:
                counts = self._runtime.run(tracer.model, label, feeds)[tracer.output]
                for number, fork in enumerate(tracer.forks(counts, label)):
                    self._current.coverage.note((model, number), fork)


def _cast_model(source: int, target: int) -> Artifact:
    needs = [_LATE_TYPES.get(types.element_name(each), (21, 10)) for each in (source, target)]
    opset, ir_version = max(needs)
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], ["y"], to=target)],
        "cast",
        [helper.make_tensor_value_info("x", source, None)],
        [helper.make_tensor_value_info("y", target, None)],
    )
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=ir_version)
    return Artifact(Skeleton(model), Given(model), "cast")
