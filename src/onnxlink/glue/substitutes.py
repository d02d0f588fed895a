"""Any source as a part for `replace`: checked against each site, and fitted to it if it is glue."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from onnxlink._errors import LinkError, listing
from onnxlink._text import brief
from onnxlink.glue import fitting
from onnxlink.glue.functions import called_function
from onnxlink.graph import schemas, types
from onnxlink.graph.attributes import attribute_named
from onnxlink.graph.imports import feedable_inputs, set_versions, versions_of
from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.graph.walk import initializer_names
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import has_open_ports, is_glue
from onnxlink.passes.host import has_custom_operator
from onnxlink.passes.replace.placing import Fit
from onnxlink.passes.replace.sites import Port, Site, signature
from onnxlink.storage.skeleton import Skeleton


class Substitute:
    def __init__(self, artifact: Artifact, host: Skeleton) -> None:
        self.name, self.model = artifact.name, artifact.skeleton.proto
        self._is_operator = has_open_ports(artifact)
        self._function = called_function(artifact)
        self._artifact = _at_home_in(host, artifact) if is_glue(artifact) else artifact
        self._inputs, self._outputs = _ports_of(artifact.skeleton)
        self._defaulted = set(initializer_names(artifact.graph))
        self._fitted: dict[Hashable, Skeleton] = {}

    def fit(self, site: Site) -> Fit:
        attributes = self._attributes_from(site)
        inputs, outputs = self._inputs, self._outputs
        try:
            given = self._paired_inputs(site)
            if site.least_inputs < len(given) < len(site.inputs):
                left = listing(port.name for port in site.inputs[len(given) :])
                raise LinkError(f"A part takes all the weights or none, and this leaves {left}.")
            skeleton = self._skeleton_for(site, given, attributes)
            inputs, outputs = _ports_of(skeleton)
            if self._is_operator or self._function is not None:
                given = [port for port in given if port.name]
            if not site.least_outputs <= len(outputs) <= site.most_outputs:
                raise LinkError("The outputs do not pair.")
            _require_types(
                [*zip(given, inputs, strict=False), *zip(site.outputs, outputs, strict=False)]
            )
        except LinkError as error:
            raise LinkError(
                f"{error} The place has {signature(site.inputs, site.outputs)}, and the part has "
                f"{signature(inputs, outputs)}."
            ) from None
        return Fit(skeleton, [port.name for port in given])

    def _paired_inputs(self, site: Site) -> list[Port]:
        """The inputs of the site that the part takes."""
        if self._is_operator:
            if (schema := self._schema()) is None:
                return site.inputs
            needs_weights = len(self._inputs) > site.least_inputs
            return site.inputs[: schema.max_input if needs_weights else site.least_inputs]
        needed = [at for at, port in enumerate(self._inputs) if port.name not in self._defaulted]
        # A weight of the part that is listed as an input must not give way to one of the site.
        given = site.inputs[: max(site.least_inputs, needed[-1] + 1 if needed else 0)]
        lacks_one = any(at >= len(given) or not given[at].name for at in needed)
        if len(given) > len(self._inputs) or (lacks_one and self._function is None):
            raise LinkError("The inputs do not pair.")
        return given

    def _schema(self) -> OpSchema | None:
        node = self._artifact.graph.node[0]
        version = versions_of(self._artifact.skeleton.proto)[node.domain]
        return schemas.schema_at(node.domain, node.op_type, version)

    def _attributes_from(self, site: Site) -> list[AttributeProto]:
        """The attributes to pass on. It is an error if one that matters would be dropped."""
        values = {attribute.name: attribute for attribute in site.attributes}
        taken: set[str] = set()
        settled: set[str] = set()
        if (function := self._function) is not None:
            taken = {*function.attribute, *(default.name for default in function.attribute_proto)}
        elif self._is_operator:
            settled = {attribute.name for attribute in self._artifact.graph.node[0].attribute}
            taken = set(schema.attributes if (schema := self._schema()) else ()) - settled
        for name in sorted(values.keys() - taken - settled):
            value, default = helper.get_attribute_value(values[name]), site.defaults.get(name)
            if default is None or helper.get_attribute_value(default) != value:
                raise LinkError(
                    f"Its attribute {name!r} ({brief(value)}) would be dropped. Use a function "
                    f"with the parameter {name!r}, or an operator that sets it: op:X<{name}=...>."
                )
        # Two operators may differ in the axis that they take by default.
        values = {n: d for n, d in site.defaults.items() if function or n == "axis"} | values
        if "axis" in taken & values.keys():
            self._require_same_axes(site, values["axis"].i)
        return [attribute_named(name, value) for name, value in values.items() if name in taken]

    def _require_same_axes(self, site: Site, axis: int) -> None:
        """`axis` is one axis to most operators, and to some the first of all up to the last."""
        own = self._schema() if self._is_operator else None
        if site.schema is not None and self._function is not None:
            version = versions_of(self._function).get("", site.schema.since_version)
            own = schemas.schema_at(site.schema.domain, site.schema.name, version)
        if site.schema is None or own is None or _spans_axes(site.schema) == _spans_axes(own):
            return
        if axis not in (-1, (types.rank_of(site.inputs[0].type) or 0) - 1):
            meanings = "one axis", "all axes from there on"
            raise LinkError(
                f"Its axis {axis} means {meanings[_spans_axes(site.schema)]}, and in the part it "
                f"would mean {meanings[_spans_axes(own)]}. Say what you mean: op:X<axis=N>, or "
                "op:X<opset=N>."
            )

    def _skeleton_for(
        self, site: Site, given: Sequence[Port], attributes: Sequence[AttributeProto]
    ) -> Skeleton:
        if not is_glue(self._artifact):
            return self._artifact.skeleton
        count = None
        if self._is_operator:
            is_custom = self._schema() is None
            count = len(site.outputs) if is_custom else max(site.least_outputs, len(self._outputs))
        fed = [port.type if port.name else None for port in given]
        made = [port.type for port in site.outputs]
        key = count, len(fed), *(p and p.SerializeToString() for p in (*fed, *made, *attributes))
        if key not in self._fitted:
            ports = [*given, *(site.outputs if has_custom_operator(self.model) else ())]
            if all(types.is_known(port.type) for port in ports if port.name):
                self._fitted[key] = fitting.fitted(
                    self._artifact, fed, outputs=count, output_types=made, attributes=attributes
                ).skeleton
            else:
                there = [each is not None for each in fed]
                self._fitted[key] = fitting.with_ports(self._artifact, there, count, attributes)
        return self._fitted[key]


def _spans_axes(schema: OpSchema) -> bool:
    if schema.name in ("Softmax", "LogSoftmax", "Hardmax"):
        return schema.since_version < FIRST_SOFTMAX_OF_ONE_AXIS
    return schema.name in ("Flatten", "LayerNormalization", "RMSNormalization")


def _at_home_in(host: Skeleton, glue: Artifact) -> Artifact:
    """Glue follows the model in the version of a custom domain, and may be passed its tensors."""
    skeleton = glue.skeleton.copy()
    skeleton.weights |= host.weights
    custom = {d: v for d, v in versions_of(host.proto).items() if schemas.newest_version(d) is None}
    own = versions_of(skeleton.proto)
    set_versions(skeleton.proto, {d: custom.get(d, v) if v == 1 else v for d, v in own.items()})
    return replace(glue, skeleton=skeleton)


def _ports_of(part: Skeleton) -> tuple[list[Port], list[Port]]:
    inputs = [Port(value.name, value.type) for value in feedable_inputs(part.proto).values()]
    return inputs, [Port(value.name, value.type) for value in part.proto.graph.output]


def _require_types(pairs: Sequence[tuple[Port, Port]]) -> None:
    for own, parts in pairs:
        if own.name and (problem := types.conflict(own.type, parts.type)):
            raise LinkError(f"{own.name!r} does not suit {parts.name!r}: {problem}.")
