"""The pass that moves a model to other opsets. Every conversion is run and reported here."""

from __future__ import annotations

from collections.abc import Collection

from onnxlink._report import Conversion, Report
from onnxlink.graph.calls import FunctionId, display_name
from onnxlink.graph.imports import Versions
from onnxlink.infer.context import Context
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.opsets.node_converter import Converter
from onnxlink.opsets.versions import operator_versions
from onnxlink.passes.stale_shapes import drop_stale_shapes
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
