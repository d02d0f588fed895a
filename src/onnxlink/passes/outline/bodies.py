"""Writing one function for blocks of equal structure, and the ports of their calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto

from onnxlink.analysis.scopes import SCOPE_KEYS
from onnxlink.graph import types
from onnxlink.graph.binding import set_body
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import Versions, set_versions, used_domains
from onnxlink.graph.names import Names
from onnxlink.graph.walk import with_inner_nodes
from onnxlink.passes.outline import naming
from onnxlink.passes.outline.levels import Block, is_custom
from onnxlink.passes.outline.structure import operands, rewired

_FIRST_IR_WITH_TYPES_IN_FUNCTIONS = 10

Column = tuple[str, ...]  # one value of the function, by the name that it has in each block


class SharedBody:
    """The body follows the first block in its order and its names."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self._first = blocks, blocks[0]
        self._graph = GraphProto()
        self._values, self._node_names = Names([""]), Names()
        self._formals: dict[Column, str] = {}
        self._inputs: list[Column] = []
        self._made: list[Column] = []
        self._copied: list[Hashable] = []
        self.dropped: set[str] = set()  # the annotations on which the blocks disagree
        order = self._first.structure.order
        for place in sorted(range(len(order)), key=order.__getitem__):
            self._add_node(place)
        self._inputs.sort(key=self._is_weight)
        self._outputs = [column for column in self._made if self._is_needed(column)]
        self._outputs = self._outputs or self._made[-1:]  # a runtime refuses a call without any

    @property
    def form(self) -> Hashable:
        """Bodies of one structure and one form can share a function."""
        order = self._first.structure.order
        ranks = tuple(sorted(range(len(order)), key=order.__getitem__))
        numbers = {formal: number for number, formal in enumerate(self._formals.values())}
        reads = tuple(numbers.get(name) for node in self._graph.node for name in operands(node))
        ports = [
            tuple(numbers[self._formals[c]] for c in side) for side in (self._inputs, self._outputs)
        ]
        declared = tuple(value.SerializeToString() for value in self._graph.value_info)
        return ranks, reads, *ports, tuple(self._copied), declared

    def function(self) -> FunctionProto:
        """It has no name yet."""
        graph, versions = self._graph, self._first.level.versions
        for column in self._inputs:
            graph.input.add(name=self._formals[column])
        for column in self._outputs:
            graph.output.add(name=self._formals[column])
        calls = {node.name for node in graph.node if node.domain == naming.DOMAIN}
        if calls:
            naming.vacate_folders(graph, calls, self._values, ())
        function = FunctionProto(domain=naming.DOMAIN)
        function.input.extend(value.name for value in graph.input)
        function.output.extend(value.name for value in graph.output)
        set_body(function, graph)
        import_what_is_used(function, versions)
        return function

    def write_calls(self, function: FunctionProto) -> None:
        for number, block in enumerate(self._blocks):
            block.call.domain, block.call.op_type = function.domain, function.name
            block.call.input.extend(column[number] for column in self._inputs)
            block.call.output.extend(column[number] for column in self._outputs)

    def _add_node(self, place: int) -> None:
        copies = [block.node(place) for block in self._blocks]
        reads = [self._read(column, place) for column in zip(*map(operands, copies), strict=True)]
        made = list(zip(*(copy.output[:] for copy in copies), strict=True))
        self._made += [column for column in made if column[0]]
        outputs = [column[0] and self._define(column, self._inner(column[0])) for column in made]
        node = rewired(
            copies[0], reads, outputs, lambda name: self._values.fresh(self._inner(name))
        )
        self._append(node, copies, place)
        if is_custom(node, self._first.level.context):
            self._keep_declarations(made)

    def _read(self, column: Column, place: int) -> str:
        if not column[0] or column in self._formals:
            return column[0] and self._formals[column]
        constants = [b.level.constants.get(n) for b, n in zip(self._blocks, column, strict=True)]
        values = {None if constant is None else constant.value for constant in constants}
        if None in values or len(values) > 1:
            self._inputs.append(column)
            return self._define(column, self._parameter_name(column))
        copies = [constant.node for constant in constants if constant is not None]
        name = self._define(column, self._inner(column[0]))
        self._append(rewired(copies[0], [], [name], str), copies, place)
        self._copied += values
        for block, outer_name in zip(self._blocks, column, strict=True):
            block.level.copied.add(outer_name)
        return name

    def _define(self, column: Column, wanted: str) -> str:
        self._formals[column] = self._values.fresh(wanted)
        return self._formals[column]

    def _inner(self, name: str) -> str:
        return naming.inner_name(name, self._first.scope)

    def _parameter_name(self, column: Column) -> str:
        names = {naming.inner_name(n, b.scope) for b, n in zip(self._blocks, column, strict=True)}
        if len(names) == 1:
            return names.pop().lstrip("/").replace("/", ".")
        return "weight" if self._is_weight(column) else "input"

    def _is_weight(self, column: Column) -> bool:
        return self._first.level.regions.is_weight(column[0])

    def _is_needed(self, column: Column) -> bool:
        return any(name in block.outputs for block, name in zip(self._blocks, column, strict=True))

    def _append(self, node: NodeProto, copies: Sequence[NodeProto], place: int) -> None:
        first = self._first
        versions = map(with_inner_nodes, [node, *copies[1:]])
        for own, *others in zip(*versions, strict=True):
            self._drop_disputed(own, others)
        own_scope = first.level.scope_of[first.structure.order[place]]
        naming.place_inside(node, own_scope, first.scope)
        node.name = self._node_names.fresh(node.name)
        for inner in with_inner_nodes(node)[1:]:
            inner.name = self._inner(inner.name)
        self._graph.node.append(node)

    def _drop_disputed(self, node: NodeProto, copies: Sequence[NodeProto]) -> None:
        if any(copy.doc_string != node.doc_string for copy in copies):
            node.ClearField("doc_string")
            self.dropped.add("doc strings")
        notes = [{(e.key, e.value) for e in each.metadata_props[:]} for each in (node, *copies)]
        if disputed := {key for key, _ in set.union(*notes) - set.intersection(*notes)}:
            remove_where(node.metadata_props, lambda entry: entry.key in disputed)
            self.dropped |= {f"metadata {key}" for key in disputed.difference(SCOPE_KEYS)}

    def _keep_declarations(self, made: Sequence[Column]) -> None:
        """After a custom operator, the declared types are all that is known."""
        for column in made:
            pairs = zip(self._blocks, column, strict=True)
            found = [block.level.declared.get(name, TypeProto()) for block, name in pairs]
            if all(types.is_known(t) and not types.kind_conflict(t, found[0]) for t in found):
                type_ = types.without_symbols(reduce(types.covering, found))
                self._graph.value_info.add(name=self._formals[column], type=type_)


def import_what_is_used(function: FunctionProto, versions: Versions) -> None:
    """And the default domain, which some readers take for granted."""
    domains = used_domains([function]) | ({""} & versions.keys())
    set_versions(function, {domain: versions.get(domain, 1) for domain in sorted(domains)})


def allow_types_in_functions(model: ModelProto) -> None:
    if any(function.value_info for function in model.functions):
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_TYPES_IN_FUNCTIONS)
