"""What is known inside and after If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto

from onnxlink.graph import types
from onnxlink.graph.walk import subgraphs
from onnxlink.infer.known import INTEGERS, Known, either
from onnxlink.infer.node import Misfit, Node
from onnxlink.infer.sizes import UNKNOWN, Size, at_most, maximum, simplest, unmarked

if TYPE_CHECKING:
    from onnxlink.infer.facts import Facts

# Each attempt walks the body again, so the work would double and more with each level.
_ATTEMPTS, _DEEPEST_LOOP = 3, 2
_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9
_SEQUENCE = TypeProto(sequence_type={"elem_type": {"tensor_type": {}}}).SerializeToString()


def branches(node: NodeProto) -> list[int] | None:
    """The positions of an If's then and else branches. None for any other node."""
    if node.op_type != "If" or node.domain or len(node.input) != 1:
        return None
    names = [attribute.name for attribute in node.attribute[:] if _is_a_graph(attribute)]
    if sorted(names) != ["else_branch", "then_branch"] or len(node.attribute) != 2:
        return None
    return [names.index("then_branch"), names.index("else_branch")]


def _is_a_graph(attribute: AttributeProto) -> bool:
    return attribute.type == AttributeProto.GRAPH and attribute.HasField("g")


def outputs(node: Node, facts: Facts) -> list[Known] | None:
    """None for an unknown operator, and for a node that is malformed."""
    if (positions := branches(node.proto)) is not None:
        if (truth := node.input(0).truth) is not None:
            return facts.inner(node.proto)[positions[not truth]].results()
        first, second = (inner.results() for inner in facts.inner(node.proto))
        _require_same_types(first, second, "its branches give")
        return list(map(either, first, second))
    if (body := _body(node)) is None:
        return None
    (inner,) = facts.inner(node.proto)
    fed = body.input[: len(node.inputs)]  # IR 3 lists the weights after those
    given, results = [inner.exported(value.name) for value in fed], inner.results()
    if node.op_type == "SequenceMap":
        return [Known(each.element, each.shape, container=_SEQUENCE) for each in results]
    if node.op_type == "Loop":
        return _after_loop(node, body, given[2:], results)
    if node.version < _FIRST_OPSET_WITH_UNBATCHED_SCAN:
        return [Known(each.element) for each in results]
    states = len(node.inputs) - node.get("num_scan_inputs")
    axes = node.get("scan_output_axes", [0] * len(results))
    stacked = zip(results[states:], axes, strict=False)
    count = _scanned(node)[1]
    last = map(either, given[:states], results)
    return [*last, *(_stacked(row, axis, count) for row, axis in stacked)]


def body_inputs(node: Node, facts: Facts) -> list[Known]:
    """What holds for the inputs of a node's subgraph in every iteration."""
    if (body := _body(node)) is None:
        return []
    given = [node.input(index)._replace(values=None) for index in range(len(node.inputs))]
    if node.op_type == "SequenceMap":
        return [each._replace(container=b"") for each in given]
    if node.op_type == "Loop":
        # A runtime feeds these two in the ranks that the body declares.
        counter, going = (types.rank_of(value.type) or 0 for value in body.input[:2])
        first = [
            Known(TensorProto.INT64, (1,) * counter),
            Known(TensorProto.BOOL, (1,) * going, (True,)),
        ]
        return first + _carried(facts, body, first, given[2:], [])
    if node.version < _FIRST_OPSET_WITH_UNBATCHED_SCAN:
        return [Known(each.element) for each in given[1:]]
    rows = _scanned(node)[0]
    return _carried(facts, body, [], given[: len(given) - len(rows)], rows) + rows


def _body(node: Node) -> GraphProto | None:
    graphs = subgraphs(node.proto)
    if node.proto.domain or len(graphs) != 1:
        return None
    is_loop = node.op_type == "Loop" and len(graphs[0].input) >= 2 and graphs[0].output
    is_scan = node.op_type == "Scan" and isinstance(node.get("num_scan_inputs"), int)
    return graphs[0] if is_loop or is_scan or node.op_type == "SequenceMap" else None


def _carried(
    facts: Facts, body: GraphProto, before: list[Known], carried: list[Known], after: list[Known]
) -> list[Known]:
    """A size holds in every iteration if the body gives it back whenever it gets it."""
    for _ in range(_ATTEMPTS if carried and facts.loop_depth < _DEEPEST_LOOP else 0):
        results = facts.attempt(body, [*before, *carried, *after]).results()
        wider = list(map(either, carried, results[bool(before) :]))
        if wider == carried:
            return carried
        carried = wider
    return [either(known, Known())._replace(rank_varies=known.rank_varies) for known in carried]


def _after_loop(
    node: Node, body: GraphProto, given: list[Known], results: list[Known]
) -> list[Known]:
    going, *results = results
    _require_same_types(given, results, "its body takes and gives")
    trips = node.input(0)
    limit = unmarked(trips.values[0]) if trips.values and trips.element in INTEGERS else UNKNOWN
    starts = not node.has(1) or node.input(1).truth
    count = maximum(limit, 0) if starts and going.truth else UNKNOWN
    runs = bool(starts) and (not node.has(0) or at_most(1, limit))
    last = results[: len(given)] if runs else list(map(either, given, results))
    rows = results[len(given) :]
    if not runs:
        rows = list(map(_as_declared, rows, body.output[1 + len(given) :]))
    return [*last, *(_stacked(row, 0, count) for row in rows)]


def _as_declared(row: Known, output: ValueInfoProto) -> Known:
    """A loop that runs no iteration takes the sizes of its rows from what its body declares."""
    declared = types.fixed_sizes(output.type)
    sizes = (s if declared.get(axis) == s else UNKNOWN for axis, s in enumerate(row.shape or ()))
    return row._replace(shape=row.shape and tuple(sizes))


def _scanned(node: Node) -> tuple[list[Known], Size]:
    """One row of each input of a Scan, and the number of rows."""
    scanned = range(len(node.inputs))[-node.get("num_scan_inputs") :]
    rows = []
    count: Size = UNKNOWN
    for index, axis in zip(scanned, node.get("scan_input_axes", [0] * len(scanned)), strict=False):
        known = node.input(index)
        sizes = list(known.shape or ())
        if has_axis := -len(sizes) <= axis < len(sizes):
            count = simplest(count, sizes.pop(axis))
        rows.append(Known(known.element, tuple(sizes) if has_axis else None))
    return rows, count


def _stacked(row: Known, axis: int, count: Size) -> Known:
    if row.shape is None:
        return Known(row.element)
    sizes = list(row.shape)
    sizes.insert(axis % (len(sizes) + 1), count)
    return Known(row.element, tuple(sizes), rank_is_declared=row.rank_is_declared)


def _require_same_types(first: Sequence[Known], second: Sequence[Known], subject: str) -> None:
    for one, other in zip(first, second, strict=False):
        if one.element and other.element and one.element != other.element:
            raise Misfit(f"{subject} {one.describe()} and {other.describe()}")
