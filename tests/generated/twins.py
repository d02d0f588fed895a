"""The routes of `onnxlink.fast` once more, on protos and node by node."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink.fast import NameScan, NodeTable
from onnxlink.graph.binding import name_nodes
from onnxlink.passes.inline import callee, flattener, nesting


class PlainSplicer:
    def __init__(self, plan):
        self.plan = plan

    def splice(self, graph, table, claim_label, declared, splice_subgraphs):
        new, changed = GraphProto(), False
        for node in graph.node:
            bare = NodeProto()
            bare.CopyFrom(node)
            for field in ("name", "input", "output"):
                bare.ClearField(field)
            plan = self.plan(bare)
            if isinstance(plan, bool):
                new.node.append(node)
                changed |= plan and splice_subgraphs(new.node[-1])
            else:
                label = claim_label(node.name or plan.default_label)
                new.MergeFromString(plan.write(label, node.input[:], node.output[:], declared))
                changed = True
        graph.ClearField("node")
        graph.MergeFrom(new)
        return changed


class PlainTemplate:
    def __init__(self, body):
        name_nodes(body.graph)
        self.body = body

    def write(self, label, arguments):
        return self.body.place(label, arguments).SerializeToString()


@contextmanager
def in_place_of_the_fast_routes():
    with (
        mock.patch.object(flattener, "Splicer", PlainSplicer),
        mock.patch.object(callee, "template_of", PlainTemplate),
        mock.patch.object(nesting.Nesting, "template_for", return_value=None),
    ):
        yield


def levels(owner):
    yield owner
    attributes = [attribute for node in owner.node for attribute in node.attribute]
    attributes += owner.attribute_proto if isinstance(owner, FunctionProto) else []
    for attribute in attributes:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from levels(graph)


def declared_in(level):
    names = {name for node in level.node for name in node.output}
    names |= {value.name for value in level.value_info}
    if isinstance(level, FunctionProto):
        return names | {*level.input, *level.output}
    return names | {value.name for value in (*level.input, *level.output, *level.initializer)}


def assert_scan_agrees(owner):
    scan, nodes = NameScan(owner), [node for level in levels(owner) for node in level.node]
    assert scan.node_count == len(nodes)
    assert scan.has_subgraphs == (len(list(levels(owner))) > 1)
    assert set(scan.value_names()) == set().union(*map(declared_in, levels(owner)))
    assert set(scan.top_value_names()) == declared_in(owner)
    assert Counter(scan.read_names()) == Counter(name for node in nodes for name in node.input)
    assert set(scan.node_names()) - {""} == {node.name for node in nodes} - {""}
    assert scan.written_domains() == {node.domain for node in nodes}
    top = Counter((node.domain, node.op_type, node.overload) for node in owner.node)
    assert NodeTable(owner).operators() == top
