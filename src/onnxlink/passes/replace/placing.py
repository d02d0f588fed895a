"""The sweep that puts a part at each site.

A function is looked at once for each kind of call, and cloned only if they need different nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.analysis.regions import Regions
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.walk import declarations, model_nodes, subgraphs, with_inner_nodes
from onnxlink.infer.context import Context
from onnxlink.passes.host import Graft, Host, has_custom_operator, may_resize
from onnxlink.passes.outline.constants import Constants
from onnxlink.passes.replace.sites import Site, find_sites
from onnxlink.passes.replace.targets import Targets
from onnxlink.rewrite.guards import Guard
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class Fit:
    skeleton: Skeleton  # the same object for all the sites that it suits
    arguments: list[str]  # for its inputs, by position


class Replacement(Protocol):
    """A part that can take the place of a site."""

    name: str
    model: ModelProto  # as the user gave it

    def fit(self, site: Site) -> Fit:
        """The model to put at the site. It is an error if the ports or attributes do not suit."""


class Replacer(Sweep):
    changes_types = True

    def __init__(
        self, skeleton: Skeleton, targets: Targets, parts: Mapping[str, Replacement], report: Report
    ) -> None:
        context = Context(skeleton)
        super().__init__(context, context.calls.called() - targets.by_operator.keys())
        self.function_names.taken.update(f.name for p in parts.values() for f in p.model.functions)
        self.host = Host(self.context, report)
        self.counts: Counter[str] = Counter()  # of each target's places
        self.port_counts: dict[str, set[tuple[int, int]]] = {}  # of each target's scopes
        self._selection, self._parts = targets, parts
        self._around: list[tuple[Regions, Constants | None]] = []
        self._has_resized = False  # once a part has, any later call may have too
        self._placed: dict[Hashable, GraphProto] = {}
        nodes = model_nodes(skeleton.proto)
        self._node_names = Names(node.name for node in nodes if targets.of_node(node) is None)

    def rewrite_graph(self, graph: GraphProto, place: Place) -> bool:
        if has_changed := super().rewrite_graph(graph, place):
            index = Index(graph)
            present = {*index.defined, *index.readers}
            remove_where(graph.value_info, lambda value: value.name not in present)
            remove_where(graph.quantization_annotation, lambda n: n.tensor_name not in present)
        return has_changed

    def replacements(self, place: Place) -> dict[int, list[NodeProto]]:
        outer_regions, outer_constants = self._around[-1] if self._around else (None, None)
        facts = place.facts
        regions, constants = Regions(facts, outer_regions), Constants(facts, (), outer_constants)
        selected = find_sites(self._selection, regions, constants)
        sites = {site.positions[-1]: site for site in selected}
        found: dict[int, list[NodeProto]] = {at: [] for s in sites.values() for at in s.positions}
        declared = {value.name for value in declarations(facts.graph) if types.is_known(value.type)}
        for position, node in enumerate(facts.index.nodes):
            site = sites.get(position)
            leads_inside = subgraphs(node) or callee_id(node) in self.context.calls.functions
            if site is None and (position in found or not leads_inside):
                continue
            if site is not None:
                found[position] = self._put(site.with_types(facts), place, declared)
            elif (copy := self._descend_with(node, place, regions, constants)) is not None:
                found[position] = [copy]
            if facts.is_main and position in found:
                made = [port.name for port in site.outputs] if site else node.output[:]
                for name in filter(None, made):
                    self.host.note_change(name, is_resized=self._has_resized)
        return found

    def _descend_with(
        self, node: NodeProto, place: Place, regions: Regions, constants: Constants
    ) -> NodeProto | None:
        function = self.context.calls.functions.get(callee_id(node))
        if function is None or subgraphs(node):
            self._around.append((regions, constants))
        else:
            self._around.append((_weights_of(function, node, regions), None))
        try:
            return self.descend(node, place)
        finally:
            self._around.pop()

    def _put(self, site: Site, place: Place, declared: Collection[str]) -> list[NodeProto]:
        part, fit = self._parts[site.target], self._fit(site, place)
        graft = self.host.take(part.name, fit.skeleton)
        outputs = site.outputs[: len(fit.skeleton.proto.graph.output)]
        ports = feedable_inputs(fit.skeleton.proto).values()
        guards = tuple(
            Guard.needed(name, place.facts.known(name), f"{part.name}.{port.name}", port.type)
            if name
            else None
            for name, port in zip(fit.arguments, ports, strict=False)
        )
        # Every visit of a function must write the same names, or it would be cloned.
        made = [port.name for port in outputs]
        key = place.function, graft, site.title, guards, *fit.arguments, *made
        if place.function is None or key not in self._placed:
            self.counts[site.target] += 1
            arguments = zip(fit.arguments, guards, strict=True)
            self._placed[key] = self._body(site, graft, arguments, made)
        body = copy_of(self._placed[key])
        if has_custom_operator(fit.skeleton.proto):
            # Nothing can infer what it makes, so it is taken to keep the site's types.
            for port in outputs:
                if port.name and port.name not in declared and types.is_known(port.type):
                    body.value_info.add(name=port.name, type=port.type)
            return self.host.put(body, place)
        before = {port.name: place.facts.known(port.name) for port in outputs if port.name}
        nodes = self.host.put(body, place)
        for name, old in before.items():
            self._has_resized |= old.shape is not None and may_resize(old, place.facts.known(name))
        return nodes

    def _body(
        self,
        site: Site,
        graft: Graft,
        arguments: Iterable[tuple[str, Guard | None]],
        made: list[str],
    ) -> GraphProto:
        body, stem = GraphProto(), site.model_node.name or self._parts[site.target].name
        scope = "".join(stem.rpartition("/")[:2])
        placed = graft.place([self.host.guarded(*each, body, scope) for each in arguments], made)
        self._name_nodes(placed.node, stem)
        body.MergeFrom(placed)
        pass_on_annotations(site.model_node, body.node)
        return body

    def _fit(self, site: Site, place: Place) -> Fit:
        part = self._parts[site.target]
        where = site.title + (f" in {place.function!r}" if place.function else "")
        try:
            fit = part.fit(site)
        except LinkError as error:
            raise LinkError(f"Cannot replace {where} by {part.name}. {error}") from None
        if site.is_scope:
            counts = self.port_counts.setdefault(site.target, set())
            counts.add((len(site.inputs), len(site.outputs)))
        return fit

    def _name_nodes(self, nodes: Sequence[NodeProto], stem: str) -> None:
        """With no folder of their own, the new nodes are in the scope of what they replace."""
        for node in nodes:
            for each in with_inner_nodes(node):
                is_only = each is node and len(nodes) == 1
                each.name = self._node_names.fresh(stem if is_only else f"{stem}_{each.op_type}")


class _Caller(Regions):
    """What is around a function's body: the names under which it is given weights."""

    def __init__(self, weights: Collection[str]) -> None:
        self._given = weights

    def is_weight(self, name: str) -> bool:
        return name in self._given


def _weights_of(function: FunctionProto, call: NodeProto, regions: Regions) -> Regions:
    pairs = zip(function.input, call.input, strict=False)
    return _Caller({formal for formal, actual in pairs if regions.is_weight(actual)})
