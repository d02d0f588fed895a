"""Making models out of some nodes of another one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from onnx import GraphProto, TypeProto, ValueInfoProto

from onnxlink._errors import LinkError
from onnxlink.analysis.regions import Regions
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import (
    all_nodes,
    by_name,
    defined_names,
    describe_node,
    graphs_inside,
    tensors,
)
from onnxlink.infer.declared import is_refuted
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import stub_key

Key = TypeVar("Key")
Item = TypeVar("Item")

_CONTENTS = "node input output initializer sparse_initializer value_info quantization_annotation"


class Extractor:
    """A sorted copy of a model. Each piece of it costs time by its own size."""

    def __init__(self, source: Skeleton) -> None:
        self.regions = Regions.of_main_graph(source)
        context = self.regions.facts.context
        self.skeleton, self.index, self._calls = context.skeleton, self.regions.index, context.calls
        model, graph = self.skeleton.proto, self.index.graph
        self.inputs, self.outputs = by_name(graph.input[:]), by_name(graph.output[:])
        self._numbered_inputs = _numbered(self.inputs.items())
        self._described = _numbered((value.name, value) for value in graph.value_info[:])
        self._dense = _numbered((tensor.name, tensor) for tensor in graph.initializer[:])
        self._sparse = _numbered((s.values.name, s) for s in graph.sparse_initializer[:])
        self._notes = _numbered((note.tensor_name, note) for note in graph.quantization_annotation)
        self._functions = _numbered(self._calls.functions.items())
        shell = copy_of(model)
        shell.ClearField("functions")
        require_no_training_info(shell, "a piece of the model")
        for field in _CONTENTS.split():
            shell.graph.ClearField(field)
        self._shell = shell

    def in_input_order(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that are inputs of the model."""
        return [value.name for value in _picked(self._numbered_inputs, set(names))]

    def extract(
        self,
        positions: Iterable[int],
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        unstored: Collection[str] = (),
    ) -> Skeleton:
        """The nodes as a model, with the weights and functions that they need.

        `unstored` are initializers that the model is to take as plain inputs.
        """
        index, model = self.index, copy_of(self._shell)
        graph, positions = model.graph, sorted(positions)
        graph.node.extend(index.nodes[at] for at in positions)
        graph.input.extend(self.inputs.get(name) or self.declaration(name) for name in inputs)
        graph.output.extend(map(self._output_declaration, outputs))
        made = {name for at in positions for name in index.nodes[at].output[:] if name}
        used = made.union(inputs, outputs, *(index.reads[at] for at in positions))
        self._add_annotations(graph, used)
        stored = used.difference(unstored)
        graph.initializer.extend(_picked(self._dense, stored))
        graph.sparse_initializer.extend(_picked(self._sparse, stored))
        described = _picked(self._described, used.difference(inputs, outputs))
        graph.value_info.extend(value for value in described if not self._is_stale(value))
        _keep_names_apart(graph, {name for name in inputs if name not in self.inputs}, made)
        if self._functions:
            called = self._calls.reachable(map(callee_id, all_nodes(graph)))
            model.functions.extend(_picked(self._functions, called))
        keys = filter(None, map(stub_key, tensors(model)))
        weights = {key: self.skeleton.weights[key] for key in keys}
        return replace(self.skeleton, proto=model, weights=weights, files=self.skeleton.files[:])

    def declaration(self, name: str) -> ValueInfoProto:
        """A value as an input or output. Its type comes from the facts.

        Where those leave a size open, it keeps the symbol that the source gives it, but no number.
        """
        own = self.outputs.get(name) or self._described.get(name, (0, None))[1]
        value = ValueInfoProto(name=name) if own is None else copy_of(own)
        declared = () if self._is_stale(value) else types.shape_of(value.type) or ()
        value.type.CopyFrom(self._type_of(name))
        for dimension, size in zip(types.dimensions(value.type), declared, strict=False):
            if types.size_of(dimension) is None and isinstance(size, str):
                types.set_size(dimension, size)
        return value

    def _output_declaration(self, name: str) -> ValueInfoProto:
        own = self.outputs.get(name) or self.inputs.get(name)
        return self.declaration(name) if own is None or self._is_stale(own) else own

    def _type_of(self, name: str) -> TypeProto:
        if (type_ := self.regions.facts.type_of(name)) is None:
            node = self.index.producer(name)
            maker = "" if node is None else f", from {describe_node(node)},"
            raise LinkError(
                f"The type of {name!r}{maker} is not declared and cannot be inferred. Cut "
                "elsewhere, or add a value_info for it to the model."
            )
        return type_

    def _is_stale(self, value: ValueInfoProto) -> bool:
        """A runtime overrules such a declaration in the source, but may believe it in a piece."""
        known = self.regions.facts.type_of(value.name)
        if known is not None and types.kind_conflict(value.type, known):
            return True
        return is_refuted(types.shape_of(value.type), self.regions.facts.shape_of(value.name))

    def _add_annotations(self, graph: GraphProto, used: set[str]) -> None:
        """Add those of the used values, and use the initializers that they name."""
        for note in _picked(self._notes, used):
            names = {parameter.value for parameter in note.quant_parameter_tensor_names}
            if all(name in used or name in self._dense for name in names):
                graph.quantization_annotation.append(note)
                used |= names


def _keep_names_apart(graph: GraphProto, new_inputs: set[str], made: set[str]) -> None:
    """A value that has become an input is visible everywhere, so nothing else may define it."""
    inner = {name for each in graphs_inside(graph.node) for name in defined_names(each)}
    hidden = inner & new_inputs
    if not hidden and made.isdisjoint(new_inputs):
        return
    names = Names.of_values(graph)
    for node in graph.node:  # one that stays for the sake of another of its outputs
        node.output[:] = [names.fresh(n) if n in new_inputs else n for n in node.output[:]]
    rename(graph, {}, local=lambda g: {n: names.fresh(n) for n in defined_names(g) if n in hidden})


def _numbered(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, tuple[int, Item]]:
    return {key: (number, item) for number, (key, item) in enumerate(pairs)}


def _picked(items: dict[Key, tuple[int, Item]], keys: Iterable[Key]) -> list[Item]:
    """The items of these keys, in the order that they have in the source."""
    return [item for _, item in sorted(items[key] for key in keys if key in items)]
