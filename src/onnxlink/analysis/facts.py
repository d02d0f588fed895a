"""What is known of the values in one graph: types and constants, worked out only when asked.

Answers come from the facts, which are the model's input types and its weights. What the file
declares of other values counts only as `claims` describes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from onnxlink._stack import lazy
from onnxlink.analysis import folding, inference
from onnxlink.analysis.surroundings import Array, NoSurroundings, Surroundings
from onnxlink.analysis.ties import Ties
from onnxlink.graph import schemas, types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.edit import copy_of, remove_initializers
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    Versions,
    versions_of,
)
from onnxlink.graph.index import Index
from onnxlink.graph.walk import defined_names, subgraphs
from onnxlink.storage.skeleton import Skeleton

_MOST_SHAPE_VALUES = 64
_DEEPEST_FOLD = 40


@dataclass
class Context:
    """The model that a graph is part of."""

    skeleton: Skeleton
    calls: CallGraph

    @classmethod
    def of(cls, skeleton: Skeleton) -> Context:
        return cls(skeleton, CallGraph(skeleton.proto))

    def main_facts(self, input_types: Mapping[str, TypeProto] | None = None) -> Facts:
        """`input_types` replace the declared types of some inputs."""
        model = self.skeleton.proto
        given = input_types or {}
        inputs = [given.get(value.name, value.type) for value in model.graph.input[:]]
        return Facts(model.graph, versions_of(model), self, NoSurroundings(), passed=lambda: inputs)


def value_types(
    skeleton: Skeleton, input_types: Mapping[str, TypeProto] | None = None
) -> dict[str, TypeProto]:
    """The type of every value of the main graph that has one, optionally for other input types.

    To ask for a few values only, use `Context.of(skeleton).main_facts(input_types)`.
    """
    facts = Context.of(skeleton).main_facts(input_types)
    found = {name: facts.shaped_type_of(name) for name in defined_names(facts.graph)}
    return {name: type_ for name, type_ in found.items() if type_ is not None}


class Facts:
    """The facts of one graph, which must not change while it is being asked about."""

    def __init__(
        self,
        graph: GraphProto,
        versions: Versions,
        context: Context,
        outer: Surroundings,
        *,
        stands_for: Collection[str] = (),
        passed: Callable[[], list[TypeProto]] = list,
    ) -> None:
        """`stands_for` names values of the outer graph that this one computes in a new way.

        `passed` gives the types that the graph's inputs really get, as far as they are known.
        """
        self.graph, self.versions, self.context, self.outer = graph, versions, context, outer
        self.index = Index(graph)
        self._stands_for = stands_for
        self._passed = passed
        self._added: dict[str, Array] = {}
        self._constants: dict[str, Array | None] = {}
        self._fold_depth = 0

    def inner(self, node: NodeProto, position: int) -> Facts:
        """The facts of `subgraphs(node)[position]`."""

        def passed() -> list[TypeProto]:
            return self.inference.final.subgraph_inputs(node, position)

        return Facts(subgraphs(node)[position], self.versions, self.context, self, passed=passed)

    def add_constant(self, name: str, value: Array) -> None:
        self._added[name] = value

    def defines(self, name: str) -> bool:
        return name in self._added or name in self.index.defined

    def is_read(self, name: str) -> bool:
        if name in self._stands_for and isinstance(self.outer, Facts):
            return self.outer.is_read(name)
        return self.index.is_read(name)

    def type_of(self, name: str) -> TypeProto | None:
        return self._untied_type(name) or self._tied_type(name)

    def shaped_type_of(self, name: str) -> TypeProto | None:
        if not self._makes(name):
            return self.outer.shaped_type_of(name) or self._tied_type(name)
        if (stated := self._stated_type(name)) is not None:
            return stated
        first = self.inference.first.type_of(name)
        if first is not None and types.shape_of(first) is not None:
            return first
        return self.inference.final.type_of(name) or self._tied_type(name)

    def shape_of(self, name: str) -> types.Shape | None:
        type_ = self.shaped_type_of(name)
        return None if type_ is None else types.shape_of(type_)

    def element_type(self, name: str) -> int:
        """Zero if it is not known."""
        is_computed = name in self.index.producers and name not in self._stands_for
        if is_computed and (element := self.inference.first.element_type(name)):
            return element
        known = self._untied_type(name)
        return self._ties.element_type(name) if known is None else known.tensor_type.elem_type

    def constant(self, name: str) -> Array | None:
        if not self.defines(name):
            return self.outer.constant(name)
        if name not in self._constants:
            if self._fold_depth > _DEEPEST_FOLD:
                return None
            value = self._stored(name)
            if value is None and (node := self.index.producer(name)) is not None:
                self._fold_depth += 1
                try:
                    value = folding.fold(node, self)
                finally:
                    self._fold_depth -= 1
            self._constants[name] = value
        return self._constants[name]

    def shape_values(self, name: str) -> Array | None:
        if not self.defines(name):
            return self.outer.shape_values(name)
        tensor = self._initializers.get(name)
        if tensor is not None and (tensor.data_type != TensorProto.INT64 or len(tensor.dims) > 1):
            return None
        value = self._stored(name)
        fits = value is not None and value.dtype == "int64" and value.size <= _MOST_SHAPE_VALUES
        return value if fits else None

    def attribute(self, name: str) -> AttributeProto | None:
        return self.outer.attribute(name)

    def is_given(self, name: str) -> bool:
        return bool(name) and (self.defines(name) or self.outer.is_given(name))

    def resolved(self, attribute: AttributeProto) -> AttributeProto | None:
        return self.attribute(attribute.ref_attr_name) if attribute.ref_attr_name else attribute

    def array_of(self, tensor: TensorProto) -> Array | None:
        return self.context.skeleton.array_of(tensor)

    def type_fault(self) -> str | None:
        return inference.type_fault(self._as_model())

    @lazy
    def inference(self) -> inference.Inference:
        return inference.Inference(self._as_model())

    @lazy
    def types_in_use(self) -> set[str] | None:
        """The types of the graph's values as schemas spell them, if inference finds them all."""
        found = self.inference.first.all_types(len(self.index.producers))
        if found is None or not all(map(types.tensor_part, found)):
            return None
        return set(map(schemas.type_string, found))

    def _makes(self, name: str) -> bool:
        return self.defines(name) and name not in self._stands_for

    def _untied_type(self, name: str) -> TypeProto | None:
        if not self._makes(name):
            return self.outer.type_of(name)
        known = self._stated_type(name) or self.inference.first.type_of(name)
        return known or self.inference.final.type_of(name)

    def _tied_type(self, name: str) -> TypeProto | None:
        if name in self.index.inputs and self.graph is self.context.skeleton.proto.graph:
            return None  # a model must state these itself
        element = self._ties.element_type(name)
        return helper.make_tensor_type_proto(element, None) if element else None

    def _stated_type(self, name: str) -> TypeProto | None:
        """The type of a weight or an input, which takes no inference."""
        if name in self._added:
            return types.type_of_tensor(numpy_helper.from_array(self._added[name]))
        if name in self._initializers:
            return types.type_of_tensor(self._initializers[name])
        if name in self.index.inputs and types.is_known(self._input_types[name]):
            return self._input_types[name]
        return self._sparse_types.get(name)

    def _stored(self, name: str) -> Array | None:
        if name in self._added:
            return self._added[name]
        if name in self._initializers:
            return self.array_of(self._initializers[name])
        node = self.index.producer(name)
        is_constant = node is not None and callee_id(node) == ("", "Constant", "")
        return folding.constant_value(node, self) if node is not None and is_constant else None

    @lazy
    def _ties(self) -> Ties:
        return Ties(self.graph, self.versions, self._untied_type)

    @lazy
    def _overridable(self) -> set[str]:
        if self.context.skeleton.proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
            return set()
        return self.index.inputs

    @lazy
    def _initializers(self) -> dict[str, TensorProto]:
        return {t.name: t for t in self.graph.initializer[:] if t.name not in self._overridable}

    @lazy
    def _sparse_types(self) -> dict[str, TypeProto]:
        return {s.values.name: types.type_of_tensor(s) for s in self.graph.sparse_initializer[:]}

    @lazy
    def _input_types(self) -> dict[str, TypeProto]:
        inputs = self.graph.input[:]
        found = {value.name: copy_of(value.type) for value in inputs}
        for value, passed in zip(inputs, self._passed() if inputs else (), strict=False):
            if types.is_known(passed):
                found[value.name].CopyFrom(passed)
        for type_ in found.values():
            types.forget_unknown_sizes(type_)
        return found

    def _as_model(self) -> ModelProto:
        """The graph as a model of its own, with what it reads from outside as inputs."""
        model = ModelProto(ir_version=max(self.context.skeleton.proto.ir_version, 8))
        graph = model.graph
        graph.CopyFrom(self.graph)
        remove_initializers(graph, self._overridable)  # a default's values say nothing of a run
        for value in graph.input:
            value.type.CopyFrom(self._input_types[value.name])
        if self.graph is not self.context.skeleton.proto.graph:
            inference.bring_in(self.outer, graph)
        inference.add_functions_and_imports(model, self.context.calls, self.versions)
        return model
