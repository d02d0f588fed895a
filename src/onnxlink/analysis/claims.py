"""What a file declares of values other than its inputs, and when that may be believed.

A value_info, an output's shape and a subgraph's input shape are claims, and often stale. All are
withdrawn before inference. One comes back whole if inference finds no type for its value, and as
a bare rank if inference finds a type but no rank.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import count

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from onnxlink._stack import lazy
from onnxlink.fast import NameScan, NodeTable
from onnxlink.graph import schemas, types
from onnxlink.graph.edit import compute_every_output, copy_of
from onnxlink.graph.imports import canonical, versions_of
from onnxlink.graph.walk import by_name, declarations, reads, subgraphs

IsOpaque = Callable[[str, str], bool]  # by domain and op_type: whether inference cannot see into it


def withdraw_claims(model: ModelProto, table: NodeTable) -> Claims:
    """Take the claims out of `model`, but for those on what unknown operators return.

    `table` has the nodes of its graph, in any order.
    """
    versions = versions_of(model)
    local = {(canonical(function.domain), function.name) for function in model.functions}

    @cache
    def is_opaque(domain: str, op_type: str) -> bool:
        domain = canonical(domain)
        schema = schemas.schema_at(domain, op_type, versions.get(domain, 1))
        return schema is None and (domain, op_type) not in local

    for function in model.functions:
        _withdraw_from_function(function, is_opaque)
    is_plain = not table.has_subgraphs and not any(
        is_opaque(d, op) for d, op, _ in table.operators()
    )
    return Claims(model.graph, is_opaque, is_top=True, is_plain=is_plain)


def _withdraw_from_function(function: FunctionProto, is_opaque: IsOpaque) -> None:
    del function.value_info[:]
    for node in function.node if NameScan(function).has_subgraphs else ():
        for graph in subgraphs(node):
            Claims(graph, is_opaque)


class Claims:
    """The claims that have been withdrawn from one graph and its subgraphs."""

    def __init__(
        self,
        graph: GraphProto,
        is_opaque: IsOpaque,
        *,
        is_top: bool = False,
        is_plain: bool = False,
    ) -> None:
        """A graph that `is_plain` is known to have no subgraph and no opaque node."""
        self._graph = graph
        inputs = [] if is_top else graph.input
        self._held = GraphProto(value_info=graph.value_info, output=graph.output, input=inputs)
        self._admitted: set[str] = set()
        del graph.value_info[:]
        if is_top:
            del graph.output[:]
        else:
            # Inference gives a subgraph's output a shape only if one of its nodes makes it.
            numbers = count()
            compute_every_output(graph, lambda name: f"{name}\0{next(numbers)}")
            for value in (*graph.input, *graph.output):
                types.forget_shape(value.type)
        self._ends = {} if is_top else by_name([*graph.input, *graph.output])
        self._inner: dict[int, list[Claims]] = {}
        for position, node in enumerate(() if is_plain else graph.node):
            if is_opaque(node.domain, node.op_type):
                for name in self._claimed.keys() & node.output[:]:
                    self._admit(name, with_sizes=True)
            elif node.attribute and (graphs := subgraphs(node)):
                self._inner[position] = [Claims(inner, is_opaque) for inner in graphs]

    def admit(self, inferred: GraphProto, *, all_at_once: bool) -> bool:
        """Put back the claims that `inferred` has need of. Says if there were any.

        A claim waits while inference from an earlier one may yet replace it. With `all_at_once`
        none waits, and so none brings its sizes.
        """
        known = by_name(declarations(inferred))
        wanted = {
            name
            for name in self._claimed.keys() - self._admitted
            if name not in known or _adds_to(self._claimed[name], known[name].type)
        }
        if not wanted and not self._inner:
            return False
        before = len(self._admitted)
        changing = wanted & self._ends.keys() & {value.name for value in self._graph.input[:]}
        for name in changing:
            self._admit(name, with_sizes=False)
        varying: set[str] = set()  # values whose rank differs from run to run
        has_changed_inside = False
        for position, node in enumerate(inferred.node):
            names, outputs = reads(node), node.output[:]
            if _varies_in_rank(node, known) or not varying.isdisjoint(names):
                varying.update(name for name in outputs if _rank(known.get(name)) is None)
            waits = not all_at_once and not changing.isdisjoint(names)
            if not waits and position in self._inner:
                pairs = zip(self._inner[position], subgraphs(node), strict=True)
                changes = [claims.admit(graph, all_at_once=all_at_once) for claims, graph in pairs]
                has_changed_inside |= any(changes)
                waits = not all_at_once and any(changes)
            if waits:
                changing.update(outputs)
                continue
            for name in wanted.intersection(outputs):
                has_type = name in known and types.is_known(known[name].type)
                if not (has_type and name in varying):
                    self._admit(name, with_sizes=not has_type and not all_at_once)
                    changing.add(name)
        return has_changed_inside or len(self._admitted) > before

    def _admit(self, name: str, *, with_sizes: bool) -> None:
        type_ = copy_of(self._claimed[name])
        (types.forget_unknown_sizes if with_sizes else types.forget_sizes)(type_)
        value = self._ends.get(name) or self._graph.value_info.add(name=name)
        value.type.CopyFrom(type_)
        self._admitted.add(name)

    @lazy
    def _claimed(self) -> dict[str, TypeProto]:
        found: dict[str, TypeProto] = {}
        for value in declarations(self._held):
            if value.type.tensor_type.elem_type or types.is_known(value.type):
                is_new = value.name not in found
                if is_new or types.shape_of(value.type) is not None:
                    found[value.name] = value.type
        return found


def _adds_to(claim: TypeProto, inferred: TypeProto) -> bool:
    if inferred.tensor_type.HasField("shape") and inferred.tensor_type.elem_type:
        return False  # the usual case, and much quicker
    if not types.is_known(inferred):
        return True
    gives_rank = types.shape_of(inferred) is None and types.shape_of(claim) is not None
    return gives_rank and types.kind_conflict(claim, inferred) is None


def _rank(value: ValueInfoProto | None) -> int | None:
    return None if value is None else types.rank_of(value.type)


def _varies_in_rank(node: NodeProto, known: dict[str, ValueInfoProto]) -> bool:
    """Whether inference gives no rank because there is no one rank."""
    if node.op_type == "Squeeze":
        has_axes = any(node.input[1:]) or bool(node.attribute)
        return not has_axes and any(_rank(known.get(name)) is not None for name in node.input[:1])
    if node.op_type == "If":
        for outputs in zip(*(graph.output for graph in subgraphs(node)), strict=False):
            if len(set(map(_rank, outputs)) - {None}) > 1:
                return True
    return False
