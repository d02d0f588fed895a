"""Simultaneous renaming that respects scopes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxlink.graph.walk import declarations, defined_names, subgraphs

Renames = Mapping[str, str]


def rename(
    graph: GraphProto,
    values: Renames,
    *,
    local: Callable[[GraphProto], Renames] | None = None,
    node_name: Callable[[NodeProto], str | None] | None = None,
    nodes: Iterable[NodeProto] | None = None,
) -> None:
    """Rename, in place, the values that `graph` defines or reads from outside.

    A name that a subgraph defines is another value there. It changes only as `local(subgraph)`
    says, and it is up to the caller to choose names that capture nothing.

    `nodes` are the only ones that can change, if the caller knows that.
    """
    new_name = values.get
    for node in graph.node if nodes is None else nodes:
        for field in (node.input, node.output):
            for index, name in enumerate(field[:]):
                if (new := new_name(name, name)) != name:
                    field[index] = new
        if node_name is not None and (given := node_name(node)) is not None:
            node.name = given
        if node.device_configurations:
            for configuration in node.device_configurations:
                for spec in configuration.sharding_spec:
                    spec.tensor_name = new_name(spec.tensor_name, spec.tensor_name)
        for subgraph in subgraphs(node) if node.attribute else ():
            own = {name: name for name in defined_names(subgraph)}
            own.update(local(subgraph) if local else {})
            scope = ChainMap(own, values)  # type: ignore[arg-type]
            rename(subgraph, scope, local=local, node_name=node_name)
    sparse_values = [sparse.values for sparse in graph.sparse_initializer[:]]
    tensors = graph.initializer[:] + sparse_values
    holders: list[ValueInfoProto | TensorProto] = [*declarations(graph), *tensors]
    for named in holders:
        if named.name in values:
            named.name = values[named.name]
    for annotation in graph.quantization_annotation[:]:
        annotation.tensor_name = new_name(annotation.tensor_name, annotation.tensor_name)
        for parameter in annotation.quant_parameter_tensor_names:
            parameter.value = new_name(parameter.value, parameter.value)


def each_local(new_name: Callable[[str], str]) -> Callable[[GraphProto], Renames]:
    """A `local` argument that passes every name a subgraph defines through `new_name`."""
    return lambda graph: {name: new_name(name) for name in defined_names(graph)}
