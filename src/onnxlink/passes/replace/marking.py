"""Putting a placeholder at each site, while the types around it are still known.

A function is looked at once for each kind of call, and cloned only if they need different nodes.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from onnx import FunctionProto, ModelProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.analysis.regions import Regions
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import subgraphs
from onnxlink.opsets import steps
from onnxlink.opsets.refusal import ConversionError
from onnxlink.opsets.target import operator_versions
from onnxlink.passes.convert import convert
from onnxlink.passes.outline.constants import Constants
from onnxlink.passes.replace.sites import Site, find_sites
from onnxlink.passes.replace.targets import Targets
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

PLACEHOLDER = "onnxlink.placeholder"  # a domain. The operator is the number of a variant.


@dataclass(frozen=True)
class Fit:
    skeleton: Skeleton  # the same object for all the sites that it suits
    arguments: list[str]  # for its inputs, by position
    warnings: list[str]


class Replacement(Protocol):
    """A part that can take the place of a site."""

    name: str

    def fit(self, site: Site) -> Fit:
        """The model to put at the site. It is an error if the ports or attributes do not suit."""

    def sketch(self, node: NodeProto) -> Skeleton:
        """The part with as many ports as `node`, for inference only."""


@dataclass
class Variant:
    """A part as some sites need it."""

    target: str
    name: str
    skeleton: Skeleton
    report: Report = field(default_factory=Report)


class _Caller(Regions):
    """What is around a function's body: the names under which it is given weights."""

    def __init__(self, weights: Collection[str]) -> None:
        self._given = weights

    def is_weight(self, name: str) -> bool:
        return name in self._given


class Marker(Sweep):
    def __init__(
        self,
        skeleton: Skeleton,
        calls: CallGraph,
        targets: Targets,
        parts: Mapping[str, Replacement],
    ) -> None:
        entered = calls.reachable(calls.root_uses) - targets.by_operator.keys()
        super().__init__(skeleton, calls, versions_of(skeleton.proto), entered)
        self._selection, self._parts = targets, parts
        self.variants: list[Variant] = []
        self.warnings: dict[str, str] = {}  # the first, for each target
        self.port_counts: dict[str, set[tuple[int, int]]] = {}  # of each target's scopes
        self._by_skeleton: dict[tuple[str, int], int] = {}
        self._by_content: dict[tuple[str, bytes], int] = {}
        self._around: list[tuple[Regions, Constants | None]] = []

    def replacements(self, place: Place) -> dict[int, list[NodeProto]]:
        outer_regions, outer_constants = self._around[-1] if self._around else (None, None)
        regions = Regions(place.facts, outer_regions)
        constants = Constants(place.facts, (), outer_constants)
        found: dict[int, list[NodeProto]] = {}
        for site in find_sites(self._selection, regions, constants):
            found |= {position: [] for position in site.positions}
            found[site.positions[-1]] = [self._placeholder(site, place)]
        for position, node in enumerate(regions.index.nodes):
            if position not in found:
                function = self.context.calls.functions.get(callee_id(node))
                is_call = function is not None and not subgraphs(node)
                inner = _weights_of(function, node, regions) if function and is_call else regions
                self._around.append((inner, None if is_call else constants))
                try:
                    if (copy := self.descend(node, place)) is not None:
                        found[position] = [copy]
                finally:
                    self._around.pop()
        return found

    def _placeholder(self, site: Site, place: Place) -> NodeProto:
        part = self._parts[site.target]
        where = site.title + (f" in {place.function!r}" if place.function else "")
        try:
            fit = part.fit(site)
        except LinkError as error:
            raise LinkError(f"Cannot replace {where} by {part.name}. {error}") from None
        for warning in fit.warnings:
            self.warnings.setdefault(site.target, f"At {where}, {warning}")
        if site.is_scope:
            counts = self.port_counts.setdefault(site.target, set())
            counts.add((len(site.inputs), len(site.outputs)))
        node = copy_of(site.model_node)
        node.domain, node.op_type = PLACEHOLDER, str(self._variant(site.target, fit.skeleton))
        node.ClearField("overload")
        node.input[:] = fit.arguments
        outputs = site.outputs[: len(fit.skeleton.proto.graph.output)]
        node.output[:] = [port.name for port in outputs]
        del node.attribute[:]
        if _has_custom_operator(fit.skeleton.proto):
            declared = node.attribute.add(name="types")
            declared.type_protos.extend(port.type for port in outputs)
        return node

    def _variant(self, target: str, skeleton: Skeleton) -> int:
        """Types decide how a part is converted, and after that they no longer set it apart."""
        if (target, id(skeleton)) not in self._by_skeleton:
            variant = Variant(target, self._parts[target].name, skeleton.copy())
            with suppress(ConversionError):  # the host says why, when it tries again
                converted = skeleton.copy()
                used = operator_versions(skeleton, CallGraph(skeleton.proto))
                wanted = {d: v for d, v in self.targets.items() if d in steps.JUDGED and d in used}
                variant.report, variant.skeleton = convert(converted, wanted), converted
            key = target, _without_types(variant.skeleton.proto)
            if self._by_content.setdefault(key, len(self.variants)) == len(self.variants):
                self.variants.append(variant)
            self._by_skeleton[target, id(skeleton)] = self._by_content[key]
        return self._by_skeleton[target, id(skeleton)]


def _weights_of(function: FunctionProto, call: NodeProto, regions: Regions) -> Regions:
    pairs = zip(function.input, call.input, strict=False)
    return _Caller({formal for formal, actual in pairs if regions.is_weight(actual)})


def _has_custom_operator(model: ModelProto) -> bool:
    return any(not schemas.history(*id_[:2]) for id_ in CallGraph(model).operators())


def _without_types(model: ModelProto) -> bytes:
    bare = copy_of(model)
    for value in (*bare.graph.input, *bare.graph.output):
        value.ClearField("type")
    return bare.SerializeToString()
