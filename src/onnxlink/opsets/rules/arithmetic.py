"""Elementwise operators, reductions, products and signals."""

from __future__ import annotations

import numpy as np

from onnxlink.opsets.bodies.activations import clip
from onnxlink.opsets.rules.common import inputs_to_attributes, zeros_unless
from onnxlink.rewrite.builder import Rewrite, require

_FLOAT_MAX = float(np.finfo(np.float32).max)
_HAMMING_17 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


def clip_up_11(node: Rewrite) -> None:
    bounds = {"min": -_FLOAT_MAX, "max": _FLOAT_MAX}
    for index, (name, widest) in enumerate(bounds.items(), 1):
        value = node.pop(name, widest)
        # The old default is the range of a float, and the new one that of the input's type.
        if value != widest or node.dtype(0) in (np.float16, np.float64):
            node.set_input(index, node.literal_like(value, 0))


def clip_down_12(node: Rewrite) -> None:
    """It took no integers, and onnxruntime has it only for floats there."""
    if (dtype := node.dtype(0)) is not None and (dtype == np.float64 or dtype.kind in "iu"):
        clip(node)


def clip_down_11(node: Rewrite) -> None:
    dtype = node.dtype(0)
    widest = float(np.finfo(np.float16).max) if dtype == np.float16 else _FLOAT_MAX
    low, high = _clip_bound(node, 1, -widest), _clip_bound(node, 2, widest)
    if low is None or high is None or dtype == np.float64:  # its default bounds are a float's
        clip(node)
        return
    node.keep_inputs(1)
    low = min(low, high)  # the upper bound wins, where the older operator fails
    if low != -_FLOAT_MAX:
        node.set(min=low)
    if high != _FLOAT_MAX:
        node.set(max=high)


def _clip_bound(node: Rewrite, index: int, default: float) -> float | None:
    """None for a bound that no attribute can hold."""
    if not node.input(index):
        return default
    value = node.constant(index)
    with np.errstate(over="ignore"):
        fits = value is not None and value.size == 1 and value.astype(np.float32) == value
    return float(value.item()) if value is not None and fits else None


def same_shapes_up_8(node: Rewrite) -> None:
    """The older operator refuses the sizes that the newer one would broadcast."""
    for index in range(1, len(node.node.input)):
        if node.shape(0) is None or node.shape(index) != node.shape(0):
            first, own = (node.before("Shape", node.input(at)) for at in (0, index))
            zeros = zeros_unless(node, node.before("Abs", node.before("Sub", first, own)))
            node.set_input(index, node.before("Reshape", node.input(index), zeros))


def no_broadcasting(node: Rewrite) -> None:
    """Max, Min, Sum and Mean took only equal shapes before opset 8."""
    inputs = node.node.input[:]
    shapes = {node.shape(index) for index in range(len(inputs))}
    if len(set(inputs)) == 1 or (len(shapes) == 1 and None not in shapes):
        return
    require(node.node.op_type == "Sum", "its inputs may need broadcasting, which came later")
    total = inputs[0]
    for name in inputs[1:-1]:
        total = node.before("Add", total, name)
    node.become("Add", total, inputs[-1])


def pow_down_12(node: Rewrite) -> None:
    """The exponent had the type of the base."""
    base, exponent = node.dtype(0), node.dtype(1)
    if base is None or exponent is None or base == exponent or base.kind != "f":
        return
    if (value := node.constant(1)) is not None:
        with np.errstate(over="ignore"):
            fits = (value.astype(base) == value).all()
        require(fits, f"its exponent would be rounded as {base}")
        node.set_input(1, node.literal(value, base))


def mod_down_28(node: Rewrite) -> None:
    if not node.get("fmod", 0):
        require(node.known_dtype(0).kind in "iu", "the older operator needs fmod=1 for floats")


def reduce_down(node: Rewrite) -> None:
    inputs_to_attributes("axes")(node)
    is_noop = node.pop("noop_with_empty_axes", 0)
    if node.get("axes"):
        return
    node.drop("axes")
    if is_noop:
        # The others still apply their elementwise part, which their schema bodies spell out.
        plain = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
        require(node.node.op_type in plain, "the older operator has no noop_with_empty_axes")
        node.become("Identity", node.input(0))


def arg_extreme_down_12(node: Rewrite) -> None:
    """The last of equal values is the first when looking from the other end."""
    if not node.pop("select_last_index", 0):
        return
    axis, back = node.get("axis", 0), node.literal([-1])
    length = node.before("Gather", node.before("Shape", node.input(0)), node.literal(axis))
    ends, axes = node.literal([-(2**63)]), node.literal([axis])
    node.set_input(0, node.before("Slice", node.input(0), back, ends, axes, back))
    node.after("Sub", node.before("Sub", length, node.literal(1)))
    node.after("Mul", node.literal(-1))


def top_k_down_11(node: Rewrite) -> None:
    if node.get("axis", -1) < -1:
        node.set(axis=node.from_front(node.get("axis")))
    # The largest of the negated values will not do: a NaN would come first, not last.
    require(node.pop("largest", 1), "the older operator has no largest=0")


def top_k_down_10(node: Rewrite) -> None:
    node.set(k=int(node.known(1, "K").item()))
    node.keep_inputs(1)


def gemm_down_11(node: Rewrite) -> None:
    if not node.input(2):
        node.set_input(2, node.literal(0, node.known_dtype(0)))
        node.drop("beta")


def gemm_down_29(node: Rewrite) -> None:
    require(len(node.known_shape(0)) == 2, "the older operator takes only a matrix as A")
    if node.get("beta", 1.0) == 0:
        node.keep_inputs(2)  # C is ignored now, but a NaN in it used to show


def dft_up_20(node: Rewrite) -> None:
    node.set_input(2, node.literal(node.pop("axis", 1)))


def dft_down_20(node: Rewrite) -> None:
    axis = int(node.known(2, "axis").item()) if node.input(2) else -2
    node.set(axis=axis if node.shape(0) is None else node.from_front(axis))
    node.keep_inputs(2)


def hamming_up_29(node: Rewrite) -> None:
    node.set(**_HAMMING_17)


def hamming_down_29(node: Rewrite) -> None:
    for name, fixed in _HAMMING_17.items():
        require(node.pop(name) == fixed, f"the older operator has {name} fixed at {fixed:.6f}")
