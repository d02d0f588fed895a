"""Glue and constants as parts of a link, where inputs go by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from onnx import TensorProto
from onnx.defs import OpSchema

from onnxlink._errors import LinkError
from onnxlink.check.ports import PORT_ADVICE, require_fit
from onnxlink.glue.fitting import Fed, fitted
from onnxlink.glue.ports import set_operator_ports
from onnxlink.graph import schemas, types
from onnxlink.graph.constants import tensor_named
from onnxlink.graph.edit import remove_initializers, remove_inputs
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, feedable_inputs, versions_of
from onnxlink.linking.parts import End
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Bound, has_open_ports, is_glue, untyped_inputs
from onnxlink.passes.weights import stored
from onnxlink.storage.skeleton import Skeleton


def offering(artifact: Artifact, count: int, *, with_optional: bool = True) -> Skeleton:
    """The part, with the inputs that `count` values could go to. Only an operator's vary."""
    if not has_open_ports(artifact):
        return artifact.skeleton
    skeleton = artifact.skeleton.copy()
    node = skeleton.proto.graph.node[0]
    schema = schemas.schema_at(node.domain, node.op_type, versions_of(skeleton.proto)[node.domain])
    if schema is not None:
        named = len(schema.inputs) if with_optional else schema.min_input
        options = [parameter.option for parameter in schema.inputs]
        count = max(count, named) if OpSchema.FormalParameterOption.Variadic in options else named
    set_operator_ports(skeleton.proto, [True] * count)
    return skeleton


def placed(glue: Artifact, name: str, fed: Mapping[str, Fed], outputs: int | None) -> Artifact:
    """Glue with its types, from what `fed` gives for each input that has a feed."""
    inputs = list(feedable_inputs(offering(glue, len(fed)).proto))
    lacking = [*untyped_inputs(glue), *(fed if has_open_ports(glue) else ())]
    for input_ in (input_ for input_ in lacking if fed.get(input_) is None):
        raise LinkError(
            f"The input '{name}.{input_}' has no type, and nothing with a type feeds it. Wire an "
            f"output to it, or write the part as text with the type: `(float[N] {input_}) => ...`. "
            f"{PORT_ADVICE}"
        )
    given = [fed.get(input_) for input_ in inputs]
    while given and given[-1] is None:
        given.pop()
    return fitted(replace(glue, name=name), given, outputs=outputs)


def with_constants(artifact: Artifact, name: str, values: Mapping[str, TensorProto]) -> Artifact:
    """A part in which some inputs have become initializers, for inference and conversion to see."""
    skeleton = artifact.skeleton.copy()
    graph, declared = skeleton.proto.graph, feedable_inputs(skeleton.proto)
    for input_, tensor in values.items():
        given, wanted = types.type_of_tensor(tensor), declared[input_].type
        require_fit("the array", given, End(name, input_), wanted, "feed", "Use astype.")
    if skeleton.proto.ir_version >= FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        remove_inputs(graph, values)
    remove_initializers(graph, values)
    graph.initializer.extend(stored(tensor_named(*each), skeleton) for each in values.items())
    origin = artifact.origin if is_glue(artifact) else Bound(artifact, dict(values))
    return replace(artifact, skeleton=skeleton, origin=origin)
