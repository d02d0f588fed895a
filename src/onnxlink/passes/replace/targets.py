"""What the names of targets mean in one model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from onnx import GraphProto, ModelProto, NodeProto

from onnxlink._errors import LinkError, closest, listing, suggestion
from onnxlink._patterns import matching
from onnxlink.analysis.scopes import Scopes, scope_advice
from onnxlink.graph.binding import body_graph
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, display_name, spellings
from onnxlink.graph.index import Index
from onnxlink.graph.walk import all_graphs, model_nodes


class Targets:
    """A target is an operator or a function if one has that name, and otherwise a glob.

    A glob selects scopes, and calls that are named for one. If there are none, it selects
    operators and functions, or else nodes by their names.
    """

    def __init__(self, model: ModelProto, calls: CallGraph, names: Sequence[str]) -> None:
        self._functions = set(calls.functions)
        self.by_operator: dict[FunctionId, str] = {}
        self.globs: list[str] = []
        self._by_name: dict[str, str] = {}
        used = sorted(set(calls.root_uses).union(*calls.uses.values()))
        scopes: list[Scopes] = []
        nodes: dict[str, None] = {}
        for name in names:
            ids = _named(name, used)
            if not ids:
                scopes = scopes or [Scopes(Index(graph)) for graph in _graphs(model)]
                calls_named = (self._is_call_named(node, name) for node in model_nodes(model))
                if any(each.matching(name) for each in scopes) or any(calls_named):
                    self.globs.append(name)
                    continue
                ids = [id_ for id_ in used if any(fnmatchcase(s, name) for s in spellings(id_))]
            if not ids:
                nodes = nodes or dict.fromkeys(filter(None, (n.name for n in model_nodes(model))))
                if not (named := matching(name, nodes)):
                    raise LinkError(_no_match(name, used, scopes, nodes))
                for node_name in named:
                    if (rival := self._by_name.setdefault(node_name, name)) != name:
                        raise LinkError(f"Both {rival!r} and {name!r} select {node_name!r}.")
            for id_ in ids:
                if (rival := self.by_operator.setdefault(id_, name)) != name:
                    raise LinkError(f"Both {rival!r} and {name!r} select {display_name(id_)}.")

    def of_node(self, node: NodeProto) -> str | None:
        """The target that selects this node on its own."""
        globs = self.globs if callee_id(node) in self._functions else ()
        found = [glob for glob in globs if self._is_call_named(node, glob)]
        if callee_id(node) in self.by_operator:
            found.append(self.by_operator[callee_id(node)])
        if node.name in self._by_name:
            found.append(self._by_name[node.name])
        if len(found) > 1:
            raise LinkError(f"Both {found[0]!r} and {found[1]!r} select {node.name!r}.")
        return found[0] if found else None

    def _is_call_named(self, node: NodeProto, glob: str) -> bool:
        is_call = callee_id(node) in self._functions
        return is_call and bool(node.name) and fnmatchcase(node.name, glob)


def _graphs(model: ModelProto) -> Iterator[GraphProto]:
    for graph in (model.graph, *map(body_graph, model.functions)):
        yield from all_graphs(graph)


def _named(name: str, used: Collection[FunctionId]) -> list[FunctionId]:
    """`Gelu` is onnx's if the model has that, and otherwise any domain's."""
    exact = [id_ for id_ in used if name.removeprefix("ai.onnx.") in spellings(id_)[:2]]
    return exact or [id_ for id_ in used if name in spellings(id_)]


def _no_match(
    name: str, used: Collection[FunctionId], scopes: Sequence[Scopes], nodes: Collection[str]
) -> str:
    operators = [display_name(id_) for id_ in used]
    names = [each for graph in scopes for each in graph.names()]
    advice = scope_advice(name, names)
    if name.replace(".", "_").isidentifier():
        advice = f"Operators and functions: {suggestion(name, operators)} Scopes: {advice}"
    if close := closest(name, list(nodes)):
        advice = f"{advice} Nodes: {listing(close)}."
    return f"No operator, function, scope or node matches {name!r}. {advice}"
