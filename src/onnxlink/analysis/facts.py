"""What is known of the values in one graph: types and constants, worked out only when asked."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    numpy_helper,
)

from onnxlink._stack import lazy
from onnxlink.analysis import folding, inference
from onnxlink.analysis.surroundings import Array, NoSurroundings, Surroundings
from onnxlink.analysis.ties import tied_values
from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    Versions,
    versions_of,
)
from onnxlink.graph.index import Index
from onnxlink.graph.walk import (
    subgraphs,
)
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

    def main_facts(self) -> Facts:
        model = self.skeleton.proto
        return Facts(model.graph, versions_of(model), self, NoSurroundings())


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
        inferred_inputs: Callable[[], list[ValueInfoProto]] = list,
    ) -> None:
        """`stands_for` names values of the outer graph that this one computes in a new way."""
        self.graph, self.versions, self.context, self.outer = graph, versions, context, outer
        self.index = Index(graph)
        self._stands_for = stands_for
        self._inferred_inputs = inferred_inputs
        self._added: dict[str, Array] = {}
        self._constants: dict[str, Array | None] = {}
        self._fold_depth = 0

    def inner(self, node: NodeProto, position: int) -> Facts:
        """The facts of `subgraphs(node)[position]`."""

        def inferred_inputs() -> list[ValueInfoProto]:
            twin = self._inferred_nodes.get(tuple(node.output))
            graphs = subgraphs(twin) if twin is not None else []
            return graphs[position].input[:] if len(graphs) == len(subgraphs(node)) else []

        graph = subgraphs(node)[position]
        return Facts(graph, self.versions, self.context, self, inferred_inputs=inferred_inputs)

    def add_constant(self, name: str, value: Array) -> None:
        self._added[name] = value

    def defines(self, name: str) -> bool:
        return name in self._added or name in self.index.defined

    def is_read(self, name: str) -> bool:
        if name in self._stands_for and isinstance(self.outer, Facts):
            return self.outer.is_read(name)
        return self.index.is_read(name)

    def type_of(self, name: str) -> TypeProto | None:
        if not self.defines(name) or name in self._stands_for:
            return self.outer.type_of(name)
        return self._stated_type(name) or self._inferred_types.get(name)

    def shaped_type_of(self, name: str) -> TypeProto | None:
        if not self.defines(name) or name in self._stands_for:
            return self.outer.shaped_type_of(name)
        stated = self._stated_type(name)
        shape = None if stated is None else types.shape_of(stated)
        if shape is not None and (name not in self.index.producers or None not in shape):
            return stated
        return self._inferred_types.get(name, stated)

    def element_type(self, name: str) -> int:
        """Zero if neither inference nor a tie to another value tells."""
        known = self.type_of(name)
        if known is None:
            known = next(filter(None, map(self.type_of, self._ties.get(name, ()))), None)
        return 0 if known is None else known.tensor_type.elem_type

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
        loaded = self.context.skeleton.loaded(tensor)
        try:
            return None if loaded is None else numpy_helper.to_array(loaded)
        except (ValueError, TypeError, KeyError):
            return None

    def type_fault(self) -> str | None:
        return inference.type_fault(self._as_model())

    def _stated_type(self, name: str) -> TypeProto | None:
        if name in self._added:
            return types.type_of_tensor(numpy_helper.from_array(self._added[name]))
        return self._declared.get(name)

    def _stored(self, name: str) -> Array | None:
        if name in self._added:
            return self._added[name]
        if name in self._initializers:
            return self.array_of(self._initializers[name])
        node = self.index.producer(name)
        is_constant = node is not None and callee_id(node) == ("", "Constant", "")
        return folding.constant_value(node, self) if node is not None and is_constant else None

    @lazy
    def _ties(self) -> dict[str, list[str]]:
        return tied_values(self.graph, self.versions)

    @lazy
    def _overridable(self) -> set[str]:
        if self.context.skeleton.proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
            return set()
        return self.index.inputs

    @lazy
    def _initializers(self) -> dict[str, TensorProto]:
        return {t.name: t for t in self.graph.initializer[:] if t.name not in self._overridable}

    @lazy
    def _declared(self) -> dict[str, TypeProto]:
        declared = inference.types_in(self.graph)
        declared.update({name: types.type_of_tensor(t) for name, t in self._initializers.items()})
        sparse = self.graph.sparse_initializer[:]
        return {s.values.name: types.type_of_tensor(s) for s in sparse} | declared

    @lazy
    def _inferred(self) -> GraphProto:
        return inference.inferred(self._as_model())

    @lazy
    def _inferred_types(self) -> dict[str, TypeProto]:
        return inference.types_in(self._inferred)

    @lazy
    def _inferred_nodes(self) -> dict[tuple[str, ...], NodeProto]:
        return {tuple(node.output): node for node in self._inferred.node}

    def _as_model(self) -> ModelProto:
        """The graph as a model of its own, with what it reads from outside as inputs."""
        model = ModelProto(ir_version=max(self.context.skeleton.proto.ir_version, 8))
        graph = model.graph
        graph.CopyFrom(self.graph)
        remove_initializers(graph, self._overridable)  # a default's values say nothing of a run
        if any(types.shape_of(value.type) is None for value in graph.input):
            for value, inferred in zip(graph.input, self._inferred_inputs(), strict=False):
                types.narrow(value.type, inferred.type)
        if self.graph is not self.context.skeleton.proto.graph:
            inference.bring_in(self.outer, graph)
        inference.add_functions_and_imports(model, self.context.calls, self.versions)
        return model
