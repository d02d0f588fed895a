"""Which sizes of a loop's carried values stay the same from step to step."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest

from onnx import GraphProto

from onnxlink._report import Report
from onnxlink.analysis.sizes import OutputSizes, forget_claimed_sizes
from onnxlink.graph import types
from onnxlink.graph.walk import by_name
from onnxlink.linking.wires import WiredPart


def free_changing_sizes(step: WiredPart, carried: Mapping[str, str], report: Report) -> None:
    """Where a step may hand on another size than it declares, let it declare none.

    A runtime would otherwise fold the first step's size into every step. `carried` has the output
    that feeds each input, and those outputs' claims have been corrected.
    """
    inputs, outputs = by_name(step.graph.input), by_name(step.graph.output)
    while changing := [
        (target, axis)
        for target, source in carried.items()
        for axis, size in types.fixed_sizes(inputs[target].type).items()
        if types.fixed_sizes(outputs[source].type).get(axis) != size
    ]:
        for target, axis in changing:
            dimension = types.dimensions(inputs[target].type)[axis]
            report.warnings.append(
                f"The step takes only size {dimension.dim_value} on axis {axis} of {target!r}, and "
                f"{carried[target]!r} may have another when it is carried there. That size is now "
                "free, which is right unless the step relies on it."
            )
            dimension.ClearField("dim_value")
        forget_claimed_sizes(step.skeleton)
        sizes = OutputSizes(step.skeleton)
        for value in outputs.values():
            sizes.correct(value)


def steady_symbols(step: GraphProto, carried: Mapping[str, str]) -> set[str]:
    """The symbols of the inputs that have one size through all the steps."""
    shapes = {value.name: types.shape_of(value.type) or () for value in step.input[:]}
    outputs = by_name(step.output)
    steady = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    for target, source in carried.items():
        after = types.shape_of(outputs[source].type) or ()
        steady -= {size for size, later in zip_longest(shapes[target], after) if size != later}
    return steady
