"""Finding every fault of a model, each with a place and a kind.

onnx's checker stops at the first fault, so each piece is checked on its own here. That is slow,
and is done only for a result that the checker rejects, and for its sources.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, checker, shape_inference

from onnxlink.check.inference import node_faults
from onnxlink.check.names import name_faults
from onnxlink.fast import NameScan
from onnxlink.graph.calls import MOST_INLINED_NODES, CallGraph, callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import (
    all_nodes,
    by_name,
    default_graphs,
    describe_node,
    graphs_inside,
    initializer_names,
    model_nodes,
    subgraphs,
)
from onnxlink.infer.facts import Facts
from onnxlink.infer.operators import ONNX_FAILURES
from onnxlink.storage.skeleton import Skeleton

# What differs between the same fault in a source and in a result: names, and version numbers.
_PARTICULARS = re.compile(r"==> Context.*|\(.*?\)|name: .*|'[^']*'|\d+|\[\w+Error\]", re.DOTALL)
_UNREAD_WEIGHT = "external tensors"  # inference wanted the values of a stub


# onnx's inference copies all the values around each subgraph, so its time is quadratic.
_MOST_COPIED_VALUES = 500_000


class Spot(NamedTuple):
    name: str  # of a value, a function or a node's first output
    operator: str = ""


@dataclass(frozen=True)
class Fault:
    kind: str
    place: Spot
    message: str = field(compare=False)
    is_in_function: bool = False


def structure_error(model: ModelProto) -> str | None:
    return _error_of(checker.check_model, model)


def passes_full_check(model: ModelProto) -> bool:
    """True if onnx's checker and its strict inference both accept the model, which is quick."""
    if not _onnx_can_infer(model):
        return False
    message = _error_of(checker.check_model, model, full_check=True)
    if message is None or _UNREAD_WEIGHT not in message:
        return message is None
    return not (structure_error(model) or _inference_error(model))


def _onnx_can_infer(model: ModelProto) -> bool:
    """It takes too long on some models, and reads a graph argument's names in the wrong scope."""
    op_types = NameScan(model.graph).op_types()
    if sum(map(op_types.count, ("If", "Loop", "Scan"))) * len(op_types) > _MOST_COPIED_VALUES:
        return False
    if not model.functions:
        return True
    calls = CallGraph(model)
    if calls.inlined_size() > MOST_INLINED_NODES or any(map(default_graphs, model.functions)):
        return False
    return not any(
        callee_id(node) in calls.functions and subgraphs(node) for node in model_nodes(model)
    )


def diagnose(skeleton: Skeleton, *, is_source: bool = False) -> list[Fault]:
    """A source also has the faults that may come to light only in a result."""
    model = skeleton.proto
    faults = []
    if message := structure_error(model):
        faults = list(_structure_faults(model)) or [_fault(message, Spot(""))]
    unsound = {fault.place for fault in faults}
    facts = Facts.of_model(skeleton)
    for node, reason, value, is_in_function in node_faults(facts, with_doubts=is_source):
        if _place_of(node) not in unsound:
            fault = _fault(reason, Spot(value) if value else _place_of(node), is_in_function)
            faults.append(replace(fault, message=f"{describe_node(node)}: {fault.message}"))
    # What is left is where onnx's inference and the engine disagree.
    if (
        (is_source or not faults)
        and _onnx_can_infer(model)
        and (message := _inference_error(model))
    ):
        first = message.partition("\n")[0]
        if "[TypeInferenceError]" not in first:  # it also fails for want of a type
            fault = _fault(first.rpartition("Error] ")[2], Spot(""))
            faults.append(replace(fault, message=one_line(first)))
    return list(dict.fromkeys(faults))


def places(model: ModelProto) -> set[Spot]:
    """The places of the nodes outside functions, and of their values."""
    nodes = set(map(_place_of, all_nodes(model.graph)))
    return nodes | {Spot(place.name) for place in nodes}


def one_line(text: str) -> str:
    return " ".join(text.split())


def _place_of(node: NodeProto) -> Spot:
    return Spot(next(filter(None, node.output), node.name), node.op_type)


def _fault(message: str, place: Spot, is_in_function: bool = False) -> Fault:
    return Fault(one_line(_PARTICULARS.sub(" ", message)), place, one_line(message), is_in_function)


def _error_of(check: Callable[..., Any], *arguments: Any, **options: Any) -> str | None:
    try:
        check(*arguments, **options)
    except ONNX_FAILURES as error:
        return str(error)
    return None


def _structure_faults(model: ModelProto) -> Iterator[Fault]:
    header = ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        metadata_props=model.metadata_props,
        graph=GraphProto(name=model.graph.name),
    )
    if message := structure_error(header):
        yield _fault(message, Spot(""))
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, versions_of(model)
    for value in (*model.graph.input, *model.graph.output):
        if message := _error_of(checker.check_value_info, value, context):
            yield _fault(f"{message} (in the type of {value.name!r})", Spot(value.name))
    for message, place in _errors_in(model.graph, context):
        yield _fault(message, place)
    for function in model.functions:
        # With its own imports too, since a clash with the model's would hide any other fault.
        for versions in (versions_of(model), versions_of(model) | versions_of(function)):
            context.opset_imports = versions
            if message := _error_of(checker.check_function, function, context):
                yield _fault(message, Spot(function.name), is_in_function=True)
        for message, place in _errors_in(function, context):
            yield _fault(message, place, is_in_function=True)


def _errors_in(owner: GraphProto | FunctionProto, context: Any) -> Iterator[tuple[str, Spot]]:
    for fault in name_faults(owner):
        if fault.node is not None and fault.choices is not None:
            yield f"{fault.message} ({describe_node(fault.node)})", _place_of(fault.node)
        else:
            yield fault.message, Spot(fault.name)
    for node in all_nodes(owner):
        if message := _error_of(checker.check_node, _hollow(node), context):
            yield message, _place_of(node)
    graphs = graphs_inside(owner.node)
    if not all(graph.name for graph in graphs):
        yield "A subgraph has no name.", Spot("")
    for graph in [owner, *graphs] if isinstance(owner, GraphProto) else graphs:
        unlisted = set(initializer_names(graph)) - by_name(graph.input).keys()
        for name in unlisted if context.ir_version < 4 else ():
            yield (
                f"The initializer {name!r} is not listed as an input, as IR 3 requires.",
                Spot(name),
            )
        for tensor in graph.initializer:
            if message := _error_of(checker.check_tensor, tensor, context):
                yield message, Spot(tensor.name)


def _hollow(node: NodeProto) -> NodeProto:
    """The node with empty subgraphs, since theirs read values that the checker would not find."""
    if subgraphs(node):
        node = copy_of(node)
        for graph in subgraphs(node):
            graph.CopyFrom(GraphProto(name="hollow"))
    return node


def _inference_error(model: ModelProto) -> str | None:
    message = _error_of(shape_inference.infer_shapes, model, check_type=True, strict_mode=True)
    return None if message is None or _UNREAD_WEIGHT in message.partition("\n")[0] else message
