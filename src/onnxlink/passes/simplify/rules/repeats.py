"""Rules that compute once what is computed twice. A node that stays is noted for later ones."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxlink._errors import Inexact
from onnxlink.graph.constants import is_constant
from onnxlink.infer.known import INTEGERS, fixed
from onnxlink.infer.sizes import UNKNOWN, Size, unmarked
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.rewrite.builder import require

_FIRST_SHAPE_WITH_RANGE = 15


def equal_node(node: Peephole) -> None:
    """A node that does the same as an earlier one, to the same values, gives way to that."""
    own, state = node.original, node.state
    require(node.op_type != "Identity" and not is_constant(own), "it computes nothing")
    number = node.sweep.equal_nodes.number(own, node.facts)
    first = state.by_number.setdefault(number, own)
    if first is own or first.output[0] in state.absorbed:
        state.by_number[number] = own
        raise Inexact("it is the first")
    node.same_as(*first.output)
    if node.facts.is_main:
        node.sweep.merged.append((own, first))


def equal_sizes(node: Peephole) -> None:
    """A tensor that provably holds the same sizes as an earlier one gives way to that."""
    key = node.result.element, node.result.shape, _sizes_held(node)
    first = node.state.by_sizes[key]
    require(first not in node.state.absorbed, "that one is gone")
    node.same_as(first)


def sizes_of_a_shape(node: Peephole) -> None:
    """Sizes that an earlier Shape has are taken from it, with one Gather."""
    sizes = _sizes_held(node)
    name = node.state.shapes[next(size for size in sizes if not isinstance(size, int))]
    require(name not in node.state.absorbed, "that Shape is gone")
    require(
        node.result.element == TensorProto.INT64 and node.op_type != "Shape",
        "it is of another kind",
    )
    require(node.op_type not in ("Gather", "Slice") or node.input(0) != name, "it does so already")
    held = list(map(unmarked, node.facts.known(name).values or ()))
    places = np.reshape([held.index(size) for size in sizes], fixed(node.sizes()) or ())
    node.become("Gather", name, node.literal(places))


def part_of_a_shape(node: Peephole) -> None:
    """From opset 15, a Shape that is read for neighbouring axes alone gives just those."""
    require(
        node.source >= _FIRST_SHAPE_WITH_RANGE and len(node.sizes()) == 1, "it is of another kind"
    )
    shape, sizes = node.maker(0, "Shape", alone=True), _sizes_held(node)
    whole = tuple(map(unmarked, shape.sizes(0)))
    start = [whole[at : at + len(sizes)] for at in range(len(whole))].index(sizes)
    node.take_over(shape)
    node.set(start=start, end=start + len(sizes))


def note_sizes(node: Peephole) -> None:
    """Changes nothing. It comes last, and notes the sizes of a node that stays."""
    sizes, name, state = _sizes_held(node), node.original.output[0], node.state
    state.by_sizes[node.result.element, node.result.shape, sizes] = name
    for size in sizes if node.op_type == "Shape" and node.sweep.is_standard(node.original) else ():
        if state.shapes.setdefault(size, name) in state.absorbed:
            state.shapes[size] = name
    raise Inexact("it stays")


def _sizes_held(node: Peephole) -> tuple[Size, ...]:
    known = node.result
    is_sizes = known.values and known.element in INTEGERS and not known.rank_is_declared
    require(
        is_sizes and UNKNOWN not in (known.values or ()) and not known.is_constant,
        "it holds no sizes",
    )
    require(len(node.original.output) == 1, "it does more")
    return tuple(map(unmarked, known.values or ()))
