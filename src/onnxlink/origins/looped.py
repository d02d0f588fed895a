"""One part, run again and again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxlink._text import counted
from onnxlink.graph.walk import by_name
from onnxlink.linking.loop_plan import LoopPlan
from onnxlink.origins.artifact import Artifact, CannotRun, Origin, Runner, Values
from onnxlink.origins.values import empty_value, with_defaults
from onnxlink.showing.diagram import Diagram, typed

_MOST_STEPS = 1000  # of a loop without a count, which made-up inputs may never end


@dataclass(frozen=True)
class Looped(Origin):
    step: Artifact
    plan: LoopPlan

    kind = "loop"

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {"step": self.step}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        plan, state = self.plan, with_defaults(result, feeds)
        count = int(state.pop(plan.count)) if isinstance(plan.count, str) else plan.count
        inputs, outputs = by_name(self.step.graph.input), by_name(self.step.graph.output)
        for name, sizes in plan.empty.items():
            shape = [s if isinstance(s, int) else np.shape(state[s[0]])[s[1]] for s in sizes]
            state[name] = np.zeros(shape, empty_value(inputs[name].type).dtype)
        steps: list[Values] = []
        while count is None or len(steps) < count:
            if count is None and len(steps) == _MOST_STEPS:
                raise CannotRun(f"the loop does not end within {_MOST_STEPS} steps on these inputs")
            if plan.index is not None:
                rank = len(inputs[plan.index].type.tensor_type.shape.dim)
                state[plan.index] = np.full([1] * rank, len(steps), np.int64)
            results = self.step.replay(runner, self.step.name, state)
            state.update({target: results[source] for target, source in plan.carried.items()})
            steps.append({name: results[source] for name, source in plan.collected.items()})
            if plan.until is not None and np.all(results[plan.until]):
                break
        last = {source: state[target] for target, source in reversed(plan.carried.items())}
        for name, source in plan.collected.items():
            each = [step[name] for step in steps]
            if len({value.shape for value in each}) > 1:
                raise CannotRun(f"the steps' values of {source!r} differ in shape")
            last[name] = np.stack(each) if each else empty_value(outputs[source].type)
        return last

    def culprit(self, result: Artifact, runner: Runner, feeds: Values, output: str) -> str:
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
