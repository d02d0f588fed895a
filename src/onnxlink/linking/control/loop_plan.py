"""Checking how a step is asked to repeat."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnx import TensorProto, ValueInfoProto

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, about, is_whole_number, suggestion
from onnxlink.graph import types
from onnxlink.graph.walk import by_name
from onnxlink.linking.control.carries import empty_starts
from onnxlink.linking.control.own_nodes import KnownSize
from onnxlink.linking.parts import End, Feed, Proposal, WireChecker, type_offered
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class LoopPlan:
    """How a step repeats, in the step's own names and with all patterns resolved."""

    carried: dict[str, str]  # by input, the output that feeds it in the next step
    count: int | str | None
    until: str | None
    index: str | None
    collected: dict[str, str]  # by the name in the result, the output that is stacked
    empty: dict[str, list[KnownSize]] = field(default_factory=dict)  # the first sizes, by input


def plan_loop(
    step: Skeleton,
    carry: Mapping[str, str],
    count: int | str | None,
    until: str | None,
    index: str | None,
    collect: Mapping[str, str],
    empty: Iterable[str],
) -> LoopPlan:
    inputs, outputs = by_name(step.proto.graph.input), by_name(step.proto.graph.output)
    if count is None and until is None:
        raise LinkError("A loop needs count=, until= or both, or it would never end.")
    carried = _carried(carry, inputs, outputs)
    wires: list[Proposal] = []
    for target, source in carried.items():
        wanted = inputs[target].type
        given = type_offered(step, outputs[source], wanted)
        wires.append((Feed(End(None, source)), given, End(None, target), wanted))
    WireChecker().check(wires, verb="carry")
    starts = empty_starts(step, patterns.select(empty, carried, "carried input"), carried, index)
    plan = LoopPlan(carried, _checked_count(count), until, index, dict(collect), starts)
    if until is not None:
        type_ = _find(until, outputs, "until", "output").type
        if type_.tensor_type.elem_type != TensorProto.BOOL:
            raise LinkError(
                f"until needs a boolean output, and {until!r} is {types.describe(type_)}."
            )
    if index is not None:
        type_ = _find(index, inputs, "index", "input").type
        if index in plan.carried:
            raise LinkError(
                f"The input {index!r} is fed twice: by index and by {plan.carried[index]!r}."
            )
        is_one = all(size == 1 or not isinstance(size, int) for size in types.shape_of(type_) or ())
        if type_.tensor_type.elem_type != TensorProto.INT64 or not is_one:
            raise LinkError(
                f"index is one int64, and the input {index!r} is {types.describe(type_)}."
            )
    for name, source in collect.items():
        type_ = _find(source, outputs, f"collect[{name!r}]", "output").type
        if not type_.HasField("tensor_type"):
            raise LinkError(f"collect stacks tensors, and {source!r} is {types.describe(type_)}.")
    _require_distinct_names(plan, inputs)
    return plan


def _checked_count(count: object) -> int | str | None:
    if count is None or (isinstance(count, str) and count):
        return count
    if is_whole_number(count) and 0 <= int(count) < 2**63:
        return int(count)
    raise LinkError(f"count must be a number of steps or the name of a new input, not {count!r}.")


def _find(name: str, values: dict[str, ValueInfoProto], option: str, kind: str) -> ValueInfoProto:
    if name not in values:
        raise LinkError(
            f"{option} names {name!r}, which is not an {kind} of the step. "
            f"{suggestion(name, values)}"
        )
    return values[name]


def _carried(
    carry: Mapping[str, str], inputs: dict[str, ValueInfoProto], outputs: dict[str, ValueInfoProto]
) -> dict[str, str]:
    carried: dict[str, str] = {}
    for source_pattern, target_pattern in carry.items():
        sides = f"carry {source_pattern!r} to {target_pattern!r}"
        with about(f"Cannot {sides}"):
            sources = patterns.captures(source_pattern, outputs, "output of the step")
            targets = patterns.captures(target_pattern, inputs, "input of the step")
            if () in sources:  # one value may feed a glob
                sources = dict.fromkeys(targets, sources[()])
            shared = patterns.pair_up(sources, targets, "It")
        for source, target in ((sources[stars], targets[stars]) for stars in shared):
            if carried.setdefault(target, source) != source:
                raise LinkError(
                    f"The input {target!r} is fed twice: by {carried[target]!r} and {source!r}."
                )
    return carried


def _require_distinct_names(plan: LoopPlan, inputs: dict[str, ValueInfoProto]) -> None:
    roles = [(name, "an input of the step") for name in inputs if name != plan.index]
    roles += [(plan.count, "the count")] if isinstance(plan.count, str) else []
    roles += [(name, "a carried output") for name in dict.fromkeys(plan.carried.values())]
    roles += [(name, f"the collected {source!r}") for name, source in plan.collected.items()]
    taken: dict[str, str] = {}
    for name, role in roles:
        if taken.setdefault(name, role) != role:
            raise LinkError(f"The name {name!r} for {role} is already taken by {taken[name]}.")
    if not plan.carried and not plan.collected:
        raise LinkError("The loop has no result: carry or collect some output.")
