"""Running onnx's shape inference on any graph: a main graph, a subgraph or a function's body."""

from __future__ import annotations

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    TypeProto,
    checker,
    numpy_helper,
    shape_inference,
)

from onnxlink.analysis.surroundings import Surroundings
from onnxlink.graph import types
from onnxlink.graph.binding import substitute_attributes
from onnxlink.graph.calls import CallGraph, callee_id, calls_with_graph_arguments
from onnxlink.graph.imports import Versions, as_imports, used_domains, versions_of
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import GRAPH_TYPES, all_nodes, declarations, free_names

_FAILURES = (shape_inference.InferenceError, checker.ValidationError, RuntimeError)


def inferred(model: ModelProto) -> GraphProto:
    """The graph with all the types that can be worked out."""
    try:
        return shape_inference.infer_shapes(model, data_prop=True).graph
    except _FAILURES:
        return model.graph


def type_fault(model: ModelProto) -> str | None:
    """What strict inference objects to, if the types of all the inputs are known."""
    if all(types.is_known(value.type) for value in model.graph.input):
        try:
            shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except _FAILURES as error:
            return str(error).splitlines()[0]
    return None


def types_in(graph: GraphProto) -> dict[str, TypeProto]:
    found: dict[str, TypeProto] = {}
    for value in declarations(graph):
        adds_to_it = value.name not in found or types.shape_of(value.type) is not None
        if adds_to_it and types.is_known(value.type):
            found[value.name] = value.type
    return found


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
    for call in calls_with_graph_arguments(model):
        call.op_type = ""  # unknown types are better than wrong ones
    for function in model.functions:
        _compute_every_output(function)
        missing = used_domains([function]) - versions_of(function).keys()
        function.opset_import.extend(as_imports({d: versions.get(d, 1) for d in missing}))
    model.opset_import.extend(as_imports(dict.fromkeys(used_domains([model.graph]), 1) | versions))


def _compute_every_output(function: FunctionProto) -> None:
    """The inference of onnx 1.18 crashes on a function that returns an input of unknown type."""
    for index, name in enumerate(function.output[:]):
        if name in function.input:
            function.output[index] = Names.of_values(function).fresh(name)
            function.node.add(op_type="Identity", input=[name], output=[function.output[index]])
