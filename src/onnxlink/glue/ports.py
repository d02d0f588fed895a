"""The inputs and outputs of glue that is one node."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, ModelProto, helper
from onnx.defs import OpSchema

from onnxlink.graph import schemas
from onnxlink.graph.imports import versions_of
from onnxlink.graph.names import Names

_FIRST_SPLIT_THAT_COUNTS = 18


def set_operator_ports(
    model: ModelProto, given: Sequence[bool] | None = None, outputs: int | None = None
) -> None:
    """Name the ports as the schema does. `given` says of each input if it is there.

    By default the node has the ports that it cannot do without.
    """
    node = model.graph.node[0]
    schema = schemas.schema_at(node.domain, node.op_type, versions_of(model)[node.domain])
    if given is None:
        given = [True] * (1 if schema is None else schema.min_input)
    if outputs is None:
        counts = [attribute.i for attribute in node.attribute if attribute.name == "num_outputs"]
        outputs = max(1, 0 if schema is None else schema.min_output, *counts)
    names = Names()
    inputs = _port_names(schema.inputs if schema else (), len(given), "input", names)
    inputs = [name if is_given else "" for name, is_given in zip(inputs, given, strict=True)]
    made = _port_names(schema.outputs if schema else (), outputs, "output", names)
    set_ports(model.graph, inputs, made)


def count_equal_parts(model: ModelProto) -> None:
    """A Split without sizes must be told how many outputs it has."""
    node = model.graph.node[0]
    is_split = (node.domain, node.op_type) == ("", "Split")
    is_told = len(node.input) > 1 or any(each.name == "num_outputs" for each in node.attribute)
    if is_split and not is_told and versions_of(model)[""] >= _FIRST_SPLIT_THAT_COUNTS:
        node.attribute.append(helper.make_attribute("num_outputs", len(node.output)))


def set_ports(graph: GraphProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Give the graph and its one node these ports. An input named "" is omitted."""
    node = graph.node[0]
    node.input[:], node.output[:] = inputs, outputs
    while node.input and not node.input[-1]:
        node.input.pop()
    del graph.input[:], graph.output[:]
    for name in filter(None, inputs):
        graph.input.add(name=name)
    for name in outputs:
        graph.output.add(name=name)


def _port_names(
    parameters: Sequence[OpSchema.FormalParameter], count: int, stem: str, names: Names
) -> list[str]:
    single = [parameter.name for parameter in parameters]
    if parameters and parameters[-1].option == OpSchema.FormalParameterOption.Variadic:
        stem = single.pop().removesuffix("_0")
    numbered = [f"{stem}_{number}" for number in range(count - len(single))]
    return [names.fresh(name) for name in (single + numbered)[:count]]
