"""Where the sizes of a model's outputs come from, and whether its claims about them hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from itertools import cycle

from onnx import TypeProto, ValueInfoProto

from onnxlink._stack import lazy
from onnxlink.analysis.facts import Context, Facts
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import all_graphs, with_inner_nodes
from onnxlink.storage.skeleton import Skeleton

Axis = tuple[str, int]  # an input, and one of its axes
Cause = int | tuple[Axis, ...] | None  # a fixed size, the axes that it equals, or not known

# Their sizes depend on values, so an exporter's number is only what its example gave.
_SIZED_BY_VALUES = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
_SAMPLE_SIZES = (3, 5, 7, 11, 13)
_SAMPLE_IMAGE_SIZES = (32, 64, 96)  # which strided networks divide evenly


class OutputSizes:
    """Traces sizes by inference, with a symbol of its own on every free axis of the inputs.

    Where that finds nothing a claim serves, unless inference on sample sizes refutes it.
    """

    def __init__(self, skeleton: Skeleton, given: Mapping[str, TypeProto] | None = None) -> None:
        """`given` replaces the declared types of some inputs."""
        self._context, self._graph = Context.of(skeleton), skeleton.proto.graph
        self._inputs = {value.name: value.type for value in self._graph.input[:]} | dict(
            given or {}
        )
        self._free: dict[Axis, str | None] = {
            (name, axis): size
            for name, type_ in self._inputs.items()
            for axis, size in enumerate(types.shape_of(type_) or ())
            if not isinstance(size, int)
        }
        self._axes_named: dict[types.Size, list[Axis]] = defaultdict(list)
        for value in self._graph.input[:]:
            for axis, size in enumerate(types.shape_of(value.type) or ()):
                if isinstance(size, str):
                    self._axes_named[size].append((value.name, axis))
        self._markers = {f"axis {number}#": axis for number, axis in enumerate(self._free)}

    def causes(self, value: ValueInfoProto) -> list[Cause] | None:
        """The cause of each size of a tensor, or None if its rank is not known."""
        claimed = types.shape_of(value.type)
        traced = self._traced.shape_of(value.name)
        if not value.type.HasField("tensor_type") or (claimed is None and traced is None):
            return None
        if traced is None:
            traced = (None,) * len(claimed or ())
        if claimed is None or len(claimed) != len(traced):
            claimed = (None,) * len(traced)
        return [
            self._cause(value.name, axis, claim, found)
            for axis, (claim, found) in enumerate(zip(claimed, traced, strict=True))
        ]

    def correct(self, value: ValueInfoProto) -> list[Cause] | None:
        """Make `value` declare only what is borne out. Returns the causes of its sizes."""
        causes = self.causes(value)
        if causes is None:
            return None
        shape = value.type.tensor_type.shape
        if types.shape_of(value.type) is None or len(shape.dim) != len(causes):
            shape.Clear()
            shape.SetInParent()
            shape.dim.extend(types.Dimension() for _ in causes)
        for dimension, cause in zip(shape.dim, causes, strict=True):
            types.set_size(dimension, self._borne_out(types.size_of(dimension), cause))
        return causes

    def contradicts(self, value: ValueInfoProto) -> bool:
        inferred = self._traced.shaped_type_of(value.name)
        return inferred is not None and types.shape_conflict(inferred, value.type) is not None

    def _cause(self, name: str, axis: int, claim: types.Size, traced: types.Size) -> Cause:
        if isinstance(traced, int):
            # onnx's inference has faults too, so of two numbers neither is trusted.
            return None if isinstance(claim, int) and claim != traced else traced
        if traced in self._markers:
            return (self._markers[traced],)
        if not isinstance(claim, int) and claim not in self._axes_named:
            return None
        sampled = (self._sampled.shape_of(name) or ())[axis : axis + 1]
        if not (sampled and isinstance(sampled[0], int) and sampled[0]):
            if name in self._sized_by_values:
                return None
            return claim if isinstance(claim, int) else tuple(self._axes_named[claim])
        if isinstance(claim, int):
            return claim if claim == sampled[0] else None
        return tuple(a for a in self._axes_named[claim] if self._sample(a) == sampled[0]) or None

    def _sample(self, axis: Axis) -> types.Size:
        """The size of an input's axis, when inference runs on samples."""
        return self._samples.get(axis) or types.fixed_sizes(self._inputs[axis[0]]).get(axis[1])

    def _borne_out(self, claim: types.Size, cause: Cause) -> types.Size:
        if isinstance(cause, int):
            return cause
        if isinstance(claim, str) and claim not in self._axes_named:
            return claim  # only a name, which promises nothing about the inputs
        return None if cause is None else self._free.get(cause[0], claim)

    def _facts_with(self, sizes: Mapping[Axis, types.Size]) -> Facts:
        changed = {name: copy_of(self._inputs[name]) for name in {name for name, _ in sizes}}
        for (name, axis), size in sizes.items():
            types.set_size(types.dimensions(changed[name])[axis], size)
        return self._context.main_facts(self._inputs | changed)

    @lazy
    def _traced(self) -> Facts:
        return self._facts_with({axis: marker for marker, axis in self._markers.items()})

    @lazy
    def _sampled(self) -> Facts:
        return self._facts_with(self._samples) if self._free else self._traced

    @lazy
    def _samples(self) -> dict[Axis, int]:
        """A size for every free axis. Axes of one name get the same."""
        small, large = cycle(_SAMPLE_SIZES), cycle(_SAMPLE_IMAGE_SIZES)
        chosen: dict[str | Axis, int] = {}
        for (name, axis), symbol in self._free.items():
            if (symbol or (name, axis)) not in chosen:
                is_image = axis > 0 and len(types.dimensions(self._inputs[name])) > 3
                chosen[symbol or (name, axis)] = next(large if is_image else small)
        return {axis: chosen[symbol or axis] for axis, symbol in self._free.items()}

    @lazy
    def _sized_by_values(self) -> set[str]:
        """The values that come after an operator whose sizes depend on values."""
        index = self._traced.index
        first = []
        for node in index.nodes:
            if any(each.op_type in _SIZED_BY_VALUES for each in with_inner_nodes(node)):
                first += node.output[:]
        return {*first, *(n for at in index.downstream(first) for n in index.nodes[at].output[:])}


def forget_claimed_sizes(skeleton: Skeleton) -> None:
    """For a model that is to run on other sizes than those its claims were written for."""
    main = skeleton.proto.graph
    for graph in all_graphs(main):
        for value in (*graph.value_info, *graph.output, *(() if graph is main else graph.input)):
            for dimension in types.dimensions(value.type):
                if dimension.HasField("dim_value"):
                    dimension.ClearField("dim_value")
