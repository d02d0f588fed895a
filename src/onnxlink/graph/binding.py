"""Turning a function and a call into plain nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnxlink._errors import InvalidModelError
from onnxlink.fast import nodes_as_graph
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.names import Names
from onnxlink.graph.rename import each_local, rename
from onnxlink.graph.types import forget_symbols
from onnxlink.graph.walk import (
    all_nodes,
    attribute_graphs,
    default_graphs,
    defined_names,
    free_names,
    subgraphs,
)

AttributeLookup = Callable[[str], AttributeProto | None]


def body_graph(function: FunctionProto) -> GraphProto:
    """A copy of the function's nodes as a graph, in which its inputs are free names."""
    graph = nodes_as_graph(function)
    graph.value_info.extend(function.value_info[:])
    for name in function.output[:]:
        graph.output.add(name=name)
    return graph


def set_body(function: FunctionProto, graph: GraphProto) -> None:
    del function.node[:], function.value_info[:]
    function.node.extend(graph.node)
    function.value_info.extend(graph.value_info)


def substitute_attributes(node: NodeProto, lookup: AttributeLookup) -> None:
    """Replace each reference by its value, once, and drop those that have none."""
    unset = set()
    for attribute in node.attribute[:]:
        if not attribute.ref_attr_name:
            for graph in attribute_graphs(attribute):
                for inner in graph.node:
                    substitute_attributes(inner, lookup)
        elif (value := lookup(attribute.ref_attr_name)) is None:
            unset.add(attribute.name)
        else:
            name, doc_string = attribute.name, attribute.doc_string
            attribute.CopyFrom(value)
            attribute.name = name
            if doc_string and not attribute.doc_string:
                attribute.doc_string = doc_string
    if unset:
        remove_where(node.attribute, lambda attribute: attribute.name in unset)


def localize(graph: GraphProto, free: dict[str, str], fresh: Callable[[str], str]) -> None:
    """Rename the free names of `graph` as given, and give all its own values fresh names."""
    refresh = each_local(fresh)
    rename(graph, {**free, **refresh(graph)}, local=refresh)


@dataclass
class Body:
    """A function's nodes with the attributes of one call filled in.

    A graph argument reads the caller's values. These are `captured`, and are passed as further
    inputs after the declared ones.
    """

    graph: GraphProto
    inputs: list[str]
    outputs: list[str]
    captured: list[str]

    @classmethod
    def bind(cls, function: FunctionProto, call: NodeProto, *, has_references: bool = True) -> Body:
        """Without `has_references`, no node is searched for them."""
        graph = body_graph(function)
        arguments = {attribute.name: attribute for attribute in call.attribute[:]}
        defaults = {attribute.name: attribute for attribute in function.attribute_proto[:]}
        has_graphs = any(map(attribute_graphs, [*arguments.values(), *defaults.values()]))
        names = Names.of_values(function) if has_graphs else Names()
        captured = {n: names.fresh(n) for g in subgraphs(call) for n in free_names(g)}

        def lookup(name: str, inside: tuple[str, ...] = ()) -> AttributeProto | None:
            value = arguments.get(name, defaults.get(name))
            if value is None or not attribute_graphs(value):
                return value
            if name in inside:
                raise InvalidModelError(
                    f"The default of {name!r} in the function {function.name!r} refers to itself."
                )
            copy = copy_of(value)
            for subgraph in attribute_graphs(copy):
                localize(subgraph, captured if name in arguments else {}, names.fresh)
                if name not in arguments:  # a default belongs to the function, references and all
                    for node in subgraph.node:
                        substitute_attributes(node, lambda n: lookup(n, (*inside, name)))
            return copy

        # A default graph reads the function's values, even where a subgraph hides their names.
        if read := {name for default in default_graphs(function) for name in free_names(default)}:
            rename(graph, {}, local=each_local(lambda n: names.fresh(n) if n in read else n))
        for node in graph.node if has_references else ():
            if node.attribute:
                substitute_attributes(node, lookup)
        # A symbolic name would promise equal sizes at every call.
        forget_symbols(graph)
        del graph.output[:]
        return cls(graph, [*function.input, *captured.values()], function.output[:], [*captured])

    @cached_property
    def _names(self) -> list[str]:
        return defined_names(self.graph) + free_names(self.graph)

    def place(self, label: str, arguments: Sequence[str]) -> GraphProto:
        """A copy under `label/`, with one argument for each input and then each output."""
        prefix = label + "/"
        graph = copy_of(self.graph)
        # A name that the body never defines must stay undefined, not find a value of the caller.
        values = {name: prefix + name for name in self._names}
        values.update(zip(self.inputs + self.outputs, arguments, strict=True))
        values.pop("", None)
        rename(
            graph,
            values,
            local=each_local(lambda name: prefix + name),
            node_name=lambda node: prefix + node.name,
        )
        return graph


def name_nodes(graph: GraphProto) -> None:
    """Give every node a name of its own."""
    nodes = list(all_nodes(graph))
    wanted = distinct_node_names([n.name for n in nodes], lambda: [n.op_type for n in nodes])
    for node, name in zip(nodes, wanted, strict=True):
        node.name = name


def distinct_node_names(names: list[str], op_types: Callable[[], list[str]]) -> list[str]:
    """`names` with the gaps filled from the operators, and the repeats numbered."""
    if "" in names:
        names = [name or op_type for name, op_type in zip(names, op_types(), strict=True)]
    return names if len(set(names)) == len(names) else list(map(Names().fresh, names))
