"""The faults that onnx's strict inference would find, each at its own node.

onnx stops at the first, and loses the types behind it. Here the engine gives each node its inputs.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnx import NodeProto

from onnxlink.graph import schemas, types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.walk import declarations, subgraphs
from onnxlink.infer.calls import CallSite, Variants
from onnxlink.infer.declared import wrong_axes
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import declaration_of
from onnxlink.infer.operators import ONNX_FAILURES, ask_onnx


class NodeFault(NamedTuple):
    node: NodeProto
    reason: str
    is_in_function: bool = False
    value: str = ""  # if the fault is that this output is declared with a wrong shape


def node_faults(facts: Facts, *, with_doubts: bool = False) -> list[NodeFault]:
    """With `with_doubts`, a declared shape that is not proved counts as wrong."""
    search = _Search(with_doubts)
    search.visit(facts, is_in_function=False)
    return search.found


class _Search:
    def __init__(self, with_doubts: bool) -> None:
        self.found: list[NodeFault] = []
        self._with_doubts = with_doubts
        self._calls: Variants[None] = Variants()
        self._reasons: dict[Hashable, str] = {}

    def visit(self, root: Facts, *, is_in_function: bool) -> None:
        functions = root.context.functions
        for facts in root.with_subgraphs():
            facts.infer_all()
            reasons = [(node, reason) for node, reason in facts.misfits if subgraphs(node)]
            for node in facts.index.nodes:
                if functions and callee_id(node) in functions:
                    self._visit_call(node, facts)
                elif not subgraphs(node) and (reason := self._reason(node, facts)):
                    reasons.append((node, reason))
            self.found += [NodeFault(node, reason, is_in_function) for node, reason in reasons]
            self.found += self._wrong_declarations(facts, is_in_function)

    def _visit_call(self, call: NodeProto, facts: Facts) -> None:
        site = CallSite.of(call, facts.context.functions[callee_id(call)], facts)
        self._calls.get(
            callee_id(call),
            site,
            lambda: self.visit(facts.of_body(call, site), is_in_function=True),
        )

    def _reason(self, node: NodeProto, facts: Facts) -> str:
        if (view := facts.view(node)) is None or not all(k.has_type for k in view.inputs if k):
            return ""
        if (schema := schemas.schema_at(node.domain, node.op_type, view.version)) is None:
            return ""
        inputs = [k and k._replace(shape=k.onnx_shape or k.shape) for k in view.inputs]
        written = [attribute.SerializeToString() for attribute in view.proto.attribute[:]]
        key = node.domain, node.op_type, view.version, view.output_count, *inputs, *written
        if key not in self._reasons:
            try:
                ask_onnx(view.proto, schema, inputs)
                self._reasons[key] = ""
            except ONNX_FAILURES as error:
                self._reasons[key] = str(error).splitlines()[0].rpartition("Error] ")[2]
        return self._reasons[key]

    def _wrong_declarations(self, facts: Facts, is_in_function: bool) -> Iterator[NodeFault]:
        for value in declarations(facts.graph):
            node, known = facts.index.producer(value.name), facts.known(value.name)
            if node is None or not known.has_type:
                continue
            found, shape = declaration_of(known._replace(values=None)), types.shape_of(value.type)
            is_doubted = (
                self._with_doubts
                and shape is not None
                and (known.shape is None or wrong_axes(shape, known.shape, needs_proof=True))
            )
            if is_doubted or (value.type != found and types.conflict(value.type, found)):
                is_kind = types.kind_conflict(value.type, found)
                reason = (
                    f"a declared {'type' if is_kind else 'shape'} is wrong ({value.name!r} is "
                    f"declared {types.describe(value.type)} and is {known.describe()})"
                )
                yield NodeFault(node, reason, is_in_function, "" if is_kind else value.name)
