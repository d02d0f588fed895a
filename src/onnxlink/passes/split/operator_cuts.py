"""As few stages as can be, each all inside a list of operators or all outside it."""

from __future__ import annotations

from onnxlink._errors import LinkError
from onnxlink.analysis.operator_list import OperatorList
from onnxlink.analysis.weight_bytes import Load
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.constants import is_constant
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, require_ir_version
from onnxlink.graph.walk import with_inner_nodes
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.passes.simplify.rules.constants import constant_expression
from onnxlink.passes.simplify.simplifier import Simplifier
from onnxlink.passes.split.quantized import only_converts
from onnxlink.passes.split.work import Work
from onnxlink.rewrite.builder import require
from onnxlink.storage.skeleton import Skeleton


def fold_weights_across(extractor: Extractor, operators: OperatorList) -> Skeleton | None:
    """A copy that stores the weights whose nodes are not on their reader's side, if there are any.

    Otherwise those nodes would be in the reader's stage, or the weight would cross as an input.
    """
    work, names = Work(extractor), set[str]()
    for at in work.positions:
        nodes = [work.index.nodes[each] for each in Load(work.scale).add([at]).positions]
        nodes = [node for node in nodes if not is_constant(node) and not only_converts(node)]
        if len({operators.has(node.domain, node.op_type) for node in nodes}) > 1:
            names.update(filter(work.regions.is_weight, (n for node in nodes for n in node.output)))
    if not names:
        return None

    def fold(node: Peephole) -> None:
        require(node.original.output[0] in names, "it may stay")
        constant_expression(node)

    skeleton = extractor.skeleton.copy()
    require_ir_version(skeleton.proto, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
    Simplifier(skeleton, [("*", fold)], fits=lambda _: False).run()
    return skeleton


def stages_by_operators(work: Work, operators: OperatorList) -> list[list[int]]:
    """A node that only quantizes or dequantizes has no side. It goes with its operator."""
    is_inside = {
        at: not lacking_in(Load(work.scale).add([at]), work, operators)
        for at in work.positions
        if not only_converts(work.index.nodes[at])
    }
    if not work.positions:
        raise LinkError("It computes nothing, so there is nothing to split.")
    return min((_alternating(work, is_inside, first) for first in (True, False)), key=len)


def lacking_in(load: Load, work: Work, operators: OperatorList) -> list[str]:
    """The operators outside the list: in the nodes, their subgraphs and their functions."""
    calls, nodes = work.scale.calls, (work.index.nodes[at] for at in sorted(load.positions))
    working = (node for node in nodes if not only_converts(node))
    used = [callee_id(inner) for node in working for inner in with_inner_nodes(node)]
    used += [id_ for function in sorted(load.functions) for id_ in calls.uses[function]]
    found = (id_ for id_ in used if id_ not in calls.functions and not operators.has(*id_[:2]))
    return list(dict.fromkeys(map(display_name, found)))


def _alternating(work: Work, is_inside: dict[int, bool], side: bool) -> list[list[int]]:
    """Each stage takes all that it can, so no other order that starts on this side has fewer."""
    numbers: dict[int, int] = {}
    for at in work.positions:
        number = max((numbers[producer] for producer in work.producers(at)), default=0)
        is_number_inside = side != bool(number % 2)
        numbers[at] = number + (is_inside.get(at, is_number_inside) != is_number_inside)
    # If the first stage would only quantize the inputs, the second does that.
    first = min((numbers[at] for at in is_inside), default=0)
    stages: list[list[int]] = [[] for _ in range(max(numbers.values()) - first + 1)]
    for at, number in numbers.items():
        stages[max(number - first, 0)].append(at)
    return stages
