"""Writing a body for one call, by the cheapest of three routes that all give the same nodes.

- Plain: the caller copies the protos and renames them. It handles everything.
- By columns: rename all the nodes at once. It is for bodies without subgraphs.
- Stamped: fill the holes in a serialized copy. It is for a body that is used again and again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
from onnx import GraphProto

from onnxlink.fast.columns import NodeTable
from onnxlink.fast.sheets import Sheet, prefixed

Stamp = Callable[[Sequence[bytes]], bytes]

_USES_BEFORE_STAMPING = 2  # a stamp costs two writes to make
_LETTERS = 94  # printable ASCII, which is all that fits the holes of a one-byte name
_MOST_NAMES = _LETTERS * (_LETTERS - 1)


class Template:
    """Makes serialized copies of one body, each under a label and with arguments of its own."""

    def __init__(self, write: Callable[[Sequence[bytes]], bytes]) -> None:
        """`write` makes one copy without a stamp, from the label and then the arguments."""
        self._unstamped = write
        self._uses: dict[tuple[int, ...], int] = {}
        # protobuf writes the length of each name, so a stamp fits only names of the same lengths.
        self.stamps: dict[tuple[int, ...], Stamp] = {}

    @classmethod
    def of_sheet(cls, sheet: Sheet) -> Template:
        return cls(lambda names: sheet.write(names[0] + b"/", names[1:]))

    @classmethod
    def by_columns(
        cls, table: NodeTable, parameters: Sequence[str], node_names: Callable[[], list[str]]
    ) -> Template:
        def write(names: Sequence[bytes]) -> bytes:
            given = dict(zip(map(str.encode, parameters), names[1:], strict=True))
            content = prefixed(table, names[0] + b"/", given, node_names())
            table.free()
            return content

        return cls(write)

    @classmethod
    def plain(cls, place: Callable[[str, list[str]], GraphProto]) -> Template:
        def write(names: Sequence[bytes]) -> bytes:
            label, *arguments = (name.decode() for name in names)
            return place(label, arguments).SerializeToString()

        return cls(write)

    def write(self, label: str, arguments: Sequence[str]) -> bytes:
        names = [label.encode(), *map(str.encode, arguments)]
        lengths = tuple(map(len, names))
        if (stamp := self.stamps.get(lengths)) is None:
            self._uses[lengths] = self._uses.get(lengths, 0) + 1
            if self._uses[lengths] <= _USES_BEFORE_STAMPING or len(names) > _MOST_NAMES:
                return self._unstamped(names)
            stamp = self.stamps[lengths] = self._make_stamp(lengths)
        return stamp(names)

    def _make_stamp(self, lengths: tuple[int, ...]) -> Stamp:
        """Write the body twice, with other letters for each name. Where they differ is a hole."""
        firsts = [slot % _LETTERS for slot in range(len(lengths))]
        seconds = [(slot + 1 + slot // _LETTERS) % _LETTERS for slot in range(len(lengths))]
        one, other = (
            self._unstamped([bytes([33 + c]) * n for c, n in zip(letters, lengths, strict=True)])
            for letters in (firsts, seconds)
        )
        slot_of = {
            (33 + a, 33 + b): slot for slot, (a, b) in enumerate(zip(firsts, seconds, strict=True))
        }
        differs = np.frombuffer(one, np.uint8) != np.frombuffer(other, np.uint8)
        # A tag always stands between two names, so holes never touch.
        starts = np.flatnonzero(differs[1:] & ~differs[:-1]) + 1
        texts: list[bytes] = []
        slots, position = [], 0
        for start in starts.tolist():
            slots.append(slot_of[one[start], other[start]])
            texts.append(one[position:start])
            position = start + lengths[slots[-1]]
        texts.append(one[position:])
        return _filler(texts, slots)


def _filler(texts: list[bytes], slots: list[int]) -> Stamp:
    """Put the names that `slots` choose between the fixed texts."""
    if len(slots) < 2:  # itemgetter returns a tuple only for two or more
        return lambda names: (names[slots[0]] if slots else b"").join(texts)
    pick = itemgetter(*slots)
    parts = [b""] * (len(texts) + len(slots))
    parts[::2] = texts

    def fill(names: Sequence[bytes]) -> bytes:
        parts[1::2] = pick(names)
        return b"".join(parts)

    return fill
