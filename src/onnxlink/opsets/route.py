"""The steps that take one operator from one opset to another, and following them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

from onnx import NodeProto, helper
from onnx.defs import OpSchema

from onnxlink._errors import Inexact
from onnxlink.analysis import schemas
from onnxlink.analysis.facts import Facts
from onnxlink.analysis.ties import parameters_of
from onnxlink.graph import types
from onnxlink.opsets import steps
from onnxlink.opsets.refusal import opset_name
from onnxlink.opsets.rewrite import Rewrite, Rule, require

# onnxruntime defines these in the default domain, the same at every opset.
_RUNTIME_OPERATORS = ("LayerNormalization", "SimplifiedLayerNormalization")


@dataclass(frozen=True)
class Route:
    rules: tuple[tuple[int, Rule], ...] = ()  # each with the opset that it leads to
    must_conform_to: OpSchema | None = None

    @property
    def is_harmless(self) -> bool:
        return not self.rules and self.must_conform_to is None


@cache
def route(domain: str, op_type: str, source: int, target: int) -> Route:
    if source == target:
        return Route()
    newest = schemas.newest_version(domain)
    if newest is None:
        return _refusal(target, f"nothing is known of how the custom domain {domain!r} changed")
    if max(source, target) > newest:
        return _refusal(target, f"the installed onnx ends at {opset_name(domain, newest)}")
    start, end = (schemas.schema_at(domain, op_type, version) for version in (source, target))
    if start is None:
        if not domain and op_type in _RUNTIME_OPERATORS:
            return Route()
        return _refusal(target, f"{opset_name(domain, source)} has no such operator")
    history = schemas.history(domain, op_type)
    low, high = sorted((source, target))
    crossed = [
        (older, newer)
        for older, newer in zip((None, *history), history, strict=False)
        if low < newer.since_version <= high
    ]
    if end is None and (domain, op_type, history[0].since_version) not in steps.STEPS:
        return _refusal(target, f"it came with {opset_name(domain, history[0].since_version)}")
    rules = []
    for older, newer in crossed if source < target else reversed(crossed):
        if (rule := _rule(older, newer, going_up=source < target)) is not None:
            rules.append((newer.since_version - (source > target), rule))
    may_not_conform = end is not None and (
        schemas.takes_fewer_types(start, end) or end.min_input > start.min_input
    )
    return Route(tuple(rules), end if may_not_conform else None)


def _refusal(target: int, reason: str) -> Route:
    return Route(((target, partial(_refuse, reason)),))


def _refuse(reason: str, _: Rewrite) -> None:
    raise Inexact(reason)


def _rule(older: OpSchema | None, newer: OpSchema, *, going_up: bool) -> Rule | None:
    version = newer.since_version
    step = steps.STEPS.get((newer.domain, newer.name, version))
    judged = steps.JUDGED.get(newer.domain, range(0))
    if version < judged.start:
        return partial(
            _refuse, f"conversion covers {opset_name(newer.domain, judged.start - 1)} and later"
        )
    if step is None:
        if older is not None and schemas.signature(older) == schemas.signature(newer):
            return None
        return partial(_refuse, f"its version {version} is newer than this onnxlink")
    return step.up if going_up else partial(_step_down, step.down, older, newer)


def _step_down(rule: Rule | None, older: OpSchema | None, newer: OpSchema, node: Rewrite) -> None:
    if rule is not None:
        rule(node)
    if older is None or node.node.op_type != newer.name:
        return
    known = older.attributes
    for name in [
        attribute.name for attribute in node.node.attribute if attribute.name not in known
    ]:
        definition = newer.attributes.get(name)
        if definition is not None:
            default = definition.default_value
            neutral = helper.get_attribute_value(default) if default.type else None
            neutral = neutral.decode() if isinstance(neutral, bytes) else neutral
            value = node.pop(name, neutral)
            require(value == neutral, f"the older operator has no {name}={_brief(value)}")
    for index in range(older.max_input, len(node.node.input)):
        require(
            not node.input(index), f"the older operator has no input {newer.inputs[index].name}"
        )
    for index in range(older.max_output, len(node.node.output)):
        name = newer.outputs[index].name
        require(not node.uses_output(index), f"the older operator has no output {name}")
    del node.node.input[older.max_input :], node.node.output[older.max_output :]


def _brief(value: object) -> str:
    return repr(value) if isinstance(value, int | float | str | list) else "..."


def require_conformance(node: NodeProto, schema: OpSchema, facts: Facts) -> None:
    """Refuse types that `schema` does not take. A type that cannot be known is trusted."""
    require(len(node.input) >= schema.min_input, f"it needs {schema.min_input} inputs there")
    bound: dict[str, str] = {}
    for name, parameter in parameters_of(node, schema):
        type_ = facts.type_of(name)
        if type_ is None and (element := facts.element_type(name)):
            type_ = helper.make_tensor_type_proto(element, None)
        if type_ is None or types.tensor_part(type_) is None:
            continue
        actual = schemas.type_string(type_)
        require(actual in parameter.types, f"{parameter.name} cannot be a {actual} there")
        if parameter.is_homogeneous:
            first = bound.setdefault(parameter.type_str, actual)
            require(first == actual, f"it cannot mix {first} and {actual} there")
