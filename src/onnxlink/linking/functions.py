"""The local functions of several parts: equal ones once, unequal ones under different names."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import FunctionProto, GraphProto

from onnxlink._report import Rename, Report
from onnxlink.analysis.equality import are_equal
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, display_name, function_id
from onnxlink.graph.imports import set_versions, versions_of
from onnxlink.graph.names import Names
from onnxlink.graph.walk import all_nodes, tensors
from onnxlink.linking.wires import WiredPart
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import stub_key


def gather_functions(parts: Sequence[WiredPart], whole: Skeleton, report: Report) -> None:
    """Copy the functions to `whole`, and point the parts' calls at them."""
    if not any(part.skeleton.proto.functions for part in parts):
        return
    graphs = [CallGraph(part.skeleton.proto) for part in parts]
    # A function must not take the place of another part's custom operator.
    operators = {id_ for calls in graphs for id_ in calls.operators()}
    names = Names(id_[1] for id_ in operators.union(*(calls.functions for calls in graphs)))
    known: dict[FunctionId, list[FunctionProto]] = {}
    for part, calls in zip(parts, graphs, strict=True):
        new_names: dict[FunctionId, str] = {}
        gained = set()
        # Callees first: two equal bodies differ if what they call does.
        for id_ in calls.callees_first:
            function = calls.functions[id_]
            _redirect(function, new_names)
            rivals = known.setdefault(id_, [])
            twin = next((rival for rival in rivals if _are_same(function, rival, whole)), None)
            if twin is None:
                if rivals or id_ in operators:
                    function.name = names.fresh(f"{part.name}_{function.name}")
                    new = display_name(function_id(function))
                    report.renamed.append(
                        Rename("function", f"{display_name(id_)} of {part.name}", new)
                    )
                rivals.append(twin := function)
                gained.add(id_)
            if twin.name != id_[1]:
                new_names[id_] = twin.name
        _redirect(part.graph, new_names)
        whole.proto.functions.extend(f for id_, f in calls.functions.items() if id_ in gained)


def _redirect(owner: FunctionProto | GraphProto, new_names: dict[FunctionId, str]) -> None:
    for node in all_nodes(owner) if new_names else ():
        node.op_type = new_names.get(callee_id(node), node.op_type)


def _are_same(first: FunctionProto, second: FunctionProto, whole: Skeleton) -> bool:
    copies, stubs = [], []
    for function in (first, second):
        copy = FunctionProto()
        copy.CopyFrom(function)
        copy.name = ""
        set_versions(copy, dict(sorted(versions_of(copy).items())))
        for tensor in tensors(copy):
            if stub_key(tensor):
                del tensor.external_data[:]
        copies.append(copy)
        stubs.append([stub for stub, _ in whole.stubs(function)])
    pairs = zip(*stubs, strict=True)
    return copies[0] == copies[1] and all(are_equal(pair, whole) for pair in pairs)
