"""Bringing the numbers that a user gives to the element type of a value."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxlink._errors import LinkError
from onnxlink.graph import types
from onnxlink.graph.constants import Array

_MOST_VANISHING = 0.01  # of the nonzero values; a large weight has a few that are next to zero


def as_element_type(given: Any, element_type: int, subject: str) -> Array:
    """A new array. Floats may round to a narrower float, and nothing else may change."""
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    try:
        array = np.array(given)
    except ValueError:
        raise LinkError(f"{subject}: its rows differ in length.") from None
    if element_type == TensorProto.STRING:
        if all(isinstance(each, str) for each in array.flat):
            return array.astype(object)
        raise LinkError(f"{subject}: it takes strings.")
    if array.dtype == dtype:
        return array
    is_complex = array.dtype.kind == "c" and dtype.kind != "c"
    if array.dtype.kind in "OUSMm" or array.dtype.type is np.void or is_complex:
        raise LinkError(f"{subject} to {given!r:.40}: it takes a number or an array of numbers.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        back = converted.astype(array.dtype)
        if "INT" in TensorProto.DataType.Name(element_type) or element_type == TensorProto.BOOL:
            changed = (back != array) | ((converted < 0) != (array < 0))
        else:
            changed = np.isfinite(array) & ~np.isfinite(converted)
            vanished = (back == 0) & (array != 0)
            if np.count_nonzero(vanished) > _MOST_VANISHING * np.count_nonzero(array):
                changed = changed | vanished
    if changed.any():
        element = types.element_name(element_type)
        raise LinkError(f"{subject}: {element} cannot hold {array[changed].flat[0]}.")
    return converted
