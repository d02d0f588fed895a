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
from onnxlink.graph.walk import all_nodes, graphs_inside, with_inner_nodes
from onnxlink.passes.outline import naming
from onnxlink.passes.outline.levels import Block, is_custom
from onnxlink.passes.outline.limits import spell_out_defaults
from onnxlink.passes.outline.structure import operands, rewired

_FIRST_IR_WITH_TYPES_IN_FUNCTIONS = 10

Column = tuple[str, ...]  # one value of the function, by the name that it has in each block


_OF_EXPORTERS = ("pkg.", "namespace")  # where each node came from, which its name still says
_DOC_STRING = ""  # as a key among those of metadata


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
        self.dropped: set[str] = set()  # the exporter's annotations on which the blocks disagree
        # For each block: by key, what its own nodes say where the blocks disagree.
        self._disputed: list[dict[str, dict[str, str]]] = [{} for _ in blocks]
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
        notes = tuple(tuple(_notes(node).items()) for node in all_nodes(self._graph))
        return ranks, reads, *ports, tuple(self._copied), declared, notes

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
            self._annotate_call(block, self._disputed[number])

    def _add_node(self, place: int) -> None:
        copies = [block.node(place) for block in self._blocks]
        reads = [self._read(column, place) for column in zip(*map(operands, copies), strict=True)]
        made = list(zip(*(copy.output[:] for copy in copies), strict=True))
        self._made += [column for column in made if column[0]]
        outputs = [column[0] and self._define(column, self._inner(column[0])) for column in made]
        node = rewired(
            copies[0], reads, outputs, lambda name: self._values.fresh(self._inner(name))
        )
        for each in with_inner_nodes(node):
            spell_out_defaults(each, self._first.level.versions.get("", 0))
        self._append(node, copies, place)
        if is_custom(node, self._first.level.context):
            self._keep_declarations([column for column in made if column[0]])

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
        own_scope = first.level.scope_of[first.structure.order[place]]
        naming.place_inside(node, own_scope, first.scope)
        node.name = self._node_names.fresh(node.name)
        for graph in graphs_inside([node]):
            names = Names()
            for inner in graph.node:
                inner.name = inner.name and names.fresh(self._inner(inner.name))
        for own, *others in zip(*map(with_inner_nodes, [node, *copies]), strict=True):
            self._move_disputed(own, others)
        self._graph.node.append(node)

    def _move_disputed(self, node: NodeProto, copies: Sequence[NodeProto]) -> None:
        notes = list(map(_notes, copies))
        keys = {
            key for each in notes for key in each if any(o.get(key) != each[key] for o in notes)
        }
        remove_where(node.metadata_props, lambda entry: entry.key in keys)
        if _DOC_STRING in keys:
            node.ClearField("doc_string")
        for own, disputed in zip(notes, self._disputed, strict=True):
            for key in sorted(keys & own.keys()):
                disputed.setdefault(key, {})[node.name] = own[key]

    def _annotate_call(self, block: Block, disputed: dict[str, dict[str, str]]) -> None:
        """What all the nodes of a block say goes on its call, which passes it on when inlined."""
        nodes = (
            [_notes(block.node(place)) for place in range(len(block.structure.order))]
            if disputed
            else []
        )
        for key, by_node in disputed.items():
            value, *others = {*by_node.values(), *(notes.get(key, "") for notes in nodes)}
            if not others and key == _DOC_STRING:
                block.call.doc_string = value
            elif not others:
                block.call.metadata_props.add(key=key, value=value)
            elif key.startswith(_OF_EXPORTERS):
                self.dropped.add(f"metadata {key}")
            else:
                for name, text in by_node.items():
                    block.call.metadata_props.add(key=f"{name}: {key or 'doc_string'}", value=text)

    def _keep_declarations(self, made: Sequence[Column]) -> None:
        """After a custom operator, the declared types are all that is known."""
        for column in made:
            pairs = zip(self._blocks, column, strict=True)
            found = [block.level.declared.get(name, TypeProto()) for block, name in pairs]
            if all(types.is_known(t) and not types.kind_conflict(t, found[0]) for t in found):
                type_ = types.without_symbols(reduce(types.covering, found))
                self._graph.value_info.add(name=self._formals[column], type=type_)


def _notes(node: NodeProto) -> dict[str, str]:
    notes = {
        entry.key: entry.value for entry in node.metadata_props[:] if entry.key not in SCOPE_KEYS
    }
    return notes | {_DOC_STRING: node.doc_string} if node.doc_string else notes


def import_what_is_used(function: FunctionProto, versions: Versions) -> None:
    """And the default domain, which some readers take for granted."""
    domains = used_domains([function]) | ({""} & versions.keys())
    set_versions(function, {domain: versions.get(domain, 1) for domain in sorted(domains)})


def allow_types_in_functions(model: ModelProto) -> None:
    if any(function.value_info for function in model.functions):
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_TYPES_IN_FUNCTIONS)
