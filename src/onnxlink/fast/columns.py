"""Reading all the top-level nodes of a graph at once."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, compress, count, repeat
from operator import contains, eq
from typing import Any

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnxlink.fast.views import VIEWS, kind_of

_Columns, _Ends = VIEWS["Columns"], VIEWS["Ends"]

# Put between nodes, these mark where one node's entries end in a column. None reaches a result.
_TEXT_END = "\0" + secrets.token_urlsafe(6)
ROW_END, NAME_END = b"\xfe", b"\xff"  # bytes that UTF-8 never has
_FIELD_ENDS = {f: _Ends(**{f: [ROW_END]}).SerializeToString() for f in ("input", "output", "name")}
_NODE_END = _FIELD_ENDS["input"] + _FIELD_ENDS["output"]
_LONG = 1024  # bytes of an attribute
# An attribute that refers to no other ends with its type.
_LIST_TYPES = tuple(
    AttributeProto(type=kind).SerializeToString()
    for kind in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)
)
_MOST_SOUGHT = 16  # to look for more names takes longer than to visit every node


class NodeTable:
    """The top-level nodes of a graph or function, as they were when the table was made.

    Outside this package, use only its flags, `operators`, `domains`, `column` and the names.
    """

    def __init__(self, owner: GraphProto | FunctionProto) -> None:
        self._kind = kind_of(owner)
        self.source = owner.SerializeToString()
        self._parsed: Any = None
        attribute = _merged(self._columns.attribute[:])
        self.has_subgraphs = bool(attribute.HasField("g") or attribute.HasField("graphs"))
        self.has_references = any(attribute.ref_attr_name[:])

        is_sharded = self._columns.HasField("device_configurations")
        # Whether inputs, outputs and node names are the only places that can hold a name.
        self.is_flat = not (self.has_subgraphs or is_sharded or UnknownFieldSet(self._columns))

    @property
    def _columns(self) -> Any:
        if self._parsed is None:
            rows = self.rows()
            self.length = len(rows)
            self._parsed = _Columns.FromString(_NODE_END.join([*rows, b""]))
        return self._parsed

    def free(self) -> None:
        """Free the columns until they are next needed. Thousands of tables add up."""
        self._parsed = None

    def operators(self) -> Counter[tuple[str, str, str]]:
        """How many nodes have each domain, op_type and overload."""
        op_types, domains = self.column("op_type"), self.domains()
        if len(domains) == 1 and not any(self._columns.overload[:]):  # usual, and much quicker
            (domain,) = domains
            return Counter({(domain, name, ""): n for name, n in Counter(op_types).items()})
        return Counter(zip(self.column("domain"), op_types, self.column("overload"), strict=True))

    def domains(self) -> set[str]:
        """The domains of the nodes, spelt as they are there."""
        named = self._columns.domain[:]
        return {*named, ""} if len(named) < self.length else set(named)

    def rows(self) -> list[bytes]:
        """Each node, serialized."""
        return self._rows_of(self.source)

    def tails(self) -> list[bytes]:
        """Each node without its inputs, outputs, name and unknown fields."""
        view = VIEWS[f"{self._kind}Tails"].FromString(self.source)
        view.DiscardUnknownFields()
        return self._rows_of(view.SerializeToString())

    def column(self, field: str) -> list[str]:
        """The `name`, `op_type`, `domain` or `overload` of each node."""
        cells: list[str] = getattr(self._columns, field)[:]
        if len(cells) == self.length:
            return cells
        if not cells:
            return [""] * self.length
        separator = _Columns(**{field: [_TEXT_END]}).SerializeToString()
        padded = getattr(_Columns.FromString(separator.join(self.rows())), field)[:]
        return "".join(padded).split(_TEXT_END)

    def cells(self, field: str) -> list[bytes]:
        """The `input` or `output` names of all the nodes, with ROW_END after those of each."""
        cells: list[bytes] = getattr(self._columns, field)[:]
        return cells

    def packed(self, field: str) -> list[bytes]:
        """The same for each node, with NAME_END after each name."""
        return NAME_END.join([*self.cells(field), b""]).split(ROW_END + NAME_END)

    def producers(self) -> dict[bytes, int]:
        """The position of the node that makes each value."""
        cells = self.cells("output")
        if len(cells) == 2 * self.length and cells[1::2].count(ROW_END) == self.length:
            found = dict(zip(cells[::2], range(self.length), strict=True))  # one output each
        else:
            found = dict(zip(cells, _positions(cells), strict=True))
        found.pop(b"", None)
        found.pop(ROW_END, None)
        return found

    def reads_ahead(self, producers: dict[bytes, int]) -> bool:
        """True if some node has an input that is not made before it."""
        cells, end = self.cells("input"), -2
        made_at = np.fromiter(
            map((producers | {ROW_END: end}).get, cells, repeat(-1)), int, len(cells)
        )
        return bool((made_at >= np.cumsum(made_at == end)).any())

    def names(self, field: str) -> list[str]:
        """The values that the nodes have as an `input` or an `output`."""
        return list(map(bytes.decode, set(self.cells(field)) - {b"", ROW_END}))

    def repeats_a_name(self, others: Collection[str]) -> bool:
        """True if a name stands twice among the outputs of the nodes and `others`."""
        names = self.cells("output") + list(map(str.encode, others))
        return len(set(names) - {b"", ROW_END}) < len(names) - self.length - names.count(b"")

    def outside_reads(self) -> set[bytes]:
        """The values that the nodes read and do not make."""
        return set(self.cells("input")).difference(self.cells("output"), [b""])

    def _rows_of(self, content: bytes) -> list[bytes]:
        rows: list[bytes] = VIEWS[f"{self._kind}Rows"].FromString(content).node[:]
        return rows


def _merged(attributes: list[bytes]) -> Any:
    """All in one, but for long lists: a tree ensemble's would take as long to parse as to load."""
    if sum(map(len, attributes)) > _LONG * len(attributes):
        attributes = [each for each in attributes if not each.endswith(_LIST_TYPES)]
    return VIEWS["Attribute"].FromString(b"".join(attributes))


def _positions(cells: list[bytes]) -> Iterator[int]:
    """For each cell of a column, the position of its node."""
    return accumulate(map(eq, cells, repeat(ROW_END)))


def nodes_as_graph(function: FunctionProto) -> GraphProto:
    """A graph with copies of the function's nodes."""
    rows = VIEWS["FunctionRows"].FromString(function.SerializeToString()).node[:]
    return GraphProto.FromString(graph_of(rows))


def nodes_of_each_kind(owner: GraphProto | FunctionProto) -> list[NodeProto]:
    """The first of each set of top-level nodes that differ only in names, inputs and outputs."""
    tails = NodeTable(owner).tails()
    firsts = dict(zip(reversed(tails), reversed(range(len(tails))), strict=True))
    return list(map(owner.node.__getitem__, sorted(firsts.values())))


def may_use(holder: Message, domains: Collection[str]) -> bool:
    """False if no node anywhere in `holder` spells its domain as one of these."""
    content = holder.SerializeToString()
    return any(not domain or _as_written(domain) in content for domain in domains)


@lru_cache(maxsize=64)
def _as_written(domain: str) -> bytes:
    return NodeProto(domain=domain).SerializeToString()


def nodes_mentioning(graph: GraphProto, names: Collection[str]) -> list[NodeProto]:
    """The nodes that have one of `names` anywhere inside them, and perhaps some others."""
    if len(names) > _MOST_SOUGHT:
        return graph.node[:]
    rows = VIEWS["GraphRows"].FromString(graph.SerializeToString()).node[:]
    # A name is written after its length. Its tag, the first byte, depends on the field.
    written = [_Ends(input=[name.encode()]).SerializeToString()[1:] for name in names]
    positions = {
        at for text in written for at in compress(count(), map(contains, rows, repeat(text)))
    }
    return list(map(graph.node.__getitem__, sorted(positions)))


def per_node(field: str, cells: list[bytes]) -> list[bytes]:
    """A column, serialized and cut at the ends of the nodes."""
    content: bytes = _Ends(**{field: cells}).SerializeToString()
    return content.split(_FIELD_ENDS[field])


def graph_of(rows: Iterable[bytes]) -> bytes:
    """A serialized graph that holds these serialized nodes."""
    content: bytes = VIEWS["GraphRows"](node=list(rows)).SerializeToString()
    return content
