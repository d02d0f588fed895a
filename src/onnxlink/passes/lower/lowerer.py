"""The sweep that puts the shortest body that fits in the place of each node that does not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from onnx import GraphProto, NodeProto

from onnxlink._errors import Inexact, listing
from onnxlink.analysis.operator_list import Operator, OperatorList
from onnxlink.graph import schemas
from onnxlink.graph.calls import FunctionId, callee_id, display_name
from onnxlink.graph.imports import Versions
from onnxlink.graph.names import Labels
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.opsets import kernels
from onnxlink.opsets.bodies.runtime import runtime_bodies
from onnxlink.opsets.bodies.simpler import simpler_bodies
from onnxlink.opsets.node_converter import Converter
from onnxlink.opsets.route import schema_with_body
from onnxlink.opsets.versions import convertible
from onnxlink.passes.simplify.evaluate import can_evaluate
from onnxlink.passes.simplify.rules.constants import unpacks
from onnxlink.rewrite.builder import require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.refusal import ConversionError

Way = Callable[..., list[NodeProto]]  # takes the place, and gives one body's nodes


def fits(operators: OperatorList, domain: str, op_type: str, versions: Versions) -> bool:
    """Only a list of allowed operators can keep one that onnx does not define."""
    if not operators.has(domain, op_type):
        return False
    if schemas.history(domain, op_type):
        return schemas.schema_at(domain, op_type, versions.get(domain, 0)) is not None
    return operators.allowed is not None


@dataclass(frozen=True)
class _Attempt:
    """What is carried from a body into the bodies of its nodes."""

    around: tuple[Operator, ...]  # the operators that are being written out
    constants: set[str]  # the new values that will be folded


class Lowerer(Converter):
    """It also converts the other nodes. The model must have no functions."""

    def __init__(self, context: Context, targets: Versions, operators: OperatorList) -> None:
        super().__init__(context, targets)
        self.lowered: Counter[str] = Counter()
        self.reasons: dict[str, str] = {}  # by operator: why a node of it stays
        self.needed_opset = 0  # the lowest at which more would be lowered
        self._operators = operators
        self._orders: dict[Hashable, list[int]] = {}
        self._is_in_body = False

    def may_change(self, id_: FunctionId, place: Place) -> bool:
        return not fits(self._operators, *id_[:2], place.targets) or super().may_change(id_, place)

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if self._is_in_body or place.is_replacement:
            return super().rewrite_node(node, place)
        name = display_name(callee_id(node))
        if not self._fits(node, place):
            try:
                return self._counted(name, node, place)
            except Inexact as reason:
                if name not in self.reasons:
                    self.reasons[name] = str(reason)
                    self.needed_opset = max(self.needed_opset, self._opset_for(node, place))
        try:
            return super().rewrite_node(node, place)
        except ConversionError:
            with suppress(Inexact):
                return self._counted(name, node, place)
            raise

    def _fits(self, node: NodeProto, place: Place) -> bool:
        return fits(self._operators, node.domain, node.op_type, place.targets)

    def _counted(self, name: str, node: NodeProto, place: Place) -> list[NodeProto]:
        nodes = self._lowered(node, place, _Attempt((), set()))
        self.lowered[name] += 1
        self.has_new_nodes = True
        return nodes

    def _opset_for(self, node: NodeProto, place: Place) -> int:
        """The first later opset at which the node fits or can be lowered, or 0."""
        for version in convertible("")[: kernels.newest_loaded() - convertible("").start + 1]:
            later = _scratch(node, place.retargeted({"": version}))
            with suppress(Inexact):
                if version > place.targets[""] and (
                    self._fits(node, later) or self._lowered(node, later, _Attempt((), set()))
                ):
                    return version
        return 0

    def _lowered(self, node: NodeProto, place: Place, attempt: _Attempt) -> list[NodeProto]:
        """Nodes that all fit, or that will be folded."""
        require(any(node.output), "it has no output")
        ways, reasons = self._ways(node, place), [Inexact("it has no body")]
        for number in self._shortest_first(ways, node, place, attempt):
            try:
                return self._write(ways[number], node, place, attempt)
            except Inexact as reason:
                reasons.append(reason)
        if lacks := [reason for reason in reasons if isinstance(reason, _Lacks)]:
            raise min(lacks, key=lambda reason: reason.count)
        raise reasons[-1]

    def _ways(self, node: NodeProto, place: Place) -> list[Way]:
        domain, op_type = node.domain, node.op_type
        version = place.facts.versions.get(domain, 0)
        if schemas.is_runtime_only(domain, op_type, version):
            bodies = runtime_bodies(domain, op_type)
        else:
            bodies = [] if domain else simpler_bodies(op_type)
        ways: list[Way] = [partial(self.written_out, node, body) for body in bodies]
        if (schema := schema_with_body(domain, op_type, version)) is not None:
            ways.append(partial(self.expanded_body, node, schema))
        return ways

    def _shortest_first(
        self, ways: list[Way], node: NodeProto, place: Place, attempt: _Attempt
    ) -> list[int]:
        """Each way is tried apart from the graph, once for all the nodes that are alike."""
        if len(ways) < 2 or node.domain:  # the table has onnxruntime's in the order to try them
            return list(range(len(ways)))

        def length(number: int) -> float:
            trial = _Attempt(attempt.around, {*attempt.constants})
            try:
                nodes = self._write(ways[number], node, _scratch(node, place), trial)
            except Inexact:
                return float("inf")
            return sum(each.output[0] not in trial.constants for each in nodes)

        inputs = [(place.facts.known(n), _is_constant(n, place, attempt)) for n in node.input if n]
        written = [attribute.SerializeToString() for attribute in node.attribute]
        key = callee_id(node), attempt.around, place.targets[""], *inputs, *written
        if key not in self._orders or len(self._orders[key]) != len(ways):
            self._orders[key] = sorted(range(len(ways)), key=length)
        return self._orders[key]

    def _write(self, way: Way, node: NodeProto, place: Place, attempt: _Attempt) -> list[NodeProto]:
        with self._in_body():
            graph = GraphProto(node=way(place))
        facts = Facts(graph, place.targets, self.context, place.facts, stands_for=node.output[:])
        inner, result, lacking = replace(place, facts=facts), [], dict[str, None]()
        attempt = _Attempt((*attempt.around, (node.domain, node.op_type)), attempt.constants)
        for each in facts.index.nodes:
            is_fit = self._fits(each, inner)
            if _will_fold(each, inner, attempt) and not (is_fit and unpacks(each, facts)):
                attempt.constants.update(each.output)
                result.append(each)
            elif is_fit:
                result.append(each)
            elif each.op_type not in lacking:
                try:
                    require((each.domain, each.op_type) not in attempt.around, "it needs itself")
                    result += self._lowered(each, inner, attempt)
                except Inexact:
                    lacking[each.op_type] = None
        if lacking:
            raise _Lacks(lacking)
        return result

    @contextmanager
    def _in_body(self) -> Iterator[None]:
        """A body is first brought to the targets, and only then held against the list."""
        self._is_in_body = True
        try:
            yield
        finally:
            self._is_in_body = False


class _Lacks(Inexact):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__(f"its body needs {listing(names, 6, show=str)}")
        self.count = len(names)


def _scratch(node: NodeProto, place: Place) -> Place:
    """A place for the node alone, so that what is written there leaves no trace."""
    around, graph = place.facts, GraphProto(node=[node])
    facts = Facts(graph, around.versions, around.context, around, stands_for=node.output[:])
    labels = cache(lambda: Labels([*node.input, *node.output]))
    return Place(facts, facts, dict(place.targets), labels)


def _is_constant(name: str, place: Place, attempt: _Attempt) -> bool:
    facts = place.facts
    return name in attempt.constants or facts.tensor(name) is not None


def _will_fold(node: NodeProto, place: Place, attempt: _Attempt) -> bool:
    if node.op_type in ("Shape", "Size"):
        return fixed(place.facts.known(node.output[0]).values) is not None
    if node.op_type == "Constant" or not can_evaluate(node.op_type):
        return node.op_type == "Constant"
    is_of_constants = all(_is_constant(name, place, attempt) for name in node.input if name)
    return is_of_constants or place.facts.known(node.output[0]).is_constant
