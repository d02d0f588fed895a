"""`switch`, `loop` and `for_each`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxlink._errors import about, listing
from onnxlink._patterns import as_list, select
from onnxlink._report import Report
from onnxlink.api.links import finished_link
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.graph.edit import repeat_outputs
from onnxlink.linking.control.for_each import inputs_with_rows, link_for_each
from onnxlink.linking.control.loop import link_loop
from onnxlink.linking.control.loop_plan import plan_loop
from onnxlink.linking.control.switch import link_switch
from onnxlink.linking.parts import WiredPart
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.for_each import Repeated
from onnxlink.origins.loop import Looped
from onnxlink.origins.single import is_glue
from onnxlink.origins.switch import Switched
from onnxlink.storage.damage import deepening


@deepening()
def switch(
    condition: str,
    *,
    then: Source,
    otherwise: Source,
    optional: str | Iterable[str] = (),
    opset: Opset | None = None,
    verify: bool = False,
    dedupe: bool = True,
) -> Model:
    """One model that runs `then` or `otherwise`, as a new boolean input named `condition` says.

    Inputs and outputs of the same name are one. An output that only one branch makes is empty in
    the other. Inputs that match a glob in `optional` are empty unless they are fed.
    """
    branches = {"then": artifact_of(then), "otherwise": artifact_of(otherwise)}
    parts = [
        WiredPart.on_its_own(name, branch.skeleton, is_glue=is_glue(branch))
        for name, branch in branches.items()
    ]
    inputs = dict.fromkeys(name for part in parts for name in part.feeds)
    empty = select(optional, inputs, "input")
    report = Report()
    copies = [part.working_copy() for part in parts]
    skeleton = link_switch(condition, copies, empty, requested_versions(opset), report)
    for part, copy in zip(parts, copies, strict=True):
        part.feeds = copy.feeds
    listed = max(([value.name for value in part.graph.output] for part in parts), key=len)
    repeat_outputs(skeleton.proto.graph, listed)
    artifact = Artifact(skeleton, Switched(parts, branches, condition, empty), "switch")
    return finished_link(artifact, report, dedupe=dedupe, verified=verify)


@deepening()
def loop(
    step: Source,
    *,
    carry: Mapping[str, str] | None = None,
    count: int | str | None = None,
    until: str | None = None,
    index: str | None = None,
    collect: Mapping[str, str] | None = None,
    verify: bool = False,
    opset: Opset | None = None,
    dedupe: bool = True,
    empty: str | Iterable[str] = (),
) -> Model:
    """One model that runs `step` again and again.

    `carry` maps outputs to the inputs that they feed in the next step, with `*` on both sides.
    `count` is the most steps, or the name of a new int64 input for that. `until` names a boolean
    output that ends the loop once it is all true. `index` names an input for the step number.
    `collect` maps new names to outputs whose values are stacked on a new first axis.
    `empty` names carried inputs that start with size 0 along the dimension that grows.
    """
    for parameter, value in (("carry", carry or {}), ("collect", collect or {})):
        if not isinstance(value, Mapping):
            raise TypeError(f"{parameter} must map names to names, and {value!r} does not.")
    source = artifact_of(step)
    part = WiredPart.on_its_own("step", source.skeleton).working_copy()
    plan = plan_loop(part.skeleton, carry or {}, count, until, index, collect or {}, as_list(empty))
    report = Report()
    skeleton = link_loop(part, plan, requested_versions(opset), report)
    artifact = Artifact(skeleton, Looped(source, plan), "loop")
    return finished_link(artifact, report, dedupe=dedupe, verified=verify)


@deepening()
def for_each(
    source: Source,
    *,
    over: str | Iterable[str] | None = None,
    opset: Opset | None = None,
    verify: bool = False,
) -> Model:
    """One model that runs `source` on every row, and concatenates its outputs.

    `over` names the inputs that have rows: by default all without a default. Each run gets them
    with a first axis of size 1, and the other inputs whole.
    """
    step = artifact_of(source)
    part = WiredPart.on_its_own("step", step.skeleton).working_copy()
    with about(f"Cannot run {label_of(step)} on each row"):
        names = inputs_with_rows(part.graph, over)
    report = Report(notes=[f"{step.name} runs on each row of {listing(names)}"])
    skeleton = link_for_each(part, names, requested_versions(opset), report)
    repeat_outputs(skeleton.proto.graph, [value.name for value in step.graph.output])
    artifact = Artifact(skeleton, Repeated(step, names), step.name)
    return finished_link(artifact, report, dedupe=False, verified=verify)
