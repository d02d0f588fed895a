"""How large a model's inner values are, found without keeping any."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from onnx import helper

from onnxlink._errors import listing
from onnxlink.graph.imports import ANY_DEFAULT_OPSET, set_versions, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.infer.facts import Facts
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying.flat import flat, variant
from onnxlink.verifying.inputs import CannotDraw
from onnxlink.verifying.runtime import Runtime

_HARMLESS_SIZE = 1024
_TRIAL_SIZES = 32, 64
_MOST_ELEMENTS = 2**28  # of one inner value


def measured(
    model: Artifact, names: Iterable[str], feeds: Values, runtime: Runtime
) -> dict[str, int]:
    """The number of elements in those of `names` that are tensors. Empty if the run fails."""
    skeleton, facts = model.skeleton.copy(), Facts.of_model(model.skeleton)
    graph, probes = skeleton.proto.graph, {}
    fresh = Names.of_values(graph).fresh
    for name in names:
        if (type_ := facts.type_of(name)) is None or type_.HasField("tensor_type"):
            probes[name] = fresh(f"{name}/size")
            graph.node.append(helper.make_node("Size", [name], [probes[name]]))
            graph.output.add(name=probes[name])
    set_versions(skeleton.proto, {"": ANY_DEFAULT_OPSET} | versions_of(skeleton.proto))
    probed = variant(model, skeleton)
    try:
        found = runtime.run(probed, model.name, feeds)
    except CannotRun:
        return {}
    finally:
        runtime.release(probed)
    return {name: int(found[probe]) for name, probe in probes.items()}


def require_affordable(
    model: Artifact,
    dims: Mapping[str, int],
    draw: Callable[[Mapping[str, int]], Values],
    runtime: Runtime,
) -> None:
    """Small inputs can make huge inner values, as in attention. Two small runs show the growth."""
    large = {name: size for name, size in dims.items() if size > _HARMLESS_SIZE}
    if not large:
        return
    inlined = variant(model, flat(model))
    names = list(Index(inlined.graph).producers)
    small = doubled = dict[str, int]()
    with suppress(CannotRun):
        small, doubled = (
            measured(inlined, names, draw({**dims, **dict.fromkeys(large, size)}), runtime)
            for size in _TRIAL_SIZES
        )
    doublings = sum(math.log2(size / _TRIAL_SIZES[1]) for size in large.values()) / len(large)
    for name, count in doubled.items():
        if count and small.get(name):
            exponent = math.log2(count) + math.log2(count / small[name]) * doublings
            if exponent > math.log2(_MOST_ELEMENTS):
                raise CannotDraw(
                    f"the size of {listing(large)} is too large: the value {name!r} would have "
                    f"about 10^{exponent * math.log10(2):.0f} elements"
                )
