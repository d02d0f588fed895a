"""The walk: what is known of the values of one graph, worked out only when asked.

The facts are the types of the model's inputs, and its weights. What the file declares of other
values serves only where inference finds no type or no rank, and a declared size is never a fact.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from onnx import AttributeProto, GraphProto, NodeProto, TypeProto

from onnxlink._errors import Inexact
from onnxlink._stack import lazy
from onnxlink.graph import schemas
from onnxlink.graph.attributes import attribute_named
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.constants import (
    Array,
    Tensor,
    constant_value,
    dense_array,
    is_constant,
    values_of,
    weights_of,
)
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, Versions, versions_of
from onnxlink.graph.index import Index
from onnxlink.graph.walk import GRAPH_TYPES, describe_node, reads, subgraphs
from onnxlink.infer import control, declared, operators
from onnxlink.infer.calls import CallSite
from onnxlink.infer.constraints import TypeConstraints
from onnxlink.infer.context import Context
from onnxlink.infer.known import Known, Shape, declaration_of, is_followed
from onnxlink.infer.node import Misfit, Node
from onnxlink.infer.operators import Outcome
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.infer.surroundings import Surroundings
from onnxlink.storage.skeleton import Skeleton

_NOTHING = Known()


class Facts(Surroundings):
    """The facts of one graph. Tell it of any change to the graph, with `update`."""

    def __init__(
        self,
        graph: GraphProto,
        versions: Versions,
        context: Context,
        outer: Surroundings,
        *,
        inputs: Callable[[], Sequence[Known]] = tuple,
        stands_for: Collection[str] = (),
    ) -> None:
        """`inputs` gives what the graph's inputs get.

        `stands_for` names values of the outer graph that this one computes in a new way.
        """
        self.graph, self.versions, self.context, self.outer = graph, versions, context, outer
        self.index, self.is_main = Index(graph), graph is context.skeleton.proto.graph
        self.loop_depth = outer.loop_depth
        self.misfits: list[tuple[NodeProto, str]] = []  # among the nodes inferred so far
        self.equalities: set[tuple[Size, Size]] = set()  # what those nodes expect of free sizes
        self._inputs, self._stands_for = inputs, stands_for
        self._input_names = {value.name for value in graph.input[:]}
        self._known: dict[str, Known] = {}
        self._constants: dict[str, Array | None] = {}
        self._inner: dict[str, list[Facts]] = {}  # by the first output of their node
        self._own_symbols: set[Symbol] = set()

    @classmethod
    def of_model(
        cls, model: Skeleton | Context, inputs: Mapping[str, TypeProto] | None = None
    ) -> Facts:
        """The facts of the main graph. `inputs` replace the declared types of some inputs."""
        context = model if isinstance(model, Context) else Context(model)
        proto = context.skeleton.proto
        given = partial(declared.model_inputs, proto, inputs or {})
        return cls(proto.graph, versions_of(proto), context, Surroundings(), inputs=given)

    # Questions

    def known(self, name: str) -> Known:
        if name not in self._known:
            if name in self._producers and name not in self._stands_for:
                self._infer_up_to(name)
            else:
                self._known[name] = self._source(name)
        return self._known[name]

    def shape_of(self, name: str) -> Shape | None:
        return self.known(name).shape

    def element_type(self, name: str) -> int:
        """Zero for all but a tensor. A type may also be traced back from what reads the value."""
        if (element := self._forward_element_type(name)) is not None:
            return element
        return self._constraints.element_type(name)

    def type_of(self, name: str) -> TypeProto | None:
        """The type to declare for a value. It is shared, and must not be changed."""
        known = self.known(name)
        if not known.has_type:
            is_input = self.is_main and name in self._given
            known = known._replace(element=0 if is_input else self.element_type(name))
        return declaration_of(known) if known.has_type else None

    def constant(self, name: str) -> Array | None:
        """The value, if it is stored in any size, or is small and the same in every run."""
        if not self.defines(name):
            return self.outer.constant(name)
        if name not in self._constants:
            node = self._producers.get(name)
            if node is not None and callee_id(node) == ("", "Identity", "") and node.input:
                # That is how exporters write a second use of a weight.
                tensor = self._tensor(node.input[0])
            else:
                tensor = self._tensor(name)
            self._constants[name] = self.array_of(tensor) if tensor else self.known(name).array()
        return self._constants[name]

    def tensor(self, name: str) -> Tensor | None:
        """The weight or Constant of this name, here or in a graph around."""
        if self.defines(name):
            return self._tensor(name)
        return self.outer.tensor(name) if isinstance(self.outer, Facts) else None

    def producer(self, name: str) -> NodeProto | None:
        """The node of this graph that makes a value, after all updates."""
        return self._producers.get(name)

    def attribute(self, name: str) -> AttributeProto | None:
        return self.outer.attribute(name)

    def resolved(self, attribute: AttributeProto) -> AttributeProto | None:
        return self.attribute(attribute.ref_attr_name) if attribute.ref_attr_name else attribute

    def array_of(self, tensor: Tensor) -> Array | None:
        return dense_array(tensor, self.context.skeleton.array_of)

    def defines(self, name: str) -> bool:
        return (
            name in self._producers
            or name in self._stored
            or name in self._input_names
            or name in self.context.weights
        )

    def is_given(self, name: str) -> bool:
        return bool(name) and (self.defines(name) or self.outer.is_given(name))

    def is_read(self, name: str) -> bool:
        if name in self._stands_for and isinstance(self.outer, Facts):
            return self.outer.is_read(name)
        return self.index.is_read(name)

    def infer_all(self) -> None:
        """Complete `misfits` and `equalities`."""
        for name, node in self._producers.items():
            if name not in self._known:
                self._infer(node)

    @lazy
    def types_in_use(self) -> set[str] | None:
        """The types of the graph's values as schemas spell them, if all are known."""
        self.infer_all()
        names = [*self._producers, *self._stored, *self._given]
        found = {(known.element, known.container) for known in map(self.known, names)}
        if not all(element for element, _ in found):
            return None
        return {schemas.type_string(declaration_of(Known(e, container=c))) for e, c in found}

    # Subgraphs and calls

    def inner(self, node: NodeProto) -> list[Facts]:
        """The facts of each of the node's subgraphs."""

        def inputs() -> list[Known]:
            view = self.view(node)
            return [] if view is None else control.body_inputs(view, self)

        name, graphs = next(filter(None, node.output[:]), ""), subgraphs(node)
        # In a damaged model, another node may have the same output.
        if not name or [facts.graph for facts in self._inner.get(name, ())] != graphs:
            self._inner[name] = [self._inside(graph, inputs) for graph in graphs]
        return self._inner.get(name, [])

    def with_subgraphs(self) -> Iterator[Facts]:
        """These facts, and then those of every graph inside."""
        yield self
        for node in self.index.nodes:
            for inner in self.inner(node) if node.attribute else ():
                yield from inner.with_subgraphs()

    def attempt(self, body: GraphProto, inputs: Sequence[Known]) -> Facts:
        """The facts of a loop's body, if its inputs were these."""
        self.context.count_visit(body)
        return self._inside(body, lambda: inputs)

    def results(self) -> list[Known]:
        return [self.exported(value.name) for value in self.graph.output[:]]

    def exported(self, name: str) -> Known:
        """What holds for a value outside, where this graph's own symbols mean nothing."""
        known = self.known(name)
        if not self._own_symbols:
            return known
        return known.with_symbols(lambda s: UNKNOWN if s in self._own_symbols else s)

    def of_body(self, call: NodeProto, site: CallSite) -> Facts:
        function = self.context.functions[callee_id(call)]
        self.context.count_visit(function)
        body, versions = self.context.body_of(function), self.context.versions_in(function)
        return Facts(body, versions, self.context, site)

    def view(self, node: NodeProto) -> Node | None:
        """The node with its references filled in. None if one has no value, or is a graph."""
        if any(attribute.ref_attr_name for attribute in node.attribute[:]):
            try:
                values = [(each, self.resolved(each)) for each in node.attribute[:]]
            except Inexact:
                return None
            if any(v and v.type in GRAPH_TYPES and each.ref_attr_name for each, v in values):
                return None
            node = copy_of(node)
            del node.attribute[:]
            node.attribute.extend(
                attribute_named(each.name, value) for each, value in values if value
            )
        return Node(node, self.versions.get(node.domain, 0), self._known_inputs(node))

    # Changes

    def update(self, new: GraphProto) -> None:
        """Take in nodes, weights and declarations. They win over earlier ones of their names."""
        self._stored.update(weights := weights_of(new))
        self._declared.add(new)
        for name in weights:
            self._producers.pop(name, None)
        nodes = new.node[:]
        self._producers.update((name, node) for node in nodes for name in node.output[:] if name)
        stale = [*weights, *(name for node in nodes for name in node.output[:])]
        while stale:
            self._constants.pop(name := stale.pop(), None)
            self._inner.pop(name, None)
            if self._known.pop(name, None) is not None:
                for position in self.index.readers.get(name, ()):
                    stale += self.index.nodes[position].output[:]

    # The walk

    def _infer_up_to(self, name: str) -> None:
        """Depth first and without recursion, since a chain of nodes may be very long."""
        known, producers = self._known, self._producers
        pending, opened = [name], set()
        while pending:
            if (name := pending[-1]) in known:
                pending.pop()
            elif name in opened:
                self._infer(producers[pending.pop()])
            else:
                opened.add(name)
                for earlier in reads(producers[name]):
                    if earlier in known or earlier not in producers or earlier in self._stands_for:
                        continue
                    if earlier in opened:  # a cycle
                        known[earlier] = _NOTHING
                    pending.append(earlier)

    def _infer(self, node: NodeProto) -> None:
        outcome = self.outcome(node)
        if outcome.misfit:
            self.misfits.append((node, outcome.misfit))
        if outcome.equalities:
            self.equalities.update(outcome.equalities)
        outputs = outcome.outputs
        for position, name in enumerate(node.output[:]):
            if not name:  # an omitted input has that name too
                continue
            known = outputs[position] if position < len(outputs) else _NOTHING
            if known.shape is None or not known.element:
                is_opaque = not known.has_type or any(
                    each.shape is None for each in self._known_inputs(node) if each
                )
                known = self._declared.complete(name, known, with_sizes=is_opaque)
            self._known[name] = self._with_symbols(known)

    def outcome(self, node: NodeProto) -> Outcome:
        """What one node gives and expects. A node of a new kind is inferred, and remembered."""
        if self.context.functions and callee_id(node) in self.context.functions:
            return self._after_call(node)
        attributes, domain, op_type = node.attribute[:], node.domain, node.op_type
        if attributes and any(
            each.ref_attr_name or each.type in GRAPH_TYPES for each in attributes
        ):
            if (view := self.view(node)) is None:
                return Outcome(())
            if self.inner(node):
                try:
                    return Outcome(control.outputs(view, self) or ())
                except Misfit as reason:
                    return Outcome((), str(reason))
            node, attributes = view.proto, view.proto.attribute[:]
        inputs, version = self._known_inputs(node), self.versions.get(domain, 0)
        written = [attribute.SerializeToString() for attribute in attributes]
        key = domain, op_type, version, inputs, *map(bool, node.output[:]), *written
        if (outcome := self.context.outcomes.get(key)) is None:
            if is_constant(node):
                tensor = constant_value(node, self.resolved)
                outcome = Outcome(() if tensor is None else [self._of_tensor(tensor)])
            elif (schema := schemas.definition_at(domain, op_type, version)) is None:
                outcome = Outcome(())
            else:
                outcome = operators.infer(Node(node, version, inputs), schema)
            self.context.outcomes[key] = outcome
        return outcome

    def _after_call(self, call: NodeProto) -> Outcome:
        id_ = callee_id(call)
        site = CallSite.of(call, self.context.functions[id_], self)

        def infer_body() -> Outcome:
            body = self.of_body(call, site)
            results = body.results()
            for node, reason in body.misfits[:1]:
                return Outcome(
                    results, f"at {describe_node(node)} in {display_name(id_)!r}, {reason}"
                )
            return Outcome(results)

        outcome = self.context.call_outcomes.get(id_, site, infer_body)
        return Outcome(site.returned(outcome.outputs), outcome.misfit)

    def _known_inputs(self, node: NodeProto) -> tuple[Known | None, ...]:
        names = node.input[:]
        found = tuple(map(self._known.get, names))
        if None not in found and _NOTHING not in found:  # usual, and much quicker
            return found
        return tuple(self.known(name) if self.is_given(name) else None for name in names)

    def _source(self, name: str) -> Known:
        """What is known of a value that no node here makes."""
        if name not in self._stands_for and (tensor := self._tensor(name)) is not None:
            return self._of_tensor(tensor)
        if name in self._input_names:
            return self._given[name]
        return self.outer.known(name)

    def _tensor(self, name: str) -> Tensor | None:
        if name in self._producers:
            return constant_value(self._producers[name], self.resolved)
        return self._stored.get(name) or self.context.weights.get(name)

    def _of_tensor(self, tensor: Tensor) -> Known:
        element, shape = values_of(tensor).data_type, tuple(tensor.dims[:])
        array = self.array_of(tensor) if is_followed(element, shape) else None
        return Known(element, shape) if array is None else Known.of_array(element, array)

    def _with_symbols(self, known: Known) -> Known:
        """Give each unknown size a symbol, so that it is known again when it comes back."""
        if not known.shape or UNKNOWN not in known.shape or known.container:
            return known
        new = {axis: Symbol() for axis, size in enumerate(known.shape) if size is UNKNOWN}
        self._own_symbols.update(new.values())
        return known._replace(shape=tuple(new.get(*pair) for pair in enumerate(known.shape)))

    def _inside(self, graph: GraphProto, inputs: Callable[[], Sequence[Known]]) -> Facts:
        inner = Facts(graph, self.versions, self.context, self, inputs=inputs)
        inner.loop_depth += bool(graph.input)
        return inner

    def _forward_element_type(self, name: str) -> int | None:
        known = self.known(name)
        if known.has_type:
            return 0 if known.container else known.element
        is_own = self.defines(name) and name not in self._stands_for
        return None if is_own else self.outer.element_type(name) or None

    @lazy
    def _producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.graph.node[:] for name in node.output[:] if name}

    @lazy
    def _stored(self) -> dict[str, Tensor]:
        """The weights. An initializer that is also an input is only a default, from IR 4 on."""
        found = weights_of(self.graph)
        if self.context.skeleton.proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
            return found
        return {name: tensor for name, tensor in found.items() if name not in self._input_names}

    @lazy
    def _given(self) -> dict[str, Known]:
        names = [value.name for value in self.graph.input[:]]
        given = dict(zip(names, self._inputs() if names else (), strict=False))
        completed = (
            self._declared.complete(n, given.get(n, _NOTHING), with_sizes=False) for n in names
        )
        return dict(zip(names, map(self._with_symbols, completed), strict=True))

    @lazy
    def _declared(self) -> declared.Declarations:
        return declared.Declarations(self.graph, self._own_symbols)

    @lazy
    def _constraints(self) -> TypeConstraints:
        return TypeConstraints(self.graph, self.versions, self._forward_element_type)
