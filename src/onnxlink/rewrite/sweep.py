"""The one driver that replaces nodes: in graphs, in subgraphs, and through calls.

It goes forward. A subclass asks the facts about a node and says what replaces it. What it wrote
can take the same steps again, and what is no longer read goes when the graph is done. A function is
rewritten once for each distinct set of answers that its calls give, and cloned if the results
differ.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnxlink._errors import Inexact, LinkError
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.calls import FunctionId, callee_id, display_name, function_id, rename_functions
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import (
    ANY_DEFAULT_OPSET,
    Versions,
    set_versions,
    used_domains,
    versions_of,
)
from onnxlink.graph.index import Index
from onnxlink.graph.names import Labels, Names
from onnxlink.graph.walk import default_graphs, root_graphs, subgraphs
from onnxlink.infer.calls import CallSite, Variants
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.surroundings import Surroundings
from onnxlink.rewrite.place import Place


class Sweep:
    may_clone = True  # a function whose calls need different bodies
    visits_uncalled = False  # functions that nothing calls, with no facts about their inputs
    changes_types = False  # then later nodes are inferred from what was written

    def __init__(
        self, context: Context, entered: Collection[FunctionId], targets: Versions | None = None
    ) -> None:
        """Functions that are not in `entered` stay as they are. `targets` are the new opsets."""
        self.context, self.model, calls = context, context.skeleton.proto, context.calls
        self.targets = targets or versions_of(self.model)
        self.cloned_from: dict[FunctionId, FunctionId] = {}
        self.differing: list[FunctionId] = []  # functions that would have needed clones
        self.function_names = Names(name for _, name, _ in [*calls.functions, *calls.operators()])
        self.given_up: dict[FunctionId, str] = {}  # functions that nothing calls, and why
        self._entered = entered
        self._variants: Variants[str] = Variants()
        self._results: dict[FunctionId, dict[bytes, FunctionProto]] = {}

    def run(self) -> None:
        model, calls = self.model, self.context.calls
        main = Facts.of_model(self.context)
        labels = cache(lambda: Labels.of(*root_graphs(model)))
        for graph in root_graphs(model)[1:]:
            facts = Facts(graph, main.versions, self.context, main)
            self.rewrite_graph(graph, Place(facts, facts, self.targets, labels))
        self.rewrite_graph(model.graph, Place(main, main, self.targets, labels))
        for id_ in reversed(calls.callees_first) if self.visits_uncalled else ():
            if id_ in self._entered and id_ not in self._results:
                self._rewrite_uncalled(id_)
        if self._entered:
            self._adopt_functions(model)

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

    def rewritten_again(self, nodes: list[NodeProto], place: Place) -> list[NodeProto]:
        """Take nodes that were put in place through the same steps as the graph's own."""
        results = [(node, self.rewrite_node(node, place)) for node in nodes]
        return [each for node, new in results for each in ([node] if new is None else new)]

    def candidates(self, place: Place) -> Iterable[int]:
        """The positions of the nodes that `rewrite_node` may have to do with."""
        return range(len(place.facts.index.nodes))

    def descend(self, node: NodeProto, place: Place) -> NodeProto | None:
        """A copy of `node` with its subgraphs and its callee rewritten, if that changes it."""
        copy = None
        if not place.is_replacement and subgraphs(node):
            draft = copy_of(node)
            for graph, facts in zip(subgraphs(draft), place.facts.inner(node), strict=True):
                if self.rewrite_graph(graph, place.inside(facts)):
                    copy = draft
        if self._entered and (id_ := callee_id(node)) in self._entered:
            function = self.context.calls.functions[id_]
            site = CallSite.of(node, function, place.facts)
            name = self._variants.get(id_, site, lambda: self._add_variant(function, site))
            if name != node.op_type:
                copy = copy or copy_of(node)
                copy.op_type = name
        if copy is not None and self.changes_types:
            place.put(GraphProto(node=[copy]))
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
        facts = Facts(graph, self.context.versions_in(function), self.context, site)
        name = display_name(function_id(function))
        place = Place(facts, facts, targets, cache(lambda: Labels.of(function)), name, may_rewrite)
        for original, copy in zip(default_graphs(function), default_graphs(result), strict=True):
            self.rewrite_graph(
                copy, place.inside(Facts(original, facts.versions, self.context, facts))
            )
        if self.rewrite_graph(graph, place):
            set_body(result, graph)
            if "" not in versions_of(result) and "" in used_domains([result]):
                set_versions(result, {"": targets.get("", ANY_DEFAULT_OPSET)} | versions_of(result))
        return result

    def for_all_calls(self, function: FunctionProto) -> FunctionProto:
        """What becomes of a function whose calls need different bodies, if it may not be cloned."""
        return function

    def _add_variant(self, function: FunctionProto, site: Surroundings) -> str:
        id_ = function_id(function)
        self.context.count_visit(function)
        result = self.rewrite_function(function, site)
        known = self._results.setdefault(id_, {})
        if (content := result.SerializeToString()) not in known:
            # Under a name of its own, the facts can tell a changed body from the original.
            if self.changes_types or (known and self.may_clone):
                result.name = self.function_names.fresh(function.name)
                self.cloned_from[function_id(result)] = id_
                self.context.functions[function_id(result)] = result
            known[content] = result
        return known[content].name

    def _rewrite_uncalled(self, id_: FunctionId) -> None:
        try:
            self._add_variant(self.context.calls.functions[id_], Surroundings())
        except (LinkError, Inexact) as error:
            self.given_up[id_] = str(error)

    def _adopt_functions(self, model: ModelProto) -> None:
        functions, first_names = [], {}
        for id_, function in self.context.calls.functions.items():
            results = list(self._results.get(id_, {}).values())
            if len(results) > 1 and not self.may_clone:
                self.differing.append(id_)
                results = [self.for_all_calls(function)]
            if results and self.changes_types:
                first_names[function_id(results[0])] = function.name
            functions += results or ([] if id_ in self.given_up else [function])
        del model.functions[:]
        model.functions.extend(functions)
        rename_functions(model, first_names)


def _replace_nodes(graph: GraphProto, replacements: dict[int, list[NodeProto]]) -> None:
    if any(len(nodes) != 1 for nodes in replacements.values()):
        Index(graph).splice(replacements)
        return
    old = graph.node
    for position, [node] in replacements.items():  # the other nodes need not be copied
        old[position].CopyFrom(node)
