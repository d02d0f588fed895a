"""The pass that moves a model to other opsets. Every conversion is run and reported here."""

from __future__ import annotations

from collections.abc import Callable, Collection

from onnxlink._errors import LinkError
from onnxlink._report import Conversion, Report
from onnxlink.graph.calls import CallGraph, FunctionId, display_name
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.infer.context import Context
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.opsets import steps
from onnxlink.opsets.gaps import new_gap
from onnxlink.opsets.node_converter import Converter
from onnxlink.opsets.versions import convertible, operator_versions
from onnxlink.passes.ir_version import lower
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import drop_stale_shapes
from onnxlink.rewrite.refusal import ConversionError, opset_name
from onnxlink.storage.skeleton import Skeleton


def convert(skeleton: Skeleton, targets: Versions) -> Report:
    """Move the graph and all its functions. After a `ConversionError`, discard the skeleton."""
    context = Context(skeleton)
    converter = Converter(context, operator_versions(skeleton, context.calls) | targets)
    return run_converter(converter, targets) if converter.has_work else Report()


def run_converter(
    converter: Converter, asked: Collection[str] = (), doomed: Collection[FunctionId] = ()
) -> Report:
    """`asked` are the domains that were to move, and `doomed` functions that would go anyway."""
    context = converter.context
    before = operator_versions(context.skeleton, context.calls) | converter.sources
    converter.run()
    context.calls.root_tables[0].free()  # it is out of date now
    report = Report()
    has_declarations = bool(converter.rewritten and context.skeleton.proto.graph.value_info)
    if converter.has_new_nodes or has_declarations:
        report.add(drop_stale_shapes(context.skeleton, context.calls.count(SHAPE_READERS)))
    for domain in asked:
        target = converter.targets[domain]
        if before.get(domain, target) != target:
            rewritten = dict(converter.rewritten)
            report.converted.append(Conversion(None, domain, before[domain], target, rewritten))
    if converter.rewritten and not report.converted:
        operators = ", ".join(converter.rewritten)
        report.notes.append(f"converted {operators} in functions to the model's opset")
    for id_, reason in converter.given_up.items():
        if id_ not in doomed:
            name = display_name(id_)
            report.dropped.append(f"function {name}, which nothing calls")
            report.warnings.append(f"Dropped the function {name!r}, which nothing calls. {reason}")
    return report


def on_a_copy(
    fresh_copy: Callable[[], Skeleton],
    targets: Versions,
    run: Callable[[Skeleton, Versions], Report],
) -> tuple[Skeleton, Report]:
    """Run a pass that converts. If it refuses, the error names the nearest opset that works.

    A model that goes down gets a lower IR version, and one that goes up is checked for gaps.
    """
    skeleton = fresh_copy()
    model = skeleton.proto
    sources, ir_version = versions_of(model), model.ir_version
    try:
        report = run(skeleton, targets)
    except ConversionError as error:
        domain = error.domain
        own = sources.get(domain, 0)

        def attempt(version: int) -> None:
            run(fresh_copy(), targets | {domain: version})

        raise with_nearest(error, targets.get(domain, own), own, attempt) from None
    if report.expanded:
        report.add(drop_stale_shapes(skeleton, CallGraph(fresh_copy().proto).count(SHAPE_READERS)))
    if any(version < sources.get(domain, 0) for domain, version in targets.items()):
        report.add(pin_sizes(skeleton, is_thorough=False))
        report.add(lower(skeleton, ir_version, targets))
    if gap := new_gap(skeleton, sources):
        report.warnings.append(f"{gap} Choose a lower opset to run it there.")
    return skeleton, report


def with_nearest(
    error: ConversionError, target: int, source: int, attempt: Callable[[int], object]
) -> LinkError:
    """`error`, with the nearest version for which `attempt` raises nothing."""
    if error.domain in steps.JUDGED:
        others = [version for version in convertible(error.domain) if version != target]
        others.sort(key=lambda v: (abs(v - target), abs(v - source)))
        if (version := error.first_that_works(others, attempt)) is not None:
            nearest = opset_name(error.domain, version)
            return LinkError(f"{error} The nearest that works is {nearest}.")
    return LinkError(str(error))
