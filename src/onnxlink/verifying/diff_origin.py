"""The origin that `diff` gives its second model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnxlink.graph import types
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import by_name
from onnxlink.origins.artifact import Artifact, Origin, Runner, Values
from onnxlink.origins.single import variant
from onnxlink.verifying.arrays import element_type_of
from onnxlink.verifying.inputs import required_inputs
from onnxlink.verifying.model_pair import ModelPair


@dataclass(frozen=True)
class Compared(Origin):
    """Lets `a` stand as the source of `b`."""

    models: ModelPair
    narrowed: Artifact  # `a`, with inputs that suit both

    def drawn_for(self, result: Artifact) -> Artifact:
        return self.narrowed

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        values = runner.run(self.models.a, "A", self.models.feeds_of_a(feeds))
        values = {n: value for n, value in values.items() if n not in self.models.unrelated_outputs}
        return self._for_b(values, by_name(result.graph.output))

    def trial(self, result: Artifact, runner: Runner, drawn: Values) -> tuple[Values, Values]:
        feeds = self._for_b(drawn, feedable_inputs(result.skeleton.proto))
        return _in_types_of(result, runner, feeds), self.replay(result, runner, "A", drawn)

    def _for_b(self, values: Values, names: Mapping[str, object]) -> Values:
        renamed = {self.models.renamed.get(name, name): value for name, value in values.items()}
        return {name: value for name, value in renamed.items() if name in names}


def narrowed_source(models: ModelPair) -> Artifact:
    """`a` as far as inputs are made up for it: with b's fixed sizes and b's further inputs."""
    skeleton = models.a.skeleton.copy()
    graph, others = skeleton.proto.graph, by_name(models.b.graph.input)
    sizes: dict[str, int] = {}
    for value in graph.input:
        other = others.pop(models.renamed.get(value.name, value.name), None)
        if other is not None and not types.shape_conflict(value.type, other.type):
            others_shape = types.shape_of(other.type) or ()
            for own, size in zip(types.dimensions(value.type), others_shape, strict=False):
                if isinstance(size, int):
                    sizes.setdefault(own.dim_param, size)
                    own.dim_value = size
    for dimension in (d for value in graph.input for d in types.dimensions(value.type)):
        if isinstance(types.size_of(dimension), str) and dimension.dim_param in sizes:
            dimension.dim_value = sizes[dimension.dim_param]
    graph.input.extend(value for value in required_inputs(models.b.graph) if value.name in others)
    return models.a if graph.input == models.a.graph.input else variant(models.a, skeleton)


def _in_types_of(model: Artifact, runner: Runner, feeds: Values) -> Values:
    """A tool may have changed the type of an input, as from float32 to float16."""
    declared = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    return {
        name: runner.cast(value, declared[name])
        if declared[name] and hasattr(value, "dtype") and element_type_of(value) != declared[name]
        else value
        for name, value in feeds.items()
    }
