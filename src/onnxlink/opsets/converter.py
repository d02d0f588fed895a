"""Moving a model's nodes to other opsets, step by step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnxlink._errors import Inexact, InvalidModelError, LinkError
from onnxlink.analysis import schemas
from onnxlink.analysis.facts import Facts
from onnxlink.analysis.surroundings import Surroundings
from onnxlink.graph.calls import CallGraph, FunctionId, callee_id, function_id
from onnxlink.graph.imports import (
    ANY_DEFAULT_OPSET,
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    Versions,
    raise_ir_version,
    set_versions,
    used_domains,
    versions_of,
)
from onnxlink.graph.index import spliced
from onnxlink.graph.walk import root_graphs
from onnxlink.opsets.expander import Expander
from onnxlink.opsets.place import Place
from onnxlink.opsets.refusal import ConversionError, opset_name
from onnxlink.opsets.rewrite import Rewrite, require
from onnxlink.opsets.route import Route, require_conformance, route
from onnxlink.opsets.traversal import Traversal
from onnxlink.storage.skeleton import Skeleton


class Converter(Traversal):
    """Rewrites each node for the targets. One with no form there becomes its schema's body."""

    def __init__(
        self,
        skeleton: Skeleton,
        calls: CallGraph,
        targets: Versions,
        functions: Collection[FunctionId] | None = None,
    ) -> None:
        """`functions` are those to convert (default: all). The others keep their own opsets."""
        self.sources = versions_of(skeleton.proto)
        targets = self.sources | targets
        self._moves = any(targets[d] != v for d, v in self.sources.items())
        self._movable = calls.functions if functions is None else functions
        concerned = [id_ for id_ in calls.functions if self._is_concerned(id_, calls, targets)]
        super().__init__(skeleton, calls, targets, calls.reaching(concerned))
        self._expander = Expander(self._rewrite_schema_body)
        self.rewritten: Counter[str] = Counter()

    @property
    def has_work(self) -> bool:
        return bool(self._moves or self._entered)

    def run(self) -> None:
        model = self.context.skeleton.proto
        super().run()
        self._import_targets(model, used_domains(root_graphs(model)))
        if self._moves or self.rewritten:
            raise_ir_version(model, FIRST_IR_WITH_CONSTANT_INITIALIZERS if self.rewritten else 0)

    def rewrite_function(self, function: FunctionProto, site: Surroundings) -> FunctionProto:
        if function_id(function) in self._movable:
            return self._moved(function, site, may_rewrite=True)
        return self.rewritten_body(function, site, self.versions_in(function))

    def _moved(
        self, function: FunctionProto, site: Surroundings, *, may_rewrite: bool
    ) -> FunctionProto:
        result = self.rewritten_body(function, site, self.targets, may_rewrite=may_rewrite)
        self._import_targets(result, used_domains([result]))
        return result

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        domain, op_type = node.domain, node.op_type
        source = place.facts.versions.get(domain)
        if source is None or callee_id(node) in self.context.calls.functions:
            return super().rewrite_node(node, place)
        target = place.targets.setdefault(domain, source)
        inner = self.descend(node, place)
        way = route(domain, op_type, source, target)
        try:
            nodes = None if way.is_harmless else self._follow(way, node, inner, place)
        except Inexact as reason:
            nodes = self._fall_back_on_body(node, source, target, place, str(reason))
        except (TypeError, IndexError, KeyError, AttributeError, ValueError) as error:
            if isinstance(error, LinkError):
                raise
            raise InvalidModelError(
                f"Cannot convert {place.describe(node)}: its attributes or inputs do not fit "
                f"{op_type} at {opset_name(domain, source)}."
            ) from error
        if nodes is None:
            return None if inner is None else [inner]
        if not place.is_replacement:
            self.rewritten[op_type] += 1
        return nodes

    def _follow(
        self, way: Route, node: NodeProto, inner: NodeProto | None, place: Place
    ) -> list[NodeProto] | None:
        """Take the steps. `inner` is the node with its subgraphs converted, if that changed any."""
        result = inner or node
        if way.rules:
            rewrite = Rewrite(node, place)
            rewrite.node.CopyFrom(result)
            for version, rule in way.rules:
                rewrite.version = version
                rule(rewrite)
                if rewrite.is_restructured:
                    break
            is_changed = rewrite.is_restructured or rewrite.node != result
            require(place.may_rewrite or not is_changed, "it would have to be rewritten")
            if rewrite.is_restructured:
                return self._convert_replacement(rewrite, place)
            result = rewrite.node if is_changed else result
        if way.must_conform_to is not None:
            require_conformance(result, way.must_conform_to, place.facts)
        return None if result is node or result is inner else [result]

    def _convert_replacement(self, rewrite: Rewrite, place: Place) -> list[NodeProto]:
        """Convert the nodes that a rule wrote, from the opset that it wrote them for."""
        nodes = rewrite.nodes()
        # A rule of another domain writes its standard operators for ANY_DEFAULT_OPSET.
        written_for = {"": ANY_DEFAULT_OPSET, rewrite.original.domain: rewrite.version}
        versions = place.facts.versions | written_for
        stands_for = rewrite.original.output[:]
        facts = Facts(
            GraphProto(node=nodes), versions, self.context, place.facts, stands_for=stands_for
        )
        place.targets.setdefault("", ANY_DEFAULT_OPSET)
        try:
            for node in facts.graph.node:
                schema = schemas.schema_at(node.domain, node.op_type, versions[node.domain])
                if schema is not None and versions[node.domain] <= place.targets[node.domain]:
                    require_conformance(node, schema, facts)
            return spliced(facts.index.nodes, self.replacements(replace(place, facts=facts)))
        except ConversionError as error:
            raise Inexact(error.reason) from None

    def _fall_back_on_body(
        self, node: NodeProto, source: int, target: int, place: Place, reason: str
    ) -> list[NodeProto]:
        schema = schemas.schema_at(node.domain, node.op_type, source)
        if place.may_rewrite and schema is not None and schemas.has_body(schema):
            try:
                return self._expander.expand(node, schema, place)
            except Inexact as second_reason:
                reason = f"{reason}, and {second_reason}"
        versions = f"from {opset_name(node.domain, source)} to {target}"
        message = f"Cannot convert {place.describe(node)} {versions}: {reason}."
        raise ConversionError(message, node.domain, f"{node.op_type}: {reason}")

    def _rewrite_schema_body(self, graph: GraphProto, place: Place) -> None:
        """Convert a schema body without counting its nodes, which are not the model's own."""
        counted = self.rewritten.copy()
        try:
            self.rewrite_graph(graph, place)
        finally:
            self.rewritten = counted

    def _is_concerned(self, id_: FunctionId, calls: CallGraph, targets: Versions) -> bool:
        """Whether the function's own nodes or imports may have to change."""
        own = self.sources | versions_of(calls.functions[id_])
        moved = {d for d, v in own.items() if targets.get(d, v) != v and id_ in self._movable}
        if not moved:
            return False
        # The version of a domain that holds only local functions does not matter.
        domains = {use[0] for use in calls.uses[id_] if use not in calls.functions}
        return any(map(schemas.newest_version, moved)) or not moved.isdisjoint(domains)

    def _import_targets(self, importer: ModelProto | FunctionProto, used: set[str]) -> None:
        versions = {d: self.targets.get(d, v) for d, v in versions_of(importer).items()}
        gained = {d: v for d, v in self.targets.items() if d in used and d not in versions}
        set_versions(importer, versions | gained)
