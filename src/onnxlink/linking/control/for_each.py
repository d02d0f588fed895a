"""One part, run on every row of its inputs by a Loop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx import GraphProto, TensorProto, TypeProto, ValueInfoProto, helper

from onnxlink._errors import LinkError
from onnxlink._patterns import select
from onnxlink._report import Report
from onnxlink._stack import lazy
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of, remove_initializers
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.index import prepend
from onnxlink.graph.names import Names
from onnxlink.graph.schemas import FIRST_OPSET_WITH_AXES_INPUT
from onnxlink.graph.walk import by_name, initializer_names
from onnxlink.infer.declared import is_from_inputs
from onnxlink.infer.facts import Facts
from onnxlink.linking.assembly import Assembly
from onnxlink.linking.control import subgraphs
from onnxlink.linking.control.own_nodes import KnownSize, OwnNodes, axes_by_symbol, scalar
from onnxlink.linking.interface import Interface
from onnxlink.linking.naming import Naming
from onnxlink.linking.parts import WiredPart
from onnxlink.storage.skeleton import Skeleton


def inputs_with_rows(step: GraphProto, over: str | Iterable[str] | None) -> list[str]:
    """The inputs that `over` selects, once it is sure that the step can run on their rows."""
    inputs = by_name(step.input)
    with_default = set(initializer_names(step))
    names = [name for name in inputs if name not in with_default]
    names = names if over is None else select(over, inputs, "input")
    if not names:
        raise LinkError("There is no input to take rows from. Name one with over=.")
    for name in names:
        type_ = inputs[name].type
        shape = types.shape_of(type_) if type_.HasField("tensor_type") else None
        if not shape or types.fixed_sizes(type_).get(0, 1) != 1:
            raise LinkError(
                f"The input {name!r} is {types.describe(type_)}, so it does not take one row: that "
                "needs a first axis of size 1 or free. Name the inputs that do with over=."
            )
    for value in step.output:
        if not value.type.HasField("tensor_type"):
            raise LinkError(
                f"The output {value.name!r} is {types.describe(value.type)}, and only tensors can "
                "be concatenated. Leave it out with `onnxlink extract --to`."
            )
        if value.name in inputs:
            raise LinkError(f"{value.name!r} is both an input and an output. Rename the output.")
    return names


def link_for_each(
    part: WiredPart, over: Sequence[str], pinned: Versions, report: Report
) -> Skeleton:
    remove_initializers(part.graph, over)
    has_one_row = _has_one_row(part.skeleton, over)
    passed = [v if has_one_row[v.name] else _sequence_of(v, v.name) for v in part.graph.output]
    oldest = subgraphs.opset_for_control_flow(passed)
    assembly = Assembly([part], report, pinned=pinned, at_least=oldest)
    _ForEach(part, over, has_one_row, assembly).build()
    return assembly.skeleton


def _has_one_row(step: Skeleton, over: Sequence[str]) -> dict[str, bool]:
    """By output: whether each row of the inputs gives one row of it. A scalar counts as one."""
    graph = step.proto.graph
    one_row = {v.name: copy_of(v.type) for v in graph.input if v.name in over}
    for type_ in one_row.values():
        types.dimensions(type_)[0].dim_value = 1
    # What is only declared to be one row is checked when the rows are joined.
    ones = {1, *(types.size_of(types.dimensions(v.type)[0]) for v in graph.input if v.name in over)}
    facts, found = Facts.of_model(step, one_row), {}
    for value in graph.output:
        shape = types.shape_of(facts.type_of(value.name) or TypeProto())
        is_declared = bool(shape) and not is_from_inputs((facts.shape_of(value.name) or [1])[0])
        found[value.name] = shape is not None and (
            shape[:1] in ((), (1,)) or (is_declared and shape[0] in ones - {None})
        )
    return found


class _ForEach:
    """Outputs of one row are stacked by the Loop. The others go through a sequence."""

    def __init__(
        self, part: WiredPart, over: Sequence[str], has_one_row: dict[str, bool], assembly: Assembly
    ) -> None:
        self._part, self._over, self._report = part, over, assembly.report
        self._main, self._body = assembly.graph, part.graph
        self._opset = versions_of(assembly.model)[""]
        self._outputs = by_name(part.graph.output)
        self._stacked = [name for name in self._outputs if has_one_row[name]]
        self._listed = [name for name in self._outputs if not has_one_row[name]]

    def build(self) -> None:
        main, part = self._main, self._part
        main.name, self._body.name = f"for_each_{part.name}", part.name
        self._declare()
        self._naming = Naming([value.name for value in (*main.input, *main.output)])
        self._nodes = nodes = OwnNodes(main, self._naming, "for_each")
        whole = {name: name for name in part.feeds if name not in self._over}
        self._fill_body(self._naming.apply(part, whole))

        # With the largest count, inputs of different lengths fail and are not cut short.
        counts = nodes.shape([(name, 0) for name in self._over])
        self._count = nodes.add("ReduceMax", counts, keepdims=0)
        lists = [nodes.add("SequenceEmpty", dtype=self._element(name)) for name in self._listed]
        made = {name: nodes.fresh(name) for name in (*self._listed, *self._stacked)}
        going = nodes.constant("true", TensorProto.BOOL, [], [True])
        nodes.make(list(made.values()), "Loop", self._count, going, *lists, body=self._body)
        for output in main.output:
            self._join(made[output.name], output)

    def _declare(self) -> None:
        part, main = self._part, self._main
        interface = Interface([part], main, self._report, "loop")
        inputs = by_name(main.input)
        firsts = [types.dimensions(inputs[name].type)[0] for name in self._over]
        wanted = next((size for size in map(types.size_of, firsts) if isinstance(size, str)), None)
        for dimension in firsts:
            dimension.ClearField("value")
        steady = axes_by_symbol(main.input)
        rows = Names(map(str, steady)).fresh(wanted or "batch")
        for dimension in firsts:
            dimension.dim_param = rows
        for name, value in self._outputs.items():
            type_ = types.without_symbols(value.type, keep=steady.__contains__)
            if types.shape_of(type_) == ():
                type_.tensor_type.shape.dim.add()
            for dimension in types.dimensions(type_)[:1]:
                types.set_size(dimension, rows if name in self._stacked else None)
            interface.declare_output(name, type_, [(part.name, value)])
        interface.dimensions.detach(part, keep=steady.__contains__)
        for name in self._stacked:
            for dimension in types.dimensions(self._outputs[name].type)[:1]:
                dimension.dim_value = 1

    def _fill_body(self, names: dict[str, str]) -> None:
        body, first = self._body, GraphProto()
        before, nodes = (OwnNodes(graph, self._naming, "for_each") for graph in (first, body))
        number = scalar(before.fresh("index"), TensorProto.INT64)
        going = scalar(before.fresh("condition"), TensorProto.BOOL)
        position = before.add("Reshape", number.name, before.integers(1))
        elements = {value.name: value.type.tensor_type.elem_type for value in self._main.input}
        for name in self._over:
            if elements[name] == TensorProto.STRING:
                # onnxruntime's Gather copies only the first string of a row.
                place = before.add("Reshape", number.name, before.integers(1, 1))
                before.make([names[name]], "GatherND", name, place)
            else:
                before.make([names[name]], "Gather", name, position)
        subgraphs.move_inputs_out(body, self._main)
        prepend(body, first)
        body.input.extend([number, going])
        results = [going]
        for value in (self._outputs[name] for name in self._listed):
            body.input.append(so_far := _sequence_of(value, nodes.fresh("rows")))
            results.append(
                _sequence_of(value, nodes.add("SequenceInsert", so_far.name, value.name))
            )
        results += [self._outputs[name] for name in self._stacked]
        subgraphs.set_outputs(body, results, self._naming)

    def _join(self, rows: str, output: ValueInfoProto) -> None:
        """Make an output of what the Loop gathered."""
        nodes, shape = self._nodes, types.shape_of(output.type) or (None,)
        if output.name in self._listed:
            rows = self._concatenated(rows, output)
        elif types.shape_of(self._outputs[output.name].type) == ():
            pass
        elif self._opset < FIRST_OPSET_WITH_AXES_INPUT:
            rows = nodes.add("Squeeze", rows, axes=[1])
        else:
            rows = nodes.add("Squeeze", rows, nodes.integers(1))
        if not any(isinstance(size, str) for size in shape[1:]):
            nodes.make([output.name], "Identity", rows)
            return
        # Without a row every free size comes out as 0, so those that the inputs have are put back.
        axes = axes_by_symbol(self._main.input)
        sizes: list[KnownSize] = [0, *(axes.get(size, 0) for size in shape[1:])]
        wanted = nodes.add("Where", self._has_no_row, nodes.shape(sizes), nodes.integers(0))
        nodes.make([output.name], "Reshape", rows, wanted)

    def _concatenated(self, sequence: str, output: ValueInfoProto) -> str:
        """ConcatFromSequence refuses an empty sequence."""
        shape = types.shape_of(output.type) or (None,)
        sizes = [0, *(size if isinstance(size, int) else 0 for size in shape[1:])]
        nothing = TensorProto(data_type=self._element(output.name), dims=sizes)
        none, some = GraphProto(name="no_row"), GraphProto(name="rows")
        values = (
            OwnNodes(none, self._naming, "for_each").add("Constant", value=nothing),
            OwnNodes(some, self._naming, "for_each").add("ConcatFromSequence", sequence, axis=0),
        )
        for graph, name in zip((none, some), values, strict=True):
            graph.output.append(helper.make_tensor_value_info(name, nothing.data_type, None))
        return self._nodes.add("If", self._has_no_row, then_branch=none, else_branch=some)

    @lazy
    def _has_no_row(self) -> str:
        zero = self._nodes.constant("zero", TensorProto.INT64, [], [0])
        return self._nodes.add("Equal", self._count, zero)

    def _element(self, output: str) -> int:
        return self._outputs[output].type.tensor_type.elem_type


def _sequence_of(value: ValueInfoProto, name: str) -> ValueInfoProto:
    return helper.make_tensor_sequence_value_info(name, value.type.tensor_type.elem_type, None)
