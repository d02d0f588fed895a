"""Two parts as the branches of one If."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink._errors import LinkError
from onnxlink._patterns import select
from onnxlink._report import Report
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.imports import Versions
from onnxlink.graph.names import Names
from onnxlink.graph.walk import by_name, used_names
from onnxlink.linking import bodies
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.naming import Naming
from onnxlink.linking.wires import WiredPart
from onnxlink.storage.skeleton import Skeleton

Sides = dict[str, list[ValueInfoProto | None]]  # by name: the declaration in each branch
Sizer = Callable[[types.Size, types.Size], types.Size]


def link_switch(
    condition: str,
    parts: list[WiredPart],
    optional: Iterable[str],
    pinned: Versions,
    report: Report,
) -> Skeleton:
    """`parts` are the branch for true and the branch for false."""
    inputs, outputs = _sides(parts, "input"), _sides(parts, "output")
    _require_distinct(condition, inputs, outputs, parts)
    empty_by_default = select(optional, inputs, "input")
    for name in empty_by_default:
        _require_can_be_empty(name, inputs[name], parts)
    results = [value for part in parts for value in part.graph.output]
    oldest = bodies.opset_for_control_flow(results)
    assembly = Assembly(parts, report, pinned=pinned, at_least=oldest)
    assembly.require_default_domain(oldest)
    main = assembly.graph
    main.name = f"switch_{condition}"

    inputs, outputs = _sides(parts, "input"), _sides(parts, "output")  # as converted
    main.input.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
    _declare(assembly, parts, inputs, outputs)
    for name, sides in inputs.items():
        readers = [(part, name) for part, side in zip(parts, sides, strict=True) if side]
        assembly.settle_default(name, readers)
        if len(readers) > 1:
            report.shared[name] = [f"{part.name}.{name}" for part in parts]

    naming = Naming([condition, *inputs, *outputs])
    for position, part in enumerate(parts):
        remove_initializers(part.graph, empty_by_default)
        naming.apply(part, {name: name for name, sides in inputs.items() if sides[position]})
        bodies.lift_weights(part, main)
        made = [
            sides[position] or _add_empty(part, name, _either(sides).type, naming)
            for name, sides in outputs.items()
        ]
        bodies.set_outputs(part.graph, made, naming)
        part.graph.name = part.name
    declared = by_name(main.input)
    main.initializer.extend(_empty_tensor(name, declared[name].type) for name in empty_by_default)
    branches = {"then_branch": parts[0].graph, "else_branch": parts[1].graph}
    name = naming.nodes.fresh(main.name)
    main.node.append(helper.make_node("If", [condition], list(outputs), name, **branches))  # type: ignore[arg-type]
    report.notes += [f"{name} is empty unless it is fed" for name in empty_by_default]
    return assembly.skeleton


def _sides(parts: list[WiredPart], field: str) -> Sides:
    declared = [by_name(getattr(part.graph, field)) for part in parts]
    return {name: [each.get(name) for each in declared] for each in declared for name in each}


def _either(sides: list[ValueInfoProto | None]) -> ValueInfoProto:
    return next(side for side in sides if side is not None)


def _require_distinct(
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
        for name, (first, second) in values.items():
            if first and second and (problem := types.kind_conflict(first.type, second.type)):
                raise LinkError(
                    f"The {kind} {name!r} is {types.describe(first.type)} in {parts[0].name} and "
                    f"{types.describe(second.type)} in {parts[1].name}: {problem}."
                )
    for name in inputs.keys() & outputs.keys():
        raise LinkError(
            f"{name!r} is an input of {owner(inputs[name])} and an output of "
            f"{owner(outputs[name])}, "
            "and the switch cannot have both under one name. Rename one with a Pipeline."
        )


def _require_can_be_empty(
    name: str, sides: list[ValueInfoProto | None], parts: list[WiredPart]
) -> None:
    if all(side and name in used_names(p.graph) for side, p in zip(sides, parts, strict=True)):
        raise LinkError(
            f"The input {name!r} cannot be optional: both {parts[0].name} and {parts[1].name} "
            "read it."
        )
    type_ = _either(sides).type
    shape = types.shape_of(type_) if type_.HasField("tensor_type") else None
    if shape is None or all(isinstance(size, int) for size in shape):
        raise LinkError(
            f"The input {name!r} ({types.describe(type_)}) cannot be optional: it takes a tensor "
            "with a free dimension to be empty."
        )


def _declare(assembly: Assembly, parts: list[WiredPart], inputs: Sides, outputs: Sides) -> None:
    """Declare what holds on both branches, and give the branches' symbols the same meaning.

    A symbol of the result stands for a pair of sizes, one for each branch. So two dimensions have
    one name only if they are equal whichever branch runs.
    """
    names = Names()
    pairs: dict[tuple[types.Size, types.Size], str] = {}
    meaning: list[dict[str, str]] = [{}, {}]

    def input_size(first: types.Size, second: types.Size) -> types.Size:
        if first is None or second is None or (first == second and isinstance(first, int)):
            return first if first == second else None
        symbols = [size for size in (first, second) if isinstance(size, str)]
        if not symbols:
            return None
        if (first, second) not in pairs:
            pairs[first, second] = names.fresh(min(symbols, key=lambda s: s in names.taken))
            for own, size in zip(meaning, (first, second), strict=True):
                if isinstance(size, str):
                    own.setdefault(size, pairs[first, second])
        return pairs[first, second]

    def output_size(first: types.Size, second: types.Size) -> types.Size:
        return first if first == second and isinstance(first, int) else pairs.get((first, second))

    def both(sides: list[ValueInfoProto | None], size: Sizer) -> TypeProto | None:
        first, second = sides
        return types.covering(first.type, second.type, size) if first and second else None

    shared = {name: both(sides, input_size) for name, sides in inputs.items()}
    made = {name: both(sides, output_size) for name, sides in outputs.items()}
    for part, own in zip(parts, meaning, strict=True):
        own.update({s: names.fresh(s) for s in bodies.symbols_in(part.graph) if s not in own})
        bodies.rename_symbols(part.graph, own)
    for name, sides in inputs.items():
        assembly.graph.input.append(_either(sides))
        assembly.graph.input[-1].type.CopyFrom(shared[name] or _either(sides).type)
    for name, sides in outputs.items():
        only = _either(sides).type
        assembly.graph.output.append(_either(sides))
        assembly.graph.output[-1].type.CopyFrom(
            made[name] or types.covering(only, _empty_type(only))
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
    attributes: dict[str, object]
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
    output = bodies.add_node(part.graph, naming, op_type, [], f"{part.name}/{name}", **attributes)
    return helper.make_value_info(output, empty)
