"""One part as the body of a Loop."""

from __future__ import annotations

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink._report import Report, Wire
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, move_initializers, remove_initializers
from onnxlink.graph.imports import Versions
from onnxlink.graph.walk import by_name
from onnxlink.linking import bodies
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.carries import free_changing_sizes, steady_symbols
from onnxlink.linking.interface import Interface
from onnxlink.linking.loop_plan import LoopPlan
from onnxlink.linking.naming import Naming
from onnxlink.linking.pruning import prune_part
from onnxlink.linking.wires import WiredPart
from onnxlink.storage.skeleton import Skeleton


def link_loop(part: WiredPart, plan: LoopPlan, pinned: Versions, report: Report) -> Skeleton:
    kept = {*plan.carried.values(), *plan.collected.values(), *filter(None, [plan.until])}
    prune_part(part, kept, report)
    oldest = bodies.opset_for_control_flow(part.graph.output)
    assembly = Assembly([part], report, pinned=pinned, at_least=oldest)
    assembly.require_default_domain(oldest)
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
        self._naming = naming = Naming([value.name for value in (*main.input, *main.output)])
        # The default of a carried input is its first value, under the name that it has outside.
        move_initializers(body, main, plan.carried)
        remove_initializers(body, {plan.index or ""})
        naming.apply(
            self._part, {name: name for name in self._part.feeds if name not in plan.carried}
        )
        self._inputs = {name: copy_of(value) for name, value in self._inputs.items()}
        bodies.move_inputs_out(body, main)

        number = self._step_number()
        going = naming.values.fresh("loop/condition")
        body.input.extend([number, _flag(going), *(self._inputs[name] for name in plan.carried)])
        sources = [*plan.carried.values(), *plan.collected.values()]
        results = [_flag(self._go_on(going)), *(self._outputs[name] for name in sources)]
        bodies.set_outputs(body, results, naming)

        # One output may be carried to two inputs, and only the first copy is a result.
        last_values: dict[str, None] = {}
        for name in plan.carried.values():
            last_values[naming.values.fresh(f"loop/{name}") if name in last_values else name] = None
        count = plan.count if isinstance(plan.count, str) else ""
        if isinstance(plan.count, int):
            count = self._scalar("loop/count", TensorProto.INT64, plan.count)
        inputs = [count, self._scalar("loop/true", TensorProto.BOOL, True), *plan.carried]
        outputs = [*last_values, *plan.collected]
        main.node.append(
            helper.make_node("Loop", inputs, outputs, naming.nodes.fresh(main.name), body=body)
        )

    def _declare(self) -> None:
        """Declare the result's inputs and outputs, and free the sizes that change in the body."""
        plan, part = self._plan, self._part
        part.feeds.pop(plan.index or "", None)
        interface = Interface([part], self._main, self._report, "loop")
        if isinstance(plan.count, str):
            self._main.input.append(
                helper.make_tensor_value_info(plan.count, TensorProto.INT64, [])
            )
        free_changing_sizes(part, plan.carried, self._report)
        steady = steady_symbols(part.graph, plan.carried)

        def declare(name: str, source: str, type_: TypeProto) -> ValueInfoProto:
            lasting = types.without_symbols(type_, keep=steady.__contains__)
            return interface.declare_output(name, lasting, [(part.name, self._outputs[source])])

        first_targets = {source: target for target, source in reversed(plan.carried.items())}
        for source in dict.fromkeys(plan.carried.values()):
            # With no steps, the last value is the first.
            first = self._inputs[first_targets[source]].type
            declare(source, source, types.covering(first, self._outputs[source].type))
        for name, source in plan.collected.items():
            stacked = declare(name, source, self._outputs[source].type).type
            if types.shape_of(stacked) is not None:
                stacked.tensor_type.shape.dim.insert(0, types.Dimension())
        # In the body, a size that changes is not the one that the first value has outside.
        interface.dimensions.detach(part, keep=steady.__contains__)

    def _step_number(self) -> ValueInfoProto:
        number = helper.make_tensor_value_info(
            self._naming.values.fresh("loop/index"), TensorProto.INT64, []
        )
        if self._plan.index is not None:
            wanted = self._inputs[self._plan.index]
            if rank := len(types.shape_of(wanted.type) or ()):
                ones = helper.make_tensor(
                    self._naming.values.fresh("loop/ones"), TensorProto.INT64, [rank], [1] * rank
                )
                self._body.initializer.append(ones)
                name = self._naming.nodes.fresh("loop/index")
                self._body.node.insert(
                    0, helper.make_node("Reshape", [number.name, ones.name], [wanted.name], name)
                )
            else:
                number.name = wanted.name
        return number

    def _go_on(self, going: str) -> str:
        """The value that says whether there is a next step."""
        if self._plan.until is None:
            return going
        done = self._outputs[self._plan.until]

        def add(op_type: str, source: str, **attributes: int) -> str:
            return bodies.add_node(
                self._body, self._naming, op_type, [source], f"loop/{op_type}", **attributes
            )

        not_done = add("Not", done.name)
        if types.shape_of(done.type) == ():
            return not_done
        still_going = add("ReduceSum", add("Cast", not_done, to=TensorProto.FLOAT), keepdims=0)
        return add("Cast", still_going, to=TensorProto.BOOL)

    def _scalar(self, name: str, element_type: int, value: int) -> str:
        self._main.initializer.append(
            helper.make_tensor(self._naming.values.fresh(name), element_type, [], [value])
        )
        return self._main.initializer[-1].name


def _flag(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.BOOL, [])
