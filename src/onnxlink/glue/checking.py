"""The faults of glue that need no types. They are errors, since the user has just typed it."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import FunctionProto, ModelProto, NodeProto, checker, defs
from onnx.defs import OpSchema

from onnxlink._errors import LinkError, about, suggestion
from onnxlink.check.names import name_faults
from onnxlink.glue.attributes import follow_schema
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, callee_id, display_name
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.walk import all_nodes, describe_node, model_nodes, owners, subgraphs


def check_and_mend(model: ModelProto, lines: Sequence[str] = ()) -> None:
    """Check each node, after giving its attributes the types of its schema."""
    nodes, functions = list(model_nodes(model)), CallGraph(model).functions
    place_of = dict(zip(map(id, nodes), places(model, lines), strict=True))
    for owner in owners(model):
        versions = versions_of(owner if isinstance(owner, FunctionProto) else model)
        for node in (node for node in all_nodes(owner) if callee_id(node) not in functions):
            with about(place_of[id(node)]):
                _check_node(node, versions, model.ir_version)
        for message, name, at, choices in name_faults(owner):
            place = "" if at is None else f"{place_of[id(at)]}: "
            advice = "" if choices is None else f" {suggestion(name, sorted(choices))}"
            raise LinkError(place + message + advice)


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


def _check_node(node: NodeProto, versions: Versions, ir_version: int) -> None:
    if (schema := schema_of(node.domain, node.op_type, versions[node.domain])) is None:
        return
    follow_schema(node, schema)
    check_attributes(node, schema)
    check_ports(node, schema)
    if not subgraphs(node):  # alone, a subgraph would miss the values around it
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = ir_version, versions
        try:
            checker.check_node(node, context)
        except checker.ValidationError as error:
            raise LinkError(" ".join(str(error).partition("==>")[0].split())) from None
