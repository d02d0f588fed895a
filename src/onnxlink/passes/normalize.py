"""The pass that every source goes through first: it spells out what a runtime assumes."""

from __future__ import annotations

from contextlib import suppress

from onnx import FunctionProto, GraphProto, ModelProto

from onnxlink._errors import InvalidModelError, listing
from onnxlink._report import Report
from onnxlink.fast import NodeTable, declared_sizes, is_surely_sorted, may_use
from onnxlink.graph import schemas
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import remove_initializers, remove_repeated_inputs
from onnxlink.graph.imports import (
    DEFAULT_DOMAIN_ALIAS,
    ML,
    as_imports,
    canonical,
    respell_default_domain,
    used_domains,
    versions_of,
    versions_with_functions,
    written_domains,
)
from onnxlink.graph.index import Index
from onnxlink.graph.types import forget_declared_unknowns, means_unknown
from onnxlink.graph.walk import all_nodes, initializer_names
from onnxlink.rewrite.refusal import opset_name
from onnxlink.storage.skeleton import Skeleton

# onnxruntime reads a domain that is not imported at the newest version it knows. These versions
# are recent enough to agree with that, and old enough for it to have all their kernels.
_ASSUMED = {"": 21, ML: 4}


def normalize(skeleton: Skeleton, *, keep_sizes: bool = False, is_graph: bool = False) -> Report:
    """Sort the nodes, complete the imports, and clear sizes such as `-1` that mean unknown.

    With `keep_sizes` those stay as they are written, as they do in onnx's own tools. With
    `is_graph`, the skeleton stands for a bare graph, which has no imports.
    """
    model = skeleton.proto
    table = NodeTable(model.graph)
    domains = written_domains(model.graph, table)
    used = set(map(canonical, domains))
    suspects = _functions_that_may_lack_imports(model, used)
    if DEFAULT_DOMAIN_ALIAS in domains or _may_have_alias_elsewhere(model, suspects):
        respell_default_domain(model)
    notes = [] if is_graph else _add_missing_imports(model, used, suspects)
    if remove_repeated_inputs(model.graph):
        notes.append("listed each input once")
    if "" in (stored := initializer_names(model.graph)):  # it would stand for omitted inputs
        remove_initializers(model.graph, [""])
        notes.append("dropped an initializer that has no name")
    if _repeats_a_name(model.graph, table, stored):
        from onnxlink.passes.repeated_tensors import define_each_once

        if repeated := define_each_once(skeleton):
            notes.append(f"defined {listing(repeated)} once")
        table = NodeTable(model.graph)
    if not is_surely_sorted(model.graph, table):
        with suppress(InvalidModelError):  # a cycle is for the check of a result to report
            if Index(model.graph).sort():
                notes.append("put the nodes in topological order")
    if not keep_sizes:
        forget_declared_unknowns(model, table)
    return Report(notes=notes)


def borrowed(source: ModelProto | GraphProto) -> Skeleton:
    """The argument of a drop-in function, as a normalized skeleton. `source` stays as it is."""
    skeleton = Skeleton.borrowing(source, may_copy_weights=True)
    normalize(skeleton, keep_sizes=True, is_graph=isinstance(source, GraphProto))
    return skeleton


def borrowed_together(
    first: ModelProto | GraphProto, second: ModelProto | GraphProto
) -> tuple[Skeleton, Skeleton]:
    """Two arguments that go into one graph, where a runtime would take `?` in both for one size."""
    pair = borrowed(first), borrowed(second)
    names = (s for s in declared_sizes(pair[0].proto.graph) if s and isinstance(s, str))
    unknown = set(filter(means_unknown, names))
    if unknown and not unknown.isdisjoint(declared_sizes(pair[1].proto.graph)):
        for skeleton in pair:
            forget_declared_unknowns(skeleton.proto)
    return pair


def _repeats_a_name(graph: GraphProto, table: NodeTable, stored: list[str]) -> bool:
    fed = {value.name for value in graph.input[:]}.difference(stored)
    return table.repeats_a_name([*stored, *fed])


def _functions_that_may_lack_imports(model: ModelProto, used: set[str]) -> list[FunctionProto]:
    """One scan of each body rules out most. The alias counts as a domain that is not imported."""
    domains = {DEFAULT_DOMAIN_ALIAS, *used, *versions_of(model)}
    return [f for f in model.functions[:] if may_use(f, domains - versions_of(f).keys())]


def _may_have_alias_elsewhere(model: ModelProto, suspects: list[FunctionProto]) -> bool:
    """Outside the nodes of the main graph."""
    functions = model.functions[:]
    importers: list[ModelProto | FunctionProto] = [model, *functions]
    spelt = {entry.domain for importer in importers for entry in importer.opset_import[:]}
    spelt.update(function.domain for function in functions)
    holders = [*suspects, *model.training_info[:]]
    return DEFAULT_DOMAIN_ALIAS in spelt or any(may_use(h, [DEFAULT_DOMAIN_ALIAS]) for h in holders)


def _add_missing_imports(
    model: ModelProto, used: set[str], suspects: list[FunctionProto]
) -> list[str]:
    missing = sorted(used - versions_of(model).keys())
    added = {domain: _assumed_version(model, domain) for domain in missing}
    model.opset_import.extend(as_imports(added))
    notes = [f"added the missing import of {opset_name(*entry)}" for entry in added.items()]
    versions = versions_of(model)
    for function in suspects:
        lacking = versions.keys() - versions_of(function).keys()
        for domain in sorted(lacking & used_domains([function])):
            function.opset_import.add(domain=domain, version=versions[domain])
            imported = opset_name(domain, versions[domain])
            notes.append(f"added the missing import of {imported} to the function {function.name}")
    return notes


def _assumed_version(model: ModelProto, domain: str) -> int:
    """What the functions import, or else the oldest version with the same operators as now."""
    if domain in (in_functions := versions_with_functions(model)):
        return in_functions[domain]
    versions = [1]
    for own_domain, op_type, _ in set(map(callee_id, all_nodes(model.graph))):
        if own_domain == domain and (history := schemas.history(domain, op_type)):
            schema = schemas.schema_at(domain, op_type, _ASSUMED.get(domain, 1)) or history[0]
            versions.append(schema.since_version)
    return max(*versions, 7 if domain == "" else 1)  # onnxruntime starts at opset 7
