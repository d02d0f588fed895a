"""The forward pass: carry sizes and constants from a model's inputs to its outputs.

It starts from facts alone, which are the types of the inputs and the weights.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx import GraphProto, TypeProto

from onnxlink._errors import listing
from onnxlink._report import Edit, Report
from onnxlink._text import counted, readable_size
from onnxlink.graph import types
from onnxlink.graph.calls import display_name
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.graph.walk import declarations, node_count
from onnxlink.passes.ir_version import list_weights_as_inputs
from onnxlink.passes.specializing.forward import Forward
from onnxlink.passes.uncalled import remove_uncalled
from onnxlink.storage.skeleton import Skeleton

_WORTH_TELLING = 100_000  # bytes; less may be only folded constants


def specialize(
    skeleton: Skeleton, fixed: Mapping[str, int], bound: Collection[str], symbols: Mapping[str, str]
) -> Report:
    """Fold what has become constant in a sorted model, and declare the sizes that follow.

    `fixed` has the sizes of the symbols that the inputs had, and `bound` the former inputs.
    `symbols` has names for the made-up symbols of an earlier `Propagated`.
    """
    model, graph = skeleton.proto, skeleton.proto.graph
    nodes, weight_bytes = node_count(model), skeleton.weight_bytes()
    unused = _unused(Index(graph))
    forward = Forward(skeleton, fixed, symbols)
    forward.run()
    # What was unused before is not this pass's to remove.
    _remove_dead(graph, spared=unused - {*bound})
    forward.finish()
    uncalled = set(remove_uncalled(model, forward.calls.uncalled()))
    if model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        list_weights_as_inputs(graph)

    report = Report(edited=[Edit("lifted", text) for text in forward.lifted])
    if (left := node_count(model)) != nodes:
        report.edited.append(Edit("folded", f"{counted(nodes, 'node')} to {left:,}"))
    report.dropped += [f"function {display_name(i)}, no longer called" for i in sorted(uncalled)]
    if (saved := weight_bytes - skeleton.weight_bytes()) >= _WORTH_TELLING:
        report.dropped.append(f"{readable_size(saved)} of weights that are no longer needed")
    if differing := [display_name(i) for i in forward.functions.differing() if i not in uncalled]:
        report.notes.append(
            f"nothing is folded in {listing(differing, 3)}, whose calls differ. Inline first."
        )
    index = Index(graph)
    idle = [n for n in feedable_inputs(model) if n not in unused and not index.is_read(n)]
    report.notes += [f"the input {name} is no longer read" for name in idle]
    return report


def redeclare(skeleton: Skeleton, names: Collection[str], symbols: Mapping[str, str]) -> None:
    """Declare the sizes of these values, and change nothing else."""
    Forward(skeleton, {}, symbols, declares=names).run()


class Propagated:
    """The types of a sorted main graph's values. A size without a name gets a made-up symbol."""

    def __init__(self, skeleton: Skeleton, fixed: Mapping[str, int]) -> None:
        self._declared = declarations(skeleton.proto.graph)
        self._forward = Forward(skeleton.copy(), fixed, {})
        self._scope = self._forward.run()

    def type_of(self, name: str) -> TypeProto:
        return self._scope[name].type if name in self._scope else TypeProto()

    def may_rest_on(self, name: str) -> bool:
        """Whether other values in `name` could change the type of anything."""
        is_known = name in self._scope and self._scope[name].values is not None
        return is_known or self._forward.has_met_obscurity

    def declarable(self, type_: TypeProto) -> TypeProto:
        return self._forward.declarer.declarable(type_)

    def claimed_symbols(self, type_: TypeProto) -> dict[str, str]:
        """What the model's declarations call the made-up symbols in `type_`."""
        free = self._forward.declarer.free
        made_up = {s for s in types.shape_of(type_) or () if isinstance(s, str) and s not in free}
        found = {}
        for value in self._declared if made_up else ():
            shapes = [types.shape_of(t) or () for t in (self.type_of(value.name), value.type)]
            for size, claim in zip(*shapes, strict=False):
                if size in made_up and claim in free:
                    found[str(size)] = str(claim)
        return found


def _unused(index: Index) -> set[str]:
    """The inputs and weights that nothing reads, and the outputs of the nodes that nothing does."""
    unread = {name for name in index.defined if not index.is_read(name)}
    dead = [node for node in index.nodes if unread.issuperset(filter(None, node.output))]
    return (unread - index.producers.keys()) | {name for node in dead for name in node.output}


def _remove_dead(graph: GraphProto, spared: Collection[str]) -> None:
    count = len(graph.output)
    for name in spared:  # listed as outputs, they count as needed
        graph.output.add(name=name)
    Index(graph).remove_dead()
    del graph.output[count:]
