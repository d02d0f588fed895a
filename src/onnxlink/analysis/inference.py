"""Running onnx's shape inference on any graph: a main graph, a subgraph or a function's body."""

from __future__ import annotations

from contextlib import suppress

from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
    checker,
    numpy_helper,
    shape_inference,
)

from onnxlink._errors import InvalidModelError
from onnxlink._stack import lazy
from onnxlink.analysis.claims import withdraw_claims
from onnxlink.analysis.surroundings import Surroundings
from onnxlink.fast import NodeTable, declared_sizes, declared_types, is_surely_sorted
from onnxlink.graph import types
from onnxlink.graph.binding import substitute_attributes
from onnxlink.graph.calls import CallGraph, callee_id, misleading_nodes
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import Versions, as_imports, used_domains, versions_of, written_domains
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import GRAPH_TYPES, all_nodes, by_name, declarations, free_names, subgraphs

# What onnx's checker and inference raise for a model that they cannot take.
ONNX_FAILURES = (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError)
_FAILURES = (*ONNX_FAILURES, DecodeError)
# Each round of admitting claims runs inference on the whole model, so they must be few.
_ROUNDS = 3
# A size that no exporter traces with, and that the usual strides and head counts divide.
TRIAL_SIZE = 3360


class Inferred:
    """The outcome of one run of inference."""

    def __init__(self, model: ModelProto, *, follow_values: bool = True) -> None:
        self._symbols = declared_sizes(model.graph)
        try:
            self.graph = shape_inference.infer_shapes(model, data_prop=follow_values).graph
        except _FAILURES:
            self.graph = copy_of(model.graph)
        self._types: dict[bytes, TypeProto | None] = {}  # a model has few distinct ones

    def type_of(self, name: str) -> TypeProto | None:
        """The type of a value of the top graph. It is shared, and must not be changed."""
        if (value := self._values.get(name)) is None:
            return None
        if (key := value.type.SerializeToString()) not in self._types:
            self._types[key] = self._cleaned(value.type) if types.is_known(value.type) else None
        return self._types[key]

    def element_type(self, name: str) -> int:
        """Much quicker than `type_of`. Zero if the value is no tensor of a known type."""
        value = self._values.get(name)
        return 0 if value is None else value.type.tensor_type.elem_type

    def all_types(self, count: int) -> list[TypeProto] | None:
        """The distinct types in the top graph, if all the `count` values of its nodes have one."""
        graph = self.graph
        found = declared_types(graph) + list(map(types.type_of_tensor, graph.initializer[:]))
        is_complete = len(graph.value_info) == count and not graph.sparse_initializer
        return found if is_complete and all(map(types.is_known, found)) else None

    def subgraph_inputs(self, node: NodeProto, position: int) -> list[TypeProto]:
        """What `node` passes to one of its subgraphs."""
        twin = self._nodes.get(tuple(node.output))
        graphs = subgraphs(twin) if twin is not None else []
        inputs = graphs[position].input[:] if len(graphs) == len(subgraphs(node)) else []
        return [self._cleaned(value.type) for value in inputs]

    def _cleaned(self, type_: TypeProto) -> TypeProto:
        """Inference makes up names for unknown sizes, and another run uses the same for others."""
        cleaned = types.without_symbols(type_, keep=self._symbols.__contains__)
        types.forget_unknown_sizes(cleaned)
        return cleaned

    @lazy
    def _values(self) -> dict[str, ValueInfoProto]:
        return by_name(declarations(self.graph))

    @lazy
    def _nodes(self) -> dict[tuple[str, ...], NodeProto]:
        return {tuple(node.output): node for node in self.graph.node}


class Inference:
    """Infers types from a model's facts, and admits a claim only where those say nothing."""

    def __init__(self, model: ModelProto) -> None:
        """Uses `model` up."""
        table = NodeTable(model.graph)
        _import_all(model, table)
        if not is_surely_sorted(model.graph, table):
            with suppress(InvalidModelError):  # the values in a cycle have no types
                Index(model.graph).sort()
        self._model = model
        self._claims = withdraw_claims(model, table)

    @lazy
    def first(self) -> Inferred:
        """From the facts, and the claims on what unknown operators return."""
        return Inferred(self._model)

    @lazy
    def final(self) -> Inferred:
        """With the claims on all other values that would be left without a type or a rank."""
        inferred = self.first
        for rounds_left in reversed(range(_ROUNDS)):
            if not self._claims.admit(inferred.graph, all_at_once=not rounds_left):
                break
            inferred = Inferred(self._model)
        return inferred

    def at_trial_size(self) -> Inferred:
        """What would be inferred if every free size of the inputs were TRIAL_SIZE."""
        inputs = self._model.graph.input[:]
        declared = [copy_of(value.type) for value in inputs]  # less than a copy of the model
        for dimension in (each for value in inputs for each in types.dimensions(value.type)):
            if not dimension.HasField("dim_value"):
                dimension.dim_value = TRIAL_SIZE
        try:
            # To follow values, onnx spells out every vector, and these may now be very long.
            return Inferred(self._model, follow_values=False)
        finally:
            for value, type_ in zip(inputs, declared, strict=True):
                value.type.CopyFrom(type_)


def type_fault(model: ModelProto) -> str | None:
    """What strict inference objects to, if the types of all the inputs are known."""
    if all(types.is_known(value.type) for value in model.graph.input):
        _import_all(model, NodeTable(model.graph))
        try:
            shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except _FAILURES as error:
            return str(error).splitlines()[0]
    return None


def bring_in(outer: Surroundings, graph: GraphProto) -> None:
    """Make what `graph` takes from outside its own inputs, constants and attribute values."""

    def attribute(name: str) -> AttributeProto | None:
        value = outer.attribute(name)
        # A graph argument reads the caller's names, which mean something else here.
        return None if value is None or value.type in GRAPH_TYPES else value

    omitted = {}
    for name in free_names(graph):
        if not outer.is_given(name):
            omitted[name] = ""
        elif (values := outer.shape_values(name)) is not None:
            graph.initializer.append(numpy_helper.from_array(values, name))
        else:
            graph.input.add(name=name, type=outer.shaped_type_of(name))
    if omitted:
        rename(graph, omitted)
    for node in graph.node:
        substitute_attributes(node, attribute)


def add_functions_and_imports(model: ModelProto, calls: CallGraph, versions: Versions) -> None:
    if calls.functions:
        called = calls.reachable(map(callee_id, all_nodes(model.graph)))
        model.functions.extend(f for id_, f in calls.functions.items() if id_ in called)
    hide_misleading_nodes(model)
    for function in model.functions:
        _copy_returned_inputs(function)
        missing = used_domains([function]) - versions_of(function).keys()
        function.opset_import.extend(as_imports({d: versions.get(d, 1) for d in missing}))
    model.opset_import.extend(as_imports(versions))


def hide_misleading_nodes(model: ModelProto) -> None:
    for node in misleading_nodes(model):
        node.op_type = ""  # unknown types are better than wrong ones


def _import_all(model: ModelProto, table: NodeTable) -> None:
    """Inference refuses a domain that is not imported, as that of a pass's own nodes may be."""
    missing = written_domains(model.graph, table) - versions_of(model).keys()
    model.opset_import.extend(as_imports(dict.fromkeys(missing, 1)))


def _copy_returned_inputs(function: FunctionProto) -> None:
    """The inference of onnx 1.18 crashes on a function that returns an input of unknown type."""
    for index, name in enumerate(function.output[:]):
        if name in function.input:
            function.output[index] = Names.of_values(function).fresh(name)
            function.node.add(op_type="Identity", input=[name], output=[function.output[index]])
