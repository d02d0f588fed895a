"""The pass that folds arithmetic on shapes and constants, and Ifs whose condition is known."""

from __future__ import annotations

from collections.abc import Collection

from onnx import GraphProto, NodeProto, numpy_helper

from onnxlink._errors import listing
from onnxlink._report import Edit, Report
from onnxlink._text import counted, readable_size
from onnxlink.graph.calls import display_name, remove_uncalled
from onnxlink.graph.constants import constant_tensor, is_constant, tensor_named
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    FIRST_OPSET_WITH_INTEGER_CONSTANTS,
    feedable_inputs,
)
from onnxlink.graph.index import Index
from onnxlink.graph.walk import default_graphs, describe_node, node_count, reads
from onnxlink.infer import control
from onnxlink.infer.context import Context
from onnxlink.infer.known import INTEGERS
from onnxlink.passes.ir_version import list_weights_as_inputs
from onnxlink.rewrite.branches import Lifter
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

_WORTH_TELLING = 100_000  # bytes; less may be only folded constants


def fold(skeleton: Skeleton, released: Collection[str] = ()) -> Report:
    """`released` are weights that may go if nothing reads them."""
    model = skeleton.proto
    nodes, weight_bytes = node_count(model), skeleton.weight_bytes()
    was_read = set(filter(Index(model.graph).is_read, feedable_inputs(model)))
    folder = _Folder(Context(skeleton))
    folder.run()
    Index(model.graph).remove_unread(released)
    uncalled = remove_uncalled(model, folder.context.calls.uncalled())
    if model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        list_weights_as_inputs(model.graph)

    report = Report(edited=[Edit("lifted", text) for text in folder.lifted])
    if (left := node_count(model)) != nodes:
        report.edited.append(Edit("folded", f"{counted(nodes, 'node')} to {left:,}"))
    report.dropped += [f"function {display_name(i)}, no longer called" for i in sorted(uncalled)]
    if (saved := weight_bytes - skeleton.weight_bytes()) >= _WORTH_TELLING:
        report.dropped.append(f"{readable_size(saved)} of weights that are no longer needed")
    if differing := [display_name(i) for i in sorted({*folder.differing} - {*uncalled})]:
        report.notes.append(
            f"nothing is folded in {listing(differing, 3)}, whose calls differ. Inline first."
        )
    index = Index(model.graph)
    idle = [name for name in feedable_inputs(model) if name in was_read and not index.is_read(name)]
    report.notes += [f"the input {name} is no longer read" for name in idle]
    return report


class _Folder(Sweep):
    may_clone = False

    def __init__(self, context: Context) -> None:
        calls = context.calls
        # Of the calls in a function that nothing calls, nothing is known.
        entered = calls.functions.keys() - calls.reachable(calls.uncalled())
        entered = {id_ for id_ in entered if not default_graphs(calls.functions[id_])}
        super().__init__(context, entered)
        self.lifted: list[str] = []
        self._lifters: list[Lifter] = []  # for the main graph, and for each body on the way here

    def rewrite_graph(self, graph: GraphProto, place: Place) -> bool:
        if place.outer is not None:
            return super().rewrite_graph(graph, place)
        self._lifters.append(Lifter(graph))
        has_changed = super().rewrite_graph(graph, place)
        self._lifters.pop().restore_names()
        return has_changed

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        facts = place.facts
        if control.branches(node) and (truth := facts.known(node.input[0]).truth) is not None:
            if facts.is_main:
                self.lifted.append(
                    f"the {'then' if truth else 'else'} branch of {describe_node(node)}"
                )
            place.released.update(reads(node))
            branch = self._lifters[-1].branch(node, truth, facts.graph)
            return self.rewritten_again(place.put(branch), place)
        if is_constant(node):
            tensor = constant_tensor(node)
            if facts.is_main and tensor is not None and node.output[0] not in facts.index.outputs:
                place.store(tensor_named(node.output[0], tensor))
                return []
        if self._may_fold(node, place) and _store_outputs(node, place):
            return []
        return super().rewrite_node(node, place)

    def _may_fold(self, node: NodeProto, place: Place) -> bool:
        facts = place.facts
        if facts.is_main and facts.index.outputs.isdisjoint(node.output):
            return True
        # A loop's body runs only while its condition holds. That is not worth a constant.
        passes_input = node.op_type == "Identity" and facts.index.inputs.issuperset(node.input)
        has_constants = facts.versions.get("", 0) >= FIRST_OPSET_WITH_INTEGER_CONSTANTS
        is_old = self.model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS and not facts.is_main
        return has_constants and not (is_constant(node) or passes_input or is_old)


def _store_outputs(node: NodeProto, place: Place) -> bool:
    """Store the outputs as constants, if all are known integers. Says if they were."""
    made = {name: place.facts.known(name) for name in node.output[:] if name}
    arrays = {name: k.array() if k.element in INTEGERS else None for name, k in made.items()}
    tensors = [numpy_helper.from_array(a, name) for name, a in arrays.items() if a is not None]
    if not made or len(tensors) < len(made):
        return False
    place.released.update(reads(node))
    place.put(GraphProto(initializer=tensors))
    return True
