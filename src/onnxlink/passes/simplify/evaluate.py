"""Computing a node on constants, with numpy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from onnx import numpy_helper

from onnxlink._stack import lazy
from onnxlink.graph.constants import Array
from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.infer.moves import MOVES
from onnxlink.infer.node import Node, Undecided
from onnxlink.rewrite.builder import require

Evaluator = Callable[[Node], Any]
Operand = Callable[[], Array]

# These cannot fail on floats, and every runtime agrees on their NaNs. So they need no trial.
_SAFE = frozenset(
    "Abs Add Concat ConstantOfShape Div Expand Flatten Identity Mul Neg Reshape Slice Split "
    "Squeeze Sub Tile Transpose Unsqueeze Where".split()
)
RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_SAME_ELEMENTS = (*RESHAPING, "Identity")


class _OnArrays(Node):
    def __init__(self, node: Node, arrays: Sequence[Array | None]) -> None:
        super().__init__(node.proto, node.version, node.inputs)
        self._arrays = arrays

    def array(self, index: int = 0) -> Array:
        if index >= len(self._arrays) or (array := self._arrays[index]) is None:
            raise Undecided
        return array


@dataclass(frozen=True, eq=False)
class Computation:
    """One output of a node on constants. Calling it computes that, from operands read only then."""

    node: Node
    operands: Sequence[Operand | None]
    shapes: list[tuple[int, ...]]  # of all the outputs
    dtype: np.dtype[Any]
    position: int

    @lazy
    def steps(self) -> int:
        return 1 + sum(each.steps for each in self.operands if isinstance(each, Computation))

    @property
    def needs_trial(self) -> bool:
        is_plain = self.dtype in (np.float32, np.float64) or self.node.op_type in MOVES
        return self.node.op_type not in _SAFE or not is_plain

    def __call__(self, *, is_trial: bool = False) -> Array:
        """A trial raises where a runtime would fail, or where runtimes may differ."""
        arrays = [operand and operand() for operand in self.operands]
        node, shape = _OnArrays(self.node, arrays), self.shapes[self.position]
        given = [array for array in arrays if array is not None]
        if is_trial and node.op_type not in _SAFE:
            require(not any(np.isnan(array).any() for array in given), "it reads a NaN")
        with np.errstate(all="ignore"):
            if node.op_type in MOVES:
                values = MOVES[node.op_type](node, self.shapes)[self.position]
            elif node.op_type in _SAME_ELEMENTS:
                values = node.array().reshape(shape)
            else:
                values = np.broadcast_to(EVALUATORS[node.op_type](node), shape)
            result = np.asarray(values).astype(self.dtype, copy=False)
            if is_trial and self.dtype.kind in "iu" and np.asarray(values).dtype.kind == "f":
                require((result == np.trunc(values)).all(), "its type cannot hold the result")
        if is_trial and self.dtype == np.float16 and node.op_type != "Cast":
            # A runtime may compute on in float, and so get past an overflow.
            is_finite = np.isfinite(result).all() or not all(np.isfinite(a).all() for a in given)
            require(is_finite, "it overflows")
        require(result.shape == shape, "the runtime gives another shape")
        return result


def can_evaluate(op_type: str) -> bool:
    return op_type in EVALUATORS or op_type in MOVES or op_type in _SAME_ELEMENTS


def _each(function: Callable[..., Any]) -> Evaluator:
    return lambda node: function(*map(node.array, range(len(node.inputs))))


def _all(function: Callable[[Any, Any], Any]) -> Evaluator:
    return _each(lambda *arrays: reduce(function, arrays))


def _precise(function: Callable[..., Any]) -> Evaluator:
    """In double precision, so that the result is rounded only once."""

    def on_doubles(first: Array, *others: Array) -> Any:
        require(first.dtype.kind == "f", "runtimes round integers differently")
        return function(*(array.astype(np.float64) for array in (first, *others)))

    return _each(on_doubles)


def _divide(top: Array, bottom: Array) -> Any:
    if top.dtype.kind == "f":
        return top / bottom
    require((bottom > 0).all(), "it may fail")
    return (top - np.fmod(top, bottom)) // bottom


def _modulo(node: Node) -> Any:
    require((node.array(1) > 0).all(), "it may fail")
    return (np.fmod if node.get("fmod") else np.mod)(node.array(), node.array(1))


def _clip(node: Node) -> Any:
    values = node.array()
    limits = np.finfo(values.dtype) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    low = node.array(1) if node.has(1) else node.get("min", limits.min)
    high = node.array(2) if node.has(2) else node.get("max", limits.max)
    return np.minimum(np.maximum(values, low), high)


def _constant_of_shape(node: Node) -> Any:
    tensor = node.get("value")
    return 0 if tensor is None else numpy_helper.to_array(tensor).reshape(())


def _range(node: Node) -> Any:
    """A runtime adds the step again and again, which only whole numbers survive."""
    start, limit, step = (node.array(index).item() for index in range(3))
    is_whole = start == int(start) and step == int(step) and max(abs(start), abs(limit)) < 2**24
    require(is_whole or isinstance(start, int), "its steps are rounded")
    return np.arange(start, limit, step)


def _reduction(function: Callable[..., Any]) -> Evaluator:
    def evaluate(node: Node) -> Any:
        values, axes = node.array(), node.integers(1, "axes")
        require(values.size and (axes or not node.get("noop_with_empty_axes")), "runtimes differ")
        wide = values.astype(np.float64) if values.dtype.kind == "f" else values
        return function(wide, axes or None, keepdims=bool(node.get("keepdims", 1)))

    return evaluate


def _cumulative_sum(node: Node) -> Any:
    require(not node.get("exclusive") and not node.get("reverse"), "it is of another kind")
    return np.cumsum(node.array(), node.integers(1)[0])


def _triangle(node: Node) -> Any:
    offset = node.array(1).item() if node.has(1) else 0
    return (np.triu if node.get("upper", 1) else np.tril)(node.array(), offset)


def _pad(node: Node) -> Any:
    pads = np.reshape(node.integers(1, "pads"), (2, -1)).T
    require(node.get("mode", "constant") == "constant" and not node.has(3), "it is of another kind")
    value = node.array(2).item() if node.has(2) else node.get("value", 0)
    return np.pad(node.array(), pads, constant_values=value)


def _scatter(node: Node) -> Any:
    values, indices = node.array().copy(), node.array(1)
    require(node.get("reduction", "none") == "none", "it is of another kind")
    rows = indices.reshape(-1, indices.shape[-1]) % values.shape[: indices.shape[-1]]
    require(len(np.unique(rows, axis=0)) == len(rows), "runtimes differ on repeated indices")
    values[tuple(np.moveaxis(indices, -1, 0))] = node.array(2)
    return values


def _gather_elements(node: Node) -> Any:
    values, indices, axis = node.array(), node.array(1), node.get("axis", 0)
    window = [slice(size) for size in indices.shape]
    window[axis] = slice(None)
    return np.take_along_axis(values[tuple(window)], indices, axis)


def _gather_nd(node: Node) -> Any:
    require(not node.get("batch_dims"), "it is of another kind")
    return node.array()[tuple(np.moveaxis(node.array(1), -1, 0))]


def _position(function: Callable[..., Any]) -> Evaluator:
    def evaluate(node: Node) -> Any:
        require(not node.get("select_last_index"), "it is of another kind")
        return function(node.array(), node.get("axis", 0), keepdims=bool(node.get("keepdims", 1)))

    return evaluate


def _gemm(node: Node) -> Any:
    a, b = (node.array(at).T if node.get(f"trans{'AB'[at]}") else node.array(at) for at in (0, 1))
    require(a.dtype.kind == "f", "runtimes round integers differently")
    bias = node.get("beta", 1) * node.array(2) if node.has(2) and node.get("beta", 1) else 0
    return node.get("alpha", 1) * (a.astype(np.float64) @ b) + bias


def _softmax(node: Node) -> Any:
    values = node.array().astype(np.float64)
    require(np.isfinite(values).all(), "runtimes differ on infinities")
    axis = node.get("axis", -1 if node.version >= FIRST_SOFTMAX_OF_ONE_AXIS else 1) % values.ndim
    axes = axis if node.version >= FIRST_SOFTMAX_OF_ONE_AXIS else tuple(range(axis, values.ndim))
    powers = np.exp(values - values.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


EVALUATORS: dict[str, Evaluator] = {
    "Abs": _each(np.abs),
    "Add": _each(np.add),
    "And": _each(np.logical_and),
    "ArgMax": _position(np.argmax),
    "ArgMin": _position(np.argmin),
    "Atan": _precise(np.arctan),
    "Cast": lambda node: node.array(),
    "CastLike": lambda node: node.array(),
    "Ceil": _each(np.ceil),
    "Clip": _clip,
    "ConstantOfShape": _constant_of_shape,
    "Cos": _precise(np.cos),
    "CumSum": _cumulative_sum,
    "Div": _each(_divide),
    "Equal": _each(np.equal),
    "Erf": _precise(np.vectorize(math.erf, [np.float64])),
    "Exp": _precise(np.exp),
    "Expand": lambda node: node.array(),
    "Floor": _each(np.floor),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "Greater": _each(np.greater),
    "GreaterOrEqual": _each(np.greater_equal),
    "IsNaN": _each(np.isnan),
    "Less": _each(np.less),
    "LessOrEqual": _each(np.less_equal),
    "Log": _precise(np.log),
    "MatMul": _precise(np.matmul),
    "Max": _all(np.maximum),
    "Min": _all(np.minimum),
    "Mod": _modulo,
    "Mul": _each(np.multiply),
    "Neg": _each(np.negative),
    "Not": _each(np.logical_not),
    "Or": _each(np.logical_or),
    "Pad": _pad,
    "Pow": _precise(np.power),
    "Range": _range,
    "Reciprocal": _precise(np.reciprocal),
    "ReduceL1": _reduction(lambda x, axes, keepdims: np.sum(np.abs(x), axes, keepdims=keepdims)),
    "ReduceL2": _reduction(
        lambda x, axes, keepdims: np.sqrt(np.sum(x * x, axes, keepdims=keepdims))
    ),
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Relu": _each(lambda x: np.maximum(x, 0)),
    "Round": _each(np.round),
    "ScatterND": _scatter,
    "Sigmoid": _precise(lambda x: 1 / (1 + np.exp(-x))),
    "Sign": _each(np.sign),
    "Sin": _precise(np.sin),
    "Softmax": _softmax,
    "Softplus": _precise(lambda x: np.logaddexp(x, 0)),
    "Sqrt": _precise(np.sqrt),
    "Sub": _each(np.subtract),
    "Sum": _all(np.add),
    "Tan": _precise(np.tan),
    "Tanh": _precise(np.tanh),
    "Trilu": _triangle,
    "Where": _each(np.where),
    "Xor": _each(np.logical_xor),
}
