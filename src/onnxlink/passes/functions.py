"""The local functions of several parts: equal ones once, unequal ones under different names."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from onnx import FunctionProto, GraphProto, ModelProto

from onnxlink._report import Rename, Report
from onnxlink.analysis.equal_tensors import content_numbers
from onnxlink.graph import schemas
from onnxlink.graph.calls import (
    CallGraph,
    FunctionId,
    callee_id,
    display_name,
    function_id,
    rename_functions,
)
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import Versions, set_versions, versions_of
from onnxlink.graph.names import Names
from onnxlink.graph.walk import all_nodes, tensors
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import stub_key


def gather_functions(parts: Mapping[str, Skeleton], whole: Skeleton, report: Report) -> None:
    """Copy the functions to `whole`, and point the parts' calls at them."""
    if not any(part.proto.functions for part in parts.values()):
        return
    graphs = [CallGraph(part.proto) for part in parts.values()]
    # A function must not take the place of another part's custom operator.
    operators = {id_ for calls in graphs for id_ in calls.operators()}
    names = Names(id_[1] for id_ in operators.union(*(calls.functions for calls in graphs)))
    functions = [function for calls in graphs for function in calls.functions.values()]
    contents = content_numbers([stub for f in functions for stub, _ in whole.stubs(f)], whole)
    known: dict[FunctionId, dict[Hashable, str]] = {}  # the name that each different body has
    for (name, part), calls in zip(parts.items(), graphs, strict=True):
        new_names: dict[FunctionId, str] = {}
        gained = set()
        # Callees first: two equal bodies differ if what they call does.
        for id_ in calls.callees_first:
            function = calls.functions[id_]
            _redirect(function, new_names)
            rivals, body = known.setdefault(id_, {}), _fingerprint(function, contents)
            if body not in rivals:
                if rivals or id_ in operators:
                    function.name = names.fresh(f"{name}_{function.name}")
                    new = display_name(function_id(function))
                    report.renamed.append(Rename("function", f"{display_name(id_)} of {name}", new))
                rivals[body] = function.name
                gained.add(id_)
            if rivals[body] != id_[1]:
                new_names[id_] = rivals[body]
        _redirect(part.proto.graph, new_names)
        whole.proto.functions.extend(f for id_, f in calls.functions.items() if id_ in gained)


def name_nested_overloads(model: ModelProto, report: Report) -> None:
    """Inside a function, onnxruntime ignores a call's overload. So each gets a name instead."""
    if not any(function.overload for function in model.functions):
        return
    calls = CallGraph(model)
    nested = sorted({id_ for ids in calls.callees.values() for id_ in ids if id_[2]})
    names = Names(id_[1] for id_ in calls.operators().union(calls.functions))
    new_names = {id_: names.fresh(f"{id_[1]}_{id_[2]}") for id_ in nested}
    rename_functions(model, new_names, keep_overloads=False)
    for id_, name in new_names.items():
        new = display_name((id_[0], name, ""))
        report.renamed.append(Rename("function", display_name(id_), new))


def follow_imports(model: ModelProto, versions: Versions) -> None:
    """The checker compares a function's imports with the model's, used or not."""
    for function in model.functions:
        own = versions_of(function)
        standard = {d: versions[d] for d in own if d in versions and schemas.newest_version(d)}
        set_versions(function, own | standard)


def _redirect(owner: FunctionProto | GraphProto, new_names: dict[FunctionId, str]) -> None:
    for node in all_nodes(owner) if new_names else ():
        node.op_type = new_names.get(callee_id(node), node.op_type)


def _fingerprint(function: FunctionProto, contents: dict[str | None, int]) -> Hashable:
    copy = copy_of(function)
    copy.name = ""
    set_versions(copy, dict(sorted(versions_of(copy).items())))
    weights = []
    for tensor in tensors(copy):
        if key := stub_key(tensor):
            weights.append(contents[key])
            del tensor.external_data[:]
    return copy.SerializeToString(deterministic=True), tuple(weights)
