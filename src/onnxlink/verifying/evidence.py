"""Judging if the sources' outputs could have shown a fault."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxlink.origins.artifact import Values
from onnxlink.verifying.arrays import is_float, is_floats
from onnxlink.verifying.distance import Tolerance


class Evidence:
    """What a set of named values has been over the draws."""

    def __init__(self) -> None:
        self._first: Values = {}  # the first that has a finite element
        self._blank: dict[str, str] = {}  # what is wrong with those that have had none
        self.varied: set[str] = set()

    def add(self, values: Values) -> None:
        for name, value in values.items():
            if name in self.varied:
                continue
            if (blank := _blank(value)) is not None:
                self._blank.setdefault(name, blank)
            elif _varies(self._first.setdefault(name, value), value):
                self.varied.add(name)

    def gap(self, name: str, *, should_vary: bool) -> str | None:
        """Why agreeing on this value proves nothing, as the end of a sentence about it."""
        if name not in self._first:
            return f"{self._blank[name]} on every draw"
        return "the same on every draw" if should_vary and name not in self.varied else None

    def not_finite(self) -> dict[str, str]:
        """The gaps of the values that have had elements, but never a finite one."""
        never = {name: blank for name, blank in self._blank.items() if name not in self._first}
        return {
            n: f"{blank} for one setting of the flags"
            for n, blank in never.items()
            if blank != "empty"
        }


def has_nan(value: Any) -> bool:
    return is_floats(value) and bool(np.isnan(value).any())


def _blank(value: Any) -> str | None:
    if isinstance(value, dict):
        value = np.array(list(value.values()))
    if isinstance(value, list):
        each = list(map(_blank, value))
        return None if None in each else next(iter(each), "empty")
    if value is None or not np.size(value):
        return "empty"
    if is_float(np.asarray(value).dtype) and not np.isfinite(value).any():
        return "only NaN" if np.isnan(value).all() else "infinite"
    return None


def _varies(first: Any, other: Any) -> bool:
    """True if they differ where both have finite elements. Another size alone is no variation."""
    if first is other:
        return False
    if isinstance(first, list) and isinstance(other, list):
        return any(map(_varies, first, other))
    if isinstance(first, np.ndarray) and isinstance(other, np.ndarray) and first.ndim == other.ndim:
        common = tuple(map(slice, np.minimum(first.shape, other.shape)))
        first, other = np.asarray(first[common]), np.asarray(other[common])
        if is_float(first.dtype) and is_float(other.dtype):
            finite = np.isfinite(first) & np.isfinite(other)
            first, other = first[finite], other[finite]
    return Tolerance().compare(first, other).problem is not None
