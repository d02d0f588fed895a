"""The pass that leaves the same values in fewer nodes, as the list of its steps."""

from __future__ import annotations

from collections.abc import Callable

from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.graph.calls import CallGraph, display_name, remove_uncalled
from onnxlink.graph.imports import require_default_opset, require_ir_version
from onnxlink.graph.walk import tensors
from onnxlink.passes.dedupe import store_once
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.passes.ir_version import drop_unused_imports
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import redeclare
from onnxlink.passes.simplify import table
from onnxlink.passes.simplify.simplifier import Simplifier
from onnxlink.passes.simplify.transposed import store_transposes_once
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import nominal_size, stub_key

_ALLOWANCE = 2**16  # bytes by which one folded constant may grow the file
_MOST_GROWTH = 1.1
_MOST_ROUNDS = 20
_LINES, _OPERATORS_IN_A_LINE = 4, 4


def simplify(source: Skeleton) -> tuple[Skeleton, Report]:
    """A simplified copy. If small constants would swell the file together, none may grow it."""
    require_no_training_info(source.proto, "the simplified model")
    skeleton, report = _simplified(source, _ALLOWANCE)
    if _file_size(skeleton) > _MOST_GROWTH * _file_size(source):
        skeleton, report = _simplified(source, 0)
    report.add(finish(skeleton))
    report.edited += [Edit("nodes", line) for line in _counts(source, skeleton)]
    return skeleton, report


def _simplified(source: Skeleton, allowance: int) -> tuple[Skeleton, Report]:
    skeleton = source.copy()
    return skeleton, simplify_in_place(skeleton, allowance)


def simplify_in_place(
    skeleton: Skeleton, allowance: int, fits: Callable[[str], bool] | None = None
) -> Report:
    """One round may open the way for another, as when a weight loses its second reader.

    `fits` tells the operators that a device has, if the model is being lowered.
    """
    model = skeleton.proto
    require_ir_version(model)
    require_default_opset(model)
    report = store_once(skeleton)
    if fits is None:
        report.add(store_transposes_once(skeleton))
    for _ in range(_MOST_ROUNDS):
        before = model.SerializeToString()
        Simplifier(skeleton, table.ALL, removes_unread=True, allowance=allowance, fits=fits).run()
        remove_uncalled(model, ())
        report.add(store_once(skeleton))
        if model.SerializeToString() == before:
            break
    keys = set(map(stub_key, tensors(model)))
    skeleton.weights = {key: weight for key, weight in skeleton.weights.items() if key in keys}
    return report


def finish(skeleton: Skeleton) -> Report:
    """Bring the declarations and imports of a simplified model up to date."""
    report = pin_sizes(skeleton)
    redeclare(skeleton, (), everywhere=True)
    report.add(drop_unused_imports(skeleton.proto))
    return report


def _file_size(skeleton: Skeleton) -> int:
    stubs = [stub for stub, _ in skeleton.stubs()]
    return skeleton.proto.ByteSize() + sum(map(nominal_size, stubs))


def _counts(source: Skeleton, result: Skeleton) -> list[str]:
    """The nodes before and after: in all, and of the operators that changed most."""
    old, new = (CallGraph(each.proto).operator_counts() for each in (source, result))
    changed = sorted(
        (id_ for id_ in old | new if old[id_] != new[id_]), key=lambda i: -abs(old[i] - new[i])
    )
    facts = [f"{display_name(id_)} {old[id_]:,} -> {new[id_]:,}" for id_ in changed]
    most = _LINES * _OPERATORS_IN_A_LINE
    lines = [
        ", ".join(facts[at : at + _OPERATORS_IN_A_LINE])
        for at in range(0, min(len(facts), most), _OPERATORS_IN_A_LINE)
    ]
    more = [f"and {counted(len(facts) - most, 'more operator')}"] if len(facts) > most else []
    return [f"{old.total():,} -> {new.total():,}", *lines, *more]
