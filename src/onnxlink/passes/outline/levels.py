"""One graph that is being outlined: a main graph, a subgraph or a function's body."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from onnxlink.analysis.blocks import blocks_in_order
from onnxlink.analysis.regions import Regions
from onnxlink.analysis.scopes import Scope, Scopes
from onnxlink.graph import schemas
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import is_constant
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import Versions
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import declarations, with_inner_nodes
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.surroundings import Surroundings
from onnxlink.passes.outline.constants import Constants
from onnxlink.passes.outline.limits import fails_in_function
from onnxlink.passes.outline.naming import DOMAIN, call_name, vacate_folders
from onnxlink.passes.outline.structure import Comparer, Structure


@dataclass(eq=False)
class Block:
    """The nodes that one call will stand for."""

    level: Level
    scope: Scope
    structure: Structure
    outputs: set[str]  # what must stay visible outside
    call: NodeProto

    def node(self, place: int) -> NodeProto:
        return self.level.index.nodes[self.structure.order[place]]


class Level:
    """Its chosen scopes are outlined in rounds, the innermost first."""

    def __init__(
        self,
        graph: GraphProto,
        versions: Versions,
        context: Context,
        outer: Level | None = None,
        pinned: Collection[str] = (),
    ) -> None:
        """`pinned` are the values that something other than a node refers to."""
        self.graph, self.versions, self.context, self.outer = graph, versions, context, outer
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.pinned: set[str] = {*pinned, *(outer.pinned if outer else ())}
        for note in graph.quantization_annotation:
            self.pinned.add(note.tensor_name)
            self.pinned.update(entry.value for entry in note.quant_parameter_tensor_names)
        self._look_again()
        self.scopes = Scopes(self.index)
        self.scope_of = self.scopes.of_node
        self.rounds: dict[int, list[Scope]] = {}
        self.copied: set[str] = set()  # constants that a function now has a copy of
        self._calls: set[str] = set()
        self._has_custom_operator = any(is_custom(node, context) for node in self.index.nodes)
        self._units: list[Block | int] = []

    def choose(self, scopes: Sequence[Scope]) -> None:
        """A scope's round is the depth to which chosen scopes nest inside it."""
        heights = dict.fromkeys(scopes, 0)
        for scope in scopes:
            outwards = [each for each in reversed(scope.path()) if each in heights]
            for height, each in enumerate(outwards):
                heights[each] = max(heights[each], height)
        for scope, height in heights.items():
            self.rounds.setdefault(height, []).append(scope)

    def blocks(self, round_: int, comparer: Comparer) -> list[Block]:
        """Cut out the blocks of one round. Their calls are still to be filled in."""
        self._look_again()
        around = {inner: scope for scope in self.rounds[round_] for inner in scope.walk()}
        groups = {
            position: around[scope]
            for position, scope in enumerate(self.scope_of)
            if scope in around and _can_move(self.index.nodes[position])
        }
        node_names = Names(node.name for node in self.index.nodes)
        self._units = []
        for positions in blocks_in_order(self.regions, groups):
            if positions[-1] not in groups or self.regions.makes_weights(positions[-1]):
                self._units += positions
                continue
            scope = groups[positions[-1]]
            made = (name for at in positions for name in self.index.nodes[at].output[:])
            outputs = {*self.regions.of(positions).outputs, *self.pinned.intersection(made)}
            structure = comparer.structure(self.index, self.constants, positions)
            call = NodeProto(name=node_names.fresh(call_name(scope)))
            self._units.append(Block(self, scope, structure, outputs, call))
        return [unit for unit in self._units if isinstance(unit, Block)]

    def put_calls(self) -> None:
        nodes, scopes = [], []
        for unit in self._units:
            if isinstance(unit, Block):
                nodes.append(unit.call)
                scopes.append(unit.scope.parent or unit.scope)
                self._calls.add(unit.call.name)
            else:
                nodes.append(self.index.nodes[unit])
                scopes.append(self.scope_of[unit])
        if self._has_custom_operator:
            self._declare_results()
        hidden = self.index.producers.keys() - {name for node in nodes for name in node.output[:]}
        remove_where(self.graph.value_info, lambda value: value.name in hidden)
        del self.graph.node[:]
        self.graph.node.extend(nodes)
        self.scope_of = scopes

    def finish(self, values: Names) -> None:
        """Drop the constants that only the blocks read."""
        if self.copied:
            further_out = Index(self.graph).remove_unread(self.copied)
            if self.outer is not None:
                self.outer.copied |= further_out
        if self._calls:
            fixed = self.pinned | {value.name for value in self.graph.output}
            vacate_folders(self.graph, self._calls, values, fixed)

    def _declare_results(self) -> None:
        """onnx's checker excuses a missing type after a custom operator, but not after a call."""
        calls = [unit.call for unit in self._units if isinstance(unit, Block)]
        results = [name for call in calls for name in call.output if name not in self.declared]
        for name, type_ in [(name, self.regions.facts.type_of(name)) for name in results]:
            if type_ is not None:
                self.graph.value_info.add(name=name, type=type_)

    def _look_again(self) -> None:
        outer = self.outer
        around = outer.regions.facts if outer else Surroundings()
        facts = Facts(self.graph, self.versions, self.context, around)
        self.index = facts.index
        self.declared = {value.name: value.type for value in declarations(self.graph)}
        self.regions: Regions = Regions(facts, outer.regions if outer else None)
        self.constants: Constants = Constants(
            facts, self.pinned, outer.constants if outer else None
        )


def is_custom(node: NodeProto, context: Context) -> bool:
    """True if neither onnx nor the model says what the node does."""
    is_known = node.domain == DOMAIN or schemas.history(node.domain, node.op_type)
    return not is_known and callee_id(node) not in context.calls.functions


def _can_move(node: NodeProto) -> bool:
    """A Constant is copied or passed, and an attribute reference means nothing elsewhere."""
    nodes = list(with_inner_nodes(node))
    if is_constant(node) or not any(node.output[:]) or any(map(fails_in_function, nodes)):
        return False
    return not any(attribute.ref_attr_name for each in nodes for attribute in each.attribute[:])
