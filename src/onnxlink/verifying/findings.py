"""What a comparison found, and what it could not show."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxlink._errors import listing
from onnxlink._text import counted
from onnxlink.verifying.coverage import Coverage
from onnxlink.verifying.distance import Difference
from onnxlink.verifying.trials import Trial

_MOST_SITES_SHOWN = 4


@dataclass
class Mismatch:
    trial: Trial
    problems: dict[str, str] = field(default_factory=dict)  # by output or wire
    refusal: str | None = None  # the model does not run, where the sources do
    is_optimized: bool = False
    circumstance: str = ""  # a clause, if it took something special to show it


@dataclass
class Findings:
    differences: dict[str, Difference] = field(default_factory=dict)  # by output
    gaps: dict[str, str] = field(default_factory=dict)  # the outputs that have shown nothing
    reasons: list[str] = field(default_factory=list)  # what else was not shown
    advice: str = ""
    mismatch: Mismatch | None = None
    coverage: Coverage = field(default_factory=Coverage)
    draws: int = 0
    wires: int = 0

    @property
    def advised_reason(self) -> str | None:
        alike: dict[str, list[str]] = {}
        for name, gap in self.gaps.items():
            alike.setdefault(gap, []).append(name)
        outputs = [f"{listing(n, 3)} {'are' if n[1:] else 'is'} {gap}" for gap, n in alike.items()]
        reason = "; ".join([*self.reasons[:3], *outputs])
        return f"{reason}. {self.advice}".strip() if reason else None

    @property
    def shown(self) -> list[str]:
        wires = f", comparing {counted(self.wires, 'inner value')} too" if self.wires else ""
        draws = [f"{counted(self.draws, 'set')} of inputs{wires}"] if self.draws else []
        return [*draws, *self.coverage.lines(_MOST_SITES_SHOWN)]
