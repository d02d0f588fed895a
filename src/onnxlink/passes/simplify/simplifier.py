"""The sweep that tries a table of rules on each node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._errors import Inexact, LinkError
from onnxlink.analysis.equal_nodes import EqualNodes
from onnxlink.fast import NameScan
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import copy_of, remove_at, remove_where
from onnxlink.graph.index import Index
from onnxlink.graph.rename import rename
from onnxlink.graph.schemas import is_opaque
from onnxlink.graph.walk import default_graphs, defined_names, initializer_names, reads
from onnxlink.infer.context import Context
from onnxlink.infer.node import MALFORMED, Misfit, Undecided
from onnxlink.infer.surroundings import Surroundings
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.passes.simplify.state import GraphState
from onnxlink.rewrite.branches import Lifter
from onnxlink.rewrite.builder import require
from onnxlink.rewrite.guards import is_guard
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

Rule = Callable[[Peephole], None]
Table = Sequence[tuple[str, Rule]]  # the operators, or "*" for any, and a rule for them
OLDEST_OPSET = 7  # before it, broadcasting had other rules


class Simplifier(Sweep):
    """`simplify` runs it with all the rules. `edit` and `--merge-common` run it with a few."""

    may_clone = False

    def __init__(
        self,
        skeleton: Skeleton,
        table: Table,
        *,
        removes_unread: bool = False,
        allowance: int = 0,
        equal_weights: Mapping[str | None, int] | None = None,
        fits: Callable[[str], bool] | None = None,
    ) -> None:
        """`allowance` is the most bytes by which one folded constant may grow the file.

        No rule puts an operator that `fits` refuses in the place of one that it takes.
        """
        context = Context(skeleton)
        calls = context.calls
        # Of the calls in a function that nothing calls, nothing is known.
        entered = calls.functions.keys() - calls.reachable(calls.uncalled())
        super().__init__(context, {i for i in entered if not default_graphs(calls.functions[i])})
        self.allowance, self.fits = allowance, fits
        self.lifted: list[str] = []
        # The repeated nodes of the main graph, each with the first that is like it.
        self.merged: list[tuple[NodeProto, NodeProto]] = []
        self.aliases: dict[str, str] = {}  # of the main graph
        self.lifters: list[Lifter] = []  # for the main graph, and for each body on the way here
        self.equal_nodes = EqualNodes(context, equal_weights or {})
        self._removes_unread = removes_unread
        self._states: list[GraphState] = []
        self._rules_for = cache(
            lambda op_type: [
                rule for names, rule in table if names == "*" or op_type in names.split()
            ]
        )

    def is_standard(self, node: NodeProto) -> bool:
        return not node.domain and callee_id(node) not in self.context.functions

    def rewrite_graph(self, graph: GraphProto, place: Place) -> bool:
        if place.outer is None:
            self.lifters.append(Lifter(graph))
        self._states.append(state := GraphState(place, removes_unread=self._removes_unread))
        if self._removes_unread:
            place.released.update(name for name in initializer_names(graph) if not state.uses[name])
        has_changed = super().rewrite_graph(graph, place)
        if not has_changed and place.released - place.facts.index.inputs:
            place.settle(graph)
            has_changed = True
        if self._removes_unread:
            has_changed |= _name_outputs_at_their_source(graph, state)
        if has_changed:
            present = {*defined_names(graph), *NameScan(graph).read_names()}
            remove_where(graph.value_info, lambda value: value.name not in present)
        if place.facts.is_main:
            self.aliases = state.aliases
        self._states.pop()
        if place.outer is None:
            self.lifters.pop().restore_names()
        return has_changed

    def for_all_calls(self, function: FunctionProto) -> FunctionProto:
        if not self._removes_unread:
            return function
        bare = copy_of(function)
        del bare.value_info[:]  # it may describe one of the calls only
        entered, self._entered = self._entered, ()  # what it calls is settled by now
        try:
            result = self.rewrite_function(bare, Surroundings())
        finally:
            self._entered = entered
        names = {*result.input, *(name for node in result.node for name in node.output[:])}
        result.value_info.extend(value for value in function.value_info if value.name in names)
        return result

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        state = self._states[-1]
        if state.is_unread(node):
            place.released.update(reads(node))
            return []
        if (renamed := state.renamed(node) if state.aliases else None) is not None:
            (node,) = place.put(GraphProto(node=[renamed]))
        if (done := self._first_that_applies(node, place, state)) is not None:
            return self.rewritten_again(self._put(done, place, state), place)
        is_unknown = is_opaque(node) and callee_id(node) not in self.context.functions
        copy = None if is_unknown else self.descend(node, place)
        return None if copy is None and renamed is None else [copy or node]

    def _first_that_applies(
        self, node: NodeProto, place: Place, state: GraphState
    ) -> Peephole | None:
        if not node.output or not node.output[0] or node.domain not in place.targets:
            return None
        if is_guard(node.name):
            return None
        is_known = self.is_standard(node) and place.facts.versions[""] >= OLDEST_OPSET
        peephole = Peephole(node, place, state, self)
        for rule in self._rules_for(node.op_type if is_known else ""):
            try:
                rule(peephole)
                if self.fits is not None and self.fits(node.op_type):
                    require(all(map(self.fits, peephole.new_operators())), "it would not fit")
            except (Inexact, Undecided, Misfit, *MALFORMED) as error:
                if isinstance(error, LinkError):
                    raise
                if peephole.is_restructured:
                    peephole = Peephole(node, place, state, self)
            else:
                return peephole
        return None

    def _put(self, done: Peephole, place: Place, state: GraphState) -> list[NodeProto]:
        body = GraphProto(node=done.nodes()) if done.body is None else done.body
        old = reads(done.original)
        for name, other in done.aliases.items():
            state.alias(name, other)
        state.add_readers(name for node in body.node for name in reads(node))
        place.released.update(old, (name for node in body.node for name in node.output[:]))
        place.released.update(initializer_names(body))
        nodes = place.put(body)
        state.drop_readers(old)
        return nodes


def _name_outputs_at_their_source(graph: GraphProto, state: GraphState) -> bool:
    """Remove each Identity before an output whose input can take that name. Says if any went."""
    index, new = Index(graph), dict[str, str]()
    copies = [n for n in index.nodes if callee_id(n) == ("", "Identity", "") and len(n.input) == 1]
    for node in copies:
        name, output = node.input[0], "".join(node.output)
        is_free = name in index.producers and name not in state.fixed and name not in new
        if (
            output in index.outputs
            and is_free
            and output not in state.hidden
            and not is_guard(index.nodes[index.producers[name]].name)
        ):
            new[name] = output
    if new:
        remove_at(graph.node, [index.producers[output] for output in new.values()])
        remove_where(graph.value_info, lambda value: value.name in new)
        rename(graph, new)
    return bool(new)
