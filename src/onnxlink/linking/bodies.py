"""Turning a part into the body of an If or a Loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from onnxlink.graph import types
from onnxlink.graph.edit import remove_where
from onnxlink.graph.walk import constant_tensor
from onnxlink.linking.naming import Naming
from onnxlink.linking.wires import WiredPart
from onnxlink.storage.weights import stub_key


def opset_for_control_flow(values: Sequence[ValueInfoProto]) -> int:
    """The oldest opset whose If and Loop pass these values, with shapes that may differ."""
    kinds = {value.type.WhichOneof("value") for value in values}
    elements = {value.type.tensor_type.elem_type for value in values}
    if "optional_type" in kinds or TensorProto.BFLOAT16 in elements:
        return 16
    return 14 if "sequence_type" in kinds else 11


def rename_symbols(graph: GraphProto, new: Mapping[str, str]) -> None:
    for dimension in list(types.symbolic_dimensions(graph)):
        dimension.dim_param = new[dimension.dim_param]


def symbols_in(graph: GraphProto) -> list[str]:
    return list(dict.fromkeys(d.dim_param for d in types.symbolic_dimensions(graph)))


def lift_weights(part: WiredPart, main: GraphProto) -> None:
    """Move the part's weights to the main graph, where they are loaded once and can be shared."""
    body = part.graph
    main.initializer.extend(body.initializer)
    main.sparse_initializer.extend(body.sparse_initializer)
    lifted = set()
    for node in body.node:
        if (tensor := constant_tensor(node)) is not None and stub_key(tensor):
            main.initializer.append(tensor)
            main.initializer[-1].name = node.output[0]
            lifted.add(node.output[0])
    remove_where(body.node, lambda node: node.op_type == "Constant" and node.output[0] in lifted)
    lifted.update(tensor.name for tensor in body.initializer)
    outside = lifted | {value.name for value in body.input}
    main.value_info.extend(v for v in body.value_info if v.name in lifted and v.doc_string)
    remove_where(body.value_info, lambda value: value.name in outside)
    del body.initializer[:], body.sparse_initializer[:], body.input[:]


def add_node(
    graph: GraphProto,
    naming: Naming,
    op_type: str,
    inputs: Sequence[str],
    wanted: str,
    **attributes: Any,
) -> str:
    """Append a node with one output, named as near to `wanted` as is free."""
    output = naming.values.fresh(wanted)
    graph.node.append(
        helper.make_node(op_type, inputs, [output], naming.nodes.fresh(wanted), **attributes)
    )
    return output


def set_outputs(body: GraphProto, outputs: Sequence[ValueInfoProto], naming: Naming) -> None:
    """A subgraph must make each of its outputs itself, and each only once."""
    made = {name for node in body.node for name in node.output[:]}
    declared = []
    for output in outputs:
        value = ValueInfoProto()
        value.CopyFrom(output)
        if value.name not in made:
            value.name = add_node(body, naming, "Identity", [value.name], f"{value.name}/Identity")
        made.discard(value.name)
        declared.append(value)
    del body.output[:]
    body.output.extend(declared)
