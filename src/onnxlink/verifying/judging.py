"""Telling a fault from rounding, and from chance."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from onnxlink.origins.artifact import CannotRun, Values
from onnxlink.verifying.arrays import is_floats
from onnxlink.verifying.distance import Difference, Tolerance, unlike
from onnxlink.verifying.traits import Trait, precision_of
from onnxlink.verifying.trials import Trial

_NUDGES = 3
_STEPS_OF_A_NUDGE = 2


class Judge:
    """Compares values with the sources'. On a difference, it asks how much those move alone."""

    def __init__(
        self, tolerance: Tolerance, traits: Mapping[str, Trait], replay: Callable[[Values], Values]
    ) -> None:
        self._tolerance, self._traits, self._replay = tolerance, traits, replay
        self._trial: Trial | None = None
        self._reruns: dict[float, list[Values]] = {}  # of that trial, by the size of the nudge
        self.random = set[str]()

    def compare(self, name: str, got: Values, wanted: Values) -> Difference:
        if name not in got:
            return unlike("it is missing")
        return self._tolerance.compare(got[name], wanted[name], precision_of(self._traits[name]))

    def is_rounding(self, name: str, difference: Difference, trial: Trial) -> bool:
        """True if the sources differ as much when the last digit of their inputs changes."""
        if not self._tolerance.is_default:
            return False
        nudge = precision_of(self._traits[name]).step * _STEPS_OF_A_NUDGE
        return any(map(difference.is_like, self._noise(name, trial, nudge)))

    def is_random(self, name: str, trial: Trial) -> bool:
        """True if the sources differ from themselves, as they may with a custom operator."""
        if any(noise.problem for noise in self._noise(name, trial, 0)):
            self.random.add(name)
        return name in self.random

    def excused(self, name: str, difference: Difference, trial: Trial) -> Difference:
        is_excused = difference.problem and self.is_rounding(name, difference, trial)
        return replace(difference, problem=None) if is_excused else difference

    def _noise(self, name: str, trial: Trial, nudge: float) -> Iterator[Difference]:
        is_stale = any(name not in again for again in self._reruns.get(nudge, ()))
        if trial is not self._trial or is_stale:
            self._trial, self._reruns = trial, {}
        if nudge not in self._reruns:
            self._reruns[nudge] = []
            has_floats = any(map(is_floats, trial.drawn.values()))
            for seed in range(_NUDGES * has_floats if nudge else 1):
                random = np.random.default_rng(seed)
                drawn = {n: _nudged(value, nudge, random) for n, value in trial.drawn.items()}
                with suppress(CannotRun):
                    self._reruns[nudge].append(self._replay(drawn))
        reruns = [again for again in self._reruns[nudge] if name in again]
        return (self.compare(name, again, trial.replay.values) for again in reruns)


def _nudged(value: Any, nudge: float, random: np.random.Generator) -> Any:
    """An array of whole numbers is a mask, or holds indices, and stays as it is."""
    if not nudge or not is_floats(value):
        return value
    wide = value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)
    if (np.round(wide) == wide).all():
        return value
    with np.errstate(all="ignore"):
        return np.asarray(wide * (1 + random.uniform(-nudge, nudge, value.shape))).astype(
            value.dtype
        )
