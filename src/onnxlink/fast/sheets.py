"""Flat nodes as plain lists, in which one body goes into another without being written."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, count, repeat
from operator import eq

from onnxlink.fast.views import VIEWS

ROW_END, NAME_END = b"\xfe", b"\xff"  # bytes that UTF-8 never has
_Ends = VIEWS["Ends"]
FIELD_ENDS = {f: _Ends(**{f: [ROW_END]}).SerializeToString() for f in ("input", "output", "name")}


@dataclass
class Sheet:
    """Nodes that hold no name but in their inputs, outputs and own names.

    Outside this package, use only `names` and the methods.
    """

    inputs: list[bytes]  # of all the nodes, with ROW_END after those of each
    outputs: list[bytes]
    names: list[str]
    tails: list[bytes]  # the rest of each node, serialized

    def prefixed(self, prefix: bytes, given: Mapping[bytes, bytes]) -> Sheet:
        """With `prefix` on every name that is not given. Empty names stay empty."""
        fixed = {**given, b"": b"", ROW_END: ROW_END}.get
        inputs, outputs = (
            list(map(fixed, cells, (prefix + (NAME_END + prefix).join(cells)).split(NAME_END)))
            for cells in (self.inputs, self.outputs)
        )
        text = prefix.decode()
        return Sheet(inputs, outputs, [name and text + name for name in self.names], self.tails)

    def spliced(self, replacements: Mapping[int, Sheet]) -> Sheet:
        """With other nodes in the places of some. The positions must rise."""
        input_starts, output_starts = _starts(self.inputs), _starts(self.outputs)
        result, start = Sheet([], [], [], []), 0
        for end, new in (*replacements.items(), (len(self.names), Sheet([], [], [], []))):
            result.inputs += self.inputs[input_starts[start] : input_starts[end]] + new.inputs
            result.outputs += self.outputs[output_starts[start] : output_starts[end]] + new.outputs
            result.names += self.names[start:end] + new.names
            result.tails += self.tails[start:end] + new.tails
            start = end + 1
        return result

    def as_graph(self) -> bytes:
        """A serialized graph of the nodes."""
        names = [ROW_END] * (2 * len(self.names))
        names[::2] = map(str.encode, self.names)
        columns = {"input": self.inputs, "output": self.outputs, "name": names}
        fields = [_per_node(field, cells) for field, cells in columns.items()]
        return graph_of(map(b"".join, zip(*fields, self.tails, strict=False)))


def graph_of(rows: Iterable[bytes]) -> bytes:
    """A serialized graph that holds these serialized nodes."""
    content: bytes = VIEWS["GraphRows"](node=list(rows)).SerializeToString()
    return content


def _starts(cells: list[bytes]) -> list[int]:
    """Where the cells of each node begin, and where the last ones end."""
    return [0, *compress(count(1), map(eq, cells, repeat(ROW_END)))]


def _per_node(field: str, cells: list[bytes]) -> list[bytes]:
    """A column, serialized and cut at the ends of the nodes."""
    content: bytes = _Ends(**{field: cells}).SerializeToString()
    return content.split(FIELD_ENDS[field])
