"""One part, run again and again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from onnxlink._text import counted, readable_size
from onnxlink.graph import types
from onnxlink.graph.walk import by_name
from onnxlink.linking.control.loop_plan import LoopPlan
from onnxlink.origins.artifact import Artifact, CannotRun, Endless, Origin, Runner, Values
from onnxlink.origins.replaying import empty_value, size_in_bytes, with_defaults
from onnxlink.showing.diagram import Diagram, typed

_MOST_COUNTED_STEPS = 10_000
_MOST_OPEN_STEPS = 1000  # of a loop that only `until` ends, which made-up inputs may never do
_MOST_BYTES = 5 * 10**8


@dataclass(frozen=True)
class Looped(Origin):
    step: Artifact
    plan: LoopPlan

    kind = "loop"

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {"step": self.step}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        plan, state = self.plan, dict(feeds)
        count = int(state.pop(plan.count)) if isinstance(plan.count, str) else plan.count
        state |= self._empty_starts(state)
        steps = self._run_steps(runner, state, count)
        can_repeat = not isinstance(plan.count, int) or plan.count > 1
        title = f"the loop over {self.step.name!r}"
        runner.stepped(result, title, len(steps), carries=bool(plan.carried) and can_repeat)
        if not steps:
            state = with_defaults(self.step, state)
        outputs = by_name(self.step.graph.output)
        last = {source: state[target] for target, source in reversed(plan.carried.items())}
        for name, source in plan.collected.items():
            each = [step[name] for step in steps]
            if len({value.shape for value in each}) > 1:
                raise CannotRun(f"the steps' values of {source!r} differ in shape")
            last[name] = np.stack(each) if each else _no_rows(outputs[source].type)
        return last

    def _empty_starts(self, feeds: Values) -> Values:
        if not self.plan.empty:
            return {}
        inputs, feeds = by_name(self.step.graph.input), with_defaults(self.step, feeds)
        starts = {}
        for name, sizes in self.plan.empty.items():
            shape = [s if isinstance(s, int) else np.shape(feeds[s[0]])[s[1]] for s in sizes]
            starts[name] = np.zeros(shape, empty_value(inputs[name].type).dtype)
        return starts

    def _run_steps(self, runner: Runner, state: Values, count: int | None) -> list[Values]:
        """Advance `state`. Returns what each step adds to the collected outputs."""
        plan, inputs = self.plan, by_name(self.step.graph.input)
        is_open = count is None or count > _MOST_COUNTED_STEPS
        if is_open and plan.until is None:
            raise Endless(f"the loop takes {count:,} steps, too many to replay")
        steps: list[Values] = []
        collected_bytes = 0
        while count is None or len(steps) < count:
            if is_open and len(steps) == _MOST_OPEN_STEPS:
                raise Endless(f"the loop does not end within {len(steps):,} steps on these inputs")
            if plan.index is not None:
                rank = len(inputs[plan.index].type.tensor_type.shape.dim)
                state[plan.index] = np.full([1] * rank, len(steps), np.int64)
            results = self.step.replay(runner, self.step.name, state)
            state.update({target: results[source] for target, source in plan.carried.items()})
            steps.append({name: results[source] for name, source in plan.collected.items()})
            collected_bytes += size_in_bytes(steps[-1])
            if collected_bytes + size_in_bytes(state) > _MOST_BYTES:
                raise Endless(f"the loop's values outgrow {readable_size(_MOST_BYTES)}")
            if plan.until is not None and np.all(results[plan.until]):
                break
        return steps

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        return f"the loop over {self.step.name!r}"

    def picture(self, result: Artifact) -> Diagram:
        plan, diagram = self.plan, Diagram()
        limits = [counted(plan.count, "step")] if isinstance(plan.count, int) else []
        limits += [f"until {plan.until}"] if plan.until else []
        box = self.step.add_box(diagram, f"each step: {self.step.name}", *limits)
        made = by_name(self.step.graph.output)
        carries = [typed(f"{s} → {target}", made[s].type) for target, s in plan.carried.items()]
        diagram.arrow(box, box, *carries)
        labels = dict.fromkeys(plan.carried, "first value")
        labels |= dict.fromkeys(plan.carried.values(), "last value")
        labels |= {name: f"{source}, stacked" for name, source in plan.collected.items()}
        labels |= {plan.count: "most steps"} if isinstance(plan.count, str) else {}
        special = {name: [(box, label)] for name, label in labels.items()}
        result.add_ends(diagram, {box: self.step}, special)
        return diagram


def _no_rows(row: TypeProto) -> Any:
    """What no steps collect."""
    sizes = [size if isinstance(size, int) else 0 for size in types.shape_of(row) or ()]
    return empty_value(helper.make_tensor_type_proto(row.tensor_type.elem_type, [0, *sizes]))
