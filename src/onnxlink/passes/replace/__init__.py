"""Replacing operators, functions and scopes by parts, as the list of its steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx import FunctionProto, ModelProto

from onnxlink._errors import LinkError
from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.graph import schemas
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, display_name, function_id
from onnxlink.graph.edit import remove_inputs
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    set_ir_version,
    set_versions,
    used_domains,
    versions_of,
)
from onnxlink.graph.index import Index
from onnxlink.graph.walk import initializer_names, model_nodes, owners
from onnxlink.passes.convert import convert
from onnxlink.passes.outline.bodies import allow_types_in_functions, import_what_is_used
from onnxlink.passes.outline.constants import is_small
from onnxlink.passes.replace import weights
from onnxlink.passes.replace.marking import Marker, Replacement
from onnxlink.passes.replace.placing import Placer
from onnxlink.passes.replace.targets import Targets
from onnxlink.passes.uncalled import remove_uncalled
from onnxlink.passes.weights import as_constants
from onnxlink.storage.skeleton import Skeleton


def replace(skeleton: Skeleton, parts: Mapping[str, Replacement]) -> Report:
    """All targets are replaced at once, so the nodes of a part are never replaced themselves."""
    model = skeleton.proto
    if model.training_info:
        raise LinkError("It has training graphs, which would not follow a replacement.")
    report = _bring_to_one_opset(skeleton)
    Index(model.graph).sort()
    calls = CallGraph(model)
    targets = Targets(model, calls, list(parts))
    own_functions, domains = set(calls.functions), used_domains(owners(model))
    never_called = calls.uncalled()
    read = set(Index(model.graph).readers)

    _define_for_inference(model, {id_: parts[name] for id_, name in targets.by_operator.items()})
    marker = Marker(skeleton, CallGraph(model), targets, parts)
    marker.run()
    report.warnings += marker.warnings.values()
    gone = remove_uncalled(model, never_called)
    report.dropped += [f"function {display_name(id_)}" for id_ in gone if id_ in own_functions]

    placer = Placer(skeleton, marker.variants, report)
    _fill(model, placer)
    _remove_unread(model, read, report)
    remove_uncalled(model, never_called)
    unused = domains - used_domains(owners(model)) - {""}
    set_versions(model, {d: v for d, v in versions_of(model).items() if d not in unused})
    for target, part in parts.items():
        if not (count := placer.counts[target]):
            raise LinkError(
                f"{target!r} selects nothing that is left to replace: only nodes that no output "
                "needs, or that lie inside another target."
            )
        report.edited.append(
            Edit("replaced", f"{target} by {part.name} ({counted(count, 'place')})")
        )
        if len(kinds := sorted(marker.port_counts.get(target, ()))) > 1:
            found = " or ".join(f"{inputs} -> {outputs}" for inputs, outputs in kinds)
            report.notes.append(f"the places of {target} differ in their numbers of ports: {found}")
    return report


def _bring_to_one_opset(skeleton: Skeleton) -> Report:
    """A part is converted once, to the model's opset, and must then suit every function."""
    model = skeleton.proto
    set_ir_version(model, max(model.ir_version, FIRST_IR_WITH_CONSTANT_INITIALIZERS))
    own = versions_of(model)
    others = {pair for function in model.functions for pair in versions_of(function).items()}
    differ = any(own.get(d, v) != v and schemas.newest_version(d) for d, v in others)
    return convert(skeleton, {}) if differ else Report()


def _define_for_inference(model: ModelProto, parts: Mapping[FunctionId, Replacement]) -> None:
    """Give each unknown operator its part as a function, so that the types after it are known.

    Nothing calls these functions in the end, so they go again.
    """
    defined = set(map(function_id, model.functions))
    for node in list(model_nodes(model)):
        id_ = callee_id(node)
        if id_ in parts and id_ not in defined and not schemas.history(*id_[:2]):
            functions = _as_functions(parts[id_].sketch(node).proto, id_)
            if defined.isdisjoint(map(function_id, functions)):
                model.functions.extend(functions)
                defined.update(map(function_id, functions))
            defined.add(id_)


def _as_functions(part: ModelProto, id_: FunctionId) -> list[FunctionProto]:
    """The part as a function of this name, and those that it calls."""
    if id_ in map(function_id, part.functions):
        return part.functions[:]
    if id_ in map(callee_id, model_nodes(part)):  # it would call itself
        return []
    graph, stored = part.graph, set(initializer_names(part.graph))
    function = FunctionProto(
        domain=id_[0],
        name=id_[1],
        overload=id_[2],
        input=[value.name for value in graph.input if value.name not in stored],
        output=[value.name for value in graph.output],
        node=[*as_constants(graph), *graph.node],
        opset_import=part.opset_import,
    )
    return [function, *part.functions]


def _fill(model: ModelProto, placer: Placer) -> None:
    """Callees come first, since their inputs may change."""
    calls, versions = CallGraph(model), versions_of(model)
    changes: dict[FunctionId, weights.NewInputs] = {}
    for id_ in calls.callees_first:
        function = calls.functions[id_]
        body = body_graph(function)
        has_new_calls = weights.update_calls(body, changes)
        if placer.fill(body, in_function=True) or has_new_calls:
            Index(body).sort()
            Index(body).remove_dead()
            changes[id_] = weights.update_inputs(function, body, placer.store, versions[""])
            set_body(function, body)
            import_what_is_used(function, versions | versions_of(function))
    allow_types_in_functions(model)
    weights.update_calls(model.graph, changes)
    placer.fill(model.graph, in_function=False)
    Index(model.graph).sort()
    weights.settle_weights(model.graph, placer.store, initializer_names(placer.store))


def _remove_unread(model: ModelProto, was_read: Collection[str], report: Report) -> None:
    """A weight that is listed as an input goes too. A small default is a setting, and stays."""
    graph = model.graph
    count = Index(graph).remove_dead().initializers
    index = Index(graph)
    large = [t.name for t in graph.initializer if t.name in was_read and not is_small(t)]
    unread = {name for name in large if not index.is_read(name)}
    remove_inputs(graph, unread)
    if count := count + len(unread):
        report.dropped.append(f"{counted(count, 'initializer')} that nothing reads")
