"""One part as the body of a Loop."""

from __future__ import annotations

from itertools import zip_longest

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink._report import Report, Wire
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.imports import Versions
from onnxlink.graph.names import Names
from onnxlink.graph.walk import by_name
from onnxlink.linking import bodies
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.loop_plan import LoopPlan
from onnxlink.linking.naming import Naming
from onnxlink.linking.pruning import cut_to
from onnxlink.linking.wires import WiredPart
from onnxlink.storage.skeleton import Skeleton


def link_loop(part: WiredPart, plan: LoopPlan, pinned: Versions, report: Report) -> Skeleton:
    kept = {*plan.carried.values(), *plan.collected.values(), *filter(None, [plan.until])}
    cut_to(part, kept, report)
    oldest = bodies.opset_for_control_flow(part.graph.output)
    assembly = Assembly([part], report, pinned=pinned, at_least=oldest)
    assembly.require_default_domain(oldest)
    _Loop(part, plan, assembly.graph).build()
    for target, source in plan.carried.items():
        type_ = by_name(assembly.graph.output)[source].type
        report.wires.append(Wire(source, f"{target} of the next step", types.describe(type_)))
    return assembly.skeleton


class _Loop:
    def __init__(self, part: WiredPart, plan: LoopPlan, main: GraphProto) -> None:
        self._part, self._plan, self._main, self._body = part, plan, main, part.graph
        self._inputs, self._outputs = by_name(part.graph.input), by_name(part.graph.output)

    def build(self) -> None:
        plan, main, body = self._plan, self._main, self._body
        main.name, body.name = f"loop_{self._part.name}", self._part.name
        self._declare()
        self._naming = naming = Naming([value.name for value in (*main.input, *main.output)])
        constant = {
            name: name for name in self._inputs if name not in plan.carried and name != plan.index
        }
        first_values = {
            name: [t for t in body.initializer if t.name == name] for name in plan.carried
        }
        main.initializer.extend(tensor for defaults in first_values.values() for tensor in defaults)
        remove_initializers(body, self._inputs.keys() - constant.keys())
        naming.apply(self._part, constant)
        bodies.lift_weights(self._part, main)

        number = self._step_number()
        going = naming.values.fresh("loop/condition")
        body.input.extend([number, _flag(going), *(self._inputs[name] for name in plan.carried)])
        sources = [*plan.carried.values(), *plan.collected.values()]
        results = [_flag(self._go_on(going)), *(self._outputs[name] for name in sources)]
        bodies.set_outputs(body, results, naming)

        # One output may be carried to two inputs, and only the first copy is a result.
        last_values: list[str] = []
        for name in plan.carried.values():
            last_values.append(naming.values.fresh(f"loop/{name}") if name in last_values else name)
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
        plan, main = self._plan, self._main
        main.input.extend(value for name, value in self._inputs.items() if name != plan.index)
        if isinstance(plan.count, str):
            main.input.append(helper.make_tensor_value_info(plan.count, TensorProto.INT64, []))
        steady = self._steady_symbols()

        def lasting(type_: TypeProto) -> TypeProto:
            return types.without_symbols(type_, keep=steady.__contains__)

        for target, source in plan.carried.items():
            # With no steps, the last value is the first.
            either = lasting(types.covering(self._inputs[target].type, self._outputs[source].type))
            if source not in by_name(main.output):
                main.output.append(self._outputs[source])
                main.output[-1].type.CopyFrom(either)
        for name, source in plan.collected.items():
            main.output.append(helper.make_value_info(name, lasting(self._outputs[source].type)))
            if types.shape_of(main.output[-1].type) is not None:
                main.output[-1].type.tensor_type.shape.dim.insert(0, types.Dimension())
        # In the body, a size that changes is not the one that the first value has outside.
        symbols = bodies.symbols_in(self._body)
        fresh = Names(symbols).fresh
        new = {s: s if s in steady else fresh(f"{self._part.name}_{s}") for s in symbols}
        bodies.rename_symbols(self._body, new)

    def _steady_symbols(self) -> set[str]:
        """The symbols of the inputs that have one size through all the steps."""
        shapes = {name: types.shape_of(value.type) or () for name, value in self._inputs.items()}
        steady = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
        for target, source in self._plan.carried.items():
            after = types.shape_of(self._outputs[source].type) or ()
            steady -= {size for size, later in zip_longest(shapes[target], after) if size != later}
        return steady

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
