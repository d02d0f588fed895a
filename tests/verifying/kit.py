"""What the tests of verifying share."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import parse, weights

import onnxlink

NEG = "neg (float[N] x) => (float[N] y) { y = Neg(x) }"
SIN = "sin (float[N] x) => (float[N] y) { y = Sin(x) }"

needs_narrow_arrays = pytest.mark.skipif(
    onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16).name != "bfloat16",
    reason="this onnx has no arrays of bfloat16",
)


def normal(*shape):
    return weights(0, *shape)


def with_weight(text, w, **options):
    model = parse(text, **options)
    model.graph.initializer.append(from_array(np.asarray(w), "w"))
    return model


def check_told_apart(original, damaged):
    assert onnxlink.diff(original, original).matches
    found = onnxlink.diff(original, damaged)
    assert (found.matches, found.reason) == (False, None)
    return found


def posing_as(result, other):
    """A result with the history of `result` and the graph of `other`, as a faulty link gives."""
    skeleton = onnxlink.api.model.artifact_of(other).skeleton
    return onnxlink.Model(replace(result._artifact, skeleton=skeleton))
