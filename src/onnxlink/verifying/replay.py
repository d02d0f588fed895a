"""Computing what a result should give, by running its sources one at a time as they were wired."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TypeProto, helper, numpy_helper

from onnxlink.linking.origin import Artifact, Looped, Switched, Transformed, Wired
from onnxlink.linking.wiring import End, Feed
from onnxlink.verifying.inputs import STYLES, Generator
from onnxlink.verifying.runtime import CannotRun, Runtime, Values

_MOST_STEPS = 1000  # of a loop without a count, which made-up inputs may never end


class Replay:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def outputs(
        self, model: Artifact, label: str, feeds: Values, inner: Sequence[str] = ()
    ) -> Values:
        origin = model.origin
        if inner:
            return self._runtime.run(model, label, feeds, inner)
        if isinstance(origin, Transformed):
            return self.outputs(origin.source, label, feeds)
        if isinstance(origin, Wired):
            values = self.parts(origin, feeds)
            return {name: _cast(values[feed.source], feed) for name, feed in origin.outputs.items()}
        if isinstance(origin, Switched):
            return self._switch(model, origin, feeds)
        if isinstance(origin, Looped):
            return self._loop(origin, _with_defaults(model, feeds))
        return self._runtime.run(model, label, feeds)

    def parts(self, origin: Wired, feeds: Values) -> dict[End, Any]:
        """The outputs of all the parts that the result uses."""
        values = {End(None, name): value for name, value in feeds.items()}
        used = {end.part for end in origin.names}
        for part in (part for part in origin.parts if part.name in used):
            given = {
                n: _cast(values[f.source], f) for n, f in part.feeds.items() if f.source in values
            }
            # The whole source runs, so it still needs the inputs that a cut took from the result.
            graph = part.artifact.skeleton.proto.graph
            optional = {tensor.name for tensor in graph.initializer} - given.keys()
            given = Generator(STYLES[0], {}).complete(graph, given)
            given = {name: value for name, value in given.items() if name not in optional}
            results = self.outputs(part.artifact, part.name, given, list(part.taps))
            values.update((End(part.name, name), value) for name, value in results.items())
        return values

    def _switch(self, model: Artifact, origin: Switched, feeds: Values) -> Values:
        name, branch = list(origin.branches.items())[not feeds[origin.condition]]
        feeds = _with_defaults(model, feeds)
        wanted = [value.name for value in branch.skeleton.proto.graph.input]
        results = self.outputs(branch, name, {n: feeds[n] for n in wanted if n in feeds})
        nothing = {
            value.name: empty_value(value.type) for value in model.skeleton.proto.graph.output
        }
        return nothing | results

    def _loop(self, origin: Looped, feeds: Values) -> Values:
        plan, state = origin.plan, dict(feeds)
        count = int(state.pop(plan.count)) if isinstance(plan.count, str) else plan.count
        declared = {value.name: value.type for value in origin.step.skeleton.proto.graph.input}
        steps: list[Values] = []
        while count is None or len(steps) < count:
            if count is None and len(steps) == _MOST_STEPS:
                raise CannotRun(f"the loop does not end within {_MOST_STEPS} steps on these inputs")
            if plan.index is not None:
                rank = len(declared[plan.index].tensor_type.shape.dim)
                state[plan.index] = np.full([1] * rank, len(steps), np.int64)
            results = self.outputs(origin.step, origin.step.name, state)
            state.update({target: results[source] for target, source in plan.carried.items()})
            steps.append({name: results[source] for name, source in plan.collected.items()})
            if plan.until is not None and np.all(results[plan.until]):
                break
        last = {source: state[target] for target, source in reversed(plan.carried.items())}
        outputs = {value.name: value.type for value in origin.step.skeleton.proto.graph.output}
        for name, source in plan.collected.items():
            try:
                last[name] = (
                    np.stack([s[name] for s in steps]) if steps else empty_value(outputs[source])
                )
            except ValueError:
                raise CannotRun(f"the steps' values of {source!r} differ in shape") from None
        return last


def empty_value(type_: TypeProto) -> Any:
    if not type_.HasField("tensor_type"):
        return [] if type_.HasField("sequence_type") else None
    sizes = [dimension.dim_value for dimension in type_.tensor_type.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type)
    return np.zeros(sizes if 0 in sizes else [0, *sizes[1:]], dtype)


def _with_defaults(model: Artifact, feeds: Values) -> Values:
    graph, skeleton = model.skeleton.proto.graph, model.skeleton
    unfed = {value.name for value in graph.input} - feeds.keys()
    defaults = [skeleton.loaded(tensor) for tensor in graph.initializer if tensor.name in unfed]
    return feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in defaults if tensor}


def _cast(value: Any, feed: Feed) -> Any:
    for element_type in feed.casts:
        value = value.astype(helper.tensor_dtype_to_np_dtype(element_type))
    return value
