"""Writing flat nodes anew, with all their names changed at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxlink.fast.columns import NAME_END, ROW_END, NodeTable, graph_of, per_node

# Like the ends, these are bytes that UTF-8 never has.
_OWN = b"\xfd"  # stands before a name that the body defines, where the prefix goes
_HOLE = b"\xfc"  # stands around a parameter
_BETWEEN_NODES = ROW_END + NAME_END


class FlatBody:
    """A body as text, which goes into another body without being written or parsed.

    Its columns are the inputs, the outputs and the node names.
    """

    def __init__(
        self,
        table: NodeTable,
        parameters: Sequence[str],
        node_names: Sequence[str],
        calls: Mapping[int, tuple[str, FlatBody]] | None = None,
    ) -> None:
        """`calls` has, by position, the label and the body for each call that is to be inlined.

        Such a call has an argument for each parameter of its body, and that body has nodes.
        """
        self._parameters = list(map(str.encode, parameters))
        marks = {name: _HOLE + name + _HOLE for name in self._parameters}
        inputs, outputs = (
            NAME_END.join([*_renamed(table, field, _OWN, marks), b""]).split(_BETWEEN_NODES)[:-1]
            for field in ("input", "output")
        )
        names = [
            _OWN + name + NAME_END if name else NAME_END for name in map(str.encode, node_names)
        ]
        tails, start = table.tails(), 0
        self._tails: list[bytes] = []
        for at, (label, body) in sorted((calls or {}).items()):
            arguments = (inputs[at] + outputs[at]).split(NAME_END)[:-1]
            placed = body._filled(_OWN + f"{label}/".encode(), arguments)
            inputs[at], outputs[at], names[at] = placed
            self._tails += tails[start:at] + body._tails
            start = at + 1
        self._tails += tails[start:]
        self._columns = [_BETWEEN_NODES.join(rows) for rows in (inputs, outputs, names)]

    def write(self, prefix: bytes, arguments: Sequence[bytes]) -> bytes:
        """A serialized graph, with `prefix` on every name but the parameters and the empty ones."""
        columns = [text.split(NAME_END)[:-1] for text in self._filled(prefix, arguments)]
        return _graph(columns, self._tails)

    def _filled(self, prefix: bytes, arguments: Sequence[bytes]) -> list[bytes]:
        given = dict(zip(self._parameters, arguments, strict=True))
        filled = []
        for column in self._columns:
            pieces = column.replace(_OWN, prefix).split(_HOLE)
            pieces[1::2] = map(given.__getitem__, pieces[1::2])
            filled.append(b"".join(pieces))
        return filled


def prefixed(
    table: NodeTable, prefix: bytes, given: Mapping[bytes, bytes], node_names: Sequence[str]
) -> bytes:
    """As `FlatBody.write`, with less work for nodes that are written just once."""
    between = NAME_END + _BETWEEN_NODES + prefix
    names = (prefix + between.join(map(str.encode, node_names))).split(NAME_END)
    if "" in node_names:
        names[::2] = [b"" if name == prefix else name for name in names[::2]]
    inputs, outputs = (_renamed(table, field, prefix, given) for field in ("input", "output"))
    return _graph([inputs, outputs, names], table.tails())


def _renamed(
    table: NodeTable, field: str, prefix: bytes, given: Mapping[bytes, bytes]
) -> list[bytes]:
    cells, fixed = table.cells(field), {**given, b"": b"", ROW_END: ROW_END}
    with_prefix = (prefix + (NAME_END + prefix).join(cells)).split(NAME_END)
    return list(map(fixed.get, cells, with_prefix))


def _graph(columns: Sequence[list[bytes]], tails: list[bytes]) -> bytes:
    fields = map(per_node, ("input", "output", "name"), columns)
    return graph_of(map(b"".join, zip(*fields, tails, strict=False)))
