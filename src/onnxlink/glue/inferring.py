"""The types of the outputs of glue, once its inputs have theirs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from onnx import ModelProto, TensorProto, TypeProto, helper

from onnxlink._errors import LinkError
from onnxlink.analysis import inference
from onnxlink.analysis.facts import Context
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, remove_initializers, remove_inputs
from onnxlink.graph.walk import all_graphs, all_nodes, by_name, declarations, model_nodes, subgraphs
from onnxlink.storage.skeleton import Skeleton

_NODE_MARK = re.compile(r"node name: #(\d+)\): ")
_ERROR_KIND = re.compile(r"\[\w+Error\] ")


def infer_outputs(
    model: ModelProto,
    places: Sequence[str],
    constants: Sequence[TensorProto],
    fallbacks: Sequence[TypeProto | None],
) -> None:
    """Type the outputs, and the ports of subgraphs. `places` name the nodes in errors."""
    _type_loop_counters(model)
    graph, inputs = model.graph, by_name(model.graph.input)
    for output in graph.output:
        if output.name in inputs:
            types.narrow(output.type, inputs[output.name].type)
    trial = copy_of(model)
    remove_initializers(trial.graph, inputs)  # a default's values say nothing of a run
    remove_inputs(trial.graph, {constant.name for constant in constants})
    trial.graph.initializer.extend(constants)
    inference.hide_misleading_nodes(trial)
    for number, node in enumerate(model_nodes(trial)):
        node.name = f"#{number}"
    if (fault := inference.type_fault(trial)) is not None:
        raise LinkError(_explain(fault, model, places))
    _adopt_types(model, trial)
    for output, fallback in zip_longest(graph.output, fallbacks[: len(graph.output)]):
        if not types.is_known(output.type):
            output.type.CopyFrom(fallback or _type_by_schema(model, output.name))
        if not types.is_known(output.type):
            made = zip(places, all_nodes(graph), strict=False)
            place = next((place for place, node in made if output.name in node.output), graph.name)
            raise LinkError(
                f"{place}: The type of the output {output.name!r} does not infer. "
                f"Write it in text: `(x) => (float[N] {output.name}) {{ ... }}`."
            )


def _type_loop_counters(model: ModelProto) -> None:
    """A runtime needs the ranks of a body's counter and condition, and inference gives none."""
    for node in model_nodes(model):
        for body in subgraphs(node) if (node.domain, node.op_type) == ("", "Loop") else ():
            for value, element in zip(
                body.input, (TensorProto.INT64, TensorProto.BOOL), strict=False
            ):
                if not types.is_known(value.type):
                    value.type.CopyFrom(helper.make_tensor_type_proto(element, []))


def _adopt_types(model: ModelProto, trial: ModelProto) -> None:
    # Inference numbers the symbols that it makes up, so two parts would share them by chance.
    written = {dimension.dim_param for dimension in types.symbolic_dimensions(model.graph)}
    twins = all_graphs(inference.Inferred(trial).graph)
    for graph, twin in zip(all_graphs(model.graph), twins, strict=True):
        known = {tensor.name: types.type_of_tensor(tensor) for tensor in twin.initializer}
        known |= {
            value.name: value.type for value in declarations(twin) if types.is_known(value.type)
        }
        for value in graph.output if graph is model.graph else (*graph.input, *graph.output):
            if value.name in known:
                types.narrow(
                    value.type, types.without_symbols(known[value.name], written.__contains__)
                )


def _type_by_schema(model: ModelProto, name: str) -> TypeProto:
    """Some operators have no inference, and a schema that leaves one element type all the same."""
    element = Context.of(Skeleton(model)).main_facts().element_type(name)
    return helper.make_tensor_type_proto(element, None)


def _explain(fault: str, model: ModelProto, places: Sequence[str]) -> str:
    """The last node that the message names is the innermost."""
    *path, cause = _NODE_MARK.split(fault)
    place = f"{places[int(path[-1])]}: " if path else ""
    inputs = ", ".join(f"{v.name}: {types.describe(v.type)}" for v in model.graph.input)
    reason = _ERROR_KIND.sub("", cause).strip().rstrip(".")
    return f"{place}The types do not infer from ({inputs}): {reason}."
