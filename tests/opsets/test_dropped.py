"""Operators that onnx has dropped, and that onnxruntime still runs at the early opsets."""

import pytest
from support import checked, operators, parse

import onnxlink
from opsets.hard_values import Source

pytestmark = pytest.mark.filterwarnings("ignore:onnx's checker rejects the result")

PORTS = "(float[N,2,5,6] x) => (float[?,?,?,?] y) <int64[1] s = {1}, int64[1] e = {-1}>"
CALLS = [
    "Affine <alpha = 2.0, beta = 0.5> (x)",
    "Affine (x)",
    "Crop <border = [1, 2, 0, 1]> (x)",
    "Crop <border = [1, 2, 0, 0], scale = [2, 3]> (x)",
    "DynamicSlice (x, s, e, e)",
    "DynamicSlice (x, s, e)",
    "ImageScaler <scale = 0.5, bias = [1.0, -2.0]> (x)",
    "MeanVarianceNormalization <across_channels = 0, normalize_variance = 1> (x)",
    "MeanVarianceNormalization <across_channels = 1, normalize_variance = 1> (x)",
    "MeanVarianceNormalization <across_channels = 0, normalize_variance = 0> (x)",
    "ParametricSoftplus <alpha = 2.0, beta = 0.5> (x)",
    "Scale <scale = 3.0> (x)",
    "ScaledTanh <alpha = 2.0, beta = 0.5> (x)",
    "ThresholdedRelu <alpha = 0.5> (x)",
]


@pytest.mark.parametrize("call", CALLS)
def test_the_result_runs_at_every_opset_and_is_as_accurate(call):
    # What is left of a large mean is its rounding, and there is no reference to say how much.
    undefined = ["x: a mean far above the spread"] if "variance = 0" in call else []
    source = Source(f"{PORTS} {{ y = {call} }}", 8, "float", (1, 3), undefined=undefined)
    assert source.runs_in_onnxruntime
    for target in (7, 9, 10, 13, 21):
        result = onnxlink.convert(source.model, target).to_proto()
        assert source.faults_of(result, optimize=False) == [], target
        assert source.faults_of(result, optimize=True) == [], target
        if target >= 10:
            checked(result)


def test_nodes_behind_one_convert_although_inference_stops_there():
    nodes = "a = ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (x) c = Clip <max = 2.0> (a) y = Softmax(c)"
    source = Source(f"{PORTS} {{ {nodes} }}", 8, "float", (1, 3))
    result = checked(onnxlink.convert(source.model, 13))
    assert "ImageScaler" not in operators(result)
    assert source.faults_of(result, optimize=True) == []


def test_one_does_not_hold_a_link_back():
    old = parse("old (float[N] x) => (float[N] y) { y = Affine <alpha = 2.0> (x) }", 8)
    new = parse("new (float[N] y) => (float[N] z) { z = HardSwish(y) }", 14)
    assert operators(checked(onnxlink.chain(old, new, opset=14))) == ["Mul", "Add", "HardSwish"]
