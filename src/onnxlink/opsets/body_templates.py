"""Replacing a node by its body."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper
from onnx.defs import OpSchema

from onnxlink._errors import Inexact
from onnxlink.check.inference import node_faults
from onnxlink.graph.binding import Body, localize, name_nodes
from onnxlink.graph.constants import Array
from onnxlink.graph.imports import versions_of
from onnxlink.graph.index import Index, spliced
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import free_names, subgraphs
from onnxlink.infer.calls import CallSite, Variants
from onnxlink.infer.facts import Facts
from onnxlink.opsets.bodies.common import BODY_OPSET
from onnxlink.opsets.bodies.from_onnx import is_typed, schema_body, with_all_attributes
from onnxlink.opsets.bodies.own import own_body
from onnxlink.rewrite.builder import Rewrite, Rule, apply, require
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.refusal import ConversionError

# No schema body has a name that starts so, which keeps the caller's names apart from the body's.
# Some schemas parse the names that they are given, so these must be identifiers.
_CALLERS = "caller__"
_FIRST_OPSET_WITH_BFLOAT16 = 13


@dataclass
class _ReadyBody:
    body: Body
    # Further inputs of the body. As initializers they serve all its calls, and cost no nodes.
    constants: dict[str, Array] = field(default_factory=dict)


class Expander:
    """Builds each body once for its attributes and types, and places it for each node."""

    def __init__(
        self,
        convert_graph: Callable[[GraphProto, Place], None],
        convert_rewrite: Callable[[Rewrite], list[NodeProto]],
    ) -> None:
        self._convert_graph, self._convert_rewrite = convert_graph, convert_rewrite
        self._templates: Variants[_ReadyBody] = Variants()
        self.has_added_constants = False

    def expand(self, node: NodeProto, schema: OpSchema, place: Place) -> list[NodeProto]:
        """The nodes of a body at the targets: our own if there is one, and else onnx's."""
        facts = place.facts
        narrow = [
            at
            for at, name in enumerate(node.input[:])
            if name and facts.element_type(name) == TensorProto.BFLOAT16
        ]
        if narrow and node.op_type != "CastLike" and not subgraphs(node):
            return self._expand_in_float(node, schema, narrow, place)
        write = own_body(node, facts)
        call = with_all_attributes(node, schema, facts)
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

        def build() -> _ReadyBody:
            if write is None:
                return _ReadyBody(self._schema_body(call, schema, formals, site, place))
            guarded = partial(apply, write, blamed=node, place=place)
            return self._own_body(guarded, call, formals, site, place)

        versions = facts.versions[node.domain], *place.targets.items()
        try:
            template = self._templates.get((call.SerializeToString(), versions, write), site, build)
        except Inexact as error:
            reason = str(error)
            for formal, name in arguments.items():
                reason = reason.replace(repr(formal), repr(name))
            raise Inexact(reason) from None
        if write is not None:
            place.released.update(filter(None, node.input))
        return self._placed(template, node, [*arguments.values()], place)

    def _expand_in_float(
        self, node: NodeProto, schema: OpSchema, narrow: list[int], place: Place
    ) -> list[NodeProto]:
        """onnxruntime has hardly a kernel for bfloat16, and each step would round to 8 bits."""
        require(
            place.targets.get("", 0) >= _FIRST_OPSET_WITH_BFLOAT16, "there is no bfloat16 there"
        )
        rewrite = Rewrite(node, place)
        for at in narrow:
            rewrite.set_input(at, rewrite.before("Cast", node.input[at], to=TensorProto.FLOAT))
        widened = {schema.inputs[min(at, len(schema.inputs) - 1)].type_str for at in narrow}
        for at, (name, parameter) in enumerate(zip(node.output, schema.outputs, strict=False)):
            if name and parameter.type_str in widened:
                rewrite.after("Cast", output=at, to=TensorProto.BFLOAT16)
        nodes, position = rewrite.nodes(), len(narrow)
        graph, around = GraphProto(node=nodes), place.facts
        facts = Facts(graph, around.versions, around.context, around, stands_for=node.output[:])
        body = self.expand(nodes[position], schema, replace(place, facts=facts))
        return spliced(nodes, {position: body})

    def _placed(
        self, template: _ReadyBody, node: NodeProto, inputs: list[str], place: Place
    ) -> list[NodeProto]:
        label = place.labels().claim(node.name or node.op_type)
        constants = [
            place.shared_constant(value, partial("{}/{}".format, label, name))
            for name, value in template.constants.items()
        ]
        self.has_added_constants |= bool(constants)
        nodes = template.body.place(label, [*inputs, *constants, *filter(None, node.output)]).node
        pass_on_annotations(node, nodes)
        return nodes[:]

    def _own_body(
        self, write: Rule, call: NodeProto, formals: list[str], site: CallSite, place: Place
    ) -> _ReadyBody:
        outputs = [*filter(None, call.output)]
        alone = GraphProto(node=[call], output=[ValueInfoProto(name=name) for name in outputs])
        facts = Facts(alone, place.facts.versions, place.facts.context, site)
        inner = Place.root(facts, place.targets, call.op_type)
        rewrite = Rewrite(call, inner, has_folder=False)
        rewrite.version = BODY_OPSET
        write(rewrite)
        try:
            graph = GraphProto(node=self._convert_rewrite(rewrite))
        except Inexact as reason:
            raise Inexact(f"its body cannot be converted either ({reason})") from None
        read = set(free_names(graph))
        stored = [tensor for tensor in inner.gained.initializer if tensor.name in read]
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}
        return _ReadyBody(Body(graph, [*formals, *constants], outputs, []), constants)

    def _schema_body(
        self, call: NodeProto, schema: OpSchema, formals: list[str], site: CallSite, place: Place
    ) -> Body:
        typed = is_typed(schema)
        around = Facts(GraphProto(), {}, place.facts.context, site)
        input_types = [around.type_of(name) if name and typed else None for name in call.input]
        function = schema_body(call, schema, input_types, place.targets[schema.domain])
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
        for _, fault, *_ in node_faults(facts):
            raise Inexact(f"the body that onnx has for it does not fit its types ({fault})")
        inner = Place.root(facts, place.targets, schema.name)
        try:
            self._convert_graph(graph, inner)
        except ConversionError as error:
            reason = error.reason.rstrip(".")
            raise Inexact(f"its body cannot be converted either ({reason})") from None
        del graph.output[:]
        name_nodes(graph)
        return Body(graph, formals, outputs, [])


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
