"""The elements of small tensors, as numbers or as sizes.

Only what every runtime computes alike is here: moving values about, integer arithmetic, and the
float operations that IEEE 754 rounds in one way.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxlink.infer.known import FLOATS, INTEGERS, Known, as_value, fixed
from onnxlink.infer.moves import MOVES, Move
from onnxlink.infer.node import MALFORMED, Node, Undecided
from onnxlink.infer.rules.indexing import as_integer
from onnxlink.infer.rules.layout import sizes_read
from onnxlink.infer.sizes import (
    UNKNOWN,
    Expression,
    at_most,
    differ,
    maximum,
    minimum,
    natural,
    product_of,
    unmarked,
)

Values = Sequence[Any]
# From a node and the shapes of its outputs to their elements, one output after the other.
ValueRule = Callable[[Node, list[tuple[int, ...]]], Values]

# Sizes are taken to fit these.
_HOLD_SIZES = (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE)


def fill(node: Node, outputs: list[Known]) -> list[Known]:
    """Add the elements to outputs that have small, fixed shapes."""
    shapes = [fixed(known.shape) or () for known in outputs]
    try:
        with np.errstate(all="ignore"):
            values = VALUE_RULES[node.op_type](node, shapes)
            values = [_stored(value, outputs[0].element) for value in values]
    except (Undecided, *MALFORMED):
        return outputs
    ends = [0, *accumulate(map(math.prod, shapes))]
    if len(values) != ends[-1] or (values and all(value is UNKNOWN for value in values)):
        return outputs
    spans = zip(outputs, ends, ends[1:], strict=False)
    return [known._replace(values=tuple(values[start:end])) for known, start, end in spans]


def _stored(value: Any, element: int) -> Any:
    """A value as a tensor of this type holds it. One that would wrap around is UNKNOWN."""
    if isinstance(value, Expression):
        if element == TensorProto.BOOL and differ(value, 0):
            return True
        return value if element in _HOLD_SIZES else UNKNOWN
    if element == TensorProto.BOOL:
        return bool(value)
    if element in FLOATS:
        return as_value(float(helper.tensor_dtype_to_np_dtype(element).type(value)))
    low, high = _limits(element)
    return int(value) if low <= value <= high else UNKNOWN


@cache
def _limits(element: int) -> tuple[int, int]:
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(element))
    return limits.min, limits.max


# Moving values about


def _moving(move: Callable[[Node], Any]) -> ValueRule:
    return lambda node, _: np.asarray(move(node), object).ravel().tolist()


def _moved(move: Move, node: Node, shapes: list[tuple[int, ...]]) -> Values:
    return [value for part in move(node, shapes) for value in np.asarray(part, object).flat]


def _stretched(node: Node, index: int, shape: tuple[int, ...]) -> Values:
    values, count = node.values(index), math.prod(shape)
    if len(values) in (1, count):  # usual, and much quicker
        return values * count if len(values) == 1 else values
    return list(np.broadcast_to(node.array(index), shape).flat)


# Making values


def _constant_of_shape(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    tensor = node.get("value")
    return [0 if tensor is None else numpy_helper.to_array(tensor).item()] * math.prod(shapes[0])


def _range(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    _require_integers(node)
    (start,), (step,) = node.values(0), node.values(2)
    return [start + number * step for number in range(shapes[0][0])]


def _non_zero(node: Node) -> Any:
    if not node.input(0).is_constant or not node.shape():
        raise Undecided
    return np.array(np.nonzero(node.array())).tolist()


# Arithmetic


def _require_integers(node: Node) -> None:
    if node.input(0).element not in INTEGERS:
        raise Undecided


def _each(function: Callable[..., Any]) -> ValueRule:
    def apply(*operands: Any) -> Any:
        if any(isinstance(each, Expression) for each in operands):
            operands = tuple(map(as_integer, operands))
        return UNKNOWN if any(each is UNKNOWN for each in operands) else function(*operands)

    def rule(node: Node, shapes: list[tuple[int, ...]]) -> Values:
        # Runtimes compute half precision in single precision at will.
        if node.input(0).element == TensorProto.FLOAT16 or node.version < 7:
            raise Undecided
        count = 1 if node.op_type == "CastLike" else len(node.inputs)
        return list(map(apply, *(_stretched(node, at, shapes[0]) for at in range(count))))

    return rule


def _cast(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    """An integer that is too large wraps around. For a float, that is undefined."""
    to = node.get("to") or node.input(1).element
    if to == TensorProto.BOOL or not {to, node.input(0).element} <= INTEGERS:
        return _each(lambda value: value)(node, shapes)
    low, high = _limits(to)
    return [(v - low) % (high - low + 1) + low if isinstance(v, int) else v for v in node.values(0)]


def _truncated(top: Any, bottom: Any) -> Any:
    """An integer division, which rounds towards zero."""
    signs = [1 if at_most(0, x) else -1 if at_most(x, 0) else 0 for x in (top, bottom)]
    if not all(signs):
        return UNKNOWN
    return signs[0] * signs[1] * natural(unmarked(signs[0] * top) // unmarked(signs[1] * bottom))


def _divide(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    is_float = node.input(0).element in FLOATS
    return _each(operator.truediv if is_float else _truncated)(node, shapes)


def _modulo(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    _require_integers(node)
    quotient = _truncated if node.get("fmod") else operator.floordiv
    return _each(lambda top, bottom: top - bottom * quotient(top, bottom))(node, shapes)


def _power(base: Any, exponent: Any) -> Any:
    """Runtimes may compute it in floating point, which is exact only for small results."""
    if not isinstance(exponent, int) or not 0 <= exponent < 32 or isinstance(base, float):
        return UNKNOWN
    power = product_of([base] * exponent)
    return UNKNOWN if isinstance(power, int) and abs(power) >= 2**31 else power


def _less(first: Any, second: Any) -> Any:
    if not isinstance(first - second, Expression):
        return first - second < 0
    return True if at_most(first + 1, second) else False if at_most(second, first) else UNKNOWN


def _equal(first: Any, second: Any) -> Any:
    if not isinstance(first - second, Expression):
        return first == second
    return False if differ(first, second) else UNKNOWN


def _not(value: Any) -> Any:
    return value if value is UNKNOWN else not value


def _least(*values: Any) -> Any:
    return minimum(*values) if any(isinstance(v, Expression) for v in values) else min(values)


def _most(*values: Any) -> Any:
    return maximum(*values) if any(isinstance(v, Expression) for v in values) else max(values)


def _rounding(function: Callable[[float], Any]) -> ValueRule:
    return _each(lambda value: value if isinstance(value, Expression) else function(value))


def _where(node: Node, shapes: list[tuple[int, ...]]) -> Values:
    rows = zip(*(_stretched(node, at, shapes[0]) for at in range(3)), strict=True)
    return [UNKNOWN if test is UNKNOWN else yes if test else no for test, yes, no in rows]


def _clip(node: Node, _: object) -> Values:
    _require_integers(node)
    low, high = node.values(1), node.values(2)
    return [minimum(maximum(value, *low), *high) for value in node.values(0)]


def _reduce(function: Callable[[Any, Any], Any], node: Node) -> Any:
    _require_integers(node)
    array, axes = node.array(), node.integers(1, "axes")
    if not axes and node.get("noop_with_empty_axes"):
        return array
    for axis in axes or range(array.ndim):
        array = np.frompyfunc(function, 2, 1).reduce(array, axis, keepdims=True)
    return array


def _cumulative_sum(node: Node) -> Any:
    _require_integers(node)
    if node.get("exclusive") or node.get("reverse"):
        raise Undecided
    return np.cumsum(node.array(), node.integers(1)[0])


VALUE_RULES: dict[str, ValueRule] = {
    **dict.fromkeys(
        "Flatten Identity Reshape Squeeze Unsqueeze".split(), lambda node, _: node.values(0)
    ),
    **{op_type: partial(_moved, move) for op_type, move in MOVES.items()},
    "Expand": lambda node, shapes: _stretched(node, 0, shapes[0]),
    "Where": _where,
    "ConstantOfShape": _constant_of_shape,
    "NonZero": _moving(_non_zero),
    "Range": _range,
    "Shape": lambda node, _: list(map(natural, sizes_read(node))),
    "Size": lambda node, _: [natural(product_of(node.shape()))],
    "Abs": _each(lambda value: _most(value, -value) if value else value),
    "Add": _each(operator.add),
    "And": _each(operator.and_),
    "BitwiseAnd": _each(operator.and_),
    "BitwiseNot": _each(operator.invert),
    "BitwiseOr": _each(operator.or_),
    "BitwiseXor": _each(operator.xor),
    "Cast": _cast,
    "CastLike": _cast,
    "Ceil": _rounding(np.ceil),
    "Clip": _clip,
    "CumSum": _moving(_cumulative_sum),
    "Div": _divide,
    "Equal": _each(_equal),
    "Floor": _rounding(np.floor),
    "Greater": _each(lambda first, second: _less(second, first)),
    "GreaterOrEqual": _each(lambda first, second: _not(_less(first, second))),
    "Less": _each(_less),
    "LessOrEqual": _each(lambda first, second: _not(_less(second, first))),
    "Max": _each(_most),
    "Min": _each(_least),
    "Mod": _modulo,
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg),
    "Not": _each(_not),
    "Or": _each(operator.or_),
    "Pow": _each(_power),
    "ReduceMax": _moving(partial(_reduce, maximum)),
    "ReduceMin": _moving(partial(_reduce, minimum)),
    "ReduceProd": _moving(partial(_reduce, operator.mul)),
    "ReduceSum": _moving(partial(_reduce, operator.add)),
    "Sign": _each(
        lambda value: (
            _most(_least(value, 1), -1) if isinstance(value, Expression) else np.sign(value)
        )
    ),
    "Sqrt": _each(math.sqrt),
    "Sub": _each(operator.sub),
    "Xor": _each(operator.xor),
}
