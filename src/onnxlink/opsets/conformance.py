"""Checking the types of a node against a schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from onnx import NodeProto, helper
from onnx.defs import OpSchema

from onnxlink.graph import schemas, types
from onnxlink.infer.constraints import parameters_of
from onnxlink.infer.facts import Facts
from onnxlink.rewrite.builder import require

Parameter = OpSchema.FormalParameter


class Conformance:
    """Checks nodes against one schema, each combination of element types once."""

    def __init__(self, schema: OpSchema, source: OpSchema | None = None) -> None:
        """`source` is a schema that the nodes are known to fit."""
        self._schema = schema
        self._lost = None if source is None else _lost_types(source, schema)
        self._fitting: set[tuple[int, ...]] = set()
        self._is_decided_by_first = source is not None and _only_first_type_narrows(source, schema)

    def may_refuse(self, facts: Facts) -> bool:
        """False if no value of the graph has a type that the schema has lost."""
        if self._lost is None or facts.types_in_use is None:
            return True
        return not self._lost.isdisjoint(facts.types_in_use)

    def require(self, node: NodeProto, facts: Facts) -> None:
        """Refuse types that the schema does not take. A type that cannot be known is trusted."""
        inputs = node.input[:]
        names = inputs[:1] if self._is_decided_by_first else inputs + node.output[:]
        elements = [facts.element_type(name) if name else -1 for name in names]
        if (key := (len(inputs), *elements)) not in self._fitting:
            _require_fit(node, self._schema, facts)
            if all(elements):  # a zero says nothing of what a sequence holds
                self._fitting.add(key)


@cache
def conformance_to(domain: str, op_type: str, version: int) -> Conformance | None:
    schema = schemas.schema_at(domain, op_type, version)
    return None if schema is None else Conformance(schema)


def _require_fit(node: NodeProto, schema: OpSchema, facts: Facts) -> None:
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


def narrowed_types(source: OpSchema, target: OpSchema) -> set[str]:
    """The type variables of `source` that `target` allows less, or ties to another."""
    pairs = _paired_parameters(source, target)
    return _newly_tied(pairs) | {old.type_str for old, new in pairs if not old.types <= new.types}


def _lost_types(source: OpSchema, target: OpSchema) -> set[str] | None:
    """The types that some parameter no longer takes. None if others may fail too."""
    pairs = _paired_parameters(source, target)
    lost = {type_ for old, new in pairs for type_ in old.types - new.types}
    return None if _newly_tied(pairs) else lost


def _newly_tied(pairs: list[tuple[Parameter, Parameter]]) -> set[str]:
    tied_to: dict[str, set[str]] = {}
    for old, new in pairs:
        tied_to.setdefault(new.type_str, set()).add(old.type_str)
    return {variable for tied in tied_to.values() if len(tied) > 1 for variable in tied}


def _paired_parameters(source: OpSchema, target: OpSchema) -> list[tuple[Parameter, Parameter]]:
    """A parameter that only one of them has is left out or written by a rule."""
    return _paired(source.inputs, target.inputs) + _paired(source.outputs, target.outputs)


def _only_first_type_narrows(source: OpSchema, target: OpSchema) -> bool:
    """The usual case, in which it is enough to ask for the type of the first input."""
    return any(
        first.is_homogeneous
        and first.option != OpSchema.FormalParameterOption.Optional
        and narrowed_types(source, target) == {first.type_str}
        for first in source.inputs[:1]
    )


def _paired(
    old: Sequence[Parameter], new: Sequence[Parameter]
) -> list[tuple[Parameter, Parameter]]:
    """By name, since a step may insert a parameter. By position if a step renamed one."""
    by_name = {parameter.name: parameter for parameter in new}
    pairs = [(one, by_name[one.name]) for one in old if one.name in by_name]
    return pairs if len(pairs) == min(len(old), len(new)) else list(zip(old, new, strict=False))
