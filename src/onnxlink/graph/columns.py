"""Read and write all the nodes of a graph at once, as columns.

Touching a node from Python costs about as much as onnx's C++ spends on inlining it. protobuf can
do the loop for us: when a repeated message field is declared singular, its parser merges all the
occurrences into one, so the inputs of every node arrive as one list. The views below are ONNX's
messages declared that way.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from itertools import chain
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink._errors import InvalidModelError

# View: (the ONNX message it reads, its fields). A bare field is a list of strings, `:[bytes]` a
# list of unparsed values, `:bytes` the last of them, and `:View` all the values merged into one.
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
    "Node": ("NodeProto", "input output name op_type domain attribute:Attribute"),
    "Attribute": ("AttributeProto", "g:Graph graphs:Graph ref_attr_name"),
    "Tensor": ("TensorProto", "name"),
    "Sparse": ("SparseTensorProto", "values:Tensor"),
    "Value": ("ValueInfoProto", "name"),
    "GraphRows": ("GraphProto", "node:[bytes]"),
    "FunctionRows": ("FunctionProto", "node:[bytes]"),
    "Columns": (
        "NodeProto",
        "input:[bytes] output:[bytes] name op_type domain overload attribute:Attribute "
        "doc_string:bytes metadata_props:bytes device_configurations:bytes",
    ),
    "Ends": ("NodeProto", "input:[bytes] output:[bytes] name:[bytes]"),
    "Tail": (
        "NodeProto",
        "op_type:bytes domain:bytes overload:bytes doc_string:bytes attribute:[bytes] "
        "metadata_props:[bytes] device_configurations:[bytes]",
    ),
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
            is_list, kind = not kind or kind.startswith("["), kind.strip("[]")
            label = kinds.LABEL_REPEATED if is_list else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _VIEWS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = kinds.TYPE_BYTES if kind else kinds.TYPE_STRING
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {v: message_factory.GetMessageClass(pool.FindMessageTypeByName(v)) for v in _VIEWS}


_views = _build_views()
_Columns, _Ends = _views["Columns"], _views["Ends"]

# Put between nodes, these mark where one node's entries end in a column. None reaches a result.
_TEXT_END = "\0" + secrets.token_urlsafe(6)
_ROW_END, NAME_END = b"\xfe", b"\xff"  # bytes that UTF-8 never has
_ONLY_MARKS = bytes(254) + _ROW_END + NAME_END
_FIELD_ENDS = {f: _Ends(**{f: [_ROW_END]}).SerializeToString() for f in ("input", "output", "name")}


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

    def top_edge_names(self) -> set[str]:
        """The top-level values that exist or are read, as against merely described."""
        root = self._root
        stored = root.initializer.name[:] + root.sparse_initializer.values.name[:]
        return {*root.node.input[:], *root.node.output[:], *root.input.name[:], *stored} - {""}

    def read_names(self) -> list[str]:
        return self._column("input")

    def node_names(self) -> list[str]:
        return self._column("name")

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
        self._parsed: Any = None
        attribute = self._columns.attribute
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
            self._parsed = _Columns.FromString(
                (_FIELD_ENDS["input"] + _FIELD_ENDS["output"]).join(rows)
            )
        return self._parsed

    def rest(self) -> None:
        """Free the columns until they are next needed. Thousands of tables add up."""
        self._parsed = None

    def rows(self) -> list[bytes]:
        """Each node, serialized."""
        return self._rows_of(self._source)

    def tails(self) -> list[bytes]:
        """Each node without its inputs, outputs, name and unknown fields."""
        view = _views[f"{self._kind}Tails"].FromString(self._source)
        view.DiscardUnknownFields()
        return self._rows_of(view.SerializeToString())

    def column(self, field: str) -> list[str]:
        """The `name`, `op_type`, `domain` or `overload` of each node."""
        cells: list[str] = getattr(self._columns, field)[:]
        if len(cells) == self.length:
            return _decoded(cells)
        if not cells:
            return [""] * self.length
        separator = _Columns(**{field: [_TEXT_END]}).SerializeToString()
        padded = getattr(_Columns.FromString(separator.join(self.rows())), field)[:]
        return _text(padded).split(_TEXT_END)

    def packed(self, field: str) -> list[bytes]:
        """The `input` or `output` names of each node, in UTF-8, with NAME_END after each."""
        cells = getattr(self._columns, field)[:]
        text = NAME_END.join([*cells, b""])
        _require_text(
            text.count(NAME_END) == len(cells) and text.count(_ROW_END) < max(self.length, 1)
        )
        return text.split(_ROW_END + NAME_END)

    def prefixed(self, prefix: bytes, given: dict[bytes, bytes], node_names: list[str]) -> bytes:
        """A serialized graph of these flat nodes, with `prefix` on every name that is not given."""
        fixed = {**given, b"": b"", _ROW_END: _ROW_END}
        blocks = []
        for field in ("input", "output"):
            cells = getattr(self._columns, field)[:]
            prefixed = (prefix + (NAME_END + prefix).join(cells)).split(NAME_END)
            blocks.append(_per_node(field, list(map(fixed.get, cells, prefixed))))
            _require_text(
                len(prefixed) == max(len(cells), 1) and len(blocks[-1]) == max(self.length, 1)
            )
        between = NAME_END + _ROW_END + NAME_END + prefix
        names = prefix + between.join(map(str.encode, node_names))
        blocks.append(_per_node("name", names.split(NAME_END)))
        return graph_of(map(b"".join, zip(*blocks, self.tails(), strict=False)))

    def _rows_of(self, content: bytes) -> list[bytes]:
        rows: list[bytes] = _views[f"{self._kind}Rows"].FromString(content).node[:]
        return rows


def _require_text(has_no_stray_mark: bool) -> None:
    if not has_no_stray_mark:
        raise InvalidModelError("The name of a value is not valid UTF-8.")


def shape_key(packed: bytes) -> bytes:
    """Equal for packed names of equal lengths."""
    return packed.translate(_ONLY_MARKS)


def _per_node(field: str, cells: list[bytes]) -> list[bytes]:
    """A column, serialized and cut at the ends of the nodes."""
    content: bytes = _Ends(**{field: cells}).SerializeToString()
    return content.split(_FIELD_ENDS[field])


def graph_of(rows: Iterable[bytes]) -> bytes:
    """A serialized graph that holds these serialized nodes."""
    content: bytes = _views["GraphRows"](node=list(rows)).SerializeToString()
    return content
