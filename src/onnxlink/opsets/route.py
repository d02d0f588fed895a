"""The steps that take one operator from one opset to another, and following them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from onnx.defs import OpSchema

from onnxlink._errors import Inexact
from onnxlink._text import brief
from onnxlink.graph import schemas
from onnxlink.graph.attributes import value_of
from onnxlink.opsets.conformance import Conformance, narrowed_types
from onnxlink.opsets.versions import JUDGED
from onnxlink.rewrite.builder import Rewrite, Rule, refusing, require
from onnxlink.rewrite.refusal import opset_name

if TYPE_CHECKING:
    from onnxlink.opsets.steps import Step

NO_SUCH_OPERATOR = "has no such operator"


@dataclass(frozen=True)
class Route:
    rules: tuple[tuple[int, Rule], ...] = ()  # each with the opset that it leads to
    conformance: Conformance | None = None  # if the target takes fewer types


@cache
def route(domain: str, op_type: str, source: int, target: int) -> Route:
    if source == target:
        return Route()
    from onnxlink.opsets import steps  # most commands convert nothing, and need no rule
    from onnxlink.opsets.bodies.dropped import SUCCESSORS

    newest = schemas.newest_version(domain)
    if newest is None:
        return _refusal(target, f"nothing is known of how the custom domain {domain!r} changed")
    if max(source, target) > newest:
        return _refusal(target, f"the installed onnx ends at {opset_name(domain, newest)}")
    start, end = (schemas.schema_at(domain, op_type, version) for version in (source, target))
    if start is None:
        if schemas.is_runtime_only(domain, op_type, source):
            return Route()
        if not domain and op_type in SUCCESSORS:
            first_without, successor = SUCCESSORS[op_type]
            return Route(((first_without, successor),) if target >= first_without else ())
        return _refusal(target, f"{opset_name(domain, source)} {NO_SUCH_OPERATOR}")
    history = schemas.history(domain, op_type)
    low, high = sorted((source, target))
    crossed = [
        (older, newer)
        for older, newer in zip((None, *history), history, strict=False)
        if low < newer.since_version <= high
    ]
    if end is None and (domain, op_type, history[0].since_version) not in steps.STEPS:
        return _refusal(target, f"it came with {opset_name(domain, history[0].since_version)}")
    rules: list[tuple[int, Rule]] = []
    for older, newer in crossed if source < target else reversed(crossed):
        step = steps.STEPS.get((domain, op_type, newer.since_version))
        if (rule := _rule(step, older, newer, going_up=source < target)) is not None:
            rules.append((newer.since_version - (source > target), rule))
    if end is not None and end.min_input > start.min_input:
        rules.append((target, partial(_require_inputs, end.min_input)))
    if end is None or not narrowed_types(start, end):
        return Route(tuple(rules))
    return Route(tuple(rules), Conformance(end, start))


def _refusal(target: int, reason: str) -> Route:
    return Route(((target, refusing(reason)),))


def _require_inputs(count: int, node: Rewrite) -> None:
    require(len(node.node.input) >= count, f"it needs {count} inputs there")


def _rule(
    step: Step | None, older: OpSchema | None, newer: OpSchema, *, going_up: bool
) -> Rule | None:
    version = newer.since_version
    judged = JUDGED.get(newer.domain, range(0))
    if version < judged.start:
        return refusing(f"conversion covers {opset_name(newer.domain, judged.start - 1)} and later")
    if step is None:
        if older is not None and schemas.signature(older) == schemas.signature(newer):
            return None
        return refusing(f"its version {version} is newer than this onnxlink")
    if going_up:
        return step.up
    return step.down if older is None else _StepDown(step.down, older, newer)


class _StepDown:
    """Runs a step's rule, then removes what the step added, or refuses if that matters."""

    def __init__(self, rule: Rule | None, older: OpSchema, newer: OpSchema) -> None:
        self._rule, self._newer, self._op_type = rule, newer, newer.name
        self._most_inputs, self._most_outputs = older.max_input, older.max_output
        self._neutral_values = {
            name: value_of(definition.default_value) if definition.default_value.type else None
            for name, definition in newer.attributes.items()
            if name not in older.attributes
        }

    def __call__(self, node: Rewrite) -> None:
        if self._rule is not None:
            self._rule(node)
        if node.is_removed or node.node.op_type != self._op_type:
            return
        for name, neutral in self._neutral_values.items():
            if (value := node.pop(name, neutral)) != neutral:
                raise Inexact(f"the older operator has no {name}={brief(value)}")
        inputs, outputs = node.node.input, node.node.output
        while len(inputs) > self._most_inputs:
            if node.input(last := len(inputs) - 1):
                raise Inexact(f"the older operator has no input {self._newer.inputs[last].name}")
            del inputs[last]
        while len(outputs) > self._most_outputs:
            if node.uses_output(last := len(outputs) - 1):
                raise Inexact(f"the older operator has no output {self._newer.outputs[last].name}")
            del outputs[last]


def schema_with_body(domain: str, op_type: str, version: int) -> OpSchema | None:
    """The operator's schema if it has a body, or else a later one that means the same."""
    own = schemas.schema_at(domain, op_type, version)
    for schema in schemas.history(domain, op_type) if own is not None else ():
        is_same = schema is own or (
            schema.since_version > version
            and not route(domain, op_type, version, schema.since_version).rules
        )
        if is_same and schemas.has_body(schema):
            return schema
    return None
