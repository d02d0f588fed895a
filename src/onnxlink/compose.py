"""A replacement for `onnx.compose`: protos in, protos out.

Arguments are never changed, unless `inplace=True`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from onnx import GraphProto, ModelProto

from onnxlink import _errors
from onnxlink._patterns import as_list as _as_list
from onnxlink.check import faults as _faults
from onnxlink.compat.merge import Merge as _Merge
from onnxlink.compat.prefix import Prefix as _Prefix
from onnxlink.compat.unsqueeze import unsqueeze_model_outputs as _unsqueeze_model_outputs
from onnxlink.compat.unsqueeze import unsqueeze_outputs as _unsqueeze_outputs
from onnxlink.graph.edit import copy_of as _copy_of
from onnxlink.passes.normalize import borrowed as _borrowed
from onnxlink.passes.normalize import borrowed_together as _borrowed_together

__all__ = [
    "add_prefix",
    "add_prefix_graph",
    "check_overlapping_names",
    "expand_out_dim",
    "expand_out_dim_graph",
    "merge_graphs",
    "merge_models",
]

_Proto = TypeVar("_Proto", ModelProto, GraphProto)


def merge_models(
    m1: ModelProto,
    m2: ModelProto,
    io_map: list[tuple[str, str]],
    inputs: list[str] | None = None,
    outputs: list[str] | None = None,
    prefix1: str | None = None,
    prefix2: str | None = None,
    name: str | None = None,
    doc_string: str | None = None,
    producer_name: str | None = "onnx.compose.merge_models",
    producer_version: str | None = "1.0",
    domain: str | None = "",
    model_version: int | None = 1,
    *,
    reconcile: bool = False,
    shared_inputs: Iterable[str] | None = None,
) -> ModelProto:
    """Join two models, feeding inputs of `m2` from outputs of `m1` as `io_map` pairs them.

    `io_map` and `shared_inputs` (inputs that both models read as one) take each model's own
    names. `inputs` and `outputs` choose among the result's. With `reconcile`, different versions
    are converted and clashing inner names, functions and metadata are kept apart.
    """
    _errors.require_type(m1, ModelProto, "m1")
    _errors.require_type(m2, ModelProto, "m2")
    merge = _merge(io_map, inputs, outputs, prefix1, prefix2)
    merge.reconcile, merge.shared_inputs = reconcile, _as_list(shared_inputs or ())
    result = merge.run(*_borrowed_together(m1, m2))
    _describe(result.proto.graph, m1.graph, m2.graph, name, doc_string)
    result.proto.MergeFrom(
        ModelProto(
            producer_name=producer_name,
            producer_version=producer_version,
            domain=domain,
            model_version=model_version,
        )
    )
    if reconcile:
        _faults.check_against(result, map(_borrowed, (m1, m2)))
    else:
        _faults.check(result)
    return result.into_proto()


def merge_graphs(
    g1: GraphProto,
    g2: GraphProto,
    io_map: list[tuple[str, str]],
    inputs: list[str] | None = None,
    outputs: list[str] | None = None,
    prefix1: str | None = None,
    prefix2: str | None = None,
    name: str | None = None,
    doc_string: str | None = None,
) -> GraphProto:
    """Join two graphs, as `merge_models` joins two models."""
    _errors.require_type(g1, GraphProto, "g1")
    _errors.require_type(g2, GraphProto, "g2")
    merge = _merge(io_map, inputs, outputs, prefix1, prefix2)
    graph = merge.run(*_borrowed_together(g1, g2)).into_proto().graph
    _describe(graph, g1, g2, name, doc_string)
    return graph


def check_overlapping_names(
    g1: GraphProto, g2: GraphProto, io_map: list[tuple[str, str]] | None = None
) -> list[tuple[str, list[str]]]:
    """The names in both graphs, by kind: edge, value_info, initializer, sparse_initializer.

    An edge of `g2` that `io_map` feeds does not count.
    """
    _errors.require_type(g1, GraphProto, "g1")
    _errors.require_type(g2, GraphProto, "g2")
    first, second = _names_by_kind(g1), _names_by_kind(g2)
    second["edge"][0] -= {target for _, target in _errors.pairs(io_map or (), "io_map")}
    overlaps = {
        kind: [
            name
            for a, b in zip(first[kind], second[kind], strict=True)
            for name in sorted(a & b)
            if name
        ]
        for kind in first
    }
    return [(kind, names) for kind, names in overlaps.items() if names]


def add_prefix(
    model: ModelProto,
    prefix: str,
    rename_nodes: bool | None = True,
    rename_edges: bool | None = True,
    rename_inputs: bool | None = True,
    rename_outputs: bool | None = True,
    rename_initializers: bool | None = True,
    rename_value_infos: bool | None = True,
    rename_functions: bool | None = True,
    inplace: bool | None = False,
) -> ModelProto:
    """Put `prefix` on the chosen kinds of names, in subgraphs and training graphs too.

    An input or output follows its own flag alone, whatever else it is. Empty names stay empty.
    """
    model = _working_copy(model, ModelProto, "model", inplace)
    flags = rename_nodes, rename_edges, rename_inputs, rename_outputs, rename_initializers
    _Prefix(prefix, *map(bool, (*flags, rename_value_infos, rename_functions))).apply_to_model(
        model
    )
    return model


def add_prefix_graph(
    graph: GraphProto,
    prefix: str,
    rename_nodes: bool | None = True,
    rename_edges: bool | None = True,
    rename_inputs: bool | None = True,
    rename_outputs: bool | None = True,
    rename_initializers: bool | None = True,
    rename_value_infos: bool | None = True,
    inplace: bool | None = False,
    name_map: dict[str, str] | None = None,
) -> GraphProto:
    """As `add_prefix`. `name_map` renames values from outer scopes, and receives the new names."""
    graph = _working_copy(graph, GraphProto, "graph", inplace)
    flags = rename_nodes, rename_edges, rename_inputs, rename_outputs, rename_initializers
    renames = {} if name_map is None else name_map
    _Prefix(prefix, *map(bool, (*flags, rename_value_infos))).apply_to_graph(graph, renames)
    return graph


def expand_out_dim(model: ModelProto, dim_idx: int, inplace: bool | None = False) -> ModelProto:
    """Insert an axis of size one at `dim_idx` in every output. Negative counts from the back."""
    model = _working_copy(model, ModelProto, "model", inplace)
    _unsqueeze_model_outputs(model, dim_idx)
    return model


def expand_out_dim_graph(
    graph: GraphProto, dim_idx: int, inplace: bool | None = False
) -> GraphProto:
    """As `expand_out_dim`. A graph does not know its opset, so this writes for 13 and later."""
    graph = _working_copy(graph, GraphProto, "graph", inplace)
    _unsqueeze_outputs(graph, dim_idx)
    return graph


def _merge(
    io_map: Iterable[tuple[str, str]],
    inputs: Iterable[str] | None,
    outputs: Iterable[str] | None,
    prefix1: str | None,
    prefix2: str | None,
) -> _Merge:
    chosen = _as_list(inputs or ()), _as_list(outputs or ())
    return _Merge(_errors.pairs(io_map, "io_map"), *chosen, (prefix1 or "", prefix2 or ""), [])


def _describe(
    graph: GraphProto, g1: GraphProto, g2: GraphProto, name: str | None, doc_string: str | None
) -> None:
    """Name and document the merged graph, by default as programs written for onnx expect."""
    graph.name = f"{g1.name}_{g2.name}" if name is None else name
    sections = "\n\n".join(f"{part.name}\n\n{part.doc_string}" for part in (g1, g2))
    default = f"Graph combining {g1.name} and {g2.name}\n{sections}"
    graph.doc_string = default if doc_string is None else doc_string


def _names_by_kind(graph: GraphProto) -> dict[str, list[set[str]]]:
    edges = {name for node in graph.node for name in node.input[:] + node.output[:]}
    sparse = graph.sparse_initializer
    return {
        "edge": [edges | {value.name for value in graph.input}],
        "value_info": [{value.name for value in graph.value_info}],
        "initializer": [{tensor.name for tensor in graph.initializer}],
        "sparse_initializer": [{s.values.name for s in sparse}, {s.indices.name for s in sparse}],
    }


def _working_copy(
    proto: _Proto, kind: type[_Proto], parameter: str, inplace: bool | None
) -> _Proto:
    _errors.require_type(proto, kind, parameter)
    return proto if inplace else _copy_of(proto)
