"""How far two values of any ONNX type are apart."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

# A runtime fuses a linked model otherwise than its parts, which changes the rounding.
_TOLERANCES = {"rtol": 1e-3, "atol": 1e-4}
_HALF_TOLERANCES = {"rtol": 1e-2, "atol": 1e-2}


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    problem: str | None = None  # set if the values do not match


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None

    def compare(self, got: Any, wanted: Any) -> Difference:
        if got is None or wanted is None:
            return Difference() if got is wanted else _unlike("only one has a value")
        if isinstance(wanted, dict):
            if not isinstance(got, dict) or got.keys() != wanted.keys():
                return _unlike("the keys differ")
            return _worst(self.compare(got[key], wanted[key]) for key in wanted)
        if isinstance(wanted, list):
            if not isinstance(got, list) or len(got) != len(wanted):
                return _unlike("the lengths differ")
            return _worst(map(self.compare, got, wanted))
        return self._compare_arrays(np.asarray(got), np.asarray(wanted))

    def _compare_arrays(self, got: Any, wanted: Any) -> Difference:
        if got.dtype != wanted.dtype:
            return _unlike(f"it is {got.dtype}, not {wanted.dtype}")
        if not got.size and not wanted.size:
            return Difference()
        if got.shape != wanted.shape:
            return _unlike(f"its shape is {list(got.shape)}, not {list(wanted.shape)}")
        if got.dtype.kind in "OUS":
            return Difference() if np.array_equal(got, wanted) else _unlike("the strings differ")
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        a, b = got.astype(wide), wanted.astype(wide)
        with np.errstate(invalid="ignore", over="ignore"):
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            largest = float(
                np.nan_to_num(np.abs(np.where(same, 0, a - b)), nan=np.inf, posinf=np.inf).max()
            )
            if got.dtype.kind in "biu":
                matches = np.array_equal(got, wanted)
            else:
                default = _HALF_TOLERANCES if got.dtype.itemsize <= 2 else _TOLERANCES
                rtol = default["rtol"] if self.rtol is None else self.rtol
                atol = default["atol"] if self.atol is None else self.atol
                matches = np.allclose(a, b, rtol, atol, equal_nan=True)
        return Difference(largest, None if matches else f"it differs by up to {largest:.3g}")


def is_all_nan(value: Any) -> bool:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
    return is_float and bool(np.isnan(value).all())


def has_nan(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())


def _unlike(problem: str) -> Difference:
    return Difference(math.inf, problem)


def _worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda d: (d.problem is not None, d.largest), default=Difference())
