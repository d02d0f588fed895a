"""The pass that folds scopes into functions, as the list of its steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from onnx import FunctionProto, ModelProto

from onnxlink._errors import LinkError
from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.analysis.scopes import Scope, Scopes, require_matches, scope_advice
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.imports import require_ir_version, set_versions, used_domains, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.ir import FIRST_IR_WITH_FUNCTIONS
from onnxlink.graph.names import Names
from onnxlink.graph.walk import default_graphs, free_names, subgraphs, training_graphs
from onnxlink.infer.context import Context
from onnxlink.passes.functions import name_nested_overloads
from onnxlink.passes.outline.bodies import SharedBody, allow_types_in_functions
from onnxlink.passes.outline.levels import Block, Level
from onnxlink.passes.outline.naming import DOMAIN, function_name
from onnxlink.passes.outline.structure import Comparer
from onnxlink.passes.stale_shapes import drop_stale_in_subgraphs
from onnxlink.storage.skeleton import Skeleton


def outline(skeleton: Skeleton, globs: Sequence[str]) -> Report:
    """Turn the scopes that match into calls. Without globs, the outermost ones that repeat."""
    model = skeleton.proto
    require_ir_version(model, FIRST_IR_WITH_FUNCTIONS)
    Index(model.graph).sort()
    drop_stale_in_subgraphs(skeleton)
    context = Context(skeleton)
    main = Level(model.graph, versions_of(model), context, pinned=_used_in_training(model))
    bodies = [(each, _body_level(each, context)) for each in model.functions] if globs else []
    roots = [main, *(level for _, level in bodies)]
    levels = [level for root in roots for level in _choose(root, globs or [None])]
    _require_scopes(levels, globs)

    library = _Library(context)
    values = Names.of_values(model.graph, *model.functions)
    # From the inside out, since a block's key depends on the calls in it.
    for depth in sorted({level.depth for level in levels}, reverse=True):
        peers = [level for level in levels if level.depth == depth]
        for round_ in sorted({round_ for level in peers for round_ in level.rounds}):
            library.outline([level for level in peers if round_ in level.rounds], round_)
        for level in peers:
            level.finish(values)
    for function, level in bodies:
        set_body(function, level.graph)
        if DOMAIN in used_domains([function]):
            _import_domain(function, model)
    report = library.add_to(model)
    name_nested_overloads(model, report)
    return report


def _body_level(function: FunctionProto, context: Context) -> Level:
    graph = body_graph(function)
    Index(graph).sort()
    pinned = [name for default in default_graphs(function) for name in free_names(default)]
    return Level(graph, context.versions_in(function), context, pinned=pinned)


def _used_in_training(model: ModelProto) -> list[str]:
    names = [name for graph in training_graphs(model) for name in free_names(graph)]
    for info in model.training_info:
        names += [entry.key for entry in (*info.initialization_binding, *info.update_binding)]
    return names


def _choose(level: Level, globs: Sequence[str | None]) -> Iterator[Level]:
    """Choose the scopes of this level and of those inside. None stands for those that repeat."""
    found = {glob: _selected(level.scopes, glob) for glob in globs}
    level.choose([scope for scopes in found.values() for scope in scopes])
    yield level
    taken = {glob: set(scopes) for glob, scopes in found.items()}
    for node, scope in zip(level.index.nodes, level.scope_of, strict=True):
        for graph in subgraphs(node):
            # A glob selects the outermost scopes, so it does not look into one that it has taken.
            remaining = [glob for glob in globs if taken[glob].isdisjoint(scope.path())]
            yield from _choose(Level(graph, level.versions, level.context, level), remaining)


def _selected(scopes: Scopes, glob: str | None) -> list[Scope]:
    if glob is None:
        return [scope for family in scopes.repeating() for scope in family]
    return scopes.matching(glob)


def _require_scopes(levels: Sequence[Level], globs: Sequence[str]) -> None:
    require_matches(globs, [level.scopes for level in levels])
    if not any(level.rounds for level in levels):
        if not any(level.scopes.names() for level in levels):
            raise LinkError(scope_advice("", []))
        raise LinkError(
            "No scope repeats. Choose some with scopes= (--scope); "
            "`onnxlink inspect --scopes` lists them."
        )


def _import_domain(importer: ModelProto | FunctionProto, model: ModelProto) -> None:
    set_versions(importer, {**versions_of(importer), DOMAIN: versions_of(model).get(DOMAIN, 1)})


class _Library:
    """The new functions."""

    def __init__(self, context: Context) -> None:
        self._comparer = Comparer()
        self._functions: dict[Hashable, FunctionProto] = {}
        used = context.calls.operators().union(context.calls.functions)
        self._names = Names(name for domain, name, _ in used if domain == DOMAIN)
        self._calls: Counter[str] = Counter()
        self._dropped: set[str] = set()

    def outline(self, levels: Sequence[Level], round_: int) -> None:
        equal: dict[Hashable, list[Block]] = {}
        for level in levels:
            versions = tuple(sorted(level.versions.items()))
            for block in level.blocks(round_, self._comparer):
                equal.setdefault((versions, block.structure.key), []).append(block)
        # The body with the most calls gets the plain name.
        for key, blocks in sorted(equal.items(), key=lambda item: -len(item[1])):
            body = SharedBody(blocks)
            if (function := self._functions.get(form := (key, body.form))) is None:
                function = self._functions[form] = body.function()
                function.name = self._names.fresh(function_name(blocks[0].scope))
            body.write_calls(function)
            self._calls[function.name] += len(blocks)
            self._dropped |= body.dropped
        for level in levels:
            level.put_calls()

    def add_to(self, model: ModelProto) -> Report:
        functions = list(self._functions.values())
        if not functions:
            raise LinkError(
                "The chosen scopes hold nothing but weights and constants, or operators that "
                "onnxruntime does not load inside a function."
            )
        model.functions.extend(functions)
        _import_domain(model, model)
        allow_types_in_functions(model)
        report = Report()
        for function in functions:
            calls, nodes = self._calls[function.name], len(function.node)
            text = f"{function.name} ({counted(calls, 'call')}, {counted(nodes, 'node')})"
            report.edited.append(Edit("outlined", text))
        if self._dropped:
            what = ", ".join(sorted(self._dropped))
            report.dropped.append(f"what differs between the nodes of a shared body: {what}")
        return report
