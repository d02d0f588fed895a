"""The pass that leaves only standard operators, or those of a list, as the list of its steps."""

from __future__ import annotations

from collections import Counter

from onnxlink._errors import LinkError, listing
from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.analysis.operator_list import OperatorList
from onnxlink.graph.calls import CallGraph, FunctionId, display_name, function_id
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.walk import node_count
from onnxlink.infer.context import Context
from onnxlink.passes.convert import run_converter
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.passes.inline import Inlining, inline
from onnxlink.passes.lower.lowerer import Lowerer, fits
from onnxlink.passes.simplify import finish, simplify_in_place
from onnxlink.storage.skeleton import Skeleton

_ALLOWANCE = 1024  # bytes by which folding a node that fits may grow the file
_MOST_ROUNDS = 8
_MOST_LISTED = 8


def lower(skeleton: Skeleton, targets: Versions, operators: OperatorList) -> Report:
    """Without a target, the opset is raised if a body needs that."""
    model, report = skeleton.proto, Report()
    require_no_training_info(model, "the lowered model")
    before, is_pinned = node_count(model), "" in targets
    if model.functions:
        report.add(inline(skeleton, {}, Inlining(set(map(function_id, model.functions)))))
    report.add(_simplified(skeleton, operators))
    # A further round takes what conversion wrote, and constants that could not be folded.
    for _ in range(_MOST_ROUNDS):
        lowerer = Lowerer(Context(skeleton), targets, operators)
        report.add(run_converter(lowerer, targets))
        report.expanded += lowerer.lowered
        has_changed = bool(lowerer.lowered or lowerer.rewritten)
        if has_changed:
            report.add(_simplified(skeleton, operators))
        if not _left(skeleton, operators):
            break
        if not has_changed:
            if is_pinned or not lowerer.needed_opset:
                break
            targets = targets | {"": lowerer.needed_opset}
    require_fit(skeleton, operators, lowerer.reasons, lowerer.needed_opset)
    report.add(finish(skeleton))
    report.edited.append(Edit("nodes", f"{before:,} -> {node_count(model):,}"))
    return report


def require_fit(
    skeleton: Skeleton, operators: OperatorList, reasons: dict[str, str], opset: int = 0
) -> None:
    """`opset` is one at which more would fit."""
    counts = {display_name(id_): n for id_, n in _left(skeleton, operators).most_common()}
    if not counts:
        return
    shown = list(counts)[:_MOST_LISTED]
    lines = [f"Cannot lower {counted(sum(counts.values()), 'node')}:"]
    lines += [f"{counts[n]:,} {n}: {reasons.get(n, 'this opset has no other form')}" for n in shown]
    if others := list(counts)[_MOST_LISTED:]:
        lines.append(f"and {listing(others, 20, lambda name: f'{counts[name]:,} {name}')}")
    if opset:
        lines.append(f"More can be lowered at --opset {opset} (opset=).")
    lines.append(
        "Put a part in their place with `replace`, or give them stages of their own with "
        f"`split --forbid {','.join(shown[:2])}{',...' * (len(shown) > 2)}`."
    )
    raise LinkError("\n  ".join(lines))


def _simplified(skeleton: Skeleton, operators: OperatorList) -> Report:
    versions = versions_of(skeleton.proto)
    return simplify_in_place(skeleton, _ALLOWANCE, lambda op: fits(operators, "", op, versions))


def _left(skeleton: Skeleton, operators: OperatorList) -> Counter[FunctionId]:
    counts, versions = CallGraph(skeleton.proto).operator_counts(), versions_of(skeleton.proto)
    return Counter({i: n for i, n in counts.items() if not fits(operators, *i[:2], versions)})
