"""What goes around a conversion: a result that loads, and advice when it is refused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from onnxlink._errors import LinkError, listing
from onnxlink._report import Report
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.opsets.gaps import Use, lost_support, why_it_does_not_load
from onnxlink.opsets.kernels import Support
from onnxlink.opsets.route import NO_SUCH_OPERATOR
from onnxlink.opsets.versions import JUDGED, convertible
from onnxlink.passes.expand import Expansion, expand
from onnxlink.passes.inline.limit import DEFAULT_MAX_NODES
from onnxlink.passes.ir_version import lower
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.stale_shapes import drop_stale_shapes
from onnxlink.rewrite.refusal import ConversionError, opset_name
from onnxlink.storage.skeleton import Skeleton


def on_a_copy(
    fresh_copy: Callable[[], Skeleton],
    targets: Versions,
    run: Callable[[Skeleton, Versions], Report],
) -> tuple[Skeleton, Report]:
    """Run a pass that converts. If it refuses, the error names the nearest opset that works.

    A model that goes down gets a lower IR version.
    """
    skeleton = fresh_copy()
    sources, ir_version = versions_of(skeleton.proto), skeleton.proto.ir_version
    try:
        report = run(skeleton, targets)
    except ConversionError as error:
        domain = error.domain
        own = sources.get(domain, 0)

        def attempt(version: int) -> None:
            run(fresh_copy(), targets | {domain: version})

        raise with_nearest(error, targets.get(domain, own), own, attempt) from None
    if report.converted or report.expanded:
        source = fresh_copy()
        if gap := keep_loading(skeleton, source, report):
            report.warnings.append(f"{gap} Choose another opset to run it there.")
        if report.expanded:
            report.add(drop_stale_shapes(skeleton, CallGraph(source.proto).count(SHAPE_READERS)))
    if any(version < sources.get(domain, 0) for domain, version in targets.items()):
        report.add(pin_sizes(skeleton, is_thorough=False))
        report.add(lower(skeleton, ir_version, targets))
    return skeleton, report


def with_nearest(
    error: ConversionError, target: int, source: int, attempt: Callable[[int], object]
) -> LinkError:
    """`error`, with the nearest version for which `attempt` raises nothing."""
    if error.domain in JUDGED:
        others = [version for version in convertible(error.domain) if version != target]
        if error.reason.endswith(NO_SUCH_OPERATOR):  # staying put is then no way out
            others = [version for version in others if version != source]
        others.sort(key=lambda v: (abs(v - target), abs(v - source)))
        if (version := error.first_that_works(others, attempt)) is not None:
            nearest = opset_name(error.domain, version)
            return LinkError(f"{error} The nearest that works is {nearest}.")
    return LinkError(str(error))


def keep_loading(converted: Skeleton, source: Skeleton, report: Report) -> str | None:
    """Expand the operators that have lost their kernels. Says why, if it still does not load."""
    lost = first = lost_support(converted, source)
    attempt, expanded, tried = converted, Counter[str](), set[str]()
    while chosen := {use.op_type for use, left in lost.items() if _needs_body(use, left)} - tried:
        attempt = attempt.copy()
        tried.update(chosen)
        expansion = Expansion(
            lambda _, op_type: op_type in tried, DEFAULT_MAX_NODES, may_use_later_bodies=True
        )
        expanded += expand(attempt, expansion).expanded
        lost = lost_support(attempt, source)
    if not expanded or any(left is Support.NONE and use not in first for use, left in lost.items()):
        return why_it_does_not_load(converted, source, first)
    converted.proto = attempt.proto
    report.expanded += expanded
    report.notes.append(
        f"onnxruntime has no kernel for {listing(expanded, show=str)} at this opset"
    )
    return why_it_does_not_load(converted, source, lost)


def _needs_body(use: Use, left: Support) -> bool:
    """A runtime would fall back on onnx's body, which is less accurate where we have our own."""
    from onnxlink.opsets.bodies.own import OWN_BODIES

    has_body = any(map(schemas.has_body, schemas.history(use.domain, use.op_type)))
    return has_body and (left is Support.NONE or use.op_type in OWN_BODIES)
