"""What lies on the way to each value: coarse types, and inputs that vary."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from enum import Flag, auto
from functools import reduce
from operator import or_
from weakref import WeakKeyDictionary

from onnx import GraphProto, NodeProto, TensorProto

from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.walk import all_nodes, reads, subgraphs, tensors
from onnxlink.infer.facts import Facts
from onnxlink.origins.artifact import Artifact
from onnxlink.verifying import distance
from onnxlink.verifying.flat import flat
from onnxlink.verifying.invariance import cannot_vary


class Trait(Flag):
    VARIES = auto()
    DOUBLE = auto()
    SINGLE = auto()
    HALF = auto()
    BFLOAT = auto()
    BYTE = auto()  # a float of 8 bits or fewer
    QUANTIZED = auto()  # an activation is rounded to integers
    PACKED = auto()  # integers are decoded, which only a fused kernel does inexactly


NONE = Trait(0)
FLOAT_TYPES = Trait.DOUBLE | Trait.SINGLE | Trait.HALF | Trait.BFLOAT | Trait.BYTE
NARROW = Trait.HALF | Trait.BYTE  # in range
COARSE = Trait.HALF | Trait.BFLOAT | Trait.BYTE | Trait.QUANTIZED | Trait.PACKED

_COARSEST_FIRST = {
    Trait.BYTE: distance.BYTE,
    Trait.BFLOAT: distance.BFLOAT,
    Trait.QUANTIZED: distance.QUANTIZED,
    Trait.HALF: distance.HALF,
    Trait.SINGLE: distance.SINGLE,
}
_BY_NAME = {
    "double": Trait.DOUBLE,
    "float": Trait.SINGLE,
    "float16": Trait.HALF,
    "bfloat16": Trait.BFLOAT,
}
_QUANTIZING = ("Quantize", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "QOrdered")
_DECODING = ("Dequantize", "MatMulNBits", "MatMulInteger", "ConvInteger", "GatherBlockQuantized")
_known: WeakKeyDictionary[Artifact, dict[frozenset[str] | None, Mapping[str, Trait]]] = (
    WeakKeyDictionary()
)


def precision_of(traits: Trait) -> distance.Precision:
    found = (precision for trait, precision in _COARSEST_FIRST.items() if trait in traits)
    return next(found, distance.DOUBLE if Trait.DOUBLE in traits else distance.SINGLE)


def quantizes(node: NodeProto) -> bool:
    return node.op_type.startswith(_QUANTIZING)


def joined(traits: Iterable[Trait]) -> Trait:
    return reduce(or_, traits, NONE)


def traits_in(model: Artifact, varying: Collection[str] | None = None) -> Mapping[str, Trait]:
    """The traits of the values of the main graph. `varying` names inputs; by default, all."""
    names = None if varying is None else frozenset(varying)
    known = _known.setdefault(model, {})
    if names not in known:
        facts = Facts.of_model(flat(model))
        vary = [names is None or value.name in names for value in facts.graph.input]
        known[names] = _spread(facts, {}, [Trait.VARIES if each else NONE for each in vary])
    return known[names]


def _spread(facts: Facts, outer: Mapping[str, Trait], inputs: list[Trait]) -> Mapping[str, Trait]:
    graph = facts.graph
    own = {tensor.name: _of_type(tensor.data_type) for tensor in graph.initializer}
    for value, traits in zip(graph.input, [*inputs, *[NONE] * len(graph.input)], strict=False):
        tensor = types.tensor_part(value.type)
        own[value.name] = traits | _of_type(tensor.elem_type if tensor is not None else 0)
    stored = set(own) if not outer else {tensor.name for tensor in graph.initializer}
    known: MutableMapping[str, Trait] = ChainMap(own, outer) if outer else own  # type: ignore[arg-type]
    for node in graph.node:
        if subgraphs(node):
            made = _through_subgraphs(node, facts, known)
        else:
            read = joined(known.get(name, NONE) for name in node.input)
            if node.op_type in ("Shape", "Size"):
                read = NONE
            elif node.op_type in ("Cast", "DequantizeLinear") and stored.issuperset(node.input[:1]):
                # Nothing was computed in the stored type, so nothing was rounded to it.
                others = joined(known.get(name, NONE) for name in node.input[1:])
                read = read & ~FLOAT_TYPES | others
            if Trait.VARIES in read and cannot_vary(
                node, facts, lambda n: Trait.VARIES in known.get(n, NONE)
            ):
                read &= ~Trait.VARIES
            made = [read | _of_node(node, facts)] * len(node.output)
        own.update((name, traits) for name, traits in zip(node.output, made, strict=False) if name)
    return known


def _through_subgraphs(node: NodeProto, facts: Facts, known: Mapping[str, Trait]) -> list[Trait]:
    def results(position: int, inputs: list[Trait]) -> list[Trait]:
        inner = facts.inner(node)[position]
        found = _spread(inner, known, inputs)
        return [found.get(value.name, NONE) for value in inner.graph.output]

    graphs: list[GraphProto] = subgraphs(node)
    given = [known.get(name, NONE) for name in node.input]
    deciding = joined(given[:2]) & Trait.VARIES
    if node.op_type == "If" and len(graphs) == 2:
        return [deciding | a | b for a, b in zip(results(0, []), results(1, []), strict=False)]
    if node.op_type == "Loop" and len(given) >= 2:
        while True:
            made = results(0, given)
            later = [given[0], *(a | b for a, b in zip(given[1:], made, strict=False))]
            if later == given:
                deciding = joined(given[:2]) & Trait.VARIES
                return [deciding | traits for traits in [*given[2:], *made[len(given) - 1 :]]]
            given = later
    read = joined(known.get(name, NONE) for name in reads(node))
    inside = (joined(results(at, [read] * len(graph.input))) for at, graph in enumerate(graphs))
    return [read | joined(inside)] * len(node.output)


def _of_node(node: NodeProto, facts: Facts) -> Trait:
    calls = facts.context.calls
    if callee_id(node) not in calls.functions:
        return _of_operator(node)
    bodies = [calls.functions[id_] for id_ in calls.reachable([callee_id(node)])]
    return joined(_of_operator(inner) for body in bodies for inner in all_nodes(body))


def _of_operator(node: NodeProto) -> Trait:
    traits = joined(_of_type(tensor.data_type) for tensor in tensors(node))
    traits |= joined(_of_type(a.i) for a in node.attribute if a.name in ("to", "dtype"))
    if node.domain or node.op_type.startswith(("Dequantize", "Random", "ConstantOfShape")):
        traits |= Trait.SINGLE
    if quantizes(node):
        traits |= Trait.QUANTIZED
    if node.op_type.startswith(_DECODING):
        traits |= Trait.PACKED
    return traits


def _of_type(element_type: int) -> Trait:
    if element_type == TensorProto.UNDEFINED:
        return NONE
    name = types.element_name(element_type)
    return _BY_NAME.get(name, Trait.BYTE if name.startswith("float") else NONE)
