"""The branches that were taken and the steps that were run."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxlink._text import counted


@dataclass
class Fork:
    """A choice between branches, or a loop."""

    title: str
    branches: Sequence[str] = ()
    carries: bool = False
    is_linked: bool = True  # otherwise it came with a source
    condition: str = ""  # of a switch
    taken: set[str] = field(default_factory=set)
    forced: set[str] = field(default_factory=set)  # the branches that no draw took by itself
    steps: set[int] = field(default_factory=set)

    @property
    def missed(self) -> list[str]:
        return [branch for branch in self.branches if branch not in self.taken]

    @property
    def gap(self) -> str | None:
        """What the runs have not shown."""
        if self.missed:
            return f"{self.title} never took {' or '.join(map(repr, self.missed))}"
        if self.carries and max(self.steps, default=0) < 2:
            return f"{self.title} never ran twice, so it has not shown what it carries"
        return None

    def __str__(self) -> str:
        if self.branches:
            taken = (
                " and ".join(
                    b + " (forced)" * (b in self.forced) for b in self.branches if b in self.taken
                )
                or "nothing"
            )
            missed = "".join(f", never {branch}" for branch in self.missed)
            return f"{self.title} took {taken}{missed}"
        least, most = min(self.steps, default=0), max(self.steps, default=0)
        return f"{self.title} ran {f'{least:,} to ' if least < most else ''}{counted(most, 'step')}"


@dataclass
class Coverage:
    forks: dict[Hashable, Fork] = field(default_factory=dict)

    def note(self, key: Hashable, fork: Fork) -> None:
        known = self.forks.setdefault(key, replace(fork, taken=set(), forced=set(), steps=set()))
        known.taken |= fork.taken
        known.steps |= fork.steps

    def add(self, other: Coverage) -> None:
        for key, fork in other.forks.items():
            self.note(key, fork)

    def lines(self, most: int) -> Iterator[str]:
        """Our own switches and loops first. Forks that were never reached say nothing more."""
        reached = [fork for fork in self.forks.values() if fork.taken or fork.steps]
        reached.sort(key=lambda fork: not fork.is_linked)
        yield from map(str, reached[:most])
        if rest := reached[most:]:
            partly = sum(fork.gap is not None for fork in rest)
            yield f"and {len(rest):,} more branchings and loops, {partly:,} of them only in part"
