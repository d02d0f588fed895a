"""What is known inside and after If, Loop and Scan. Their declarations are only claims."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto

from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.types import Size
from onnxlink.graph.walk import subgraphs
from onnxlink.passes.specializing.known import Known

# Runs the pass on a subgraph with these inputs, and returns its outputs.
Visit = Callable[[GraphProto, Sequence[Known]], list[Known]]
After = Callable[[NodeProto, Sequence[Known | None], Visit], list[Known]]

_HOPEFUL_ATTEMPTS = 2
_FIRST_OPSET_WITH_UNBATCHED_SCAN = 9


def is_if(node: NodeProto) -> bool:
    if node.op_type != "If" or node.domain or len(node.input) != 1:
        return False
    branches = sorted(a.name for a in node.attribute if a.HasField("g"))
    return branches == ["else_branch", "then_branch"] and len(subgraphs(node)) == len(branches)


def rule_for(node: NodeProto, version: int) -> After | None:
    """None for any other operator with subgraphs, and for a node that is malformed."""
    if is_if(node):
        return _after_if
    body, *others = subgraphs(node)
    if node.domain or others:
        return None
    if node.op_type == "Loop" and len(body.input) >= 2 and body.output:
        return _after_loop
    is_scan = node.op_type == "Scan" and any(a.name == "num_scan_inputs" for a in node.attribute)
    return _after_scan if is_scan and version >= _FIRST_OPSET_WITH_UNBATCHED_SCAN else None


def _after_if(node: NodeProto, _: Sequence[Known | None], visit: Visit) -> list[Known]:
    first, second = (visit(branch, ()) for branch in subgraphs(node))
    return list(map(_either, first, second))


def _after_loop(node: NodeProto, inputs: Sequence[Known | None], visit: Visit) -> list[Known]:
    (body,) = subgraphs(node)
    limit, condition, *initial = [*inputs, None, None][: max(len(inputs), 2)]
    counter, going = (Known(types.without_symbols(value.type)) for value in body.input[:2])
    if going.shape in ((), (1,)):
        # The body runs only while its condition holds. That is not worth a constant.
        going = Known.of_array(np.ones([1] * len(going.shape), bool), must_stay=True)
    carried, outputs = _settle(body, [counter, going], initial, [], 1, visit)
    runs_out = outputs[0].truth and (condition is None or condition.truth)
    count = None
    if runs_out and limit is not None and limit.constant is not None and limit.constant.size == 1:
        count = max(limit.constant.item(), 0)
    return carried + [_stacked(each, 0, count) for each in outputs[1 + len(carried) :]]


def _after_scan(node: NodeProto, inputs: Sequence[Known | None], visit: Visit) -> list[Known]:
    (body,) = subgraphs(node)
    lists = {a.name: a.ints[:] for a in node.attribute}
    states = len(inputs) - next(a.i for a in node.attribute if a.name == "num_scan_inputs")
    input_axes = lists.get("scan_input_axes", [0] * len(inputs))
    rows, count = [], None
    for known, axis in zip(inputs[states:], input_axes, strict=False):
        known = known or Known()
        sizes = list(known.shape or ())
        if -len(sizes) <= axis < len(sizes):
            length = sizes.pop(axis)
            count = count if isinstance(count, int) else length
            known = Known.of_shape(known.element_type, tuple(sizes))
        rows.append(replace(known, values=None))
    carried, outputs = _settle(body, [], inputs[:states], rows, 0, visit)
    output_axes = lists.get("scan_output_axes", [0] * len(outputs))
    stacked = zip(outputs[states:], output_axes, strict=False)
    return carried + [_stacked(each, axis, count) for each, axis in stacked]


def _settle(
    body: GraphProto,
    before: list[Known],
    initial: Sequence[Known | None],
    after: list[Known],
    first_carried_output: int,
    visit: Visit,
) -> tuple[list[Known], list[Known]]:
    """The types that the carried values have in every iteration, and the body's outputs.

    A size holds if the body gives it back whenever it gets it. Each attempt is made on a copy,
    since what it folded is wrong if a size turns out to change.
    """
    carried = [replace(known or Known(), values=None) for known in initial]
    for _ in range(_HOPEFUL_ATTEMPTS if carried else 0):
        attempt = copy_of(body)
        outputs = visit(attempt, [*before, *carried, *after])
        wider = list(map(_either, carried, outputs[first_carried_output:]))
        if [known.type for known in wider] == [known.type for known in carried]:
            body.CopyFrom(attempt)
            return wider, outputs
        carried = wider
    carried = [_either(known, Known()) for known in carried]
    return carried, visit(body, [*before, *carried, *after])


def _either(first: Known, second: Known) -> Known:
    kinds = {known.type.WhichOneof("value") for known in (first, second)} - {None}
    if len(kinds) > 1:  # an optional on one side only
        return Known()
    if not types.is_known(first.type):
        first, second = second, first
    is_obscured = first.is_obscured or second.is_obscured
    return Known(types.covering(first.type, second.type), is_obscured=is_obscured)


def _stacked(row: Known, axis: int, count: Size) -> Known:
    if row.element_type == TensorProto.UNDEFINED:
        return Known(TypeProto(), is_obscured=row.is_obscured)
    if row.shape is None:
        return replace(row, values=None)
    sizes = list(row.shape)
    sizes.insert(axis % (len(sizes) + 1), count)
    return Known.of_shape(row.element_type, tuple(sizes))
