"""Putting weights into a model, and moving them between its graphs."""

from __future__ import annotations

from collections.abc import Collection

from onnx import GraphProto, TensorProto

from onnxlink.graph.constants import held_tensors, tensor_named
from onnxlink.graph.edit import move_initializers
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import all_graphs, free_names, initializer_names, subgraphs
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import LARGE, nominal_size


def stored(tensor: TensorProto, skeleton: Skeleton) -> TensorProto:
    """What stands for `tensor` in the skeleton: a stub if it is large."""
    holder = Skeleton.borrowing(GraphProto(initializer=[tensor]))
    skeleton.take_weights_of(holder)
    return holder.proto.graph.initializer[0]


def lift_weights(part: Skeleton) -> None:
    """Make initializers of the main graph of the large Constants, and of the subgraphs' weights."""
    main = part.proto.graph
    names = Names.of_values(main)
    for graph in reversed(list(all_graphs(main))):
        fixed = {value.name for value in (*graph.input, *graph.output)}
        fixed.update(initializer_names(graph) if graph is main else ())
        held = {n: t for n, t in held_tensors(graph).items() if isinstance(t, TensorProto)}
        large = {n: t for n, t in held.items() if n not in fixed and nominal_size(t) >= LARGE}
        new = {name: names.fresh(name) for name in large}
        lifted = [tensor_named(new[name], tensor) for name, tensor in large.items()]
        Index(graph).remove_values(large)
        rename(graph, new)
        main.initializer.extend(lifted)


def settle_weights(graph: GraphProto, store: GraphProto, names: Collection[str]) -> None:
    """Move each of these weights to the innermost graph that holds all its readers."""
    index = Index(graph)
    own = set()
    inward: dict[tuple[int, int], list[str]] = {}  # by the position of a node, and of its subgraph
    for name in names:
        readers = [index.nodes[position] for position in index.readers.get(name, ())]
        if len(readers) == 1 and name not in readers[0].input:
            inner = [at for at, g in enumerate(subgraphs(readers[0])) if name in free_names(g)]
            if len(inner) == 1:
                inward.setdefault((index.readers[name][0], inner[0]), []).append(name)
                continue
        if index.is_read(name):
            own.add(name)
    move_initializers(store, graph, own)
    for (position, at), inner_names in inward.items():
        settle_weights(subgraphs(index.nodes[position])[at], store, inner_names)
