"""Keeping a quantized operator whole, so that a runtime can still fuse it.

Its QuantizeLinear stays in its stage, and each stage dequantizes for itself. Integers cross.
"""

from __future__ import annotations

from onnx import NodeProto

from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.passes.split.work import Work


def only_converts(node: NodeProto) -> bool:
    return node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.domain in ("", MICROSOFT)


def with_whole_operators(work: Work, stages: list[list[int]]) -> list[list[int]]:
    """A DequantizeLinear may be in several stages. A stage that is left with nothing goes."""
    nodes, index = work.index.nodes, work.index
    stage_of = {at: number for number, positions in enumerate(stages) for at in positions}
    computes = [not all(only_converts(nodes[at]) for at in positions) for positions in stages]
    homes = {at: {number} for at, number in stage_of.items()}
    for at in sorted(stage_of):
        if not only_converts(node := nodes[at]):
            continue
        if node.op_type == "QuantizeLinear":
            makers = work.producers(at)
            ends_one = makers and not any(only_converts(nodes[maker]) for maker in makers)
            if ends_one and computes[stage_of[at]]:
                homes[at] = {max(stage_of[maker] for maker in makers)}
        elif readers := work.readers(at):
            returned = homes[at] if index.outputs.intersection(node.output) else set()
            homes[at] = returned | {stage_of[reader] for reader in readers}
    result: list[list[int]] = [[] for _ in stages]
    for at, numbers in sorted(homes.items()):
        for number in numbers:
            result[number].append(at)
    return list(filter(None, result))
