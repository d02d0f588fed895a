"""The types of the outputs of glue, once its inputs have theirs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from onnx import TensorProto, TypeProto

from onnxlink._errors import LinkError
from onnxlink.check.inference import node_faults
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, remove_initializers, remove_inputs
from onnxlink.graph.walk import all_graphs, all_nodes, by_name, model_nodes
from onnxlink.infer.facts import Facts
from onnxlink.storage.skeleton import Skeleton


def infer_outputs(
    skeleton: Skeleton,
    places: Sequence[str],
    constants: Sequence[TensorProto],
    fallbacks: Sequence[TypeProto | None],
) -> None:
    """Type the outputs, and the ports of subgraphs. `places` name the nodes in errors."""
    model = skeleton.proto
    graph, inputs = model.graph, by_name(model.graph.input)
    for output in graph.output:
        if output.name in inputs:
            types.narrow(output.type, inputs[output.name].type)
    trial = copy_of(model)
    remove_initializers(trial.graph, inputs)  # a default's values say nothing of a run
    remove_inputs(trial.graph, {constant.name for constant in constants})
    trial.graph.initializer.extend(constants)
    for number, node in enumerate(model_nodes(trial)):
        node.name = str(number)
    main = Facts.of_model(replace(skeleton, proto=trial))
    for node, reason, *_ in node_faults(main):
        given = ", ".join(f"{v.name}: {types.describe(v.type)}" for v in graph.input)
        place, reason = places[int(node.name)], reason.rstrip(". ")
        raise LinkError(f"{place}: The types do not infer from ({given}): {reason}.")
    for inner, facts in zip(all_graphs(graph), main.with_subgraphs(), strict=True):
        for value in inner.output if inner is graph else (*inner.input, *inner.output):
            if facts.known(value.name).has_type and (type_ := facts.type_of(value.name)):
                types.narrow(value.type, type_)

    for output, fallback in zip_longest(graph.output, fallbacks[: len(graph.output)]):
        if not types.is_known(output.type):
            output.type.CopyFrom(fallback or main.type_of(output.name) or TypeProto())
        if not types.is_known(output.type):
            made = zip(places, all_nodes(graph), strict=False)
            place = next((place for place, node in made if output.name in node.output), graph.name)
            raise LinkError(
                f"{place}: The type of the output {output.name!r} does not infer. "
                f"Write it in text: `(x) => (float[N] {output.name}) {{ ... }}`."
            )
