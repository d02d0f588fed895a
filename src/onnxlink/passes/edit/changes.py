"""Changing sizes that were fixed: which of them is the batch, and the steps for each kind."""

from __future__ import annotations

from typing import NamedTuple

from onnx import ModelProto

from onnxlink._errors import LinkError, listing
from onnxlink._report import Edit, Report
from onnxlink.graph import types
from onnxlink.graph.calls import function_id
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import initializer_names
from onnxlink.passes.drop_guards import drop_proved_guards
from onnxlink.passes.edit.batch import free_batch
from onnxlink.passes.edit.resize import NewSizes, resize_inputs
from onnxlink.passes.fold import fold
from onnxlink.passes.inline import Inlining, inline
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import redeclare
from onnxlink.storage.skeleton import Skeleton


class NewBatch(NamedTuple):
    old: int
    new: int | str
    axes: dict[str, int]  # by input


def parted(model: ModelProto, changes: NewSizes) -> tuple[NewBatch | None, NewSizes]:
    """The batch, and the other sizes. It is the first axis, unless another is named for it."""
    shapes = {n: types.shape_of(value.type) or () for n, value in feedable_inputs(model).items()}
    if defaults := {name for name, _ in changes} & {*initializer_names(model.graph)}:
        raise LinkError(f"The input {min(defaults)!r} has a default, which has the old sizes.")
    found = [place for place, size in changes.items() if "batch" in str(size).lower()]
    if not found:  # a lone axis of some length holds samples or features
        found = [(n, a) for n, a in changes if a == 0 and (shapes[n][1:] or shapes[n] == (1,))]
    names = {changes[place] for place in found if isinstance(changes[place], str)}
    found += [place for place, size in changes.items() if size in names and place not in found]
    others = {place: size for place, size in changes.items() if place not in found}
    if not found:
        return None, others
    steps = {(shapes[name][axis], changes[name, axis]) for name, axis in found}
    (old, new), *more = steps
    if more or len(dict(found)) < len(found) or not old or new == 0:
        raise LinkError(
            f"The batch of {listing(dict(found))} must change from one size to one other, on one "
            "axis of each input, and neither size may be 0."
        )
    taken = Names(size for shape in shapes.values() for size in shape if isinstance(size, str))
    return NewBatch(int(old), new or taken.fresh("batch"), dict(found)), others


def resize(skeleton: Skeleton, sizes: NewSizes) -> Report:
    report = _flattened(skeleton)
    resize_inputs(skeleton, sizes)
    inputs = feedable_inputs(skeleton.proto)
    for name in dict.fromkeys(name for name, _ in sizes):
        report.edited.append(Edit("resized", f"{name}: {types.describe(inputs[name].type)}"))
    return report


def rebatch(skeleton: Skeleton, batch: NewBatch) -> tuple[dict[str, int], Report]:
    """Also returns the axis along which each output has its rows."""
    report = _flattened(skeleton)
    drop_proved_guards(skeleton)
    fold(skeleton)  # so that an If on the old sizes is gone
    outputs = free_batch(skeleton, batch.axes, str(batch.new))
    inputs = feedable_inputs(skeleton.proto)
    for name, axis in batch.axes.items():
        types.set_size(types.dimensions(inputs[name].type)[axis], batch.new)
        report.edited.append(Edit("batched", f"{name}: {types.describe(inputs[name].type)}"))
    fold(skeleton)
    report.add(pin_sizes(skeleton))
    redeclare(skeleton, batch.axes, everywhere=True)
    shapes = {name: types.shape_of(value.type) or () for name, value in inputs.items()}
    if shared := [n for n in inputs if n not in batch.axes and shapes[n][:1] == (batch.old,)]:
        report.notes.append(f"all the rows share {listing(shared)}, whose shape was not changed")
    return outputs, report


def _flattened(skeleton: Skeleton) -> Report:
    """Sizes are built into the bodies of functions too."""
    functions = set(map(function_id, skeleton.proto.functions))
    report = inline(skeleton, {}, Inlining(functions)) if functions else Report()
    Index(skeleton.proto.graph).sort()
    return report
