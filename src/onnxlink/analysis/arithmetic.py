"""The operators that exporters compute shapes with, on small arrays.

Only what every runtime computes alike is here: integer arithmetic, moving values about, and the
float operations that IEEE 754 rounds in one way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxlink.analysis.surroundings import Array

MOST_VALUES = 1024
_INT32_MAX = 2**31 - 1
_CAST_TARGETS = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"


class Arguments:
    """A node's attributes, with the values of its inputs. An omitted input is None."""

    def __init__(self, node: NodeProto, inputs: Sequence[Any]) -> None:
        self.node, self.inputs = node, inputs
        self.attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute[:]}

    @property
    def data(self) -> Any:
        return self.inputs[0]

    def numbers(self, name: str, position: int) -> Any:
        """A list that is an attribute in old opsets and an input in new ones, or None."""
        if name in self.attributes:
            return self.attributes[name]
        given = self.inputs[position] if position < len(self.inputs) else None
        return None if given is None else given.ravel().tolist()


def evaluate(node: NodeProto, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The outputs of a node of the default domain, or None if they are large or in any doubt."""
    try:
        arguments = Arguments(node, inputs)
        _require("broadcast" not in arguments.attributes)  # the rules from before opset 7
        with np.errstate(all="raise"):
            result = OPERATORS[node.op_type](arguments)
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
        return None
    # Indexing an array of objects gives a bare object, which has lost its dtype.
    arrays = [
        np.asarray(each, getattr(each, "dtype", object))
        for each in (result if isinstance(result, list) else [result])
    ]
    fits = len(arrays) == len(node.output) and all(a.size <= MOST_VALUES for a in arrays)
    return arrays if fits else None


def axes_read(shape_node: NodeProto) -> slice:
    """Of its input, by a Shape or a Size."""
    bounds = {attribute.name: attribute.i for attribute in shape_node.attribute}
    return slice(bounds.get("start"), bounds.get("end"))


def runtimes_differ_on_slice(size: int, start: int, end: int, step: int) -> bool:
    """Going backwards, onnxruntime takes the largest integer for "to the beginning"."""
    return step < 0 and (start < -size or end >= _INT32_MAX)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _require_small(shape: Sequence[int]) -> None:
    _require(math.prod(shape) <= MOST_VALUES)


def _require_integers(*arrays: Array) -> None:
    _require(all(array.dtype.kind in "biu" for array in arrays))


def _cast(a: Arguments) -> Any:
    _require(TensorProto.DataType.Name(a.attributes["to"]) in _CAST_TARGETS.split())
    dtype = helper.tensor_dtype_to_np_dtype(a.attributes["to"])
    result = a.data.astype(dtype)
    if a.data.dtype.kind == "f" and dtype.kind in "iu":
        _require(np.array_equal(result, np.trunc(a.data)))  # out of range it is undefined
    return result


def _divide(a: Arguments) -> Any:
    x, y = a.inputs
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _modulo(a: Arguments) -> Any:
    _require_integers(*a.inputs)
    return (np.fmod if a.attributes.get("fmod") else np.mod)(*a.inputs)


def _power(a: Arguments) -> Any:
    base, exponent = a.inputs
    _require_integers(base, exponent)
    _require((np.abs(base.astype(float) ** exponent) <= _INT32_MAX).all())
    return np.power(base, exponent).astype(base.dtype)


def _clip(a: Arguments) -> Any:
    _require_integers(a.data)
    result = a.data
    for limit, bound in zip((np.maximum, np.minimum), a.inputs[1:], strict=False):
        result = result if bound is None else limit(result, bound.reshape(()))
    return result


def _reduce(operation: Any, a: Arguments) -> Any:
    _require_integers(a.data)
    axes = a.numbers("axes", 1)
    if not axes and a.attributes.get("noop_with_empty_axes"):
        return a.data
    keeps = bool(a.attributes.get("keepdims", 1))
    return operation.reduce(a.data, tuple(axes) if axes else None, a.data.dtype, keepdims=keeps)


def _cumulative_sum(a: Arguments) -> Any:
    _require_integers(a.data)
    _require(not any(a.attributes.values()))
    return np.cumsum(a.data, a.inputs[1].item(), a.data.dtype)


def _range(a: Arguments) -> Any:
    _require_integers(*a.inputs)
    numbers = range(*(value.item() for value in a.inputs))
    _require_small([len(numbers)])
    return np.array(numbers, a.data.dtype)


def _constant_of_shape(a: Arguments) -> Any:
    _require_small(shape := a.data.tolist())
    tensor = a.attributes.get("value")
    value = np.float32(0) if tensor is None else numpy_helper.to_array(tensor).reshape(())
    _require(value.dtype.kind in "biuf")
    return np.full(shape, value)


def _non_zero(a: Arguments) -> Any:
    _require(a.data.ndim)
    return np.array(np.nonzero(a.data), np.int64)


def _expand(a: Arguments) -> Any:
    _require_small(shape := np.broadcast_shapes(a.data.shape, tuple(a.numbers("shape", 1))))
    return np.broadcast_to(a.data, shape)


def _tile(a: Arguments) -> Any:
    _, repeats = a.inputs
    _require(len(repeats) == a.data.ndim)
    _require_small([a.data.size, *repeats.tolist()])
    return np.tile(a.data, repeats)


def _reshape(a: Arguments) -> Any:
    copies = not a.attributes.get("allowzero")
    sizes = enumerate(a.numbers("shape", 1))
    return a.data.reshape([a.data.shape[i] if copies and not size else size for i, size in sizes])


def _flatten(a: Arguments) -> Any:
    axis, shape = a.attributes.get("axis", 1), a.data.shape
    return a.data.reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


def _squeeze(a: Arguments) -> Any:
    axes = a.numbers("axes", 1)
    _require(axes != [])  # all axes to onnxruntime, and none to onnx
    return np.squeeze(a.data, axes and tuple(axes))


def _slice(a: Arguments) -> Any:
    starts, ends = a.numbers("starts", 1), a.numbers("ends", 2)
    axes = a.numbers("axes", 3) or range(len(starts))
    steps = a.numbers("steps", 4) or [1] * len(starts)
    slices = [slice(None)] * a.data.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        _require(not runtimes_differ_on_slice(a.data.shape[axis], start, end, step))
        slices[axis] = slice(start, end, step)
    return a.data[tuple(slices)]


def _split(a: Arguments) -> Any:
    axis, count = a.attributes.get("axis", 0), len(a.node.output)
    if (sizes := a.numbers("split", 1)) is None:
        return np.split(a.data, count, axis)
    _require(sum(sizes) == a.data.shape[axis])
    return np.split(a.data, np.cumsum(sizes)[:-1], axis)


def _of_inputs(function: Callable[..., Any]) -> Callable[[Arguments], Any]:
    return lambda a: function(*a.inputs)


# These only move the values of their first input, or Concat of all, so any objects will do.
MOVES: dict[str, Callable[[Arguments], Any]] = {
    "Concat": lambda a: np.concatenate(a.inputs, a.attributes["axis"]),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda a: np.take(a.data, a.inputs[1], a.attributes.get("axis", 0)),
    "Identity": lambda a: a.data,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda a: np.transpose(a.data, a.attributes.get("perm")),
    "Unsqueeze": lambda a: np.expand_dims(a.data, tuple(a.numbers("axes", 1))),
}
ELEMENTWISE: dict[str, Callable[[Arguments], Any]] = {
    "Abs": _of_inputs(np.abs),
    "Add": _of_inputs(np.add),
    "And": _of_inputs(np.logical_and),
    "BitwiseAnd": _of_inputs(np.bitwise_and),
    "BitwiseNot": _of_inputs(np.invert),
    "BitwiseOr": _of_inputs(np.bitwise_or),
    "BitwiseXor": _of_inputs(np.bitwise_xor),
    "Cast": _cast,
    "Ceil": _of_inputs(np.ceil),
    "Div": _divide,
    "Equal": _of_inputs(np.equal),
    "Floor": _of_inputs(np.floor),
    "Greater": _of_inputs(np.greater),
    "GreaterOrEqual": _of_inputs(np.greater_equal),
    "Less": _of_inputs(np.less),
    "LessOrEqual": _of_inputs(np.less_equal),
    "Max": lambda a: reduce(np.maximum, a.inputs),
    "Min": lambda a: reduce(np.minimum, a.inputs),
    "Mod": _modulo,
    "Mul": _of_inputs(np.multiply),
    "Neg": _of_inputs(np.negative),
    "Not": _of_inputs(np.logical_not),
    "Or": _of_inputs(np.logical_or),
    "Pow": _power,
    "Sign": _of_inputs(np.sign),
    "Sub": _of_inputs(np.subtract),
    "Where": _of_inputs(np.where),
    "Xor": _of_inputs(np.logical_xor),
}
OPERATORS: dict[str, Callable[[Arguments], Any]] = {
    **MOVES,
    **ELEMENTWISE,
    "Clip": _clip,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cumulative_sum,
    "NonZero": _non_zero,
    "Range": _range,
    "ReduceMax": partial(_reduce, np.maximum),
    "ReduceMin": partial(_reduce, np.minimum),
    "ReduceProd": partial(_reduce, np.multiply),
    "ReduceSum": partial(_reduce, np.add),
}
