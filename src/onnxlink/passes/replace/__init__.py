"""Replacing operators, functions and scopes by parts, as the list of its steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx import FunctionProto, GraphProto, ModelProto

from onnxlink._errors import LinkError
from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.check.faults import new_misfit
from onnxlink.graph import schemas
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, display_name, function_id, remove_uncalled
from onnxlink.graph.constants import is_small
from onnxlink.graph.edit import remove_inputs, remove_where
from onnxlink.graph.imports import require_ir_version, set_versions, used_domains, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.walk import owners
from onnxlink.passes.convert import convert
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.passes.functions import name_nested_overloads
from onnxlink.passes.host import make_room
from onnxlink.passes.outline.bodies import allow_types_in_functions, import_what_is_used
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import redeclare
from onnxlink.passes.replace import weights
from onnxlink.passes.replace.placing import Replacement, Replacer
from onnxlink.passes.replace.targets import Targets
from onnxlink.storage.skeleton import Skeleton


def replace(skeleton: Skeleton, parts: Mapping[str, Replacement]) -> Report:
    """All targets are replaced at once, so the nodes of a part are never replaced themselves."""
    model = skeleton.proto
    require_no_training_info(model, "the model after a replacement")
    report = _bring_to_one_opset(skeleton)
    Index(model.graph).sort()
    targets = Targets(model, CallGraph(model), list(parts))
    make_room(model, [part.model for part in parts.values()], spared=targets.by_operator)
    calls, source = CallGraph(model), skeleton.copy()
    domains, never_called = used_domains(owners(model)), calls.uncalled()
    read = set(Index(model.graph).readers)

    replacer = Replacer(skeleton, targets, parts, report)
    replacer.run()
    # A part's own operator may have the name of the function that it replaces.
    replaced = targets.by_operator.keys() - calls.reachable(never_called)
    remove_where(model.functions, lambda function: function_id(function) in replaced)
    _pass_weights(model, replacer.host.weights, CallGraph(source.proto).functions)
    changed = replacer.host.finish()
    _remove_unread(model, read, report)
    remove_uncalled(model, never_called)
    gone = calls.functions.keys() - set(map(function_id, model.functions))
    report.dropped += [f"function {display_name(id_)}" for id_ in calls.functions if id_ in gone]
    name_nested_overloads(model, report)
    report.add(pin_sizes(skeleton))
    if misfit := new_misfit(redeclare(skeleton, changed), [source]):
        raise LinkError(f"The replacement contradicts the model: {misfit}.")
    unused = domains - used_domains(owners(model)) - {""}
    set_versions(model, {d: v for d, v in versions_of(model).items() if d not in unused})
    for target, part in parts.items():
        if not (count := replacer.counts[target]):
            raise LinkError(
                f"{target!r} selects nothing that is left to replace: only nodes that no output "
                "needs, or that lie inside another target."
            )
        places = counted(count, "place")
        report.edited.append(Edit("replaced", f"{target} by {part.name} ({places})"))
        if len(kinds := sorted(replacer.port_counts.get(target, ()))) > 1:
            found = " or ".join(f"{inputs} -> {outputs}" for inputs, outputs in kinds)
            report.notes.append(f"the places of {target} differ in their numbers of ports: {found}")
    return report


def _bring_to_one_opset(skeleton: Skeleton) -> Report:
    """A part is converted once, to the model's opset, and must then suit every function."""
    model = skeleton.proto
    require_ir_version(model)
    own = versions_of(model)
    others = {pair for function in model.functions for pair in versions_of(function).items()}
    differ = any(own.get(d, v) != v and schemas.newest_version(d) for d, v in others)
    return convert(skeleton, {}) if differ else Report()


def _pass_weights(
    model: ModelProto, store: GraphProto, before: Mapping[FunctionId, FunctionProto]
) -> None:
    """Give the changed functions the inputs that they now need. Callees come first."""
    calls, versions = CallGraph(model), versions_of(model)
    changes: dict[FunctionId, weights.NewInputs] = {}
    for id_ in calls.callees_first:
        function = calls.functions[id_]
        body = body_graph(function)
        if weights.update_calls(body, changes) or function != before.get(id_):
            Index(body).sort()
            Index(body).remove_dead()
            changes[id_] = weights.update_inputs(function, body, store, versions[""])
            set_body(function, body)
            import_what_is_used(function, versions | versions_of(function))
    allow_types_in_functions(model)
    weights.update_calls(model.graph, changes)


def _remove_unread(model: ModelProto, was_read: Collection[str], report: Report) -> None:
    """A weight that is listed as an input goes too. A small default is a setting, and stays."""
    graph = model.graph
    count = Index(graph).remove_dead()["initializers"]
    index = Index(graph)
    large = [t.name for t in graph.initializer if t.name in was_read and not is_small(t)]
    unread = {name for name in large if not index.is_read(name)}
    remove_inputs(graph, unread)
    if count := count + len(unread):
        report.dropped.append(f"{counted(count, 'initializer')} that nothing reads")
