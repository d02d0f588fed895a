"""Writing a body for one call, by the cheapest of three routes that all give the same nodes.

- Plain: copy the protos and rename them. It handles everything.
- By columns: rename all the nodes at once. It is for bodies without subgraphs.
- Stamped: fill the holes in a serialized copy. It is for a body that is used again and again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import itemgetter

import numpy as np

from onnxlink.graph.binding import Body, distinct_node_names
from onnxlink.graph.columns import NodeTable

Fill = Callable[[Sequence[bytes]], bytes]

_USES_BEFORE_STAMPING = 2  # a stamp costs two writes to make
_LETTERS = 94  # printable ASCII, which is all that fits the holes of a one-byte name
_MOST_NAMES = _LETTERS * (_LETTERS - 1)


class Writer:
    """Serialized copies of one body. `names` are the label, then the arguments, in UTF-8."""

    def __init__(
        self, table: NodeTable | None, formals: list[str], make_body: Callable[[], Body]
    ) -> None:
        """`table` holds the body's nodes, if those are all there is to rename."""
        self._table = table if table is not None and table.is_flat else None
        self._formals, self._make_body = formals, make_body
        self._uses: dict[tuple[int, ...], int] = {}
        # Lengths are part of the wire format, so a stamp fits names of certain lengths.
        self.stamps: dict[tuple[int, ...], Fill] = {}

    def write(self, names: Sequence[bytes]) -> bytes:
        lengths = tuple(map(len, names))
        if (stamp := self.stamps.get(lengths)) is None:
            self._uses[lengths] = self._uses.get(lengths, 0) + 1
            if self._uses[lengths] <= _USES_BEFORE_STAMPING or len(names) > _MOST_NAMES:
                return self.direct(names)
            stamp = self.stamps[lengths] = self._make_stamp(lengths)
        return stamp(names)

    def direct(self, names: Sequence[bytes]) -> bytes:
        if (table := self._table) is None:
            return self.plain(names)
        node_names = distinct_node_names(table.column("name"), partial(table.column, "op_type"))
        given = dict(zip(map(str.encode, self._formals), names[1:], strict=True))
        content = table.prefixed(names[0] + b"/", given, node_names)
        table.rest()
        return content

    def plain(self, names: Sequence[bytes]) -> bytes:
        label, *arguments = (name.decode() for name in names)
        return self._body.place(label, arguments).SerializeToString()

    @cached_property
    def _body(self) -> Body:
        body = self._make_body()
        body.name_nodes()
        return body

    def _make_stamp(self, lengths: tuple[int, ...]) -> Fill:
        """Write the body twice, with other letters for each name. Where they differ is a hole."""
        firsts = [slot % _LETTERS for slot in range(len(lengths))]
        seconds = [(slot + 1 + slot // _LETTERS) % _LETTERS for slot in range(len(lengths))]
        one, other = (
            self.direct([bytes([33 + c]) * n for c, n in zip(letters, lengths, strict=True)])
            for letters in (firsts, seconds)
        )
        slot_of = {
            (33 + a, 33 + b): slot for slot, (a, b) in enumerate(zip(firsts, seconds, strict=True))
        }
        differs = np.frombuffer(one, np.uint8) != np.frombuffer(other, np.uint8)
        # A tag always stands between two names, so holes never touch.
        starts = np.flatnonzero(differs[1:] & ~differs[:-1]) + 1
        pieces: list[bytes] = []
        slots, position = [], 0
        for start in starts.tolist():
            slots.append(slot_of[one[start], other[start]])
            pieces.append(one[position:start])
            position = start + lengths[slots[-1]]
        pieces.append(one[position:])
        return _filler(pieces, slots)


def _filler(pieces: list[bytes], slots: list[int]) -> Fill:
    """Put the names that `slots` choose between the pieces."""
    if len(slots) < 2:  # itemgetter returns a tuple only for two or more
        return lambda names: (names[slots[0]] if slots else b"").join(pieces)
    pick = itemgetter(*slots)
    parts = [b""] * (len(pieces) + len(slots))
    parts[::2] = pieces

    def fill(names: Sequence[bytes]) -> bytes:
        parts[1::2] = pick(names)
        return b"".join(parts)

    return fill
