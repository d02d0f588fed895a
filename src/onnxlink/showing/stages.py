"""How the stages of a split fit together, and the recipe that says so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import tomli_w
from onnx import ModelProto, TypeProto

from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.types import symbolic_dimensions

RECIPE_HEADING = "# Written by `onnxlink split`. `onnxlink link` joins the stages again."


@dataclass(frozen=True)
class Crossing:
    value: str
    type: TypeProto
    source: str
    target: str


class Stages:
    """The stages of one source, by their names and in order."""

    def __init__(self, source: ModelProto, stages: Mapping[str, ModelProto]) -> None:
        self.names = list(stages)
        self.crossings: list[Crossing] = []
        self.inputs = feedable_inputs(source)
        self.outputs = {value.name: value for value in source.graph.output}
        self.readers: dict[str, list[str]] = {name: [] for name in self.inputs}
        self.makers: dict[str, str] = {}
        self._symbols: Counter[str] = Counter()  # in how many stages each is
        self._first_read: dict[str, None] = {}
        for stage, model in stages.items():
            self._symbols.update({d.dim_param for d in symbolic_dimensions(model.graph)})
            for name, value in feedable_inputs(model).items():
                if name in self.inputs:
                    self.readers[name].append(stage)
                    self._first_read.setdefault(name)
                else:
                    self.crossings.append(Crossing(name, value.type, self.makers[name], stage))
            self.makers.update((value.name, stage) for value in model.graph.output)

    def recipe(self) -> str:
        """TOML that links the stages into a model with the source's interface."""
        lists = {
            "share": [name for name, readers in self.readers.items() if len(readers) > 1],
            "share_dims": sorted(symbol for symbol, count in self._symbols.items() if count > 1),
            "input_order": [*self.inputs] if [*self.inputs] != [*self._first_read] else [],
            "wires": [f"{c.source}.{c.value}={c.target}.{c.value}" for c in self.crossings],
            "outputs": [f"{self.makers[name]}.{name}" for name in self.outputs],
        }
        recipe = {
            "format": 1,
            **{key: items for key, items in lists.items() if items},
            "parts": {name: file_name(name) for name in self.names},
        }
        return f"{RECIPE_HEADING}\n{tomli_w.dumps(recipe)}"


def file_name(stage: str) -> str:
    return f"{stage}.onnx"
