"""What all the graphs of one model share while they are inferred."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, GraphProto

from onnxlink._errors import LinkError
from onnxlink._stack import lazy
from onnxlink.graph.binding import body_graph
from onnxlink.graph.calls import CallGraph, FunctionId, function_id
from onnxlink.graph.constants import Tensor
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.walk import node_count
from onnxlink.infer.calls import Variants
from onnxlink.infer.operators import Outcome
from onnxlink.storage.skeleton import Skeleton

# The nodes that may be visited in functions and loops: so many, and more for each in the file.
_MOST_VISITS, _VISITS_PER_NODE = 100_000, 300
_COST_OF_A_BODY = 20  # in nodes


class TooMuchWorkError(LinkError):
    """A small model whose calls or loops ask for a huge number of visits."""


class Context:
    def __init__(self, skeleton: Skeleton, calls: CallGraph | None = None) -> None:
        self.skeleton = skeleton
        self.calls = calls or CallGraph(skeleton.proto)
        self.functions = dict(self.calls.functions)  # a pass may add those that it is writing
        self.weights: dict[str, Tensor] = {}  # and weights that it has yet to put in a graph
        # By domain, operator, version, known inputs, and what else sets a node apart.
        self.outcomes: dict[tuple[Any, ...], Outcome] = {}
        self.call_outcomes: Variants[Outcome] = Variants()
        self._bodies: dict[FunctionId, GraphProto] = {}
        self._visits = 0

    def versions_in(self, function: FunctionProto) -> Versions:
        """The function's imports. Where an exporter forgot one, the model's holds."""
        return versions_of(self.skeleton.proto) | versions_of(function)

    def body_of(self, function: FunctionProto) -> GraphProto:
        """The body as a graph. It is shared, and must not be changed."""
        if (id_ := function_id(function)) not in self._bodies:
            self._bodies[id_] = body_graph(function)
        return self._bodies[id_]

    def count_visit(self, body: GraphProto | FunctionProto) -> None:
        self._visits += _COST_OF_A_BODY + len(body.node)
        if self._visits > _MOST_VISITS and self._visits > self._limit:
            raise TooMuchWorkError(
                "Its functions and loops run on so many different sizes or constants that "
                f"following them would take more than {self._limit:,} steps."
            )

    @lazy
    def _limit(self) -> int:
        return _MOST_VISITS + _VISITS_PER_NODE * node_count(self.skeleton.proto)
