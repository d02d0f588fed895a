"""Writing a body for one call, by the cheapest of three routes that all give the same nodes.

- Plain: the caller copies the protos and renames them. It handles everything.
- By columns: rename all the nodes at once. It is for bodies without subgraphs.
- Stamped: fill the holes in a serialized copy. It is for a body that is used again and again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter

import numpy as np
from onnx import GraphProto

from onnxlink.fast.columns import NAME_END, NodeTable
from onnxlink.fast.flat_bodies import FlatBody, prefixed

_USES_BEFORE_STAMPING = 2  # a stamp costs two writes to make
_LETTERS = 94  # printable ASCII, which is all that fits the holes of a one-byte name
_MOST_NAMES = _LETTERS * (_LETTERS - 1)
_COPIES_FOR_A_MATRIX = 100  # fewer are quicker one by one


class Stamp:
    """A serialized body with holes, for names of certain lengths."""

    def __init__(self, texts: list[bytes], slots: list[int], lengths: Sequence[int]) -> None:
        """A hole lies between each two `texts`, and `slots` says which name goes there."""
        self._texts, self._slots, self._lengths = texts, slots, lengths
        self._pick = itemgetter(*slots) if len(slots) > 1 else None  # else it gives no tuple
        self._parts = [b""] * (len(texts) + len(slots))
        self._parts[::2] = texts
        self.size = sum(map(len, texts)) + sum(lengths[slot] for slot in slots)

    def fill(self, names: Sequence[bytes]) -> bytes:
        self._parts[1::2] = self._pick(names) if self._pick else [names[s] for s in self._slots]
        return b"".join(self._parts)

    def fill_each(self, rows: list[bytes]) -> list[bytes]:
        """A copy for each row of names, in which NAME_END follows each name."""
        if len(rows) < _COPIES_FOR_A_MATRIX or not self.size:
            return [self.fill(row.split(NAME_END)) for row in rows]
        # All rows are equally long, and so are all copies: a hole is a band of a matrix.
        names = np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)
        first = np.frombuffer(self.fill(rows[0].split(NAME_END)), np.uint8)
        copies = np.tile(first, (len(rows), 1))
        starts = [0, *accumulate(length + 1 for length in self._lengths)]
        end = 0
        for text, slot in zip(self._texts, self._slots, strict=False):
            start, length = end + len(text), self._lengths[slot]
            end = start + length
            copies[:, start:end] = names[:, starts[slot] : starts[slot] + length]
        filled: list[bytes] = copies.view(f"V{self.size}").ravel().tolist()
        return filled


class Template:
    """Makes serialized copies of one body, each under a label and with arguments of its own."""

    def __init__(self, write: Callable[[Sequence[bytes]], bytes]) -> None:
        """`write` makes one copy without a stamp, from the label and then the arguments."""
        self._unstamped = write
        self._uses: dict[tuple[int, ...], int] = {}
        # protobuf writes the length of each name, so a stamp fits only names of the same lengths.
        self.stamps: dict[tuple[int, ...], Stamp] = {}

    @classmethod
    def of_flat_body(cls, flat_body: FlatBody) -> Template:
        return cls(lambda names: flat_body.write(names[0] + b"/", names[1:]))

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
        return stamp.fill(names)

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
        return Stamp(texts, slots, lengths)
