"""The bodies by which schemas define operators in terms of others."""

from __future__ import annotations

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceError

from onnxlink._errors import Inexact
from onnxlink.graph.binding import substitute_attributes
from onnxlink.graph.walk import GRAPH_TYPES
from onnxlink.infer.facts import Facts

_BUILDER_FAILURES = (ValueError, RuntimeError, IndexError, InferenceError)


def with_all_attributes(node: NodeProto, schema: OpSchema, facts: Facts) -> NodeProto:
    """A bare copy of `node` with references resolved and the schema's defaults filled in."""

    def lookup(name: str) -> AttributeProto | None:
        value = facts.attribute(name)
        if value is not None and value.type in GRAPH_TYPES:
            raise Inexact("its graph is an argument of the function that it is in")
        return value

    bare = NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
    substitute_attributes(bare, lookup)
    given = {attribute.name for attribute in bare.attribute[:]}
    for name, definition in sorted(schema.attributes.items()):
        if name not in given and definition.default_value.type:
            bare.attribute.append(definition.default_value)
    bare.input.extend(name if facts.is_given(name) else "" for name in node.input[:])
    bare.output.extend(node.output[:])
    return bare


def is_typed(schema: OpSchema) -> bool:
    """True if the body depends on the node and on the types of its inputs."""
    return bool(schema.has_context_dependent_function)  # type: ignore[attr-defined]


def declines_references(node: NodeProto, schema: OpSchema, facts: Facts) -> bool:
    """True if the schema says that no one body suits every value of the node's references."""
    if not is_typed(schema) or not any(a.ref_attr_name for a in node.attribute[:]):
        return False
    try:
        schema_body(node, schema, [facts.type_of(n) if n else None for n in node.input], 0)
    except Inexact:
        return True
    return False


def schema_body(
    node: NodeProto, schema: OpSchema, input_types: list[TypeProto | None], target: int
) -> FunctionProto:
    """The body that is written for the opset nearest to `target`."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= target), default=min(versions))
    try:
        if is_typed(schema):
            content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version,
                node.SerializeToString(),
                [b"" if type_ is None else type_.SerializeToString() for type_ in input_types],
            )
        else:
            content = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    except _BUILDER_FAILURES as error:
        raise Inexact(f"onnx cannot write its body ({' '.join(str(error).split())})") from None
    function = FunctionProto.FromString(content)
    if not function.node:
        pairs = zip(node.input, input_types, strict=False)
        if any(name and type_ is None for name, type_ in pairs):
            raise Inexact("the types of its inputs cannot be worked out")
        raise Inexact("onnx has no body for its attributes and shapes")
    if fault := _old_fault(node, function):
        raise Inexact(f"its body in the installed onnx {fault}, so upgrade onnx")
    return function


def _old_fault(node: NodeProto, body: FunctionProto) -> str | None:
    """Faults that later releases of onnx have mended."""
    noop = "noop_with_empty_axes"
    is_noop = any(a.name == noop and a.i for a in node.attribute)
    if is_noop and not any(a.name == noop for inner in body.node for a in inner.attribute):
        return f"ignores {noop}"
    if node.op_type == "DynamicQuantizeLinear" and all(n.op_type != "Where" for n in body.node):
        return "divides by zero on an input of zeros"
    return None
