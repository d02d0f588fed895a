"""A model with other ports: its source on each row, or with each value converted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from onnxlink.origins.artifact import Artifact, CannotRun, Runner, Values
from onnxlink.origins.single import Derived
from onnxlink.passes.edit.casts import may_wrap
from onnxlink.passes.edit.ports import Port


@dataclass(frozen=True)
class Rebatched(Derived):
    old_size: int
    inputs: Mapping[str, int]  # each with its batch axis
    outputs: Mapping[str, int]

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        """A source with a larger batch gets copies of the row."""
        counts = {feeds[name].shape[axis] for name, axis in self.inputs.items()}
        if len(counts) > 1 or not (count := min(counts)):
            raise CannotRun(f"the inputs of {label} differ in their number of rows, or have none")
        runs = []
        for row in range(count):
            picked = [row] * self.old_size
            given = {n: np.take(feeds[n], picked, axis) for n, axis in self.inputs.items()}
            runs.append(self.source.replay(runner, label, feeds | given))
        outputs = dict(runs[0])
        for name, axis in self.outputs.items():
            rows = [np.split(run[name], self.old_size, axis)[0] for run in runs]
            outputs[name] = np.concatenate(rows, axis)
        return outputs


@dataclass(frozen=True)
class Ported(Derived):
    ports: Mapping[str, Port]

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        given = dict(feeds)
        for name in self.ports.keys() & feeds.keys():
            port = self.ports[name]
            value = np.transpose(feeds[name], port.old_order) if port.order else feeds[name]
            given[name] = _cast(runner, name, value, port.element, port.old_element)
        outputs = self.source.replay(runner, label, given)
        for name in self.ports.keys() & outputs.keys():
            port = self.ports[name]
            value = _cast(runner, name, outputs[name], port.old_element, port.element)
            outputs[name] = np.transpose(value, port.order) if port.order else value
        return outputs

    def readers(self, name: str) -> list[tuple[Artifact, str]]:
        """What the source expects of an axis would be taken for another's."""
        return [] if name in self.ports and self.ports[name].order else super().readers(name)


def _cast(runner: Runner, name: str, value: Any, source: int, target: int) -> Any:
    if may_wrap(source, target):
        limits, wide = np.iinfo(helper.tensor_dtype_to_np_dtype(target)), value.astype(np.float64)
        if not ((wide > limits.min - 1.0) & (wide < limits.max + 1.0)).all():
            raise CannotRun(f"the values of {name!r} do not fit {limits.dtype}")
    return value.copy(order="C") if source == target else runner.cast(value.copy(order="C"), target)
