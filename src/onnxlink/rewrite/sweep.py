"""A walk that replaces nodes, and follows calls so that a body knows its arguments.

onnx infers no types inside functions. So a function is rewritten once for each distinct set of
answers that its calls give, and cloned if the results differ.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._errors import Inexact, LinkError
from onnxlink.analysis.call_site import CallSite, Variants
from onnxlink.analysis.facts import Context, Facts
from onnxlink.analysis.surroundings import NoSurroundings, Surroundings
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, display_name, function_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.names import Labels, Names
from onnxlink.graph.walk import default_graphs, root_graphs, subgraphs
from onnxlink.rewrite.place import Place
from onnxlink.storage.skeleton import Skeleton


class Sweep:
    def __init__(
        self,
        skeleton: Skeleton,
        calls: CallGraph,
        targets: Versions,
        entered: Collection[FunctionId],
    ) -> None:
        """Functions that are not in `entered` stay as they are."""
        self.context = Context(skeleton, calls)
        self.targets = targets
        self.cloned_from: dict[FunctionId, FunctionId] = {}
        self.given_up: dict[FunctionId, str] = {}  # functions that nothing calls, and why
        self._entered = entered
        self._variants: Variants[str] = Variants()
        self._results: dict[FunctionId, dict[bytes, FunctionProto]] = {}
        self._function_names = Names(name for _, name, _ in [*calls.functions, *calls.operators()])

    def run(self) -> None:
        model, calls = self.context.skeleton.proto, self.context.calls
        main = self.context.main_facts()
        labels = cache(lambda: Labels.of(*root_graphs(model)))
        for graph in root_graphs(model)[1:]:
            facts = Facts(graph, main.versions, self.context, main)
            self.rewrite_graph(graph, Place(facts, facts, self.targets, labels))
        self.rewrite_graph(model.graph, Place(main, main, self.targets, labels))
        for id_ in reversed(calls.callees_first):
            if id_ in self._entered and id_ not in self._results:
                self._rewrite_uncalled(id_)
        if self._entered:
            functions = [
                result
                for id_, function in calls.functions.items()
                for result in (
                    self._results.get(id_, {}).values() if id_ in self._entered else [function]
                )
            ]
            del model.functions[:]
            model.functions.extend(functions)

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        """What replaces `node`, or None if it stays. `node` itself must not be changed."""
        copy = self.descend(node, place)
        return None if copy is None else [copy]

    def rewrite_function(self, function: FunctionProto, site: Surroundings) -> FunctionProto:
        return self.rewritten_body(function, site, self.targets)

    def rewrite_graph(self, graph: GraphProto, place: Place) -> bool:
        """Rewrite `graph`, which equals the graph of `place`. Says if anything changed."""
        if replacements := self.replacements(place):
            _replace_nodes(graph, replacements)
            place.settle(graph)
        return bool(replacements)

    def replacements(self, place: Place) -> dict[int, list[NodeProto]]:
        """What replaces each node that changes, by its position."""
        found, old = {}, place.facts.index.nodes
        for position in self.candidates(place):
            if (nodes := self.rewrite_node(old[position], place)) is not None:
                found[position] = nodes
        return found

    def candidates(self, place: Place) -> Iterable[int]:
        """The positions of the nodes that `rewrite_node` may have to do with."""
        return range(len(place.facts.index.nodes))

    def descend(self, node: NodeProto, place: Place) -> NodeProto | None:
        """A copy of `node` with its subgraphs and its callee rewritten, if that changes it."""
        copy = None
        if not place.is_replacement and subgraphs(node):
            draft = copy_of(node)
            for position, graph in enumerate(subgraphs(draft)):
                if self.rewrite_graph(graph, place.inside(place.facts.inner(node, position))):
                    copy = draft
        if self._entered and (id_ := callee_id(node)) in self._entered:
            function = self.context.calls.functions[id_]
            arguments = dict(zip(function.input[:], node.input[:], strict=False))
            site = CallSite(node, arguments, function.attribute_proto[:], place.facts)
            name = self._variants.get(id_, site, lambda: self._add_variant(function, site))
            if name != node.op_type:
                copy = copy or copy_of(node)
                copy.op_type = name
        return copy

    def rewritten_body(
        self,
        function: FunctionProto,
        site: Surroundings,
        targets: Versions,
        *,
        may_rewrite: bool = True,
    ) -> FunctionProto:
        result = copy_of(function)
        graph = body_graph(function)
        facts = Facts(graph, self.versions_in(function), self.context, site)
        name = display_name(function_id(function))
        place = Place(facts, facts, targets, cache(lambda: Labels.of(function)), name, may_rewrite)
        for original, copy in zip(default_graphs(function), default_graphs(result), strict=True):
            self.rewrite_graph(
                copy, place.inside(Facts(original, facts.versions, self.context, facts))
            )
        if self.rewrite_graph(graph, place):
            set_body(result, graph)
        return result

    def versions_in(self, function: FunctionProto) -> Versions:
        """The function's imports. Where an exporter forgot one, the model's holds."""
        return versions_of(self.context.skeleton.proto) | versions_of(function)

    def _add_variant(self, function: FunctionProto, site: Surroundings) -> str:
        id_ = function_id(function)
        result = self.rewrite_function(function, site)
        known = self._results.setdefault(id_, {})
        if (content := result.SerializeToString()) not in known:
            if known:
                result.name = self._function_names.fresh(function.name)
                self.cloned_from[function_id(result)] = id_
            known[content] = result
        return known[content].name

    def _rewrite_uncalled(self, id_: FunctionId) -> None:
        try:
            self._add_variant(self.context.calls.functions[id_], NoSurroundings())
        except (LinkError, Inexact) as error:
            self.given_up[id_] = str(error)


def _replace_nodes(graph: GraphProto, replacements: dict[int, list[NodeProto]]) -> None:
    if any(len(nodes) != 1 for nodes in replacements.values()):
        Index(graph).splice(replacements)
        return
    old = graph.node
    for position, [node] in replacements.items():  # the other nodes need not be copied
        old[position].CopyFrom(node)
