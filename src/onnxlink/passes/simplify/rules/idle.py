"""Rules for nodes that do nothing, or that undo the node before them."""

from __future__ import annotations

from onnx import TensorProto

from onnxlink._errors import Inexact
from onnxlink.infer.known import FLOATS, INTEGERS, is_lossless
from onnxlink.infer.rules.indexing import slice_bounds
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.rewrite.builder import require

_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}
_COMMUTING = ("Add", "Mul", "And", "Or", "Xor")
_WRAPPING = INTEGERS - {TensorProto.BOOL}


def single_input(node: Peephole) -> None:
    """With one input, it gives that."""
    require(len(node.node.input) == 1 and node.input(0), "it has more")
    node.same_as(node.input(0))


def same_shape(node: Peephole) -> None:
    """It only changes shapes, and its result has the shape of its input."""
    require(node.keeps_shape() and not any(node.node.output[1:]), "it changes the shape")
    node.same_as(node.input(0))


def whole_slice(node: Peephole) -> None:
    """A Slice that goes forward and keeps the shape takes everything."""
    require(all(step == 1 for *_, step in slice_bounds(node.view())), "it has steps")
    same_shape(node)


def no_padding(node: Peephole) -> None:
    """All its pads are zero."""
    require(set(node.view().integers(1, "pads")) == {0}, "it pads")
    node.same_as(node.input(0))


def same_order(node: Peephole) -> None:
    """A Transpose that moves no axis, or only axes of size 1 among each other."""
    require(moves_only_ones(node), "it moves values")
    same_shape(node)


def inference_dropout(node: Peephole) -> None:
    """It is not in training mode, and nothing reads its mask."""
    is_training = node.input(2) and node.small(2).any()
    require(
        not is_training and not any(node.state.uses[n] for n in node.node.output[1:]),
        "it is at work",
    )
    node.same_as(node.input(0))


def same_type(node: Peephole) -> None:
    """A cast to the type that its input has."""
    require(
        node.result.element and node.result.element == node.facts.known(node.input(0)).element,
        "it converts",
    )
    node.same_as(node.input(0))


def cast_like_a_known_type(node: Peephole) -> None:
    """A CastLike whose type is known is a Cast, and need not wait for its second input."""
    require(node.result.element in FLOATS | INTEGERS, "its type is not known")
    node.become("Cast", node.input(0), to=node.result.element)


def cast_after_widening(node: Peephole) -> None:
    """A cast that loses nothing need not come before another."""
    first = node.maker(0, "Cast")
    source, middle = node.facts.known(first.input(0)).element, first.result.element
    target = node.result.element
    require(target in FLOATS | INTEGERS, "it is of another kind")
    require(is_lossless(source, middle), "the first cast rounds")
    # An integer that is too large wraps only between integer types, not by way of a float.
    is_by_way_of_float = source in _WRAPPING and middle in FLOATS and target in _WRAPPING
    require(source == target or not is_by_way_of_float, "it would wrap")
    node.become("Cast", first.input(0), to=node.result.element)


def neutral_operand(node: Peephole) -> None:
    """It adds zero or multiplies by one, and that does not broadcast its input."""
    index = 0 if node.op_type in _COMMUTING and node.is_stored(0) else 1
    require(
        node.is_stored(index) and (node.small(index) == _NEUTRAL[node.op_type]).all(),
        "it is at work",
    )
    require(not node.sizes(index) or node.keeps_shape(1 - index), "it broadcasts")
    node.same_as(node.input(1 - index))


def done_twice(node: Peephole) -> None:
    """It repeats the node before it, and a second time changes nothing."""
    node.maker(0, node.op_type)
    node.same_as(node.input(0))


def undone(node: Peephole) -> None:
    """It undoes the node before it."""
    node.same_as(node.maker(0, node.op_type).input(0))


def known_choice(node: Peephole) -> None:
    """A Where whose condition is the same everywhere gives one side, in the result's shape."""
    condition = node.small(0)
    require(condition.size and condition.all() == condition.any(), "it chooses")
    index = 1 if condition.all() else 2
    require(node.keeps_shape(index), "it broadcasts")
    node.same_as(node.input(index))


def negated_choice(node: Peephole) -> None:
    """A Where on a Not swaps its sides instead."""
    node.become("Where", node.maker(0, "Not", alone=True).input(0), node.input(2), node.input(1))


def needless_expansion(node: Peephole) -> None:
    """An operator that broadcasts reads what an Expand does, if its result keeps its shape."""
    for index, name in enumerate(node.node.input[:]):
        maker = node.facts.producer(name)
        if maker is None or maker.op_type != "Expand":
            continue
        expand, view = node.maker(index, "Expand"), node.view()
        others = [node.sizes(at) for at in range(len(node.node.input)) if at != index]
        if view.broadcast(expand.sizes(0), *others) == node.sizes():
            node.set_input(index, expand.input(0))
            return
    raise Inexact("it needs its inputs as they are")


def moves_only_ones(node: Peephole) -> bool:
    """True for a Transpose that leaves the values in their order."""
    sizes = node.sizes(0)
    order = [axis for axis in node.get("perm", range(len(sizes))[::-1]) if sizes[axis] != 1]
    return order == sorted(order)
