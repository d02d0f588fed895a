"""The pass that folds arithmetic on shapes and constants, and Ifs whose condition is known."""

from __future__ import annotations

from collections.abc import Collection

from onnxlink._errors import listing
from onnxlink._report import Edit, Report
from onnxlink._text import counted, readable_size
from onnxlink.graph.calls import display_name, remove_uncalled
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    feedable_inputs,
)
from onnxlink.graph.index import Index
from onnxlink.graph.walk import node_count
from onnxlink.infer.known import MOST_VALUES
from onnxlink.passes.ir_version import list_weights_as_inputs
from onnxlink.passes.simplify import table
from onnxlink.passes.simplify.simplifier import Simplifier
from onnxlink.storage.skeleton import Skeleton

_WORTH_TELLING = 100_000  # bytes; less may be only folded constants


def fold(skeleton: Skeleton, released: Collection[str] = ()) -> Report:
    """`released` are weights that may go if nothing reads them."""
    model = skeleton.proto
    nodes, weight_bytes = node_count(model), skeleton.weight_bytes()
    was_read = set(filter(Index(model.graph).is_read, feedable_inputs(model)))
    folder = Simplifier(skeleton, table.FOLDING, allowance=8 * MOST_VALUES)
    folder.run()
    Index(model.graph).remove_unread(released)
    uncalled = remove_uncalled(model, folder.context.calls.uncalled())
    if model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        list_weights_as_inputs(model.graph)

    report = Report(edited=[Edit("lifted", text) for text in folder.lifted])
    if (left := node_count(model)) != nodes:
        report.edited.append(Edit("folded", f"{counted(nodes, 'node')} to {left:,}"))
    report.dropped += [f"function {display_name(i)}, no longer called" for i in sorted(uncalled)]
    if (saved := weight_bytes - skeleton.weight_bytes()) >= _WORTH_TELLING:
        report.dropped.append(f"{readable_size(saved)} of weights that are no longer needed")
    if differing := [display_name(i) for i in sorted({*folder.differing} - {*uncalled})]:
        report.notes.append(
            f"nothing is folded in {listing(differing, 3)}, whose calls differ. Inline first."
        )
    index = Index(model.graph)
    idle = [name for name in feedable_inputs(model) if name in was_read and not index.is_read(name)]
    report.notes += [f"the input {name} is no longer read" for name in idle]
    return report
