"""The pass that makes a model with a fixed batch take any, with no Loop.

It follows the rows from the inputs to the outputs, and refuses a node that might mix them. On the
way it rewrites the targets that hold the batch, and repeats the constants that each row needs.
"""

from __future__ import annotations

from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from onnxlink._errors import Inexact, LinkError
from onnxlink.graph import types
from onnxlink.graph.imports import require_ir_version
from onnxlink.graph.rename import rename
from onnxlink.graph.schemas import RANDOM_OPERATORS
from onnxlink.graph.walk import by_name, describe_node, reads, subgraphs, with_inner_nodes
from onnxlink.infer.context import Context
from onnxlink.infer.node import MALFORMED, Misfit, Undecided
from onnxlink.infer.sizes import Symbol
from onnxlink.passes.edit.batch.rows import Batch, RowNode, Rows
from onnxlink.passes.edit.batch.table import RULES
from onnxlink.passes.redeclare import withdraw_downstream
from onnxlink.rewrite.builder import require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

_REASONS = {"DynamicQuantizeLinear": "it takes one scale for all the rows"}


def free_batch(skeleton: Skeleton, axes: Mapping[str, int], name: str) -> dict[str, int]:
    """`axes` has the batch axis of some inputs of a sorted model without functions.

    Returns the axis along which each output has its rows. An output without is the same for all.
    """
    model, graph = skeleton.proto, skeleton.proto.graph
    require_ir_version(model)
    ports = [types.dimensions(by_name(graph.input)[n].type)[axis] for n, axis in axes.items()]
    rows = {port: Rows(axis) for port, axis in axes.items()}
    batch = Batch(ports[0].dim_value, Symbol(name, axis=next(iter(axes.items()))), rows)
    _Rebatcher(Context(skeleton), batch).run()
    for dimension in ports:
        dimension.dim_param = name
    withdraw_downstream(model, [*axes, *rows], ranks_too=False)
    return {value.name: rows[value.name].axis for value in graph.output if value.name in rows}


class _Rebatcher(Sweep):
    def __init__(self, context: Context, batch: Batch) -> None:
        super().__init__(context, ())
        self._batch = batch

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        rewrite = RowNode(node, place, self._batch)
        try:
            self._follow(rewrite)
            nodes = rewrite.nodes()
            for name in place.facts.index.outputs.intersection(node.output):
                nodes = self._with_rows_in_order(name, nodes, place)
        except (Inexact, Undecided, Misfit, *MALFORMED) as error:
            reason = error if isinstance(error, Inexact) else "its sizes are not known well enough"
            raise LinkError(
                f"Cannot change the batch at {describe_node(node)}: {reason}. To run the model row "
                "by row in a Loop, use `onnxlink link --each` (for_each)."
            ) from None
        return None if nodes == [node] else nodes

    def _follow(self, node: RowNode) -> None:
        own = node.original
        if self._batch.rows.keys().isdisjoint(reads(own)):
            is_random = any(each.op_type in RANDOM_OPERATORS for each in with_inner_nodes(own))
            require(not is_random, "all the rows would get the same random numbers")
            return
        require(not subgraphs(own), "its subgraphs read the rows")
        if (rule := RULES.get((own.domain, own.op_type))) is None:
            raise Inexact(_REASONS.get(own.op_type, "it is not known to keep the rows apart"))
        rule(node)

    def _with_rows_in_order(
        self, name: str, nodes: list[NodeProto], place: Place
    ) -> list[NodeProto]:
        """An output has its rows one after the other, even if they are equal."""
        copy = NodeProto(op_type="Identity", input=[name], output=[name])
        last = RowNode(copy, place, self._batch)
        rows, sizes = last.rows(0), place.facts.shape_of(name) or ()
        is_one_for_all = rows is None and sizes[:1] != (self._batch.old,)
        if is_one_for_all or (rows is not None and rows.outer == 1):
            return nodes
        wanted = last.leading(sizes, rows.axis if rows else 0)
        last.align(0, wanted)
        last.gives(wanted)
        inner, tail = last.fresh("rows"), last.nodes()
        graph = GraphProto(node=nodes + tail)
        rename(graph, {name: inner})
        graph.node[-1].output[0] = name
        return graph.node[:]
