"""Adding an axis of size one to every output."""

from __future__ import annotations

from onnx import GraphProto, ModelProto, TensorProto, helper

from onnxlink._errors import LinkError
from onnxlink.graph.imports import set_versions, versions_of
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.schemas import FIRST_OPSET_WITH_AXES_INPUT
from onnxlink.graph.types import Dimension, describe, shape_of
from onnxlink.graph.walk import all_graphs, all_nodes, defined_names


def unsqueeze_model_outputs(model: ModelProto, axis: int) -> None:
    versions = versions_of(model)
    inner = unsqueeze_outputs(model.graph, axis, versions.get("", FIRST_OPSET_WITH_AXES_INPUT))
    if "" not in versions:
        set_versions(model, {**versions, "": FIRST_OPSET_WITH_AXES_INPUT})
    for info in model.training_info:  # the algorithm goes on from the values as they were
        rename(info.algorithm, inner)
        for binding in info.update_binding:
            binding.key, binding.value = (inner.get(n, n) for n in (binding.key, binding.value))


def unsqueeze_outputs(
    graph: GraphProto, axis: int, opset: int = FIRST_OPSET_WITH_AXES_INPUT
) -> dict[str, str]:
    """Change `graph` in place. Returns the new names of the values that were its outputs."""
    _check(graph, axis, opset)
    values = Names(name for scope in all_graphs(graph) for name in defined_names(scope))
    nodes = Names(node.name for node in all_nodes(graph))
    outputs = [value.name for value in graph.output]
    inner = {n: values.fresh(f"{n}_collapsed_dim_{axis}") for n in dict.fromkeys(outputs)}
    rename(graph, inner)

    axes: list[str] = []
    if opset >= FIRST_OPSET_WITH_AXES_INPUT:
        axes = [values.fresh(f"{graph.name}_expand_out_dim_idx")]
        tensor = helper.make_tensor(f"{axes[0]}-value", TensorProto.INT64, [1], [axis])
        name = nodes.fresh(f"{axes[0]}-constant")
        graph.node.append(helper.make_node("Constant", [], axes, name, value=tensor))
    for value, output in zip(graph.output, outputs, strict=True):
        value.name = output
        shape = shape_of(value.type)
        position = axis if shape is None else axis % (len(shape) + 1)
        if shape is not None:
            value.type.tensor_type.shape.dim.insert(position, Dimension(dim_value=1))
        if f"unsqueeze-{output}" in nodes.taken and outputs.count(output) > 1:
            continue  # an output that is listed twice is made once
        name = nodes.fresh(f"unsqueeze-{output}")
        node = helper.make_node("Unsqueeze", [inner[output], *axes], [output], name)
        if not axes:
            node.attribute.append(helper.make_attribute("axes", [position]))
        graph.node.append(node)
    return inner


def _check(graph: GraphProto, axis: int, opset: int) -> None:
    inputs = {value.name for value in graph.input}
    for value in graph.output:
        shape = shape_of(value.type)
        if value.name in inputs:
            problem = "it is also an input, and one name cannot have two shapes"
        elif value.type.WhichOneof("value") not in ("tensor_type", None):
            problem = "it is not a tensor"
        elif shape is not None and not -len(shape) - 1 <= axis <= len(shape):
            problem = f"dim_idx must be from {-len(shape) - 1} to {len(shape)}"
        elif shape is None and axis < 0 and opset < 11:
            problem = f"its rank is unknown, and opset {opset} has no negative axes"
        else:
            continue
        raise LinkError(
            f"Cannot add axis {axis} to the output {value.name!r} "
            f"({describe(value.type)}): {problem}."
        )
