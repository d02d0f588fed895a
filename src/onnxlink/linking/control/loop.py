"""One part as the body of a Loop."""

from __future__ import annotations

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto

from onnxlink._report import Report, Wire
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, move_initializers, remove_initializers
from onnxlink.graph.imports import Versions
from onnxlink.graph.index import Index, prepend
from onnxlink.graph.walk import by_name
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.control import subgraphs
from onnxlink.linking.control.carries import guard_carried, steady_symbols
from onnxlink.linking.control.loop_plan import LoopPlan
from onnxlink.linking.control.own_nodes import OwnNodes, scalar
from onnxlink.linking.interface import Interface
from onnxlink.linking.naming import Naming
from onnxlink.linking.parts import WiredPart
from onnxlink.linking.pruning import prune_part
from onnxlink.storage.skeleton import Skeleton


def link_loop(part: WiredPart, plan: LoopPlan, pinned: Versions, report: Report) -> Skeleton:
    kept = {*plan.carried.values(), *plan.collected.values(), *filter(None, [plan.until])}
    prune_part(part, Index(part.graph), kept, report)
    oldest = subgraphs.opset_for_control_flow(part.graph.output)
    assembly = Assembly([part], report, pinned=pinned, at_least=oldest)
    _Loop(part, plan, assembly.graph, report).build()
    outputs = by_name(assembly.graph.output)
    for target, source in plan.carried.items():
        type_ = types.describe(outputs[source].type)
        report.wires.append(Wire(source, f"{target} of the next step", type_))
    return assembly.skeleton


class _Loop:
    def __init__(self, part: WiredPart, plan: LoopPlan, main: GraphProto, report: Report) -> None:
        self._part, self._plan, self._main, self._body = part, plan, main, part.graph
        self._report = report
        self._inputs, self._outputs = by_name(part.graph.input), by_name(part.graph.output)

    def build(self) -> None:
        plan, main, body = self._plan, self._main, self._body
        main.name, body.name = f"loop_{self._part.name}", self._part.name
        self._declare()
        taken = [value.name for value in (*main.input, *main.output)]
        naming = Naming([*taken, *plan.empty])
        # The default of a carried input is its first value, under the name that it has outside.
        move_initializers(body, main, plan.carried)
        constants = {name: name for name in self._part.feeds if name not in plan.carried}
        naming.apply(self._part, constants)
        self._inputs = {name: copy_of(value) for name, value in self._inputs.items()}
        subgraphs.move_inputs_out(body, main)
        self._fill_body(naming)
        self._add_loop(OwnNodes(main, naming, "loop"))

    def _fill_body(self, naming: Naming) -> None:
        plan, body = self._plan, self._body
        nodes = OwnNodes(body, naming, "loop")
        number = self._step_number(naming)
        going = scalar(nodes.fresh("condition"), TensorProto.BOOL)
        body.input.extend([number, going, *(self._inputs[name] for name in plan.carried)])
        go_on = going if plan.until is None else _is_not_done(self._outputs[plan.until], nodes)
        sources = [*plan.carried.values(), *plan.collected.values()]
        subgraphs.set_outputs(body, [go_on, *(self._outputs[name] for name in sources)], naming)

    def _add_loop(self, nodes: OwnNodes) -> None:
        plan = self._plan
        for name, sizes in plan.empty.items():
            nodes.empty(name, self._inputs[name].type.tensor_type.elem_type, sizes)
        # One output may be carried to two inputs, and only the first copy is a result.
        last_values: dict[str, None] = {}
        for name in plan.carried.values():
            last_values[nodes.fresh(name) if name in last_values else name] = None
        count = plan.count if isinstance(plan.count, str) else ""
        if isinstance(plan.count, int):
            count = nodes.constant("count", TensorProto.INT64, [], [plan.count])
        inputs = [count, nodes.constant("true", TensorProto.BOOL, [], [True]), *plan.carried]
        nodes.make([*last_values, *plan.collected], "Loop", *inputs, body=self._body)

    def _declare(self) -> None:
        """Declare the result's inputs and outputs, and guard the sizes that may change."""
        plan, part = self._plan, self._part
        provided = {*plan.empty, *filter(None, [plan.index])}
        remove_initializers(part.graph, provided)
        part.feeds = {name: feed for name, feed in part.feeds.items() if name not in provided}
        interface = Interface([part], self._main, self._report, "loop")
        if isinstance(plan.count, str):
            self._main.input.append(scalar(plan.count, TensorProto.INT64))
        firsts = {name: copy_of(value.type) for name, value in self._inputs.items()}
        guard_carried(part, plan.carried, self._report)
        steady = steady_symbols(part.graph, plan.carried)

        def declare(name: str, source: str, type_: TypeProto) -> ValueInfoProto:
            lasting = types.without_symbols(type_, keep=steady.__contains__)
            return interface.declare_output(name, lasting, [(part.name, self._outputs[source])])

        first_targets = {source: target for target, source in reversed(plan.carried.items())}
        for source in dict.fromkeys(plan.carried.values()):
            # With no steps, the last value is the first.
            first = firsts[first_targets[source]]
            declare(source, source, types.covering(first, self._outputs[source].type))
        for name, source in plan.collected.items():
            stacked = declare(name, source, self._outputs[source].type).type
            if types.shape_of(stacked) is not None:
                stacked.tensor_type.shape.dim.insert(0, types.Dimension())
        # In the body, a size that changes is not the one that the first value has outside.
        interface.dimensions.detach(part, keep=steady.__contains__)

    def _step_number(self, naming: Naming) -> ValueInfoProto:
        """The body's first input. The step may want it in another shape."""
        first = GraphProto()
        nodes = OwnNodes(first, naming, "loop")
        number = scalar(nodes.fresh("index"), TensorProto.INT64)
        if self._plan.index is not None:
            wanted = self._inputs[self._plan.index]
            if rank := len(types.shape_of(wanted.type) or ()):
                nodes.make([wanted.name], "Reshape", number.name, nodes.integers(*[1] * rank))
                prepend(self._body, first)
            else:
                number.name = wanted.name
        return number


def _is_not_done(done: ValueInfoProto, nodes: OwnNodes) -> ValueInfoProto:
    """True if any element of `done` is still false."""
    going = nodes.add("Not", done.name)
    if types.shape_of(done.type) != ():
        count = nodes.add("ReduceSum", nodes.add("Cast", going, to=TensorProto.FLOAT), keepdims=0)
        going = nodes.add("Cast", count, to=TensorProto.BOOL)
    return scalar(going, TensorProto.BOOL)
