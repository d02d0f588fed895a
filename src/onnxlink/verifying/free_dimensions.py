"""Sizes for the free dimensions of inputs, in the order in which they are tried."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from onnxlink.graph import types
from onnxlink.infer import formulas


@dataclass(frozen=True)
class Sizing:
    """One way to choose the sizes of all free dimensions."""

    batch: int = 2
    length: int = 5  # of the other free dimensions
    spacing: int = 1  # how much longer each is than the one before
    last: int | None = None  # of a last axis, such as the samples of a sound
    step: int | None = None  # of the first free dimension after the batch
    batch_floats: bool = False  # an input's first unnamed size is the batch, on whichever axis
    rank: int = 2  # of an input that declares none

    def smaller(self) -> Sizing:
        return replace(self, batch=1)

    def larger(self) -> Sizing:
        """Long enough to reach far positions, unless the model has asked for its sizes."""
        is_free = self.spacing and self.length == Sizing.length
        return replace(
            self, batch=3 if self.batch > 1 else 1, length=33 if is_free else self.length
        )


def _alike(length: int, last: int | None = None) -> Sizing:
    return Sizing(batch=1, length=length, spacing=0, last=last)


SIZINGS = (
    Sizing(),  # all differ, so that no two can be confused
    Sizing(batch=1),
    Sizing(step=1),  # one new token after a cache
    Sizing(batch=1, step=1),
    Sizing(batch=4, length=4, spacing=0),
    *(Sizing(last=samples, batch_floats=True) for samples in (576, 512, 288, 256)),
    *map(_alike, (1, 2, 3, 8, 32, 64, 224, 256, 384, 512, 640)),
    _alike(1, last=16000),
    _alike(80, last=3000),
    *(Sizing(rank=rank) for rank in (1, 0, 3, 4)),
)


class SizePicker:
    """Equal names get equal sizes. Unnamed dimensions go by their axis."""

    def __init__(
        self, sizing: Sizing, known: Mapping[str, int], demanded: Mapping[str, str]
    ) -> None:
        """`demanded` has the formula that the model's nodes expect a name to follow."""
        self._demanded = dict(demanded)
        self._sizing, self._lengths = sizing, 0
        self.known: dict[str | int, int] = dict(known.items())

    def learn(self, declared: types.Shape, actual: Mapping[int, int]) -> None:
        """Take the sizes of some axes from an array that is given, or from a weight."""
        for axis, size in actual.items():
            if -len(declared) <= axis < len(declared) and not isinstance(declared[axis], int):
                self.known.setdefault(declared[axis] or axis % len(declared), size)

    def resolve(self, declared: types.Shape | None) -> list[int]:
        shape = (None,) * self._sizing.rank if declared is None else declared
        free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        sizes = []
        for axis, size in enumerate(shape):
            if isinstance(size, int):
                sizes.append(size)
                continue
            if size is None and self._sizing.batch_floats and axis == free[0] < len(shape) - 1:
                axis = 0
            sizes.append(self._size(size or axis, axis, len(shape)))
            if axis == 0:  # an unnamed first axis elsewhere is this batch too
                self.known.setdefault(0, sizes[-1])
        return sizes

    def _size(self, key: str | int, axis: int, rank: int) -> int:
        if key not in self.known:
            formula = self._formula(key, rank) if isinstance(key, str) else None
            self.known[key] = self._fresh(str(key), axis, rank) if formula is None else formula
        return self.known[key]

    def _formula(self, name: str, rank: int) -> int | None:
        """Exporters write a sum such as `past + new` as one name, or only call it the total."""
        usual = (
            "sequence_length + past_sequence_length" if name == "total_sequence_length" else name
        )
        formula = self._demanded.pop(name, usual)  # only once, in case its terms lead back here
        if (terms := formulas.terms(formula)) == [name]:
            return None
        size = formulas.substituted(formula, {term: self._size(term, 1, rank) for term in terms})
        return size if isinstance(size, int) and size > 0 else None

    def _fresh(self, name: str, axis: int, rank: int) -> int:
        sizing = self._sizing
        if sizing.last is not None and axis == rank - 1:
            return sizing.last
        if "batch" in name.lower() or (axis == 0 and rank > 1 and 0 not in self.known):
            return sizing.batch
        if not sizing.spacing and ("channel" in name.lower() or (rank == 4 and name == "1")):
            return 3
        self._lengths += 1
        if sizing.step is not None and self._lengths == 1:
            return sizing.step
        return sizing.length + sizing.spacing * (self._lengths - 1)
