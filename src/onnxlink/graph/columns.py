"""Read and write all the nodes of a graph at once, as columns.

Touching a node from Python costs about as much as onnx's C++ spends on inlining it. protobuf can
do the loop for us: when a repeated message field is declared singular, its parser merges all the
occurrences into one, so the inputs of every node arrive as one list. The views below are ONNX's
messages declared that way.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._errors import InvalidModelError

_NODE_TAIL = "op_type domain overload doc_string metadata_props device_configurations"

# View: (the ONNX message it reads, its fields). A bare field is a list of strings, `:bytes` a
# list of unparsed values, and `:View` all the values merged into one.
_VIEWS = {
    "Graph": (
        "GraphProto",
        "node:Node initializer:Tensor sparse_initializer:Sparse input:Value output:Value "
        "value_info:Value",
    ),
    "Function": (
        "FunctionProto",
        "node:Node input output attribute_proto:Attribute value_info:Value",
    ),
    "Node": (
        "NodeProto",
        "input output name op_type domain overload attribute:Attribute doc_string:bytes "
        "metadata_props:bytes device_configurations:bytes",
    ),
    "Attribute": ("AttributeProto", "g:Graph graphs:Graph ref_attr_name"),
    "Tensor": ("TensorProto", "name"),
    "Sparse": ("SparseTensorProto", "values:Tensor"),
    "Value": ("ValueInfoProto", "name"),
    "GraphNodes": ("GraphProto", "node:bytes"),
    "FunctionNodes": ("FunctionProto", "node:bytes"),
    "Tail": ("NodeProto", " ".join(f"{f}:bytes" for f in ["attribute", *_NODE_TAIL.split()])),
    "GraphTails": ("GraphProto", "node:[Tail]"),
    "FunctionTails": ("FunctionProto", "node:[Tail]"),
}


def _build_views() -> dict[str, Any]:
    onnx_messages = NodeProto.DESCRIPTOR.file.message_types_by_name
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto")
    for view, (original, fields) in _VIEWS.items():
        message = file.message_type.add(name=view)
        for name, _, kind in (spec.partition(":") for spec in fields.split()):
            number = onnx_messages[original].fields_by_name[name].number
            label = kinds.LABEL_OPTIONAL if kind in _VIEWS else kinds.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in ("", "bytes"):
                field.type = kinds.TYPE_BYTES if kind else kinds.TYPE_STRING
            else:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind.strip("[]")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {v: message_factory.GetMessageClass(pool.FindMessageTypeByName(v)) for v in _VIEWS}


_views = _build_views()
_Node, _GraphNodes = _views["Node"], _views["GraphNodes"]

# Put between nodes, it marks where one node's entries end in a column. It never reaches a result.
ROW_END = "\0" + secrets.token_urlsafe(6)
_CELL_END = "\1" + secrets.token_urlsafe(6)
_ENDS = {f: _Node(**{f: [ROW_END]}).SerializeToString() for f in ("input", "output")}
_ROW_SEPARATOR = b"".join(_ENDS.values())


def _kind(owner: GraphProto | FunctionProto) -> str:
    return "Graph" if isinstance(owner, GraphProto) else "Function"


def _text(strings: list[str], separator: str = "") -> str:
    try:
        return separator.join(strings)
    except TypeError:  # protobuf hands over a string that it cannot decode as bytes
        name = next(s for s in strings if not isinstance(s, str))
        raise InvalidModelError(f"The name {name!r} is not valid UTF-8.") from None


def _decoded(strings: list[str]) -> list[str]:
    _text(strings)
    return strings


class Census:
    """What a graph or function holds, in all its subgraphs together."""

    def __init__(self, owner: GraphProto | FunctionProto) -> None:
        self._root = _views[_kind(owner)].FromString(owner.SerializeToString())
        self._is_function = isinstance(owner, FunctionProto)
        self._levels = [self._root]
        for level in self._levels:  # grows as it is read
            attributes = [level.node.attribute]
            if level is self._root and self._is_function:
                attributes.append(level.attribute_proto)
            self._levels += [
                getattr(a, f) for a in attributes for f in ("g", "graphs") if a.HasField(f)
            ]

    @property
    def has_subgraphs(self) -> bool:
        return len(self._levels) > 1

    def value_names(self) -> list[str]:
        """The names that are defined or declared."""
        return list(chain.from_iterable(map(self._declared, self._levels)))

    def top_value_names(self) -> list[str]:
        return self._declared(self._root)

    def read_names(self) -> list[str]:
        return self._column("input")

    def node_names(self) -> list[str]:
        return self._column("name")

    def op_types(self) -> list[str]:
        return self._column("op_type")

    def written_domains(self) -> set[str]:
        """The domains of the nodes, spelt as they are there."""
        named = self._column("domain")
        unnamed = sum(len(level.node.op_type) for level in self._levels) > len(named)
        return {*named, ""} if unnamed else set(named)

    def _column(self, field: str) -> list[str]:
        column: list[str] = []
        for level in self._levels:
            column += getattr(level.node, field)[:]
        return _decoded(column)

    def _declared(self, level: Any) -> list[str]:
        names = level.node.output[:] + level.value_info.name[:]
        if level is self._root and self._is_function:
            return _decoded(names + level.input[:] + level.output[:])
        names += level.input.name[:] + level.output.name[:] + level.initializer.name[:]
        return _decoded(names + level.sparse_initializer.values.name[:])


class NodeTable:
    """The top-level nodes of a graph or function, as they were when the table was made."""

    def __init__(self, owner: GraphProto | FunctionProto) -> None:
        self._kind = _kind(owner)
        self._source = owner.SerializeToString()
        self.rows: list[bytes] = _views[f"{self._kind}Nodes"].FromString(self._source).node[:]
        self._merged = _Node.FromString(_ROW_SEPARATOR.join(self.rows))

    @property
    def has_subgraphs(self) -> bool:
        attribute = self._merged.attribute
        return bool(attribute.HasField("g") or attribute.HasField("graphs"))

    @property
    def has_references(self) -> bool:
        return any(self._merged.attribute.ref_attr_name[:])

    @property
    def is_flat(self) -> bool:
        """Whether inputs, outputs and node names are the only places that can hold a name."""
        merged = self._merged
        return not (self.has_subgraphs or merged.device_configurations or UnknownFieldSet(merged))

    def column(self, field: str) -> list[str]:
        """The `name`, `op_type`, `domain` or `overload` of each node."""
        cells: list[str] = getattr(self._merged, field)[:]
        if len(cells) == len(self.rows):
            return _decoded(cells)
        if not cells:
            return [""] * len(self.rows)
        separator = _Node(**{field: [ROW_END]}).SerializeToString()
        padded = getattr(_Node.FromString(separator.join(self.rows)), field)[:]
        return _text(padded).split(ROW_END)

    def lists(self, field: str) -> Iterator[list[bytes]]:
        """The `input` or `output` list of each node, in UTF-8."""
        cell_end = _CELL_END.encode()
        text = _text([*getattr(self._merged, field)[:], ""], _CELL_END).encode()
        return (row.split(cell_end)[:-1] for row in text.split(ROW_END.encode() + cell_end))

    def value_names(self) -> set[str]:
        """All that the nodes read or write."""
        return {*self.inputs, *self.outputs} - {"", ROW_END}

    @cached_property
    def inputs(self) -> list[str]:
        """All inputs, with ROW_END between the nodes."""
        return self._merged.input[:]  # type: ignore[no-any-return]

    @cached_property
    def outputs(self) -> list[str]:
        return self._merged.output[:]  # type: ignore[no-any-return]

    @cached_property
    def tails(self) -> list[bytes]:
        """Each node without its inputs, outputs, name and unknown fields."""
        view = _views[f"{self._kind}Tails"].FromString(self._source)
        view.DiscardUnknownFields()
        return _views[f"{self._kind}Nodes"].FromString(view.SerializeToString()).node[:]  # type: ignore[no-any-return]

    def renamed(self, values: Mapping[str, str], node_names: Iterable[str]) -> bytes:
        """A serialized graph of these flat nodes. `values` maps every name, ROW_END to itself."""
        lookup = values.__getitem__
        blocks = [
            _Node(**{field: list(map(lookup, names))}).SerializeToString().split(_ENDS[field])
            for field, names in (("input", self.inputs), ("output", self.outputs))
        ]
        spaced = [ROW_END] * (2 * len(self.rows))
        spaced[::2] = node_names
        names = _Node(name=spaced).SerializeToString().split(_NAME_END)
        return graph_of(map(b"".join, zip(*blocks, names, self.tails, strict=False)))


_NAME_END = _Node(name=[ROW_END]).SerializeToString()


def graph_of(rows: Iterable[bytes]) -> bytes:
    """A serialized graph that holds these serialized nodes."""
    return _GraphNodes(node=list(rows)).SerializeToString()  # type: ignore[no-any-return]
