"""A model after `edit`: its source on the bound values, and each inserted part on its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from onnx import GraphProto, TypeProto

from onnxlink.graph import types
from onnxlink.graph.edit import remove_inputs, remove_where
from onnxlink.graph.imports import feedable_inputs, require_ir_version
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import by_name
from onnxlink.origins.artifact import Artifact, Origin, Runner, Values
from onnxlink.origins.single import variant
from onnxlink.passes.edit.bind import Weights
from onnxlink.passes.edit.insert import ports
from onnxlink.passes.redeclare import withdraw_downstream
from onnxlink.showing.diagram import Diagram


@dataclass(frozen=True)
class Edited(Origin):
    source: Artifact
    bound: Values  # the arrays of inputs and weights
    inserted: Mapping[str, Artifact]  # by value, in topological order
    renamed: Mapping[str, str]
    resized: Collection[tuple[str, int]] = ()  # the axes of inputs whose fixed size has changed

    @property
    def sources(self) -> Mapping[str | None, Artifact]:
        names = Names()
        parts = dict.fromkeys(self.inserted.values())
        return {None: self.source, **{names.fresh(part.name): part for part in parts}}

    def replay(self, result: Artifact, runner: Runner, label: str, feeds: Values) -> Values:
        old_names = {new: old for old, new in self.renamed.items()}
        given = {old_names.get(name, name): value for name, value in feeds.items()} | self.bound
        if self.inserted or self._bound_weights or self.resized:
            outputs = self._replay_in_pieces(runner, label, given)
        else:
            outputs = self.source.replay(runner, label, given)
        return {self.renamed.get(name, name): value for name, value in outputs.items()}

    def picture(self, result: Artifact) -> Diagram:
        diagram = Diagram()
        box = self.source.add_box(diagram, result.name)
        result.add_ends(diagram, {box: result}, {})
        for value, part in self.inserted.items():
            other = part.add_box(diagram, part.name)
            diagram.arrow(box, other, value)
            diagram.arrow(other, box, _ports(part)[1])
        return diagram

    def _replay_in_pieces(self, runner: Runner, label: str, given: Values) -> Values:
        def run(piece: Artifact) -> Values:
            inputs = {value.name for value in piece.graph.input}
            return runner.run(piece, label, {n: v for n, v in given.items() if n in inputs})

        for value, part in self.inserted.items():
            port, output = _ports(part)
            before = run(self._heads[value])[value]
            given[self._stand_ins[value]] = part.replay(runner, part.name, {port: before})[output]
        outputs = run(self._opened)
        return {
            value.name: outputs[self._stand_ins.get(value.name, value.name)]
            for value in self.source.graph.output
        }

    @cached_property
    def _bound_weights(self) -> list[str]:
        inputs = feedable_inputs(self.source.skeleton.proto)
        return [name for name in self.bound if name not in inputs]

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        """The input that stands for the output of each inserted part."""
        names = Names.of_values(self.source.graph)
        return {value: names.fresh(f"{value}_after") for value in self.inserted}

    @cached_property
    def _opened(self) -> Artifact:
        """The source, with free resized axes, and inputs for bound weights and what parts give."""
        skeleton = self.source.skeleton.copy()
        model, graph = skeleton.proto, skeleton.proto.graph
        require_ir_version(model)
        _make_inputs(graph, self._bound_weights)
        Index(graph).replace_values(self._stand_ins)
        for value, part in self.inserted.items():
            unsized = types.covering(part.graph.output[0].type, TypeProto())
            graph.input.add(name=self._stand_ins[value], type=unsized)
        changed = [*self._bound_weights, *self._stand_ins.values()]
        for name, axis in self.resized:
            types.set_size(types.dimensions(by_name(graph.input)[name].type)[axis], None)
            changed.append(name)
        stale = withdraw_downstream(model, changed, ranks_too=True)
        remove_where(graph.value_info, lambda value: value.name in stale or value.name in changed)
        for declared in graph.output:
            declared.name = self._stand_ins.get(declared.name, declared.name)
            declared.ClearField("type")
        return variant(self.source, skeleton)

    @cached_property
    def _heads(self) -> dict[str, Artifact]:
        """For each value that a part reads, as much of the opened source as computes it."""
        heads = {}
        for value in self.inserted:
            skeleton = self._opened.skeleton.copy()
            graph = skeleton.proto.graph
            cut_off = [output.name for output in graph.output]
            del graph.output[:]
            graph.output.add(name=value)
            index = Index(graph)
            index.remove_dead(cut_off)
            remove_inputs(graph, {name for name in index.inputs if not index.is_read(name)})
            heads[value] = variant(self.source, skeleton)
        return heads


def _ports(part: Artifact) -> tuple[str, str]:
    return ports(part.name, part.graph)


def _make_inputs(graph: GraphProto, names: list[str]) -> None:
    weights = Weights(graph)
    holders: dict[int, tuple[GraphProto, set[str]]] = {}
    for name in names:
        graph.input.add(name=name, type=weights.type_of(name))
        holder, _ = weights.places[name][0]
        holders.setdefault(id(holder), (holder, set()))[1].add(name)
    for holder, held in holders.values():
        Index(holder).remove_values(held)
