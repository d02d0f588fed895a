"""Cast, QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxlink.rewrite.builder import Rewrite, Rule, require

_NO_INFINITY = (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)


def cast_up_24(node: Rewrite) -> None:
    """Saturating an infinity to an FNUZ type gave NaN, and now gives the largest number."""
    to = node.get("to")
    if node.node.op_type == "CastLike" and (dtype := node.dtype(1)) is not None:
        to = helper.np_dtype_to_tensor_dtype(dtype)
    require(to not in _NO_INFINITY or not node.get("saturate", 1), "infinities saturate otherwise")


def cast_down_24(node: Rewrite) -> None:
    cast_up_24(node)
    node.drop("round_mode")  # only for float8e8m0, which came with it


def per_tensor_only(node: Rewrite) -> None:
    shape = node.known_shape(1)
    require(shape in ((), (1,)), "the older operator takes one scale for the whole tensor")
    node.drop("axis")


def quantize_down_21(node: Rewrite) -> None:
    """The zero point's type used to be the only way to ask for an output type."""
    to = node.pop("output_dtype", 0)
    if to in (0, TensorProto.UINT8) or node.input(2):
        return
    shape = node.known_shape(1)
    sizes = [size for size in shape if isinstance(size, int)]
    require(len(sizes) == len(shape), "the shape of its scale is not fixed")
    node.set_input(2, node.literal(np.zeros(sizes), helper.tensor_dtype_to_np_dtype(to)))


def scale_type_only(name: str) -> Rule:
    """The attribute is neutral when it names the type of the scale."""

    def rule(node: Rewrite) -> None:
        if to := node.pop(name, 0):
            scale = helper.np_dtype_to_tensor_dtype(node.known_dtype(1))
            require(to == scale, f"the older operator has no {name}")

    return rule
