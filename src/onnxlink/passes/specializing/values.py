"""The values that a node computes from shapes and constants, as far as they are known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import UnionType

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnxlink.analysis import arithmetic
from onnxlink.analysis.surroundings import Array
from onnxlink.passes.specializing.known import Known

_SIZES = Known.of_shape(TensorProto.INT64, None)


def computed(node: NodeProto, inputs: Sequence[Known | None]) -> list[Known] | None:
    """The outputs of a node of the default domain, or None if their values are not known."""
    given = [known for known in inputs if known is not None]
    if not given:
        return None
    if node.op_type in ("Shape", "Size"):
        return _from_shape(node, given[0])
    if node.op_type == "CastLike":
        node = helper.make_node("Cast", node.input[:1], node.output, to=given[-1].element_type)
        inputs = given = given[:1]
    if node.op_type not in arithmetic.OPERATORS or any(k.values is None for k in given):
        return None
    arrays = [None if known is None else known.values for known in inputs]
    must_stay = any(known.must_stay for known in given)
    if all(known.constant is not None for known in given):
        results = arithmetic.evaluate(node, arrays) or []
        return [Known.of_array(each, must_stay=must_stay) for each in results] or None
    return _in_part(node, given, arrays, must_stay)


def _from_shape(node: NodeProto, data: Known) -> list[Known] | None:
    if data.shape is None:
        return None
    if node.op_type == "Size":
        numbers = [size for size in data.shape if isinstance(size, int)]
        is_known = len(numbers) == len(data.shape) and math.prod(numbers) < 2**63
        return [Known.of_array(np.array(math.prod(numbers), np.int64))] if is_known else None
    sizes = data.shape[arithmetic.axes_read(node)]
    return [_SIZES.with_values(np.array(sizes, object))]


def _in_part(
    node: NodeProto, given: list[Known], arrays: list[Array | None], must_stay: bool
) -> list[Known] | None:
    """With only `batch` fixed, Shape and Gather still tell it, and Concat passes it on."""
    is_move = node.op_type in arithmetic.MOVES
    chooses = node.op_type == "Where" and given[0].constant is not None
    widens = node.op_type == "Cast" and all(
        a.i == TensorProto.INT64 for a in node.attribute if a.name == "to"
    )
    if is_move and node.op_type != "Concat" and any(k.constant is None for k in given[1:]):
        return None
    if widens:
        like, results = _SIZES, [np.asarray(arrays[0])]
    elif is_move or chooses:
        like, results = given[chooses], arithmetic.evaluate(node, arrays) or []
    elif node.op_type in arithmetic.ELEMENTWISE:
        return _elementwise(node, given, must_stay)
    else:
        return None
    return [like.with_values(each, must_stay=must_stay) for each in results] or None


def _elementwise(node: NodeProto, given: list[Known], must_stay: bool) -> list[Known] | None:
    """Compute with a 1 for each unknown value, and forget the results that depend on one."""
    objects = [np.asarray(known.values, object) for known in given]
    gaps = [~_are(int | float, each) for each in objects]
    filled = [
        np.where(gap, 1, each).astype(helper.tensor_dtype_to_np_dtype(known.element_type))
        for known, each, gap in zip(given, objects, gaps, strict=True)
    ]
    results = arithmetic.evaluate(node, filled)
    if results is None or results[0].dtype.kind == "f":
        return None
    unknown = np.any(np.broadcast_arrays(*gaps), axis=0)
    if node.op_type == "Equal":
        # torch's `expand` looks for -1 among sizes, and no size is negative.
        unknown = unknown & ~(_are(str, objects[0]) & (filled[1] < 0))
    values = np.where(unknown, np.array(None), results[0].astype(object))
    return [Known.of_array(results[0]).with_values(values, must_stay=must_stay)]


def _are(kind: type | UnionType, objects: Array) -> Array:
    return np.array([isinstance(each, kind) for each in objects.flat], bool).reshape(objects.shape)
