"""Sources of names that clash with nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import count, filterfalse

from onnx import FunctionProto, GraphProto

from onnxlink.fast import NameScan


class Names:
    """One namespace."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbered: dict[str, Iterator[str]] = {}

    @classmethod
    def of_values(cls, *owners: GraphProto | FunctionProto) -> Names:
        return cls(name for owner in owners for name in NameScan(owner).value_names())

    def fresh(self, wanted: str) -> str:
        """Take `wanted`, or `wanted_1`, `wanted_2` and so on if it is gone."""
        if wanted in self.taken:
            if (numbered := self._numbered.get(wanted)) is None:
                candidates = map(f"{wanted}_".__add__, map(str, count(1)))
                numbered = self._numbered[wanted] = filterfalse(self.taken.__contains__, candidates)
            wanted = next(numbered)
        self.taken.add(wanted)
        return wanted


class Labels(Names):
    """Folders for new names: nothing else in the model starts with `label/`.

    So a body can be renamed into its folder without looking at each name.
    """

    def __init__(self, names: Collection[str]) -> None:
        level = {name.rpartition("/")[0] for name in names if "/" in name}
        self._in_use: set[str] = set()
        while level:
            self._in_use |= level
            level = {name.rpartition("/")[0] for name in level if "/" in name} - self._in_use
        super().__init__(self._in_use)

    @classmethod
    def of(cls, *owners: GraphProto | FunctionProto) -> Labels:
        names: list[str] = []
        for scan in map(NameScan, owners):
            names += scan.value_names() + scan.node_names()
        return cls(names if "/" in "".join(names) else [])

    def claim(self, wanted: str) -> str:
        if "/" not in wanted:
            if wanted in self.taken:
                return self.fresh(wanted)
            self.taken.add(wanted)  # as `fresh` would, but this runs for every call in a model
            return wanted
        # A label inside another label's folder could meet the names that go there.
        if any(f in self.taken and f not in self._in_use for f in _folders(wanted)):
            return self.fresh(wanted.replace("/", "_"))
        self._in_use.update(_folders(wanted))
        self.taken.update(_folders(wanted))
        return self.fresh(wanted)


def _folders(name: str) -> Iterator[str]:
    while "/" in name:
        name = name.rpartition("/")[0]
        yield name
