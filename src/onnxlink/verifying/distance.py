"""How far two values of any ONNX type are apart, and how far they may be."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxlink.verifying.arrays import is_float

_CHUNK = 2**18  # elements, so that widening a large array takes little memory
_SMALLEST_FILLER = 1e4
_NOISE_MARGIN = 4
# A slice may be what is left of larger values, so its scale has a margin and a floor.
_FEWEST_IN_A_SLICE, _SLICE_MARGIN, _LEAST_SHARE = 4, 8, 1 / 64


@dataclass(frozen=True)
class Precision:
    """What rounding in one type may do to a value."""

    name: str
    step: float  # the relative distance of neighbouring numbers
    rtol: float
    of_scale: float  # the absolute tolerance, as a share of the value's scale


DOUBLE = Precision("float64", 2**-52, 1e-6, 1e-6)
SINGLE = Precision("float32", 2**-23, 1e-3, 1e-4)
HALF = Precision("float16", 2**-10, 2e-3, 8e-3)
QUANTIZED = Precision("quantized", 2**-23, 1e-3, 5e-2)
BFLOAT = Precision("bfloat16", 2**-7, 1.6e-2, 5e-2)
BYTE = Precision("float8", 2**-7, 0.25, 6e-2)


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    scale: float = 0.0  # of the wanted value
    cosine: float | None = None
    problem: str | None = None  # set if the values do not match
    total: float = 0.0  # the sum over all the elements
    excess: float = 0.0  # the largest difference, in units of what is allowed at its place

    def is_like(self, noise: Difference) -> bool:
        """True if rounding that causes `noise` could cause this too."""
        limits = (
            (self.largest, noise.largest),
            (self.total, noise.total),
            (self.excess, noise.excess),
        )
        return all(own <= _NOISE_MARGIN * other < math.inf for own, other in limits)


@dataclass(frozen=True)
class Tolerance:
    """`rtol` and `atol` are the user's. Without them, the precision decides."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    def compare(self, got: Any, wanted: Any, precision: Precision = SINGLE) -> Difference:
        if got is None or wanted is None:
            return Difference() if got is wanted else unlike("only one has a value")
        if isinstance(wanted, dict):
            if not isinstance(got, dict) or got.keys() != wanted.keys():
                return unlike("the keys differ")
            got, wanted = [got[key] for key in wanted], list(wanted.values())
        elif isinstance(wanted, list):
            if not isinstance(got, list) or len(got) != len(wanted):
                return unlike("the lengths differ")
            each = [self.compare(*pair, precision) for pair in zip(got, wanted, strict=True)]
            return max(each, key=lambda d: (bool(d.problem), d.largest), default=Difference())
        elif isinstance(got, list | dict):
            return unlike("it is not a tensor")
        return self._compare_arrays(np.asarray(got), np.asarray(wanted), precision)

    def _compare_arrays(self, got: Any, wanted: Any, precision: Precision) -> Difference:
        are_floats = is_float(got.dtype) and is_float(wanted.dtype)
        are_strings = got.dtype.kind in "OU" and wanted.dtype.kind in "OU"
        if got.dtype != wanted.dtype and not are_strings:
            figures = Difference(math.inf)
            if are_floats and got.shape == wanted.shape:
                figures = self._compare_numbers(got, wanted, precision)
            return replace(figures, problem=f"it is {got.dtype}, not {wanted.dtype}")
        if not got.size and not wanted.size:
            return Difference()
        if got.shape != wanted.shape:
            return unlike(f"its shape is {list(got.shape)}, not {list(wanted.shape)}")
        if are_strings:
            return Difference() if np.array_equal(got, wanted) else unlike("the strings differ")
        found = self._compare_numbers(got, wanted, precision)
        if are_floats:
            return found
        unequal = int(np.count_nonzero(got != wanted))
        largest = max(found.largest, min(unequal, 1))  # a float64 cannot hold every int64
        problem = f"it differs in {unequal:,} of {got.size:,} places, by up to {largest:.3g}"
        return replace(found, largest=largest, problem=problem if unequal else None)

    def _compare_numbers(self, got: Any, wanted: Any, precision: Precision) -> Difference:
        if is_float(wanted.dtype) and wanted.dtype.itemsize <= 2 and precision.step < HALF.step:
            precision = max(precision, HALF, key=lambda each: each.of_scale)
        scale = scale_of(wanted)
        rtol = precision.rtol if self.rtol is None else self.rtol
        of_scale = precision.of_scale if self.rtol is None else self.rtol
        atol = of_scale * scale if self.atol is None else self.atol
        atols = np.broadcast_to(atol, wanted.shape)
        if precision.step > SINGLE.step and self.atol is None:
            atols = np.broadcast_to(of_scale * _local_scales(wanted, scale), wanted.shape)
        largest, total, excess, matches, products = 0.0, 0.0, 0.0, True, np.zeros(3)
        with np.errstate(all="ignore"):
            for a, b, least in zip(_chunks(got), _chunks(wanted), _chunks(atols), strict=True):
                same = (a == b) | (np.isnan(a) & np.isnan(b))
                finite = np.isfinite(a) & np.isfinite(b)
                gaps = np.where(same, 0, np.where(finite, np.abs(a - b), np.inf))
                largest, total = max(largest, float(gaps.max())), total + float(gaps.sum())
                allowed = least + rtol * np.abs(b)
                matches &= bool((same | (finite & (gaps <= allowed))).all())
                excess = max(excess, float((gaps / allowed)[finite & (allowed > 0)].max(initial=0)))
                a, b = a[finite] / (scale or 1), b[finite] / (scale or 1)
                products += [np.vdot(a, b).real, np.vdot(a, a).real, np.vdot(b, b).real]
            cosine = float(products[0] / np.sqrt(products[1] * products[2]))
        problem = f"it differs by up to {largest:.3g}, at a scale of {scale:.3g}"
        if largest == math.inf:
            problem = "it has infinities or NaN in other places"
        angle = cosine if math.isfinite(cosine) else None
        return Difference(largest, scale, angle, None if matches else problem, total, excess)


def scale_of(array: Any) -> float:
    """The largest finite magnitude, leaving out fillers such as the -1e9 of a masked score."""

    def largest_below(limit: float) -> float:
        magnitudes = map(np.abs, _chunks(array))
        return max((float(m[m < limit].max(initial=0)) for m in magnitudes), default=0.0)

    scale = largest_below(math.inf)
    while scale >= _SMALLEST_FILLER and 0 < (rest := largest_below(scale / 2)) < scale / 100:
        scale = rest
    return scale


def _local_scales(array: Any, scale: float) -> Any:
    """The scale at each place. Small rows or columns, as of scores beside boxes, have their own."""
    magnitudes = np.nan_to_num(np.abs(array.astype(np.float32)), nan=scale, posinf=scale)
    scales: Any = np.float32(scale)
    for axis, size in enumerate(array.shape):
        if size > 1 and array.size >= size * _FEWEST_IN_A_SLICE:
            others = tuple(other for other in range(array.ndim) if other != axis)
            own = magnitudes.max(others, keepdims=True).astype(np.float64) * _SLICE_MARGIN
            if (own < scale).any():
                scales = np.minimum(scales, np.maximum(own, scale * _LEAST_SHARE))
    return scales


def are_identical(got: Any, wanted: Any) -> bool:
    """A quick test for arrays, when no figures are needed."""
    are_arrays = isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)
    return are_arrays and got.dtype == wanted.dtype and np.array_equal(got, wanted)


def unlike(problem: str) -> Difference:
    return Difference(math.inf, problem=problem)


def _chunks(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    wide = np.complex128 if array.dtype.kind == "c" else np.float64
    for start in range(0, array.size, _CHUNK):
        yield flat[start : start + _CHUNK].astype(wide)
