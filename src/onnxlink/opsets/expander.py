"""Replacing a node by its schema's body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx import GraphProto, NodeProto
from onnx.defs import OpSchema

from onnxlink.graph.binding import Body, copy_node, localize
from onnxlink.graph.imports import versions_of
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.prune import keep_only, needed_names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import free_names, subgraphs
from onnxlink.opsets import bodies
from onnxlink.opsets.call_site import CallSite, Variants
from onnxlink.opsets.place import Place
from onnxlink.opsets.refusal import ConversionError, Inexact
from onnxlink.opsets.scope import Scope

# No schema body has a name that starts so, which keeps the caller's names apart from the body's.
# Some schemas parse the names that they are given, so these must be identifiers.
_CALLERS = "caller__"


class Expander:
    """Builds each body once for its attributes and types, and places it for each node."""

    def __init__(self, rewrite_graph: Callable[[GraphProto, Place], None]) -> None:
        self._rewrite_graph = rewrite_graph
        self._bodies: Variants[Body] = Variants()

    def expand(self, node: NodeProto, schema: OpSchema, place: Place) -> list[NodeProto]:
        scope = place.scope
        call = bodies.with_all_attributes(node, schema, scope)
        captured = [*dict.fromkeys(n for graph in subgraphs(call) for n in free_names(graph))]
        arguments = {f"{_CALLERS}{i}": name for i, name in enumerate(call.input[:] + captured)}
        formals = list(arguments)
        site = CallSite(call, arguments, (), scope)
        # From here on the call has only its shape, so that equal calls compare equal.
        call.input[:] = [f if arguments[f] else "" for f in formals[: len(call.input)]]
        call.output[:] = [name and f"{_CALLERS}out{i}" for i, name in enumerate(call.output[:])]
        names = Names(formals)
        free = dict(zip(captured, formals[len(call.input) :], strict=True))
        for graph in subgraphs(call):
            localize(graph, free, lambda _: names.fresh(f"{_CALLERS}local"))

        key = call.SerializeToString(), scope.versions[node.domain], tuple(place.targets.items())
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
        plain_call = copy_node(call)
        if subgraphs(call):  # the schema has already written them into the body
            del plain_call.attribute[:]
            plain_call.attribute.extend(a for a in call.attribute if not a.HasField("g"))
        graph = Body.bind(function, plain_call).graph
        inputs = call.input[:] + [""] * len(function.input)
        outputs = [name for name in call.output if name]
        given = zip(function.output, call.output, strict=False)
        ends = dict(zip(function.input, inputs, strict=False)) | {k: v for k, v in given if v}
        rename(graph, ends)
        for name in outputs:
            graph.output.add(name=name)
        keep_only(graph, needed_names(graph, outputs))

        versions = place.scope.versions | versions_of(function)
        if subgraphs(
            call
        ):  # those are written for the caller's opset, and the loop around them for any
            versions[""] = max(versions[""], place.scope.versions.get("", 0))
        place.targets.setdefault("", versions.get("", 0))
        scope = Scope(graph, versions, place.scope.context, site)
        if fault := scope.type_fault():
            raise Inexact(f"the body that onnx has for it does not fit its types ({fault})")
        inner = Place.root(scope, place.targets, schema.name)
        try:
            self._rewrite_graph(graph, inner)
        except ConversionError as error:
            raise Inexact(
                f"its body cannot be converted either ({str(error).rstrip('.')})"
            ) from None
        del graph.output[:]
        body = Body(graph, formals, outputs, [])
        body.name_nodes()
        return body
