"""Two parts as the branches of one If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.imports import Versions
from onnxlink.graph.walk import by_name, used_names
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.control import subgraphs
from onnxlink.linking.control.own_nodes import OwnNodes
from onnxlink.linking.interface import Interface, separate_weights
from onnxlink.linking.naming import Naming
from onnxlink.linking.parts import End, Feed, WiredPart
from onnxlink.storage.skeleton import Skeleton

Sides = dict[str, list[ValueInfoProto | None]]  # by name: the declaration in each branch


def link_switch(
    condition: str,
    parts: list[WiredPart],
    optional: Sequence[str],
    pinned: Versions,
    report: Report,
) -> Skeleton:
    """`parts` are the branch for true and the branch for false. Their feeds may be changed."""
    inputs, outputs = _sides(parts, "input"), _sides(parts, "output")
    _require_distinct_names(condition, inputs, outputs, parts)
    _require_can_be_empty(optional, inputs, parts)
    for part in parts:
        remove_initializers(part.graph, set(optional))
    separate_weights(parts, [condition, *inputs, *outputs], report)
    shared = {n: sides for n, sides in inputs.items() if all(_keeps_name(p, n) for p in parts)}
    _require_same_kinds("input", shared, parts)
    _require_same_kinds("output", outputs, parts)

    oldest = subgraphs.opset_for_control_flow([v for part in parts for v in part.graph.output])
    assembly = Assembly(parts, report, pinned=pinned, at_least=oldest)
    main = assembly.graph
    main.name = switch_name(condition)
    main.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
    interface = Interface(parts, main, report, "switch")
    outputs = _sides(parts, "output")  # as converted
    for name, sides in outputs.items():
        only = _either(sides).type
        type_ = interface.covering_outputs.get(name) or types.covering(only, _empty_type(only))
        made = [(part.name, side) for part, side in zip(parts, sides, strict=True) if side]
        interface.declare_output(name, type_, made)

    naming = Naming([value.name for value in (*main.input, *main.output)])
    for position, part in enumerate(parts):
        naming.apply(part, {name: feed.source.name for name, feed in part.feeds.items()})
        subgraphs.move_inputs_out(part.graph, main)
        results = [
            sides[position] or _add_empty(part, name, _either(sides).type, naming)
            for name, sides in outputs.items()
        ]
        subgraphs.set_outputs(part.graph, results, naming)
        part.graph.name = part.name
    declared = by_name(main.input)
    main.initializer.extend(_empty_tensor(name, declared[name].type) for name in optional)
    branches = {"then_branch": parts[0].graph, "else_branch": parts[1].graph}
    name = naming.nodes.fresh(main.name)
    main.node.append(helper.make_node("If", [condition], list(outputs), name, **branches))  # type: ignore[arg-type]
    report.notes += [f"{name} is empty unless it is fed" for name in optional]
    return assembly.skeleton


def switch_name(condition: str) -> str:
    """The name of the If."""
    return f"switch_{condition}"


def _sides(parts: list[WiredPart], field: str) -> Sides:
    declared = [by_name(getattr(part.graph, field)) for part in parts]
    return {name: [each.get(name) for each in declared] for each in declared for name in each}


def _either(sides: list[ValueInfoProto | None]) -> ValueInfoProto:
    return next(side for side in sides if side is not None)


def _keeps_name(part: WiredPart, name: str) -> bool:
    return part.feeds.get(name) == Feed(End(None, name))


def _require_distinct_names(
    condition: str, inputs: Sides, outputs: Sides, parts: list[WiredPart]
) -> None:
    if not isinstance(condition, str) or not condition:
        raise LinkError(
            f"The condition is the name of a new input, and {condition!r} is not a name."
        )

    def owner(sides: list[ValueInfoProto | None]) -> str:
        return parts[sides[0] is None].name

    for kind, values in (("input", inputs), ("output", outputs)):
        if condition in values:
            raise LinkError(
                f"The name of the condition, {condition!r}, is taken by an {kind} of "
                f"{owner(values[condition])}. Choose another."
            )
    for name in inputs.keys() & outputs.keys():
        raise LinkError(
            f"{name!r} is an input of {owner(inputs[name])} and an output of "
            f"{owner(outputs[name])}, and the switch cannot have both under one name. "
            "Rename one with a Pipeline."
        )


def _require_same_kinds(kind: str, values: Sides, parts: list[WiredPart]) -> None:
    for name, (first, second) in values.items():
        if first and second and (problem := types.kind_conflict(first.type, second.type)):
            raise LinkError(
                f"The {kind} {name!r} is {types.describe(first.type)} in {parts[0].name} and "
                f"{types.describe(second.type)} in {parts[1].name}: {problem}."
            )


def _require_can_be_empty(names: Sequence[str], inputs: Sides, parts: list[WiredPart]) -> None:
    used = [set(used_names(part.graph)) for part in parts] if names else []
    for name in names:
        if all(inputs[name]) and all(name in each for each in used):
            raise LinkError(
                f"The input {name!r} cannot be optional: both {parts[0].name} and {parts[1].name} "
                "read it."
            )
        type_ = _either(inputs[name]).type
        shape = types.shape_of(type_) if type_.HasField("tensor_type") else None
        if shape is None or all(isinstance(size, int) for size in shape):
            raise LinkError(
                f"The input {name!r} ({types.describe(type_)}) cannot be optional: it takes a "
                "tensor with a free dimension to be empty."
            )


def _empty_type(type_: TypeProto) -> TypeProto:
    """Free dimensions become zero. If there is none, the first does."""
    if not type_.HasField("tensor_type"):
        return types.without_symbols(type_)
    sizes = [size if isinstance(size, int) else 0 for size in types.shape_of(type_) or ()]
    return helper.make_tensor_type_proto(
        type_.tensor_type.elem_type, sizes if 0 in sizes else [0, *sizes[1:]]
    )


def _empty_tensor(name: str, type_: TypeProto) -> TensorProto:
    sizes = [dimension.dim_value for dimension in types.dimensions(_empty_type(type_))]
    return TensorProto(name=name, data_type=type_.tensor_type.elem_type, dims=sizes)


def _add_empty(part: WiredPart, name: str, type_: TypeProto, naming: Naming) -> ValueInfoProto:
    """Let a branch give nothing for an output that only the other one makes."""
    empty = _empty_type(type_)
    inner = types.content(empty)
    attributes: dict[str, Any]
    if inner is None and type_.HasField("tensor_type"):
        op_type, attributes = "Constant", {"value": _empty_tensor("", type_)}
    elif inner is not None and type_.HasField("sequence_type") and inner.HasField("tensor_type"):
        op_type, attributes = "SequenceEmpty", {"dtype": inner.tensor_type.elem_type}
    elif type_.HasField("optional_type"):
        op_type, attributes = "Optional", {"type": inner}
    else:
        raise LinkError(
            f"{part.name} has no output {name!r}, and a {types.describe(type_)} cannot be empty."
        )
    output = OwnNodes(part.graph, naming, "").add(op_type, name=f"{part.name}/{name}", **attributes)
    return helper.make_value_info(output, empty)
