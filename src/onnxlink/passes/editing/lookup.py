"""Finding the values that an edit names."""

from __future__ import annotations

from onnx import ModelProto, NodeProto

from onnxlink._errors import LinkError, listing, suggestion
from onnxlink._patterns import captures
from onnxlink.graph.calls import display_name, function_id
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.graph.walk import (
    all_graphs,
    defined_names,
    describe_node,
    initializer_names,
    subgraphs,
)


class ValueNames:
    """The values of a main graph."""

    def __init__(self, model: ModelProto) -> None:
        self._model, self._graph = model, model.graph
        self._names = dict.fromkeys(defined_names(model.graph))

    def matching(self, pattern: str) -> dict[tuple[str, ...], str]:
        """The names that match, by what each `*` stood for."""
        try:
            return captures(pattern, self._names, "value")
        except LinkError:
            raise LinkError(self._elsewhere(pattern) or self._unknown(pattern)) from None

    def _unknown(self, pattern: str) -> str:
        weights = set(initializer_names(self._graph))
        advice = suggestion(pattern, [name for name in self._names if name not in weights])
        if not advice.endswith("?") and (closer := suggestion(pattern, weights)).endswith("?"):
            advice = closer
        listed = "`onnxlink inspect MODEL --values '*'` lists the values."
        return f"No value matches {pattern!r}. {advice} {listed}"

    def _elsewhere(self, name: str) -> str | None:
        """What the name is, if the model has it but not for a value of the main graph."""
        for node in self._graph.node:
            if name and node.name == name:
                return f"{name!r} is a node. Name a value that it makes: {listing(node.output)}."
            graphs = [graph for outer in subgraphs(node) for graph in all_graphs(outer)]
            if any(name in defined_names(graph) for graph in graphs):
                return f"{name!r} is inside a subgraph of {describe_node(node)}. {self._lift(node)}"
        for function in self._model.functions:
            if name and any(name in node.output for node in function.node):
                inside = display_name(function_id(function))
                return f"{name!r} is inside the function {inside!r}. Run `onnxlink inline` first."
        return None

    def _lift(self, node: NodeProto) -> str:
        if node.op_type != "If":
            return "Only the values of the main graph can be edited."
        needed = Index(self._graph).needed(node.input)
        deciding = [name for name in feedable_inputs(self._model) if name in needed]
        flags = "".join(f" --bind {name}=VALUE" for name in deciding) or " --bind"
        return f"First lift the branch out, by binding the condition: `onnxlink edit{flags}`."
