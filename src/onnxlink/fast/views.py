"""ONNX's messages, declared again so that protobuf reads all the nodes of a graph at once.

When a repeated message field is declared singular, protobuf's parser merges all its occurrences
into one message. The inputs of every node then arrive as one list, which we call a column.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from onnx import FunctionProto, GraphProto, NodeProto

# View: (the ONNX message it reads, its fields). A bare field is a list of strings, `:[bytes]` a
# list of unparsed values, `:bytes` the last of them, `:[int]` a list of numbers, and `:View` all
# the values merged into one.
_FIELDS = {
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
        "input output name op_type domain attribute:Attribute device_configurations:bytes",
    ),
    "Attribute": ("AttributeProto", "g:Graph graphs:Graph ref_attr_name"),
    "Tensor": ("TensorProto", "name"),
    "Sparse": ("SparseTensorProto", "values:Tensor"),
    "Value": ("ValueInfoProto", "name"),
    "GraphRows": ("GraphProto", "node:[bytes]"),
    "FunctionRows": ("FunctionProto", "node:[bytes]"),
    "Columns": (
        "NodeProto",
        "input:[bytes] output:[bytes] name op_type domain overload attribute:[bytes] "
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
    "GraphTypes": ("GraphProto", "node:NodeTypes input:Typed output:Typed value_info:Typed"),
    "OwnTypes": ("GraphProto", "input:Typed output:Typed value_info:Typed"),
    "NodeTypes": ("NodeProto", "attribute:AttributeTypes"),
    "AttributeTypes": ("AttributeProto", "g:GraphTypes graphs:GraphTypes"),
    "Typed": ("ValueInfoProto", "type:Type"),
    "Type": (
        "TypeProto",
        "tensor_type:TensorType sparse_tensor_type:TensorType sequence_type:Holder "
        "optional_type:Holder map_type:MapType",
    ),
    "Holder": ("TypeProto.Sequence", "elem_type:Type"),
    "MapType": ("TypeProto.Map", "value_type:Type"),
    "TensorType": ("TypeProto.Tensor", "shape:Shape"),
    "Shape": ("TensorShapeProto", "dim:Dimension"),
    "Dimension": ("TensorShapeProto.Dimension", "dim_value:[int] dim_param"),
}


def _build_views() -> dict[str, Any]:
    onnx_file = NodeProto.DESCRIPTOR.file
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"": kinds.TYPE_STRING, "bytes": kinds.TYPE_BYTES, "int": kinds.TYPE_INT64}
    file = descriptor_pb2.FileDescriptorProto(name="columns.proto")
    for view, (original, fields) in _FIELDS.items():
        message = file.message_type.add(name=view)
        declared = onnx_file.pool.FindMessageTypeByName(f"{onnx_file.package}.{original}")
        for name, _, kind in (spec.partition(":") for spec in fields.split()):
            number = declared.fields_by_name[name].number
            is_list, kind = not kind or kind.startswith("["), kind.strip("[]")
            label = kinds.LABEL_REPEATED if is_list else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = scalars[kind]
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {v: message_factory.GetMessageClass(pool.FindMessageTypeByName(v)) for v in _FIELDS}


VIEWS = _build_views()


def kind_of(owner: GraphProto | FunctionProto) -> str:
    return "Graph" if isinstance(owner, GraphProto) else "Function"
