"""The pass that replaces chosen operators by their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from onnx import NodeProto
from onnx.defs import OpSchema

from onnxlink._errors import Inexact, InvalidModelError, LinkError
from onnxlink._report import Report
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, display_name
from onnxlink.graph.imports import Versions
from onnxlink.infer.context import Context
from onnxlink.opsets.bodies.from_onnx import declines_references, is_typed
from onnxlink.opsets.node_converter import Converter
from onnxlink.opsets.route import schema_with_body
from onnxlink.passes.convert import run_converter
from onnxlink.rewrite.builder import require
from onnxlink.rewrite.place import Place
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class Expansion:
    is_chosen: Callable[[str, str], bool]  # by domain and op_type
    max_nodes: int
    # Whether a kept function may be tied to the attribute values of the calls that it has now.
    may_fix_attributes: bool = True
    may_use_later_bodies: bool = False  # for an operator that got its body in a later opset
    takes_runtime_bodies: bool = False  # for the operators that only onnxruntime defines


def expand(skeleton: Skeleton, expansion: Expansion) -> Report:
    """Operators that cannot be expanded stay, and are listed in the report's `left_undone`."""
    converter = ExpandingConverter(Context(skeleton), {}, expansion, ())
    report = run_converter(converter)
    report.expanded = converter.expanded
    report.left_undone = list(dict.fromkeys(converter.unexpanded))
    return report


class ExpandingConverter(Converter):
    """Expands the chosen operators, and converts their bodies and all other nodes."""

    def __init__(
        self,
        context: Context,
        targets: Versions,
        expansion: Expansion,
        functions: Collection[FunctionId] | None = None,
    ) -> None:
        self._expansion = expansion
        super().__init__(context, targets, functions)
        self._untyped_inputs = {v.name for v in self.model.graph.input if not v.HasField("type")}
        self._nodes_made = 0
        self.expanded: Counter[str] = Counter()
        self.unexpanded: list[str] = []

    @property
    def has_work(self) -> bool:
        return True

    def may_change(self, id_: FunctionId, place: Place) -> bool:
        return self._expansion.is_chosen(*id_[:2]) or super().may_change(id_, place)

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        source = place.facts.versions.get(node.domain)
        is_local = callee_id(node) in self.context.calls.functions
        if source and not is_local and self._expansion.is_chosen(node.domain, node.op_type):
            find = schema_with_body if self._expansion.may_use_later_bodies else schemas.schema_at
            schema = find(node.domain, node.op_type, source)
            is_runtimes = schemas.is_runtime_only(node.domain, node.op_type, source)
            if schemas.has_body(schema) or (is_runtimes and self._expansion.takes_runtime_bodies):
                place.targets.setdefault(node.domain, source)
                if nodes := self._expand(node, schema, place):
                    return nodes
        return super().rewrite_node(node, place)

    def _expand(
        self, node: NodeProto, schema: OpSchema | None, place: Place
    ) -> list[NodeProto] | None:
        """`schema` is None for an operator of onnxruntime's."""
        untyped = self._untyped_inputs.intersection(node.input)
        if untyped and place.function is None and (schema is None or is_typed(schema)):
            raise InvalidModelError(
                f"Cannot expand {place.describe(node)}: "
                f"the input {min(untyped)!r} must have a type."
            )
        try:
            if schema is None:
                nodes = self._by_runtime_body(node, place)
            else:
                if not self._expansion.may_fix_attributes:
                    is_tied = declines_references(node, schema, place.facts)
                    require(not is_tied, "its body depends on an attribute that each call gives")
                nodes = self.expanded_body(node, schema, place)
        except Inexact as reason:
            self.unexpanded.append(f"Cannot expand {place.describe(node)}: {reason}.")
            return None
        self.expanded[node.op_type if schema else display_name(callee_id(node))] += 1
        self._nodes_made += len(nodes)
        if self._nodes_made > self._expansion.max_nodes:
            raise LinkError(
                f"Expanding would make more than {self._expansion.max_nodes:,} nodes. "
                "Raise max_nodes (--max-nodes) if that is intended."
            )
        return nodes

    def _by_runtime_body(self, node: NodeProto, place: Place) -> list[NodeProto]:
        from onnxlink.opsets.bodies.runtime import runtime_bodies

        *usual, last = runtime_bodies(node.domain, node.op_type)
        for body in usual:
            with suppress(Inexact):
                return self.written_out(node, body, place)
        return self.written_out(node, last, place)

    def _is_concerned(self, id_: FunctionId, calls: CallGraph, targets: Versions) -> bool:
        operators = calls.uses[id_].keys() - calls.functions.keys()
        has_chosen = any(self._expansion.is_chosen(domain, name) for domain, name, _ in operators)
        return has_chosen or super()._is_concerned(id_, calls, targets)
