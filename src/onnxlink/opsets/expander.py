"""Replacing a node by its schema's body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx import FunctionProto, GraphProto, NodeProto
from onnx.defs import OpSchema

from onnxlink._errors import Inexact
from onnxlink.analysis.call_site import CallSite, Variants
from onnxlink.analysis.facts import Facts
from onnxlink.graph.binding import Body, localize
from onnxlink.graph.imports import versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import free_names, subgraphs
from onnxlink.opsets import bodies
from onnxlink.opsets.place import Place
from onnxlink.opsets.refusal import ConversionError
from onnxlink.opsets.rewrite import require

# No schema body has a name that starts so, which keeps the caller's names apart from the body's.
# Some schemas parse the names that they are given, so these must be identifiers.
_CALLERS = "caller__"


class Expander:
    """Builds each body once for its attributes and types, and places it for each node."""

    def __init__(self, rewrite_graph: Callable[[GraphProto, Place], None]) -> None:
        self._rewrite_graph = rewrite_graph
        self._bodies: Variants[Body] = Variants()

    def expand(self, node: NodeProto, schema: OpSchema, place: Place) -> list[NodeProto]:
        facts = place.facts
        call = bodies.with_all_attributes(node, schema, facts)
        captured = [*dict.fromkeys(n for graph in subgraphs(call) for n in free_names(graph))]
        arguments = {f"{_CALLERS}{i}": name for i, name in enumerate(call.input[:] + captured)}
        formals = list(arguments)
        site = CallSite(call, arguments, (), facts)
        # From here on the call has only its shape, so that equal calls compare equal.
        call.input[:] = [f if arguments[f] else "" for f in formals[: len(call.input)]]
        call.output[:] = [name and f"{_CALLERS}out{i}" for i, name in enumerate(call.output[:])]
        names = Names(formals)
        free = dict(zip(captured, formals[len(call.input) :], strict=True))
        for graph in subgraphs(call):
            localize(graph, free, lambda _: names.fresh(f"{_CALLERS}local"))

        key = call.SerializeToString(), facts.versions[node.domain], tuple(place.targets.items())
        body = self._bodies.get(key, site, partial(self._build, call, schema, formals, site, place))
        label = place.labels().claim(node.name or node.op_type)
        placed = body.place(label, [*arguments.values(), *filter(None, node.output)])
        pass_on_annotations(node, placed.node)
        return placed.node[:]

    def _build(
        self, call: NodeProto, schema: OpSchema, formals: list[str], site: CallSite, place: Place
    ) -> Body:
        typed = bodies.is_typed(schema)
        input_types = [site.shaped_type_of(name) if name and typed else None for name in call.input]
        function = bodies.schema_body(call, schema, input_types, place.targets[schema.domain])
        graph = _bound(function, call)
        outputs = [value.name for value in graph.output]
        versions = place.facts.versions | versions_of(function)
        if subgraphs(call):
            # The body now holds nodes of the caller's, and its own few are the same later on.
            own = place.facts.versions.get("", versions[""])
            require(own >= versions[""], f"its body needs opset {versions['']} around its graph")
            versions[""] = own
        if place.targets.setdefault("", versions[""]) < versions[""]:
            Index(graph).remove_dead()  # a dead node might not convert
        facts = Facts(graph, versions, place.facts.context, site)
        if fault := facts.type_fault():
            raise Inexact(f"the body that onnx has for it does not fit its types ({fault})")
        inner = Place.root(facts, place.targets, schema.name)
        try:
            self._rewrite_graph(graph, inner)
        except ConversionError as error:
            reason = error.reason.rstrip(".")
            raise Inexact(f"its body cannot be converted either ({reason})") from None
        del graph.output[:]
        body = Body(graph, formals, outputs, [])
        body.name_nodes()
        return body


def _bound(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The body with the call's attributes, inputs and outputs."""
    values = [a for a in call.attribute if not a.HasField("g")]  # the schema has put the graphs in
    graph = Body.bind(function, NodeProto(attribute=values)).graph
    inputs = zip(function.input, call.input[:] + [""] * len(function.input), strict=False)
    outputs = zip(function.output, call.output, strict=False)
    rename(graph, dict(inputs) | {formal: name for formal, name in outputs if name})
    for name in filter(None, call.output):
        graph.output.add(name=name)
    return graph
