"""A copy of a model that counts how often each branch and each loop body runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import describe_node, subgraphs
from onnxlink.infer.facts import Facts
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import variant
from onnxlink.verifying.coverage import Fork
from onnxlink.verifying.flat import flat

_MOST_SITES = 500


@dataclass(frozen=True)
class Control:
    """An If or a Loop."""

    node: NodeProto
    facts: Facts  # of the graph that holds it

    @property
    def branches(self) -> list[str]:
        names = [a.name.removesuffix("_branch") for a in self.node.attribute if a.HasField("g")]
        return names if self.node.op_type == "If" else []

    @property
    def carries(self) -> bool:
        if self.node.op_type != "Loop" or len(self.node.input) <= 2:
            return False
        count = self.facts.constant(self.node.input[0]) if self.node.input[0] else None
        return count is None or bool((count > 1).any())


def controls_of(model: Artifact) -> list[Control]:
    return list(_controls(Facts.of_model(flat(model))))


def _controls(facts: Facts) -> Iterator[Control]:
    for node in filter(_is_control, facts.graph.node):
        yield Control(node, facts)
        for inner in facts.inner(node):
            yield from _controls(inner)


def _is_control(node: NodeProto) -> bool:
    expected = {"If": 2, "Loop": 1}.get(node.op_type)
    return expected is not None and not node.domain and len(subgraphs(node)) == expected


class Tracer:
    """Each fork has two counters: its two branches, or its starts and its steps."""

    def __init__(self, model: Artifact, controls: Sequence[Control]) -> None:
        skeleton = flat(model).copy()
        graph = skeleton.proto.graph
        self._controls, self._names, self._next = controls, Names.of_values(graph), 0
        self.output = self._count(graph, None)
        graph.output.append(self._declared(self.output))
        Index(graph).sort()
        self.model = variant(model, skeleton)

    @classmethod
    def of(cls, model: Artifact) -> Tracer | None:
        controls = controls_of(model)
        return cls(model, controls) if 0 < len(controls) <= _MOST_SITES else None

    def forks(self, counts: Any, label: str) -> Iterator[Fork]:
        for control, (first, second) in zip(self._controls, counts.tolist(), strict=True):
            title = f"{describe_node(control.node)} in {label}"
            fork = Fork(title, control.branches, control.carries, is_linked=False)
            fork.taken = {b for b, n in zip(fork.branches, (first, second), strict=False) if n}
            if first and not fork.branches:
                fork.steps = {int(-(-second // first))}
            yield fork

    def _count(self, graph: GraphProto, own: tuple[int, int] | None, *more: str) -> str:
        """Add to `graph` the sum of `more`, its own counter and those inside it."""
        terms = list(more)
        for node in [node for node in graph.node if _is_control(node)]:
            fork, self._next = self._next, self._next + 1
            terms.append(self._names.fresh("counts"))
            if node.op_type == "If":
                for position, branch in enumerate(subgraphs(node)):
                    branch.output.append(self._declared(self._count(branch, (fork, position))))
                node.output.append(terms[-1])
            else:
                (body,), so_far = subgraphs(node), self._names.fresh("counts")
                carried = len(body.input) - 2
                body.input.append(self._declared(so_far))
                counted = self._count(body, (fork, 1), so_far)
                body.output.insert(1 + carried, self._declared(counted))
                node.input.extend([""] * (2 - len(node.input)) + [self._one(graph, (fork, 0))])
                node.output.insert(carried, terms[-1])
        total = self._names.fresh("counts")
        graph.node.append(helper.make_node("Sum", [self._one(graph, own), *terms], [total]))
        return total

    def _one(self, graph: GraphProto, counter: tuple[int, int] | None) -> str:
        """A constant that is 1 at `counter`. It is a node, since IR 3 has no plain initializers."""
        counts = np.zeros((len(self._controls), 2), np.float32)
        if counter is not None:
            counts[counter] = 1
        name = self._names.fresh("counts")
        value = numpy_helper.from_array(counts)
        graph.node.append(helper.make_node("Constant", [], [name], value=value))
        return name

    def _declared(self, name: str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [len(self._controls), 2])
