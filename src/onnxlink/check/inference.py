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
    value: str  # the output that is declared with a wrong shape, if that is the fault
    is_in_function: bool


def node_faults(main: Facts, *, with_doubts: bool = False) -> list[NodeFault]:
    """With `with_doubts`, a declared shape that is not proved counts as wrong."""
    found: list[NodeFault] = []
    functions, calls, reasons = main.context.functions, Variants[None](), dict[Hashable, str]()

    def visit_call(call: NodeProto, caller: Facts) -> None:
        site = CallSite.of(call, functions[callee_id(call)], caller)
        calls.get(callee_id(call), site, lambda: visit(caller.of_body(call, site)))

    def visit(root: Facts) -> None:
        for facts in root.with_subgraphs():
            facts.infer_all()
            faults = [(node, reason, "") for node, reason in facts.misfits if subgraphs(node)]
            for node in facts.index.nodes:
                if functions and callee_id(node) in functions:
                    visit_call(node, facts)
                elif not subgraphs(node) and (reason := _reason(node, facts, reasons)):
                    faults.append((node, reason, ""))
            faults += _wrong_declarations(facts, with_doubts)
            found.extend(NodeFault(*fault, is_in_function=root is not main) for fault in faults)

    visit(main)
    return found


def _reason(node: NodeProto, facts: Facts, reasons: dict[Hashable, str]) -> str:
    """Why onnx rejects the node. `reasons` remembers its answers."""
    if (view := facts.view(node)) is None or not all(k.has_type for k in view.inputs if k):
        return ""
    if (schema := schemas.schema_at(node.domain, node.op_type, view.version)) is None:
        return ""
    inputs = [k and k.as_onnx_infers() for k in view.inputs]
    written = [attribute.SerializeToString() for attribute in view.proto.attribute[:]]
    key = node.domain, node.op_type, view.version, view.output_count, *inputs, *written
    if key not in reasons:
        try:
            ask_onnx(view.proto, schema, inputs)
            reasons[key] = ""
        except ONNX_FAILURES as error:
            reasons[key] = str(error).splitlines()[0].rpartition("Error] ")[2]
    return reasons[key]


def _wrong_declarations(facts: Facts, with_doubts: bool) -> Iterator[tuple[NodeProto, str, str]]:
    for value in declarations(facts.graph):
        node, known = facts.index.producer(value.name), facts.known(value.name)
        if node is None or not known.has_type:
            continue
        found, shape = declaration_of(known), types.shape_of(value.type)
        is_doubted = False
        if with_doubts and shape is not None:
            is_doubted = known.shape is None or bool(
                wrong_axes(shape, known.shape, needs_proof=True)
            )
        if is_doubted or (value.type != found and types.conflict(value.type, found)):
            is_kind = types.kind_conflict(value.type, found)
            reason = (
                f"a declared {'type' if is_kind else 'shape'} is wrong ({value.name!r} is "
                f"declared {types.describe(value.type)} and is {known.describe()})"
            )
            yield node, reason, "" if is_kind else value.name
