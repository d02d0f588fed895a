"""Turning a part into the body of an If or a Loop."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, TensorProto, ValueInfoProto

from onnxlink.graph.edit import compute_every_output, copy_of, move_initializers, remove_inputs
from onnxlink.linking.naming import Naming


def opset_for_control_flow(values: Sequence[ValueInfoProto]) -> int:
    """The oldest opset whose If and Loop pass these values, with shapes that may differ."""
    kinds = {value.type.WhichOneof("value") for value in values}
    elements = {value.type.tensor_type.elem_type for value in values}
    if "optional_type" in kinds or TensorProto.BFLOAT16 in elements:
        return 16
    return 14 if "sequence_type" in kinds else 11


def move_inputs_out(body: GraphProto, main: GraphProto) -> None:
    """The body reads its inputs from the main graph, which takes their defaults.

    Weights stay in the body, where a runtime's layout optimizer and quantizer look for them.
    """
    names = {value.name for value in body.input[:]}
    move_initializers(body, main, names)
    remove_inputs(body, names)


def set_outputs(body: GraphProto, outputs: Sequence[ValueInfoProto], naming: Naming) -> None:
    """A subgraph must make each of its outputs itself, and each only once."""
    copies = list(map(copy_of, outputs))
    del body.output[:]
    body.output.extend(copies)
    compute_every_output(body, lambda name: naming.values.fresh(f"{name}/Identity"))
