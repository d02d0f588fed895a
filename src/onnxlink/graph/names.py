"""Sources of names that clash with nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, GraphProto

from onnxlink.graph.columns import Census


class Names:
    """One namespace."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_number: dict[str, int] = {}

    @classmethod
    def of_values(cls, *owners: GraphProto | FunctionProto) -> Names:
        return cls(name for owner in owners for name in Census(owner).value_names())

    def fresh(self, wanted: str) -> str:
        """Take `wanted`, or `wanted_1`, `wanted_2` and so on if it is gone."""
        name, taken = wanted, self.taken
        if name in taken:
            number = self._last_number.get(wanted, 0) + 1
            while (name := f"{wanted}_{number}") in taken:
                number += 1
            self._last_number[wanted] = number
        taken.add(name)
        return name


class Labels(Names):
    """Folders for new names: nothing else in the model starts with `label/`.

    So a body can be renamed into its folder without looking at each name.
    """

    def __init__(self, *owners: GraphProto | FunctionProto) -> None:
        names = [n for c in map(Census, owners) for n in c.value_names() + c.node_names()]
        self._in_use = {folder for name in names if "/" in name for folder in _folders(name)}
        super().__init__(self._in_use)

    def claim(self, wanted: str) -> str:
        if "/" not in wanted:
            return self.fresh(wanted)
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
