"""Made-up inputs that real models accept and that tell miswired ones apart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink.graph import types
from onnxlink.origins.artifact import CannotRun, Values

_STEPS = 3  # for an integer scalar, which is most often a count


@dataclass(frozen=True)
class Style:
    smallest_size: int = 2
    positive: bool = False


# Tried in order. Some models take a root of their input, and some need an image of a fair size.
STYLES = (Style(), Style(positive=True), Style(smallest_size=64, positive=True))


def required_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """All but those with a default. An empty default only stands for "not given"."""
    defaults = {tensor.name for tensor in graph.initializer if 0 not in tensor.dims}
    defaults.update(sparse.values.name for sparse in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in defaults]


class Generator:
    """Different symbolic dimensions get different sizes. Unnamed ones go by their axis."""

    def __init__(self, style: Style, sizes: Mapping[str, int]) -> None:
        self._style = style
        self._sizes: dict[str | int, int] = dict(sizes.items())
        self._random = np.random.default_rng(0)

    def complete(self, graph: GraphProto, given: Values) -> Values:
        """`given`, and values of matching sizes for the other inputs."""
        for value in graph.input:
            if isinstance(array := given.get(value.name), np.ndarray):
                declared = types.shape_of(value.type) or ()
                for axis, (size, actual) in enumerate(zip(declared, array.shape, strict=False)):
                    if not isinstance(size, int):
                        self._sizes.setdefault(size or axis, actual)
        missing = [value for value in required_inputs(graph) if value.name not in given]
        return given | {value.name: self._value(value.name, value.type) for value in missing}

    def _value(self, name: str, type_: TypeProto) -> Any:
        inner = types.content(type_)
        if inner is not None and type_.HasField("sequence_type"):
            return [self._value(name, inner) for _ in range(2)]
        if inner is not None and type_.HasField("optional_type"):
            return self._value(name, inner)
        shape = types.shape_of(type_)
        if not type_.HasField("tensor_type") or shape is None or not types.is_known(type_):
            raise CannotRun(f"no value can be made up for {name!r} ({types.describe(type_)})")
        return self._array(type_.tensor_type.elem_type, list(self._resolve(shape)))

    def _resolve(self, shape: types.Shape) -> Iterable[int]:
        for axis, size in enumerate(shape):
            if isinstance(size, str):
                size = self._named_size(size)
                if axis == 0:  # an unnamed first axis elsewhere is this batch too
                    self._sizes.setdefault(0, size)
            yield self._size(axis) if size is None else size

    def _named_size(self, name: str) -> int:
        """Exporters write a sum such as `past + new` as one name."""
        terms = [term.strip() for term in name.split("+")]
        if name in self._sizes or len(terms) == 1:
            return self._size(name)
        return sum(int(term) if term.isdecimal() else self._size(term) for term in terms)

    def _size(self, key: str | int) -> int:
        if key not in self._sizes:
            # Only sizes after the batch need be large.
            start = self._style.smallest_size if self._sizes else 2
            self._sizes[key] = next(n for n in count(start) if n not in self._sizes.values())
        return self._sizes[key]

    def _array(self, element_type: int, shape: list[int]) -> Any:
        dtype, random = helper.tensor_dtype_to_np_dtype(element_type), self._random
        if element_type == TensorProto.STRING:
            return np.asarray(random.choice(["alpha", "beta", "gamma"], shape), dtype)
        if dtype.kind not in "biu":
            values = (
                random.uniform(0.5, 1.5, shape)
                if self._style.positive
                else random.normal(size=shape)
            )
            return np.asarray(values, dtype)
        if dtype == np.uint8:  # pixels
            return np.asarray(random.integers(0, 256, shape), dtype)
        if not shape:
            return np.asarray(True if dtype.kind == "b" else _STEPS, dtype)
        # Zero and one are in range as indices, and as a mask no row of them is all zero.
        flags = random.integers(0, 2, shape)
        flags[..., :1] = 1
        return flags.astype(dtype)
