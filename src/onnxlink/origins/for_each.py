"""One part, run on every row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxlink.origins.artifact import Artifact, CannotRun, Origin, Runner, Values
from onnxlink.showing.diagram import Diagram


@dataclass(frozen=True)
class Repeated(Origin):
    step: Artifact
    over: Sequence[str]

    kind = "for each row"

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        return {"step": self.step}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        counts = {len(feeds[name]) for name in self.over}
        if len(counts) > 1:
            raise CannotRun(f"the inputs of {label} differ in their number of rows")
        (count,) = counts
        # With no row, one of zeros still shows the other sizes.
        given = {n: feeds[n] if count else _one_row_like(feeds[n]) for n in self.over}
        runs = []
        for at in range(count or 1):
            row = {name: value[at : at + 1] for name, value in given.items()}
            runs.append(self.step.replay(runner, self.step.name, feeds | row))
        runner.stepped(result, f"the rows of {self.step.name!r}", count, carries=False)
        joined = {}
        for name in (value.name for value in result.graph.output):
            rows = [np.atleast_1d(run[name]) for run in runs]
            if len({row.shape[1:] for row in rows}) > 1:
                raise CannotRun(f"the rows' values of {name!r} differ in shape")
            joined[name] = np.concatenate(rows) if count else rows[0][:0]
        return joined

    def culprit(self, result: Artifact, feeds: Values, output: str) -> str:
        return f"the rows of {self.step.name!r}"

    def picture(self, result: Artifact) -> Diagram:
        diagram = Diagram()
        box = self.step.add_box(diagram, f"each row: {self.step.name}")
        special = {name: [(box, "row by row")] for name in self.over}
        result.add_ends(diagram, {box: self.step}, special)
        return diagram


def _one_row_like(value: np.ndarray) -> np.ndarray:
    return np.full((1, *value.shape[1:]), "" if value.dtype.kind in "OU" else 0, value.dtype)
