"""The pass that moves a model's nodes to other opsets and expands the operators it is told to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnxlink._errors import InvalidModelError, LinkError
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
from onnxlink.graph.walk import describe_node, root_graphs
from onnxlink.opsets import schemas
from onnxlink.opsets.bodies import declines_references
from onnxlink.opsets.expander import Expander
from onnxlink.opsets.facts import Facts
from onnxlink.opsets.place import Place
from onnxlink.opsets.refusal import ConversionError, Inexact, opset_name
from onnxlink.opsets.rewrite import Rewrite, require
from onnxlink.opsets.rewriter import Rewriter
from onnxlink.opsets.route import Route, require_conformance, route
from onnxlink.opsets.scope import Scope
from onnxlink.storage.skeleton import Skeleton

Choice = Callable[[str, str], bool]  # of operators, by domain and name


def nothing(domain: str, op_type: str) -> bool:
    return False


class Converter(Rewriter):
    def __init__(
        self,
        skeleton: Skeleton,
        calls: CallGraph,
        targets: Versions,
        *,
        functions: Collection[FunctionId] | None = None,
        expand: Choice = nothing,
        may_rewrite_functions: bool = True,
        may_fix_attributes: bool = True,
        max_nodes: int | None = None,
    ) -> None:
        """`functions` are those to convert (default: all).

        Without `may_rewrite_functions`, a function moves only if its nodes mean the same at the
        target. The others stay where they are, and are listed in `blocked`. Without
        `may_fix_attributes`, an operator is not expanded if that would tie the function that it
        is in to the attribute values of today's calls.
        """
        self._model_versions = versions_of(skeleton.proto)
        self._expand, self._may_rewrite_functions = expand, may_rewrite_functions
        targets = self._model_versions | targets
        self._may_fix_attributes = may_fix_attributes
        self._moves = any(targets[d] != v for d, v in self._model_versions.items())
        self._movable = calls.functions if functions is None else functions
        concerned = [id_ for id_ in calls.functions if self._is_concerned(id_, calls, targets)]
        super().__init__(skeleton, calls, targets, calls.reaching(concerned))
        self._expander = Expander(self._rewrite_schema_body)
        self._max_nodes, self._nodes_made = max_nodes, 0
        self._reasons: dict[int, tuple[FunctionProto, str]] = {}
        self.rewritten: Counter[str] = Counter()
        self.expanded: Counter[str] = Counter()
        self.unexpanded: list[str] = []

    @property
    def blocked(self) -> dict[FunctionId, str]:
        return {function_id(function): reason for function, reason in self._reasons.values()}

    @property
    def has_work(self) -> bool:
        return bool(self._moves or self._entered or self._expand is not nothing)

    def run(self) -> None:
        model = self.context.skeleton.proto
        super().run()
        self._import_targets(model, used_domains(root_graphs(model)))
        if self._moves or self.rewritten:
            raise_ir_version(model, FIRST_IR_WITH_CONSTANT_INITIALIZERS if self.rewritten else 0)

    def rewrite_function(self, function: FunctionProto, site: Facts) -> FunctionProto:
        reason = None
        if function_id(function) in self._movable:
            try:
                may_rewrite = self._may_rewrite_functions
                result = self.rewritten_body(function, site, self.targets, may_rewrite=may_rewrite)
            except ConversionError as error:
                if self._may_rewrite_functions:
                    raise
                reason = str(error)
            else:
                self._import_targets(result, used_domains([result]))
                return result
        result = self.rewritten_body(function, site, self.versions_in(function), may_rewrite=True)
        if reason is not None:
            self._reasons[id(result)] = result, reason
        return result

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        domain, op_type = node.domain, node.op_type
        source = place.scope.versions.get(domain)
        if source is None or callee_id(node) in self.context.calls.functions:
            return super().rewrite_node(node, place)
        if self._expand(domain, op_type) and (nodes := self._expand_chosen(node, source, place)):
            return nodes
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
                f"Cannot convert {self._where(node, place)}: its attributes or inputs do not fit "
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
            require_conformance(result, way.must_conform_to, place.scope)
        return None if result is node or result is inner else [result]

    def _convert_replacement(self, rewrite: Rewrite, place: Place) -> list[NodeProto]:
        """Convert the nodes that a rule wrote, from the opset that it wrote them for."""
        nodes = rewrite.nodes()
        # A rule of another domain writes its standard operators for ANY_DEFAULT_OPSET.
        written_for = {"": ANY_DEFAULT_OPSET, rewrite.original.domain: rewrite.version}
        versions = place.scope.versions | written_for
        stands_for = rewrite.original.output[:]
        scope = Scope(
            GraphProto(node=nodes), versions, self.context, place.scope, stands_for=stands_for
        )
        place.targets.setdefault("", ANY_DEFAULT_OPSET)
        try:
            for node in scope.graph.node:
                schema = schemas.schema_at(node.domain, node.op_type, versions[node.domain])
                if schema is not None and versions[node.domain] <= place.targets[node.domain]:
                    require_conformance(node, schema, scope)
            return self.rewrite_nodes(replace(place, scope=scope))[0]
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
        message = f"Cannot convert {self._where(node, place)} {versions}: {reason}."
        raise ConversionError(message, node.domain, f"{node.op_type}: {reason}")

    def _expand_chosen(self, node: NodeProto, source: int, place: Place) -> list[NodeProto] | None:
        schema = schemas.schema_at(node.domain, node.op_type, source)
        if schema is None or not schemas.has_body(schema):
            return None
        place.targets.setdefault(node.domain, source)
        try:
            is_tied = not self._may_fix_attributes and declines_references(
                node, schema, place.scope
            )
            require(not is_tied, "its body depends on an attribute that each call gives")
            nodes = self._expander.expand(node, schema, place)
        except Inexact as reason:
            message = f"Cannot expand {self._where(node, place)}: {reason}."
            untyped = {
                v.name for v in self.context.skeleton.proto.graph.input if not v.HasField("type")
            }
            if place.function is None and (names := untyped.intersection(node.input)):
                raise InvalidModelError(
                    f"{message} The input {min(names)!r} must have a type."
                ) from None
            self.unexpanded.append(message)
            return None
        self.expanded[node.op_type] += 1
        self._nodes_made += len(nodes)
        if self._max_nodes is not None and self._nodes_made > self._max_nodes:
            raise LinkError(
                f"Expanding would make more than {self._max_nodes:,} nodes. "
                "Raise max_nodes (--max-nodes) if that is intended."
            )
        return nodes

    def _rewrite_schema_body(self, graph: GraphProto, place: Place) -> None:
        """The model's own nodes are what the report counts."""
        counted = self.rewritten.copy()
        try:
            self.rewrite_graph(graph, place)
        finally:
            self.rewritten = counted

    def _is_concerned(self, id_: FunctionId, calls: CallGraph, targets: Versions) -> bool:
        """Whether the function's own nodes or imports may have to change."""
        own = self._model_versions | versions_of(calls.functions[id_])
        moved = {d for d, v in own.items() if targets.get(d, v) != v and id_ in self._movable}
        if not moved and self._expand is nothing:
            return False
        # The version of a domain that holds only local functions does not matter.
        operators = calls.uses[id_].keys() - calls.functions.keys()
        return any(map(schemas.newest_version, moved)) or any(
            domain in moved or self._expand(domain, op_type) for domain, op_type, _ in operators
        )

    def _import_targets(self, importer: ModelProto | FunctionProto, used: set[str]) -> None:
        versions = {d: self.targets.get(d, v) for d, v in versions_of(importer).items()}
        gained = {d: v for d, v in self.targets.items() if d in used and d not in versions}
        set_versions(importer, versions | gained)

    @staticmethod
    def _where(node: NodeProto, place: Place) -> str:
        return describe_node(node) + (f" in {place.function!r}" if place.function else "")
