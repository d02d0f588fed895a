"""Putting a part inside a model that keeps its own names, opsets and descriptions."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, NodeProto, TypeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.graph import schemas, types
from onnxlink.graph.binding import Body, name_nodes
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.edit import (
    compute_every_output,
    copy_of,
    move_initializers,
    remove_inputs,
    remove_where,
)
from onnxlink.graph.imports import (
    ANY_DEFAULT_OPSET,
    Versions,
    set_ir_version,
    set_versions,
    versions_of,
)
from onnxlink.graph.ir import lowest_version
from onnxlink.graph.names import Labels, Names
from onnxlink.graph.types import forget_symbols
from onnxlink.graph.walk import initializer_names, owners
from onnxlink.linking.parts import WiredPart
from onnxlink.opsets.refusal import ConversionError, opset_name
from onnxlink.opsets.target import operator_versions
from onnxlink.passes.convert import convert
from onnxlink.passes.functions import follow_imports, gather_functions
from onnxlink.passes.weights import as_constants
from onnxlink.storage.skeleton import Skeleton


class Host:
    """A model that takes in parts. It gains their imports, functions and weights, in place."""

    def __init__(self, skeleton: Skeleton, report: Report) -> None:
        self._skeleton, self._report = skeleton, report
        self._labels = Labels.of(*owners(skeleton.proto))

    def take(self, name: str, source: Skeleton) -> Graft:
        """Bring a copy of a part to the host's opsets. It can then be placed many times."""
        part = WiredPart(name, source).working_copy()
        self._share_opsets(part)
        self._skeleton.take_weights_of(part.skeleton)
        self._take_functions(part)
        self._take_configurations(part)
        model = self._skeleton.proto
        set_ir_version(model, max(model.ir_version, lowest_version(part.skeleton.proto)))
        return Graft(name, part.graph, self._labels)

    def _share_opsets(self, part: WiredPart) -> None:
        model = self._skeleton.proto
        used = operator_versions(part.skeleton, CallGraph(part.skeleton.proto))
        hosts = versions_of(model)
        for domain, version in used.items():
            if hosts.get(domain, version) != version:
                self._convert(part, domain, version, hosts[domain])
        versions: Versions = dict(hosts)
        for domain, version in (versions_of(part.skeleton.proto) | used).items():
            versions.setdefault(domain, version)
        versions.setdefault("", ANY_DEFAULT_OPSET)
        set_versions(model, versions)
        follow_imports(part, versions)

    def _convert(self, part: WiredPart, domain: str, own: int, target: int) -> None:
        if schemas.newest_version(domain) is None:
            raise LinkError(
                f"{part.name} uses version {own} of the custom domain {domain!r}, and the model "
                f"uses {target}. Export them with the same one."
            )
        try:
            self._report.add(convert(part.skeleton, {domain: target}), part.name)
        except ConversionError as error:
            flag = "--ml-opset" if domain else "--opset"
            raise LinkError(
                f"{part.name} cannot move to the model's {opset_name(domain, target)}. {error} "
                f"Convert the model first: `onnxlink convert {flag} {own}`."
            ) from None

    def _take_functions(self, part: WiredPart) -> None:
        model = self._skeleton.proto
        merged = Skeleton(weights=self._skeleton.weights)
        gather_functions([WiredPart("model", self._skeleton), part], merged, self._report)
        # The host's own come first, and stay the same objects.
        model.functions.extend(merged.proto.functions[len(CallGraph(model).functions) :])

    def _take_configurations(self, part: WiredPart) -> None:
        model = self._skeleton.proto
        own = {configuration.name: configuration for configuration in model.configuration}
        for configuration in part.skeleton.proto.configuration:
            if configuration.name not in own:
                model.configuration.append(configuration)
            elif configuration != own[configuration.name]:
                raise LinkError(
                    f"{part.name} and the model have different device configurations named "
                    f"{configuration.name!r}. Export them with the same one."
                )


class Graft:
    """A part that is ready to be placed in its host."""

    def __init__(self, name: str, graph: GraphProto, labels: Labels) -> None:
        self._name, self._graph, self._labels = name, graph, labels
        self.inputs = [value.name for value in graph.input]
        self.outputs = [value.name for value in graph.output]
        compute_every_output(graph, Names.of_values(graph).fresh)
        # A symbolic name would promise the size that it stands for in the host.
        forget_symbols(graph)
        name_nodes(graph)
        # The names of the weights that a graph was given. Holding the graph keeps its id unique.
        self._stored: dict[int, tuple[GraphProto, dict[str, str]]] = {}

    def fresh_output(self, position: int = 0) -> str:
        """A name for one of the part's outputs that nothing in the host has or will get."""
        return f"{self._labels.claim(self._name + '_out')}/{self.outputs[position]}"

    def place(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        into: GraphProto | None,
        label: str | None = None,
    ) -> list[NodeProto]:
        """The nodes that compute `outputs` from `inputs`, which pair with the ports by position.

        An input that is "" or left off takes its default, if it has one. The weights and
        declarations are added to `into`, the graph that the caller puts the nodes in. For a
        function's body pass None, and the weights become Constant nodes. All new names start with
        `label/`, by default the part's name.
        """
        label = self._labels.claim(label or self._name)
        weights = set(initializer_names(self._graph))
        given = dict.fromkeys((name for name in self.inputs if name not in weights), "")
        given |= {port: name for port, name in zip(self.inputs, inputs, strict=False) if name}
        stored = {} if into is None else self._stored.setdefault(id(into), (into, {}))[1]
        given = stored | given
        ports = [value.name for value in self._graph.output]
        made = {port: name for port, name in zip(ports, outputs, strict=False) if name}

        graph = copy_of(self._graph)
        remove_inputs(graph, given)
        remove_where(graph.value_info, lambda value: value.name in made)
        del graph.input[:], graph.output[:]
        stored.update((name, f"{label}/{name}") for name in initializer_names(graph))
        graph = Body(graph, [*given], [*made], []).place(label, [*given.values(), *made.values()])
        if into is None:
            return [*as_constants(graph), *graph.node]
        move_initializers(graph, into, set(initializer_names(graph)))
        into.value_info.extend(graph.value_info)
        into.quantization_annotation.extend(graph.quantization_annotation)
        return graph.node[:]


def may_miss_fixed_sizes(given: TypeProto, wanted: TypeProto) -> bool:
    """Whether a value may lack a size that a part's input fixes, and that a graft cannot check."""
    return not types.fixed_sizes(wanted).items() <= types.fixed_sizes(given).items()
