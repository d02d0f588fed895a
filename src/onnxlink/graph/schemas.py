"""What the installed onnx's operator schemas say."""

from __future__ import annotations

from functools import cache, lru_cache

from onnx import NodeProto, TypeProto, defs
from onnx.defs import OpSchema

from onnxlink.graph import types
from onnxlink.graph.runtime_operators import SIGNATURES, runtime_schema
from onnxlink.graph.walk import subgraphs

FIRST_OPSET_WITH_AXES_INPUT = 13  # of Squeeze and Unsqueeze
FIRST_SOFTMAX_OF_ONE_AXIS = 13  # before it, `axis` is the first of all up to the last
# Dropout is random too, but only in training mode.
RANDOM_OPERATORS = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)


@cache
def history(domain: str, op_type: str) -> tuple[OpSchema, ...]:
    """Every version of an operator, oldest first."""
    found, version = [], newest_version(domain)
    while version and defs.has(op_type, version, domain):
        found.append(defs.get_schema(op_type, version, domain))
        version = found[-1].since_version - 1
    return tuple(reversed(found))


@lru_cache(maxsize=4096)
def schema_at(domain: str, op_type: str, version: int) -> OpSchema | None:
    return next((s for s in reversed(history(domain, op_type)) if s.since_version <= version), None)


def definition_at(domain: str, op_type: str, version: int) -> OpSchema | None:
    """onnx's schema, or else the signature of an operator of onnxruntime's."""
    return schema_at(domain, op_type, version) or runtime_schema(domain, op_type)


def is_runtime_only(domain: str, op_type: str, version: int) -> bool:
    return (domain, op_type) in SIGNATURES and schema_at(domain, op_type, version) is None


def newest_version(domain: str) -> int | None:
    """None for a domain that onnx does not define."""
    known = defs.C.schema_version_map().get(domain)
    return None if known is None else int(known[1])


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def signature(schema: OpSchema) -> object:
    """All of a schema that a node must conform to, apart from element types."""
    attributes = {
        name: (a.type, a.required, a.default_value.SerializeToString())
        for name, a in schema.attributes.items()
    }
    options = [[parameter.option for parameter in side] for side in (schema.inputs, schema.outputs)]
    return attributes, options, schema.deprecated


def type_string(type_: TypeProto) -> str:
    """A type as schemas spell it."""
    kind = type_.WhichOneof("value") or ""
    if (inner := types.content(type_)) is None:
        element = types.element_name(types.tensor_part(type_).elem_type)
        return f"{kind.removesuffix('_type')}({element})"
    if kind == "map_type":
        return f"map({types.element_name(type_.map_type.key_type)},{type_string(inner)})"
    return f"{'seq' if kind == 'sequence_type' else 'optional'}({type_string(inner)})"


def operators_with_bodies() -> list[str]:
    return sorted({schema.name for schema in defs.get_all_schemas() if has_body(schema)})


def is_opaque(node: NodeProto) -> bool:
    """True if it holds graphs, and nothing says when or how they run."""
    return bool(node.domain or not history("", node.op_type)) and bool(subgraphs(node))
