"""Moving a model's nodes to other opsets, step by step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import compress, count
from typing import TYPE_CHECKING

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto
from onnx.defs import OpSchema

from onnxlink._errors import Inexact
from onnxlink._stack import lazy
from onnxlink.graph import schemas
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
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.surroundings import Surroundings
from onnxlink.opsets.conformance import conformance_to
from onnxlink.opsets.route import Route, route
from onnxlink.rewrite.builder import Rewrite, apply, require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.refusal import ConversionError, opset_name
from onnxlink.rewrite.sweep import Sweep

if TYPE_CHECKING:
    from onnxlink.opsets.bodies.common import Body
    from onnxlink.opsets.body_templates import Expander


class Converter(Sweep):
    """Rewrites each node for the targets. One with no form there becomes its schema's body."""

    visits_uncalled = True
    may_rewrite = True  # otherwise a function whose nodes would change stays at its opset

    def __init__(
        self, context: Context, targets: Versions, functions: Collection[FunctionId] | None = None
    ) -> None:
        """`functions` are those to convert (default: all). The others keep their own opsets."""
        self.sources, calls = versions_of(context.skeleton.proto), context.calls
        targets = self.sources | targets
        self._moves = any(targets[d] != v for d, v in self.sources.items())
        self._movable = calls.functions if functions is None else functions
        concerned = [id_ for id_ in calls.functions if self._is_concerned(id_, calls, targets)]
        super().__init__(context, calls.reaching(concerned), targets)
        self.rewritten: Counter[str] = Counter()
        self.blocked: list[tuple[FunctionProto, str]] = []  # those that stay, and why
        self.has_added_constants = False
        self.has_new_nodes = False  # which may read a stale declaration

    @lazy
    def _expander(self) -> Expander:
        from onnxlink.opsets.body_templates import Expander  # few conversions need a body

        return Expander(self._rewrite_schema_body, self._convert_replacement)

    @property
    def has_work(self) -> bool:
        return bool(self._moves or self._entered)

    def run(self) -> None:
        model = self.model
        super().run()
        self._import_targets(model, root_graphs(model))
        if self.rewritten or self.has_added_constants:
            raise_ir_version(model, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        elif self._moves:
            raise_ir_version(model)

    def rewrite_function(self, function: FunctionProto, site: Surroundings) -> FunctionProto:
        if function_id(function) not in self._movable:
            return self.rewritten_body(function, site, self.context.versions_in(function))
        try:
            result = self.rewritten_body(function, site, self.targets, may_rewrite=self.may_rewrite)
            self._import_targets(result, [result])
        except ConversionError as error:
            if self.may_rewrite:
                raise
            result = self.rewritten_body(function, site, self.context.versions_in(function))
            self.blocked.append((result, str(error)))
        return result

    def candidates(self, place: Place) -> Iterable[int]:
        """Most operators stay as they are. The main graph's table tells where the others are."""
        calls, table = self.context.calls, self.context.calls.root_tables[0]
        if not place.facts.is_main or table.has_subgraphs:
            return super().candidates(place)
        busy = {id_[1] for id_ in calls.root_uses if self.may_change(id_, place)}
        return compress(count(), map(busy.__contains__, table.column("op_type")))

    def may_change(self, id_: FunctionId, place: Place) -> bool:
        """True if a node of this operator that holds no graph may be replaced or refused."""
        domain, op_type, _ = id_
        source = place.facts.versions.get(domain)
        if source is None or id_ in self.context.calls.functions:
            return True
        way = route(domain, op_type, source, place.targets.get(domain, source))
        if way.rules or way.conformance is None:
            return bool(way.rules)
        return way.conformance.may_refuse(place.facts)

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        domain, op_type = node.domain, node.op_type
        source = place.facts.versions.get(domain)
        functions = self.context.calls.functions
        if source is None or (functions and callee_id(node) in functions):
            return super().rewrite_node(node, place)
        target = place.targets.setdefault(domain, source)
        inner = self.descend(node, place)
        way = route(domain, op_type, source, target)
        try:
            nodes = self._follow(way, node, inner, place) if way.rules or way.conformance else None
        except Inexact as reason:
            nodes = self._fall_back_on_body(node, source, target, place, str(reason))
        if nodes is None:
            return None if inner is None else [inner]
        if not place.is_replacement:
            self.rewritten[op_type] += 1
            self.has_new_nodes |= [each.op_type for each in nodes] != [op_type]
        return nodes

    def expanded_body(self, node: NodeProto, schema: OpSchema, place: Place) -> list[NodeProto]:
        nodes = self._expander.expand(node, schema, place)
        self.has_added_constants |= self._expander.has_added_constants
        return nodes

    def written_out(self, node: NodeProto, body: Body, place: Place) -> list[NodeProto]:
        """The standard operators that a body of ours gives for `node`, at the targets."""
        rewrite = Rewrite(node, place)
        rewrite.domain, rewrite.version = "", body.opset
        rewrite.target = place.targets.setdefault("", ANY_DEFAULT_OPSET)
        apply(body.write, rewrite, node, place)
        self.has_added_constants = True
        return self._convert_replacement(rewrite)

    def _follow(
        self, way: Route, node: NodeProto, inner: NodeProto | None, place: Place
    ) -> list[NodeProto] | None:
        """Take the steps. `inner` is the node with its subgraphs converted, if that changed any."""
        result = inner or node
        if way.rules:
            rewrite = Rewrite(node, place)
            if inner is not None:
                rewrite.node.CopyFrom(inner)
            for version, rule in way.rules:
                rewrite.version = version
                apply(rule, rewrite, node, place)
                if rewrite.is_restructured:
                    break
            is_changed = rewrite.is_restructured or rewrite.node != result
            require(place.may_rewrite or not is_changed, "it would have to be rewritten")
            if rewrite.is_restructured:
                return self._convert_replacement(rewrite)
            result = rewrite.node if is_changed else result
        if (conformance := way.conformance) is not None:
            # What holds for all the values of a graph saves asking about those of each node.
            is_covered = not place.is_replacement and set(node.input[:]).issuperset(result.input[:])
            if not is_covered or conformance.may_refuse(place.facts):
                conformance.require(result, place.facts)
        return None if result is node or result is inner else [result]

    def _convert_replacement(self, rewrite: Rewrite) -> list[NodeProto]:
        """Convert the nodes that a rule wrote, from the opset that it wrote them for."""
        nodes, place = rewrite.nodes(), rewrite.place
        place.targets.setdefault("", ANY_DEFAULT_OPSET)
        # A rule of another domain writes its standard operators for ANY_DEFAULT_OPSET.
        written_for = {"": ANY_DEFAULT_OPSET, rewrite.domain: rewrite.version}
        versions = place.facts.versions | written_for
        graph, stands_for = GraphProto(node=nodes), rewrite.original.output[:]
        facts = Facts(graph, versions, self.context, place.facts, stands_for=stands_for)
        try:
            for node in facts.graph.node:
                version = versions[node.domain]
                check = conformance_to(node.domain, node.op_type, version)
                if check is not None and version <= place.targets[node.domain]:
                    check.require(node, facts)
            replacements = self.replacements(replace(place, facts=facts))
        except ConversionError as error:
            raise Inexact(error.reason) from None
        return spliced(facts.index.nodes, replacements)

    def _fall_back_on_body(
        self, node: NodeProto, source: int, target: int, place: Place, reason: str
    ) -> list[NodeProto]:
        schema = schemas.schema_at(node.domain, node.op_type, source)
        if place.may_rewrite and schema is not None and schemas.has_body(schema):
            try:
                return self.expanded_body(node, schema, place)
            except Inexact as second_reason:
                reason = f"{reason}, and {second_reason}"
        versions = f"from {opset_name(node.domain, source)} to {target}"
        message = f"Cannot convert {place.describe(node)} {versions}: {reason}."

        def retry(version: int) -> None:
            self.rewrite_node(node, place.retargeted({node.domain: version}))

        raise ConversionError(message, node.domain, f"{node.op_type}: {reason}", retry)

    def _rewrite_schema_body(self, graph: GraphProto, place: Place) -> None:
        """Convert a schema body without counting its nodes, which are not the model's own."""
        counted = self.rewritten.copy()
        try:
            self.rewrite_graph(graph, place)
        finally:
            self.rewritten = counted

    def _is_concerned(self, id_: FunctionId, calls: CallGraph, targets: Versions) -> bool:
        """True if the function's own nodes or imports may have to change."""
        own = self.sources | versions_of(calls.functions[id_])
        moved = {d for d, v in own.items() if targets.get(d, v) != v and id_ in self._movable}
        if not moved:
            return False
        # The version of a domain that holds only local functions does not matter.
        domains = {use[0] for use in calls.uses[id_] if use not in calls.functions}
        return any(map(schemas.newest_version, moved)) or not moved.isdisjoint(domains)

    def _import_targets(
        self, importer: ModelProto | FunctionProto, holders: Iterable[GraphProto | FunctionProto]
    ) -> None:
        versions = {d: self.targets.get(d, v) for d, v in versions_of(importer).items()}
        lacking = {d: v for d, v in self.targets.items() if d not in versions}
        used = used_domains(holders) if lacking else ()
        gained = {d: v for d, v in lacking.items() if d in used}
        set_versions(importer, versions | gained)
