"""Made-up inputs that real models accept and that show their faults."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto

from onnxlink._errors import listing
from onnxlink._text import readable_size
from onnxlink.graph import types
from onnxlink.infer import formulas
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.infer.sizes import Size, Symbol
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying.arrays import dtype_of, is_float
from onnxlink.verifying.flat import flat
from onnxlink.verifying.free_dimensions import SizePicker, Sizing
from onnxlink.verifying.roles import Role

MOST_CAUTION = 3
_MOST_ELEMENTS = 2**26  # of all the made-up inputs together
_MOST_INNER_ELEMENTS = 2**28  # of one value that the model computes
_MOST_STRINGS = 2**16
_MOST_SETTINGS = 8  # elements of an input that holds settings and not data
RATE = re.compile(r"(^|[._/])(sr|sampl(e|ing)_?rate)$", re.IGNORECASE)
_WORDS = (
    "the quick brown fox jumps over a lazy dog while Seven old Ships sail north, "
    "and nobody knows why 42 cafés close early!"
).split()


class CannotDraw(CannotRun):
    """No value can be made up for an input."""


@dataclass(frozen=True)
class Style:
    """How the values of one draw are spread."""

    scale: float = 1.0
    offset: float = 0.0
    positive: bool = False
    size: str = "usual"  # or "smaller", or "larger"
    is_hard: bool = False  # far from what models are trained on
    overrides: bool = False  # inputs with a default are fed too
    omits_empty: bool = False  # inputs with an empty default are not
    caution: int = 0  # 1: integers are 0 or 1 unless their table is known; 2: all; 3: all near 1


STYLES = (
    Style(),
    Style(scale=0.03, size="smaller"),
    Style(scale=0.5, positive=True, size="larger"),
    Style(scale=0.2, size="larger", overrides=True),
    Style(scale=10, omits_empty=True),
    Style(offset=-3),
    Style(scale=100, offset=50, is_hard=True),
    Style(offset=1000, is_hard=True),
)
# For outputs that the draws above have not moved.
FURTHER_STYLES = tuple(
    Style(scale, offset, size=size, is_hard=scale > 10)
    for size in ("larger", "usual")
    for scale, offset in ((1, 0), (1e-3, 0), (0.1, 0.5), (3, 3), (0.1, -0.5), (30, -30), (1e4, 0))
)


def required_inputs(graph: GraphProto, *, omits_empty: bool = False) -> list[ValueInfoProto]:
    """All but those with a default. An empty one, for a free size, only stands for "not given"."""
    defaults = {tensor.name: 0 in tensor.dims for tensor in graph.initializer}
    defaults.update((sparse.values.name, False) for sparse in graph.sparse_initializer)

    def is_required(value: ValueInfoProto) -> bool:
        is_free = not all(isinstance(size, int) for size in types.shape_of(value.type) or ())
        return value.name not in defaults or (defaults[value.name] and is_free and not omits_empty)

    return list(filter(is_required, graph.input))


class Generator:
    def __init__(
        self,
        style: Style,
        sizing: Sizing,
        dims: Mapping[str, int],
        roles: Mapping[str, Role],
        seed: int = 0,
    ) -> None:
        self._style, self._roles, self._seed = style, roles, seed
        self._sizes = SizePicker(
            sizing, dims, {n: f for r in roles.values() for n, f in r.formulas.items()}
        )
        self._random = np.random.default_rng(seed)
        self._elements = 0
        self._scalars: list[int] = []

    def complete(self, graph: GraphProto, given: Values) -> Values:
        """`given`, and values of matching sizes for the other inputs."""
        required = required_inputs(graph, omits_empty=self._style.omits_empty)
        missing = [value for value in required if value.name not in given]
        for value in graph.input if missing else ():
            declared = types.shape_of(value.type) or ()
            if isinstance(array := given.get(value.name), np.ndarray):
                self._sizes.learn(declared, dict(enumerate(array.shape)))
        for value in missing:
            self._sizes.learn(
                self._shape(value.name, value.type) or (), self._role(value.name).sizes
            )
        for value in missing:  # an index may come before the table whose size bounds it
            self._sizes.resolve(self._shape(value.name, value.type))
        return given | {value.name: self._value(value.name, value.type) for value in missing}

    def overriding(self, name: str, default: Any) -> Values:
        """Another value for an input with a default, where any value near that one will do."""
        if not is_float(default.dtype) or self._role(name).sets_sizes or not default.size:
            return {}
        factors = self._random.uniform(0.5, 1.5, default.shape)
        return {name: np.where(default == 0, factors / 4, default * factors).astype(default.dtype)}

    def _role(self, name: str) -> Role:
        return self._roles.get(name) or Role()

    def _shape(self, name: str, type_: TypeProto) -> types.Shape | None:
        """The declared shape, with the unnamed sizes that a weight demands."""
        if (shape := types.shape_of(type_)) is None:
            return None
        demanded = {axis % (len(shape) or 1): n for axis, n in self._role(name).sizes.items()}
        return tuple(demanded.get(at) if size is None else size for at, size in enumerate(shape))

    def _value(self, name: str, type_: TypeProto) -> Any:
        inner = types.content(type_)
        if inner is not None and type_.HasField("sequence_type"):
            return [self._value(name, inner) for _ in range(2 + self._seed % 2)]
        if inner is not None and type_.HasField("optional_type"):
            return self._value(name, inner)
        if inner is not None and inner.HasField("tensor_type"):
            keys = self._array(name, type_.map_type.key_type, [8]).tolist()
            values = self._array("", inner.tensor_type.elem_type, [8]).tolist()
            return dict(zip(keys, values, strict=True))
        if not type_.HasField("tensor_type") or not types.is_known(type_):
            raise CannotDraw(f"no value can be made up for {name!r} ({types.describe(type_)})")
        shape = self._sizes.resolve(self._shape(name, type_))
        element_type = type_.tensor_type.elem_type
        self._elements += math.prod(max(size, 1) for size in shape)
        is_text = element_type == TensorProto.STRING
        if self._elements > _MOST_ELEMENTS or (is_text and math.prod(shape) > _MOST_STRINGS):
            size = readable_size(math.prod(shape) * dtype_of(element_type).itemsize)
            raise CannotDraw(f"a value of shape {shape} for {name!r} is too large to make ({size})")
        return self._array(name, element_type, shape)

    def _array(self, name: str, element_type: int, shape: list[int]) -> Any:
        dtype, role = dtype_of(element_type), self._role(name)
        is_text = element_type == TensorProto.STRING
        lists = [each for each in role.categories if isinstance(each[0], str) == is_text]
        values: Any
        if 0 in shape:
            values = []
        elif lists and not (is_float(dtype) and self._seed % 2):
            values = self._categories(lists, shape)
        elif is_text:
            values = self._texts(role, shape)
        elif not is_float(dtype):
            values = self._integers(name, dtype, shape)
        elif role.tables and not self._seed % 2:
            values = self._integers(name, np.dtype(np.int64), shape)
        elif "mask" in name.lower() and not self._seed % 2:
            values = self._mask(shape)
        else:
            values = self._floats(role, dtype, shape)
        return np.asarray(values).astype(dtype).reshape(shape)

    def _floats(self, role: Role, dtype: Any, shape: list[int]) -> Any:
        style, random = self._style, self._random
        if style.caution == MOST_CAUTION or (
            role.sets_sizes and math.prod(shape) <= _MOST_SETTINGS
        ):
            settings = random.uniform(1, 2, shape)
            if role.sets_sizes and style.caution and len(shape) == 1:
                settings[:-2] = 1  # as the scales of a Resize are, before the last two axes
            return settings
        values = random.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
        scale, offset = style.scale, style.offset
        if dtype.itemsize <= 2:  # a narrow type would overflow, or lose the spread
            scale, offset = min(scale, 10), min(offset, 10)
        return (np.abs(values) + 0.1 if style.positive else values) * scale + offset

    def _integers(self, name: str, dtype: Any, shape: list[int]) -> Any:
        role, caution, count = self._role(name), self._style.caution, math.prod(shape)
        known = self._sizes.known
        tables = [known.get(size) if isinstance(size, str) else size for size in role.tables]
        rows = min(filter(None, tables), default=0)
        bits = int(match[0]) if (match := re.search(r"\d+", dtype.name)) else 1
        is_signed = dtype.name.startswith("int")
        if dtype.kind == "b" or "mask" in name.lower():
            return self._mask(shape) if count > 1 else np.full(shape, not self._seed % 2)
        if rows and caution < 2:
            return self._spread(min(rows, 2 ** (bits - is_signed)), count)
        if bits <= 8 and caution < 2 and not role.sets_sizes:  # pixels, or quantized values
            return self._spread(2**bits, count) - is_signed * 2 ** (bits - 1)
        if count == 1 and RATE.search(name):
            return np.array(16000)
        if count == 1 and not (caution and role.tables):
            return np.array(self._scalar() if caution < 2 else MOST_CAUTION - caution)
        if caution == MOST_CAUTION:  # safe as a divisor
            return self._random.integers(1, 3 if self._seed else 2, count)
        if caution or (self._seed % 4 == 1 and not role.sets_sizes):
            return self._mask(shape) if count > 1 else np.array(0)  # safe as an index too
        if role.sets_sizes or role.tables:
            return self._random.integers(int(role.sets_sizes), 5, count)
        # Sound samples and signed features need more than a count's range.
        low, high = (-100 * is_signed, 100) if self._seed % 4 == 3 else (0, 10)
        marks = [mark for mark in role.landmarks if isinstance(mark, int)] * 3
        return self._random.choice([*range(low, high), *marks], count)

    def _scalar(self) -> int:
        """No two are equal, and each is enough steps for a loop to use what it carries."""
        unused = [n for n in range(2, len(self._scalars) + 6) if n not in self._scalars]
        self._scalars.append(int(self._random.choice(unused)))
        return self._scalars[-1]

    def _spread(self, rows: int, count: int) -> Any:
        """Indices from every stretch of a table, in any order."""
        if count < 4:
            return self._random.integers(0, rows, count)
        indices = ((np.arange(count) + self._random.random(count)) * rows / count).astype(np.int64)
        if not self._seed % 2:
            indices[[0, -1]] = 0, rows - 1
        return self._random.permutation(np.minimum(indices, rows - 1))

    def _mask(self, shape: list[int]) -> Any:
        """Each row hides something and keeps its first token, so no softmax is over nothing."""
        width = shape[-1] if shape else 1
        if width < 2:
            return self._random.integers(0, 2, shape) | (self._style.caution > 0)
        kept = self._random.integers(1, width, [*shape[:-1], 1])
        if self._seed % 2 or self._style.caution:
            return np.arange(width) < kept  # padding
        mask = (self._random.random(shape) < 0.7) & (np.arange(width) != kept)
        mask[..., 0] = True
        return mask

    def _categories(self, lists: list[list[Any]], shape: list[int]) -> Any:
        """An encoder that refuses unknown values may have a list for each column."""
        distinct = list({tuple(each): each for each in lists}.values())
        columns = shape[-1] if shape and shape[-1] == len(distinct) else 1
        if columns == 1:
            distinct = [list(dict.fromkeys(item for each in distinct for item in each))]
        count = math.prod(shape) // columns
        drawn = [np.array(each, object)[self._spread(len(each), count)] for each in distinct]
        return np.stack(drawn, axis=-1)

    def _texts(self, role: Role, shape: list[int]) -> Any:
        random, count = self._random, math.prod(shape)
        if self._style.caution:  # the model may read them as numbers
            return np.array([str(number) for number in random.integers(0, 100, count)], object)
        texts = [" ".join(random.choice(_WORDS, random.integers(1, 9))) for _ in range(count)]
        marks = [mark for mark in role.landmarks if isinstance(mark, str)]
        return random.choice(np.array(texts + marks * count, object), count, replace=False)


def require_affordable(model: Artifact, dims: Mapping[str, int]) -> None:
    """Small inputs can make huge inner values, as in attention."""

    def asked(symbol: Symbol) -> Size:
        size = formulas.substituted(str(symbol.label), dims)
        return size if isinstance(size, int) else 1

    for facts in Facts.of_model(flat(model)).with_subgraphs() if dims else ():
        for name in facts.index.producers:
            known = facts.known(name)
            count = math.prod(fixed(known.with_symbols(asked).shape) or ())
            if count > _MOST_INNER_ELEMENTS and fixed(known.shape) is None:
                raise CannotDraw(
                    f"the size of {listing(dims)} is too large: the value {name!r} would have "
                    f"about 10^{math.log10(count):.0f} elements"
                )


def without_holes(drawn: Values) -> Values:
    """The masks that hide a token before a kept one, with the kept ones moved to the front."""
    masks = {
        n: v
        for n, v in drawn.items()
        if "mask" in n.lower() and isinstance(v, np.ndarray) and v.ndim
    }
    padded = {name: np.sort(mask)[..., ::-1].copy() for name, mask in masks.items()}
    return {name: mask for name, mask in padded.items() if not np.array_equal(mask, drawn[name])}
