"""Putting a prefix on chosen kinds of names."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, helper

from onnxlink._errors import LinkError
from onnxlink.fast import NameScan, NodeTable, prefixed
from onnxlink.graph.calls import function_id, rename_functions
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import (
    all_graphs,
    defined_names,
    graphs_inside,
    initializer_names,
    training_graphs,
)
from onnxlink.storage.skeleton import Skeleton


def prefix_everything(skeleton: Skeleton, text: str) -> None:
    """As `Prefix(text)` does, but by writing all the nodes anew if that is possible."""
    model, graph = skeleton.proto, skeleton.proto.graph
    table = NodeTable(graph)
    is_plain = not (graph.sparse_initializer or graph.quantization_annotation)
    if not (table.is_flat and is_plain) or model.functions or model.training_info:
        Prefix(text).apply_to_model(model)
        return
    graph.ClearField("node")
    renames = {name: text + name for name in NameScan(graph).value_names() if name}
    undefined = table.outside_reads().difference(map(str.encode, renames))
    nodes = prefixed(table, text.encode(), {name: name for name in undefined}, table.column("name"))
    rename(graph, renames)
    graph.MergeFromString(nodes)


@dataclass(frozen=True)
class Prefix:
    """A prefix and the kinds of names that get it. Each value is of one kind, its outermost."""

    text: str
    nodes: bool = True
    edges: bool = True
    inputs: bool = True
    outputs: bool = True
    initializers: bool = True
    value_infos: bool = True
    functions: bool = True

    def apply_to_model(self, model: ModelProto) -> None:
        renames: dict[str, str] = {}
        self.apply_to_graph(model.graph, renames, neighbours=training_graphs(model))
        for info in model.training_info:
            # The algorithm continues the main graph; the initialization stands alone.
            algorithm, initialization = dict(renames), dict[str, str]()
            if info.HasField("algorithm"):
                self.apply_to_graph(info.algorithm, algorithm, neighbours=[model.graph])
            if info.HasField("initialization"):
                self.apply_to_graph(info.initialization, initialization)
            for bindings, sources in (
                (info.initialization_binding, initialization),
                (info.update_binding, algorithm),
            ):
                for binding in bindings:
                    binding.key = algorithm.get(binding.key, binding.key)
                    binding.value = sources.get(binding.value, binding.value)
        if self.functions:
            rename_functions(model, {function_id(f): self.text + f.name for f in model.functions})

    def apply_to_graph(
        self,
        graph: GraphProto,
        renames: MutableMapping[str, str],
        neighbours: Sequence[GraphProto] = (),
    ) -> None:
        """Rename in place. `renames` gives names from outside and receives the new ones."""
        asked = self._asked(graph, is_root=True)
        # One prefix on every name cannot make two of them equal.
        if all((self.edges, self.inputs, self.outputs, self.initializers, self.value_infos)):
            renames.update({name: self.text + name for name in asked})
            self._rename(graph, renames, {})
            return
        settled = self._settle_clashes(graph, asked, neighbours)
        for name, wanted in asked.items():
            new = self.text + name if wanted else renames.get(name, name)
            if (new := settled.get((name, wanted), new)) != name:
                renames[name] = new
        passed_through = {v.name for v in graph.input} & {v.name for v in graph.output}
        output_names = [value.name for value in graph.output]
        self._rename(graph, renames, settled)
        if self.inputs != self.outputs:
            # An input that is also an output now has two names.
            for name in sorted(passed_through):
                new = self.text + name if self.outputs else name
                graph.node.append(helper.make_node("Identity", [renames.get(name, name)], [new]))
                for value, old in zip(graph.output, output_names, strict=True):
                    if old == name:
                        value.name = new

    def _asked(self, graph: GraphProto, *, is_root: bool) -> dict[str, bool]:
        """For each name that `graph` defines, whether it gets the prefix."""
        asked = dict.fromkeys(defined_names(graph), self.edges)
        for value in graph.value_info[:]:
            if value.name in asked or (is_root and value.name):
                asked[value.name] = asked.get(value.name, False) or self.value_infos
        asked.update(dict.fromkeys(initializer_names(graph), self.initializers))
        if is_root:
            asked.update((value.name, self.outputs) for value in graph.output[:])
            asked.update((value.name, self.inputs) for value in graph.input[:])
        asked.pop("", None)
        return asked

    def _settle_clashes(
        self, graph: GraphProto, asked: dict[str, bool], neighbours: Iterable[GraphProto]
    ) -> dict[tuple[str, bool], str]:
        """Other names for inner values, where a prefixed name meets one that has no prefix."""
        interface = {(v.name, self.inputs) for v in graph.input}
        interface |= {(v.name, self.outputs) for v in graph.output}
        entries = set(asked.items()) | interface
        for subgraph in graphs_inside(graph.node):
            entries |= set(self._asked(subgraph, is_root=False).items())
        around = {n for other in neighbours for g in all_graphs(other) for n in defined_names(g)}
        plain = {name for name, _ in entries} | around
        names = Names(plain | {self.text + name for name in plain})
        settled = {}
        for name in sorted(name for name, wanted in entries if wanted and self.text):
            prefixed, bare = (name, True), (self.text + name, False)
            if bare not in entries and bare[0] not in around:
                continue
            if prefixed in interface and bare in interface:
                raise LinkError(
                    f"With the prefix {self.text!r}, {name!r} would get the name of "
                    f"{bare[0]!r}, and both are inputs or outputs. Choose another prefix."
                )
            settled[bare if prefixed in interface else prefixed] = names.fresh(bare[0])
        return settled

    def _rename(
        self,
        graph: GraphProto,
        renames: MutableMapping[str, str],
        settled: dict[tuple[str, bool], str],
    ) -> None:
        def local(subgraph: GraphProto) -> dict[str, str]:
            self._prefix_sparse_indices(subgraph)
            return {
                name: settled.get((name, wanted), self.text + name if wanted else name)
                for name, wanted in self._asked(subgraph, is_root=False).items()
            }

        def node_name(node: NodeProto) -> str:
            name = node.name
            return name and self.text + name

        self._prefix_sparse_indices(graph)
        rename(graph, renames, local=local, node_name=node_name if self.nodes else None)

    def _prefix_sparse_indices(self, graph: GraphProto) -> None:
        for sparse in graph.sparse_initializer[:]:
            if self.initializers and sparse.indices.name:
                sparse.indices.name = self.text + sparse.indices.name
