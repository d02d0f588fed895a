"""The first value in which two models differ, found without holding every inner value."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from onnxlink.graph.walk import describe_node
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying.arrays import is_floats
from onnxlink.verifying.distance import SINGLE, Difference, Precision, Tolerance, are_identical
from onnxlink.verifying.pairing import Pairing
from onnxlink.verifying.runtime import Runtime

MOST_ELEMENTS = 2**23  # of one model's inner values at a time, unless one alone has more
_UNKNOWN_SIZE = MOST_ELEMENTS // 64
_SHARPER = 0.2  # a fault starts smaller than it ends


@dataclass(frozen=True)
class Location:
    value: str
    node: NodeProto
    difference: Difference
    is_cause: bool  # all that the node reads was compared, and matched

    def __str__(self) -> str:
        maker = describe_node(self.node) if self.node.name else f"an unnamed {self.node.op_type}"
        return f"{self.value!r}, from {maker}: {self.difference.problem}"


class Locator:
    """Each round runs both models for as many values as fit, and narrows the search."""

    def __init__(
        self,
        pairing: Pairing,
        runtime: Runtime,
        feeds: tuple[Values, Values],
        tolerance: Tolerance,
        precisions: Mapping[str, Precision],
    ) -> None:
        """Only values in `precisions` are compared."""
        self._pairing, self._runtime, self._feeds = pairing, runtime, feeds
        self._tolerance, self._precisions, self._index = tolerance, precisions, pairing.first
        self._known: dict[str, Difference] = {}
        self._sizes: dict[str, int] = {}

    def first_on_the_way_to(self, outputs: Collection[str]) -> Location | None:
        index, pairs = self._index, self._pairing.pairs
        live = index.upstream(outputs)
        made = (n for at in self._pairing.order if at in live for n in index.nodes[at].output)
        values = [n for n in made if n in pairs and n in self._precisions]
        values = [name for name in values if index.is_read(name) or name in outputs]
        self._sizes = _element_counts(self._pairing.a, values, self._feeds[0])
        first, cleared = None, set[int]()
        with suppress(CannotRun):
            while True:
                earlier = values if first is None else values[: values.index(first)]
                open_ = [name for name in earlier if name not in self._known]
                batch = self._sample([n for n in open_ if index.producers[n] not in cleared])
                if not batch and first is not None:
                    # A fault can be masked on one path, so what the node reads is always compared.
                    nearest = self._nearest(first, open_)
                    batch, cleared = self._sample([n for n in open_ if n in nearest]), set()
                if not batch:
                    break
                self._compare(batch)
                first = next((name for name in batch if self._known[name].problem), first)
                cleared |= index.upstream(n for n in batch if not self._known[n].problem)
        return None if first is None else self._location(first)

    def _location(self, name: str) -> Location:
        index = self._index
        position = index.producers[name]
        read = [each for each in index.reads[position] if each in index.producers]
        is_cause = all(each in self._known for each in read)
        return Location(name, index.nodes[position], self._known[name], is_cause)

    def _nearest(self, name: str, open_: Iterable[str]) -> set[str]:
        """What is read on the way to `name`, back to the values that can be compared."""
        index = self._index
        nodes = index.upstream([name], given={*open_, *self._known} - {name})
        return {each for position in nodes for each in index.reads[position]}

    def _sample(self, names: Sequence[str]) -> list[str]:
        """As many as fit, evenly spread, and at least one."""
        stride = 1
        while True:
            batch = list(names[(stride - 1) // 2 :: stride])
            if len(batch) <= 1 or sum(self._sizes[name] for name in batch) <= MOST_ELEMENTS:
                return batch
            stride += 1 + stride // 4

    def _compare(self, names: Sequence[str]) -> None:
        pairing = self._pairing
        wanted = self._run(pairing.a, self._feeds[0], names)
        got = self._run(pairing.b, self._feeds[1], [pairing.pairs[name] for name in names])
        for name in names:
            own, twin = wanted[name], got[pairing.pairs[name]]
            if is_floats(own) and is_floats(twin) and own.dtype != twin.dtype:
                own, twin = own.astype(np.float64), twin.astype(np.float64)  # a type is no fault
            if are_identical(twin, own):
                self._known[name] = Difference()
            else:
                self._known[name] = self._tolerance.compare(
                    twin, own, _sharper(self._precisions[name])
                )

    def _run(self, model: Artifact, feeds: Values, inner: Sequence[str]) -> Values:
        try:
            return self._runtime.run(model, model.name, feeds, inner)
        finally:
            self._runtime.release(model)


def _sharper(usual: Precision) -> Precision:
    if usual.step > SINGLE.step:  # a narrow type has no digits to spare
        return usual
    return replace(usual, rtol=usual.rtol * _SHARPER, of_scale=usual.of_scale * _SHARPER)


def _element_counts(model: Artifact, names: Sequence[str], feeds: Values) -> dict[str, int]:
    """A value whose size is not known counts as the largest that is."""
    facts = Facts.of_model(model.skeleton)

    def fed(symbol: Symbol) -> Size:
        name, axis = symbol.axis or ("", 0)
        shape: tuple[int, ...] = getattr(feeds.get(name), "shape", ())
        return shape[axis] if axis < len(shape) else UNKNOWN

    shapes = {name: fixed(facts.known(name).with_symbols(fed).shape) for name in names}
    counts = {name: math.prod(shape) for name, shape in shapes.items() if shape is not None}
    return dict.fromkeys(names, max([_UNKNOWN_SIZE, *counts.values()])) | counts
