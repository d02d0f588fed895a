"""The faults of glue that need no types. They are errors, since the user has just typed it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, checker, defs
from onnx.defs import OpSchema

from onnxlink._errors import LinkError, about, suggestion
from onnxlink.glue.attributes import follow_schema
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, callee_id, display_name
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.walk import (
    default_graphs,
    describe_node,
    initializer_names,
    model_nodes,
    subgraphs,
)


def check_and_mend(model: ModelProto, lines: Sequence[str] = ()) -> None:
    """Check each node, after giving its attributes the types of its schema."""
    walk = _Checker(model, lines)
    walk.graph(model.graph, versions_of(model), ())
    for function in model.functions:
        walk.function(function)


def places(model: ModelProto, lines: Sequence[str]) -> Sequence[str]:
    """How an error names each node, in the order of `model_nodes`."""
    return lines or [describe_node(node) for node in model_nodes(model)]


def schema_of(domain: str, op_type: str, version: int) -> OpSchema | None:
    """None for a custom domain. An operator that one of onnx's domains lacks is an error."""
    if schemas.newest_version(domain) is None:
        return None
    schema = schemas.schema_at(domain, op_type, version)
    if schema is not None and not schema.deprecated:
        return schema
    usable = [s.since_version for s in schemas.history(domain, op_type) if not s.deprecated]
    if usable:
        nearest = min(usable, key=lambda since: abs(since - version))
        raise LinkError(f"Opset {version} has no {op_type}. Ask for one that has: opset={nearest}.")
    known = sorted(display_name((s.domain, s.name, "")) for s in defs.get_all_schemas())
    name = display_name((domain, op_type, ""))
    namesakes = [other for other in known if other.rpartition(".")[2].lower() == op_type.lower()]
    advice = f"Did you mean {namesakes[0]!r}?" if namesakes else suggestion(name, known)
    raise LinkError(f"There is no operator {name!r}. {advice}")


def check_attributes(node: NodeProto, schema: OpSchema) -> None:
    given = [attribute.name for attribute in node.attribute]
    for name in given:
        if name not in schema.attributes:
            advice = suggestion(name, sorted(schema.attributes))
            if name in (parameter.name for parameter in schema.inputs):
                advice = "At this opset it is an input."
            raise LinkError(f"{schema.name} has no attribute {name!r}. {advice}")
    for name, declared in schema.attributes.items():
        if declared.required and name not in given:
            raise LinkError(f"{schema.name} needs the attribute {name!r}.")


def check_ports(node: NodeProto, schema: OpSchema) -> None:
    sides = (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    )
    for side, names, parameters, least, most in sides:
        lacks_one = any(
            not name and parameter.option == OpSchema.FormalParameterOption.Single
            for name, parameter in zip(names, parameters, strict=False)
        )
        if lacks_one or not least <= len(names) <= most:
            wanted = ", ".join(map(_describe_parameter, parameters))
            count = sum(map(bool, names))
            raise LinkError(
                f"The {side}s of {schema.name} are ({wanted}), and here it has {count}."
            )


def _describe_parameter(parameter: OpSchema.FormalParameter) -> str:
    options = OpSchema.FormalParameterOption
    forms = {options.Optional: "[{}]", options.Variadic: "{}..."}
    return forms.get(parameter.option, "{}").format(parameter.name)


class _Checker:
    """Visits the nodes in the order of `model_nodes`."""

    def __init__(self, model: ModelProto, lines: Sequence[str]) -> None:
        self._places = iter(places(model, lines))
        self._functions = CallGraph(model).functions
        self._ir_version = model.ir_version

    def graph(self, graph: GraphProto, versions: Versions, outer: Collection[str]) -> None:
        visible = {*outer, *(value.name for value in graph.input), *initializer_names(graph)}
        self._nodes(graph.node, versions, visible)
        _require_outputs(graph.name, [value.name for value in graph.output], visible)

    def function(self, function: FunctionProto) -> None:
        visible = set(function.input)
        self._nodes(function.node, versions_of(function), visible)
        for graph in default_graphs(function):
            self.graph(graph, versions_of(function), visible)
        _require_outputs(function.name, function.output, visible)

    def _nodes(self, nodes: Sequence[NodeProto], versions: Versions, visible: set[str]) -> None:
        for node in nodes:
            place = next(self._places)
            with about(place):
                self._operator(node, versions)
                for name in node.input:
                    if name and name not in visible:
                        advice = suggestion(name, sorted(visible))
                        raise LinkError(f"The value {name!r} is not defined. {advice}")
            for graph in subgraphs(node):
                self.graph(graph, versions, visible)
            for name in filter(None, node.output):
                if name in visible:
                    with about(place):
                        raise LinkError(f"The value {name!r} is defined twice. Rename one.")
                visible.add(name)

    def _operator(self, node: NodeProto, versions: Versions) -> None:
        if callee_id(node) in self._functions:
            return
        if (schema := schema_of(node.domain, node.op_type, versions[node.domain])) is None:
            return
        follow_schema(node, schema)
        check_attributes(node, schema)
        check_ports(node, schema)
        if not subgraphs(node):  # alone, a subgraph would miss the values around it
            context = checker.C.CheckerContext()
            context.ir_version, context.opset_imports = self._ir_version, versions
            try:
                checker.check_node(node, context)
            except checker.ValidationError as error:
                raise LinkError(" ".join(str(error).partition("==>")[0].split())) from None


def _require_outputs(owner: str, outputs: Sequence[str], visible: Collection[str]) -> None:
    for name in outputs:
        if name not in visible:
            advice = suggestion(name, sorted(visible))
            raise LinkError(f"No node makes the output {name!r} of {owner!r}. {advice}")
