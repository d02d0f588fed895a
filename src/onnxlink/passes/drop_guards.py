"""The pass that removes the guards whose size or rank has come to be proved."""

from __future__ import annotations

from onnx import NodeProto

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.fast import NameScan
from onnxlink.graph.index import Index
from onnxlink.infer.facts import Facts
from onnxlink.rewrite.guards import is_guard
from onnxlink.storage.skeleton import Skeleton


def drop_proved_guards(skeleton: Skeleton) -> Report:
    if "guard" not in "".join(NameScan(skeleton.proto.graph).node_names()):
        return Report()
    found = [(facts, _proved(facts)) for facts in Facts.of_model(skeleton).with_subgraphs()]
    count = sum(
        facts.index.nodes[facts.index.producers[name]].op_type != "Concat"  # which only ends one
        for facts, passed_on in found
        for name in passed_on
    )
    for facts, passed_on in reversed(found):  # an edit of a graph copies those inside it
        if passed_on:
            index = Index(facts.graph)
            index.replace_values(passed_on)
            index.remove_unread(passed_on)
    return Report(dropped=[f"{counted(count, 'guard')}, now proved"] if count else [])


def _proved(facts: Facts) -> dict[str, str]:
    """By the output of each needless guard, the value that it passes on."""
    passed_on: dict[str, str] = {}
    for node in facts.index.nodes:
        if not is_guard(node.name) or node.output[0] in facts.index.outputs:
            continue
        if node.input[0] in passed_on if node.op_type == "Concat" else _holds(node, facts):
            passed_on[node.output[0]] = passed_on.get(node.input[0], node.input[0])
    return passed_on


def _holds(node: NodeProto, facts: Facts) -> bool:
    before, after = (facts.known(names[0]).proved_shape for names in (node.input, node.output))
    if before is None or after is None or len(node.output) != 1:
        return False
    if node.op_type == "Split":
        return before == after
    target = facts.known(node.input[-1]).values
    return node.op_type == "Reshape" and target == before
