"""Making an ordinary typed model of glue, from the types of what is wired to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, TypeProto

from onnxlink._errors import LinkError, about, listing
from onnxlink._text import counted
from onnxlink.glue import ports
from onnxlink.glue.checking import check_and_mend, places
from onnxlink.glue.output_types import infer_outputs
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import tensor_named
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import set_versions, used_domains, versions_of
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Glued, untyped_inputs
from onnxlink.passes.inline import Inlining, inline
from onnxlink.storage.skeleton import Skeleton

# What is wired to an input: its type, or a constant whose values inference may use, or nothing.
Fed = TypeProto | TensorProto | None


def standalone(artifact: Artifact) -> Artifact:
    """The artifact as a model of its own. Glue that still lacks types is an error."""
    if names := untyped_inputs(artifact):
        raise LinkError(
            f"{artifact.name} has no type for {listing(names)}, so it is not a model on its own. "
            f"Link it to a part that feeds it, or write the type in text: `float[N] {names[0]}`."
        )
    return fitted(artifact, ())


def fitted(
    artifact: Artifact,
    input_types: Sequence[Fed],
    *,
    outputs: int | None = None,
    output_types: Sequence[TypeProto | None] | None = None,
    attributes: Sequence[AttributeProto] = (),
) -> Artifact:
    """Glue with the types that it lacks filled in, by position. Anything else comes back as it is.

    A type that the glue declares stays, and it is for the caller to check the wire. An operator
    or a function omits an input whose type is None. `outputs` is the number of an operator's
    outputs, and `output_types` serve where inference finds none. `attributes` go to the node of an
    operator or to the parameters of a function.
    """
    origin = artifact.origin
    if not isinstance(origin, Glued):
        return artifact
    if outputs is None and output_types is not None:
        outputs = len(output_types)
    skeleton = with_ports(artifact, [fed is not None for fed in input_types], outputs, attributes)
    if origin.form != "graph":
        input_types = [fed for fed in input_types if fed is not None]
    with about(artifact.name):
        constants = _type_inputs(skeleton.proto.graph, input_types)
        nodes = places(skeleton.proto, origin.lines)
        infer_outputs(skeleton, nodes, constants, output_types or ())
    return replace(artifact, skeleton=skeleton, origin=replace(origin, form="graph"))


def with_ports(
    artifact: Artifact,
    given: list[bool],
    outputs: int | None,
    attributes: Sequence[AttributeProto],
) -> Skeleton:
    """The half of fitting that needs no types. `given` says of each input if it is there."""
    skeleton, origin = artifact.skeleton.copy(), artifact.origin
    if isinstance(origin, Glued) and origin.form != "graph":
        with about(artifact.name):
            _set_attributes(skeleton.proto.graph, attributes)
            if origin.form == "operator":
                _settle_operator(skeleton.proto, given, outputs)
            else:
                _settle_function(skeleton, given)
    return skeleton


def _set_attributes(graph: GraphProto, attributes: Sequence[AttributeProto]) -> None:
    names = {attribute.name for attribute in attributes}
    remove_where(graph.node[0].attribute, lambda attribute: attribute.name in names)
    graph.node[0].attribute.extend(attributes)


def _settle_operator(model: ModelProto, given: list[bool], outputs: int | None) -> None:
    if outputs is not None and outputs < 1:
        raise LinkError(f"An operator needs at least one output, not {outputs}.")
    ports.set_operator_ports(model, given, outputs)
    ports.count_equal_parts(model)
    check_and_mend(model)


def _settle_function(skeleton: Skeleton, given: list[bool]) -> None:
    """Inline the call, or a runtime might prefer its own operator of that name."""
    model = skeleton.proto
    call = model.graph.node[0]
    _require_inputs(call.input, len(given))
    inputs = [name if is_given else "" for name, is_given in zip(call.input, given, strict=False)]
    ports.set_ports(model.graph, inputs, call.output[:])
    inline(skeleton, {}, Inlining({callee_id(call)}))
    used = used_domains([model.graph, *model.functions]) | {""}
    set_versions(model, {d: version for d, version in versions_of(model).items() if d in used})
    check_and_mend(model)


def _require_inputs(names: Sequence[str], count: int) -> None:
    if count > len(names):
        raise LinkError(f"It has {counted(len(names), 'input')} ({listing(names)}), not {count}.")


def _type_inputs(graph: GraphProto, input_types: Sequence[Fed]) -> list[TensorProto]:
    """Returns the constants, each under the name of its input."""
    _require_inputs([value.name for value in graph.input], len(input_types))
    constants = []
    for value, fed in zip(graph.input, input_types, strict=False):
        if fed is None:
            continue
        type_ = types.type_of_tensor(fed) if isinstance(fed, TensorProto) else fed
        if types.shape_of(value.type) is None and not types.kind_conflict(value.type, type_):
            types.narrow(value.type, type_)
            types.forget_unknown_sizes(value.type)
        if isinstance(fed, TensorProto) and not types.conflict(value.type, type_):
            constants.append(tensor_named(value.name, fed))
    for value in graph.input:
        if not types.is_known(value.type):
            raise LinkError(
                f"The input {value.name!r} has no type, and nothing with a type feeds it. "
                f"Wire a value to it, or write its type in text: `float[N] {value.name}`."
            )
    return constants
