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

from onnxlink.analysis.claims import withdraw_claims
from onnxlink.analysis.dependents import Dependents, with_typed_inputs
from onnxlink.analysis.inference import ONNX_FAILURES
from onnxlink.fast import NodeTable
from onnxlink.graph.calls import misleading_nodes
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import (
    all_nodes,
    describe_node,
    initializer_names,
    model_nodes,
    owners,
    root_graphs,
    subgraphs,
)

# What differs between the same fault in a source and in a result: names, and version numbers.
_PARTICULARS = re.compile(r"==> Context.*|\(.*?\)|name: .*|'[^']*'|\d+|\[\w+Error\]", re.DOTALL)
# Nodes are numbered for inference, which names each node on the way to a fault.
_FAILING_NODE = re.compile(r"\(op_type:[^,]*, node name: #(\d+)\): ")
_ONLY_A_PATH = re.compile(r"(\[\w+Error\]|Inference error\(s\):|\s)*")
_UNREAD_WEIGHT = "external tensors"  # inference wanted the values of a stub
_MOST_ROUNDS = 10

WRONG_SHAPE = "a declared shape is wrong"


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
    """Whether onnx's checker and its strict inference both accept the model, which is quick."""
    if misleading_nodes(model):
        return not structure_error(model)
    message = _error_of(checker.check_model, model, full_check=True)
    if message is None or _UNREAD_WEIGHT not in message:
        return message is None
    return not (structure_error(model) or _inference_error(model))


def diagnose(model: ModelProto, *, is_source: bool = False) -> list[Fault]:
    """A result with nodes that mislead inference is not inferred, as in `passes_full_check`.

    A source is inferred without them, since its result may have lost them.
    """
    faults = list(_structure_faults(model))
    if not faults and (message := structure_error(model)):
        faults.append(_fault(message, Spot("")))
    if is_source or not misleading_nodes(model):
        unsound = {fault.place for fault in faults}
        faults += _type_faults(copy_of(model), unsound, with_claims=True)
        # A wrong claim ends the inference of its subgraph, and misleads that of its readers.
        faults += _type_faults(copy_of(model), unsound, with_claims=False)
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
    for message, place in _graph_errors(model.graph, context, []):
        yield _fault(message, place)
    for function in model.functions:
        # With its own imports too, since a clash with the model's would hide any other fault.
        for versions in (versions_of(model), versions_of(model) | versions_of(function)):
            context.opset_imports = versions
            if message := _error_of(checker.check_function, function, context):
                yield _fault(message, Spot(function.name), is_in_function=True)
        for message, place in _graph_errors(_body_of(function), context, []):
            yield _fault(message, place, is_in_function=True)


def _body_of(function: FunctionProto) -> GraphProto:
    graph = GraphProto(node=function.node)
    for name in function.input:
        graph.input.add(name=name)
    return graph


def _graph_errors(
    graph: GraphProto, context: Any, outer: list[set[str]]
) -> Iterator[tuple[str, Spot]]:
    """`outer` has the names that are defined so far in each graph around this one."""
    inputs, weights = [value.name for value in graph.input], initializer_names(graph)
    defined = {*inputs, *weights}
    scopes = [*outer, defined]
    if outer and not graph.name:
        yield "A subgraph has no name.", Spot("")
    for names in (inputs, weights):
        seen: set[str] = set()
        for name in names:
            if name in seen:
                yield _twice(name), Spot(name)
            seen.add(name)
    for name in set(weights).difference(inputs) if context.ir_version < 4 else ():
        yield f"The initializer {name!r} is not listed as an input, as IR 3 requires.", Spot(name)
    for tensor in graph.initializer:
        if message := _error_of(checker.check_tensor, tensor, context):
            yield message, Spot(tensor.name)
    for node in graph.node:
        place = _place_of(node)
        for name in filter(None, node.input):
            if not any(name in scope for scope in scopes):
                yield _undefined(name, describe_node(node)), place
        if message := _error_of(checker.check_node, _hollow(node), context):
            yield message, place
        for inner in subgraphs(node):
            yield from _graph_errors(inner, context, scopes)
        for name in filter(None, node.output):
            if any(name in scope for scope in scopes):
                yield _twice(name), Spot(name)
            defined.add(name)
    for value in graph.output:
        if value.name not in defined:
            yield f"No node of its graph makes the output {value.name!r}.", Spot(value.name)


def _twice(name: str) -> str:
    return f"The value {name!r} is defined twice, against single static assignment (SSA)."


def _undefined(name: str, reader: str) -> str:
    return f"The value {name!r} is read before it is made ({reader})."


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


def _type_faults(model: ModelProto, unsound: set[Spot], *, with_claims: bool) -> Iterator[Fault]:
    """Uses `model` up. Some faults end inference, so it runs again without the nodes at fault."""
    nodes = [
        NodeProto(name=n.name, op_type=n.op_type, input=n.input, output=n.output)
        for n in model_nodes(model)
    ]
    first_in_function = sum(1 for graph in root_graphs(model) for _ in all_nodes(graph))
    for number, node in enumerate(model_nodes(model)):
        node.name = f"#{number}"
    if not with_claims:
        withdraw_claims(model, NodeTable(model.graph))
    removed = {f"#{number}" for number, node in enumerate(nodes) if _place_of(node) in unsound}
    removed.update(node.name for node in misleading_nodes(model))
    dependents = Dependents(model)
    never_typed = dependents.of_removed(removed)
    for _ in range(_MOST_ROUNDS):
        for owner in owners(model):
            _remove_nodes(owner, removed)
        if (text := _inference_error(model)) is None:
            return
        _, *pieces = _FAILING_NODE.split(text)
        if not pieces:
            yield _fault(text, Spot(""))
            return
        numbers = list(map(int, pieces[::2]))
        typed = with_typed_inputs(model, stopped={f"#{number}" for number in numbers})
        at_fault, starved = set[str](), set[str]()
        outer = 0  # the node outside functions that is at fault, or that calls the one at fault
        untyped: set[str] = set()  # the nodes that depend on a failed one, in the call `outer`
        for number, cause in zip(numbers, pieces[1::2], strict=True):
            if number < first_in_function:
                outer, untyped = number, set()
            dependents.add(name := f"#{number}", untyped)
            if _ONLY_A_PATH.fullmatch(cause):
                continue
            # A node also fails for want of the types that a failed node should have given.
            has_types = f"#{outer}" in typed
            (at_fault if has_types else starved).add(f"#{outer}")
            is_dependent = name in untyped or name in never_typed
            if has_types and not is_dependent and _UNREAD_WEIGHT not in cause:
                yield _type_fault(cause, nodes[number], number >= first_in_function)
        removed |= at_fault or starved


def _type_fault(cause: str, node: NodeProto, is_in_function: bool) -> Fault:
    cause = re.sub(r" for node name #\d+", "", cause)
    fault = _fault(cause, _place_of(node), is_in_function)
    fault = replace(fault, message=f"{describe_node(node)}: {fault.message}")
    if "existing shape differ" in cause:  # the value's fault, whichever operator makes it
        return replace(fault, kind=WRONG_SHAPE, place=Spot(fault.place.name))
    return fault


def _remove_nodes(owner: GraphProto | FunctionProto, names: set[str]) -> None:
    remove_where(owner.node, lambda node: node.name in names)
    for node in owner.node:
        for graph in subgraphs(node):
            _remove_nodes(graph, names)
