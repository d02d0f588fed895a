"""Folded integers against onnxruntime's, with all sizes fixed and with only some."""

import numpy as np
import pytest
from support import assert_close, operators, parse, run, weights

import onnxlink
from editing.comparing import edited

CONSTANTS = """<int64[4] a = {7, -7, 7, -7}, int64[4] b = {2, 2, -2, -2}, int64[1] zero = {0},
    int64[1] one = {1}, int64[1] back = {-1}, int64[1] low = {-9}, int64 two = {2}, int64 n0 = {0},
    int64[2] square = {2, 2}, int64[2] keep = {0, -1}, int64[2] parts = {1, 3},
    int64[1] big = {9007199254740993}, int64[1] many = {100000},
    bool[4] flags = {1, 0, 0, 1}>"""
FOLDED = [
    "r = Div(a, b)",
    "r = Div(big, one)",
    "r = Mod(a, b)",
    "r = Mod<fmod=1>(a, b)",
    "r = Pow(a, two)",
    "t = Sign(a)  u = Abs(b)  r = Sub(t, u)",
    "t = Max(a, b, one)  r = Min(t, two)",
    "r = Clip(a, , two)",
    "t = Less(a, b)  u = Xor(t, flags)  v = Not(u)  r = Where(v, a, b)",
    "t = GreaterOrEqual(a, b)  u = Or(t, flags)  r = CastLike(u, a)",
    "t = Cast<to=2>(a)  r = Cast<to=7>(t)",
    "t = Cast<to=1>(big)  r = Cast<to=7>(t)",
    "r = Slice(a, low, low, zero, back)",
    "r = BitwiseAnd(a, b)",
    "r = Slice(a, back, low, zero, back)",
    "t = Reshape(a, square)  u = Transpose(t)  r = Reshape(u, keep)",
    "t = Reshape(a, square)  r = Flatten<axis=-2>(t)",
    "t = Reshape(a, square)  r = ReduceProd<keepdims=0>(t, back)",
    "r = ReduceSum<noop_with_empty_axes=1>(a)",
    "r = ReduceMax(a)",
    "r = CumSum(b, n0)",
    "t, r = Split(a, parts)",
    "t, r = Split<num_outputs=2>(a)",
    "t = Gather(a, back)  r = Squeeze(t)",
    "t = Unsqueeze(a, keep)  r = Expand(t, parts)",
    "r = Tile(square, two1)",
    "t = Neg(two)  r = Range(two, t, t)",
    "r = NonZero(flags)",
    "r = ConstantOfShape<value = int64[1] {4}>(square)",
    "r = Shape<start=-2>(x)",
]


def computing(nodes):
    flat = "two1 = Add(one, one)  " + nodes + "  y = Reshape(r, back)  rank = Shape(r)"
    return parse(f"m (float[N, M, 4] x) => (int64[K] y, int64[R] rank) {CONSTANTS} {{ {flat} }}")


@pytest.mark.parametrize("nodes", FOLDED)
def test_folded(nodes):
    result = edited(computing(nodes), {"x": weights(0, 2, 3, 4)}, fix={"N": 2, "M": 3})
    assert operators(result) == ["Constant", "Constant"]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("r = Div(a, zero)", "Div"),
        ("t = Mul(square, many)  r = ConstantOfShape<value = int64[1] {4}>(t)", "ConstantOfShape"),
        ("t = Cast<to=1>(big)  u = Log(t)  r = Cast<to=7>(u)", "Log"),
        ("t = Cast<to=1>(big)  u = Cast<to=6>(t)  r = Cast<to=7>(u)", "Cast"),
    ],
)
def test_what_is_undefined_or_large_or_inexact_stays(nodes, left):
    assert left in operators(onnxlink.edit(computing(nodes), fix={"N": 2}).to_proto())


@pytest.mark.parametrize(
    ("nodes", "is_folded"),
    [
        ("r = Gather(s, zero)", True),
        ("r = Gather(s, one)", False),
        ("t = Mul(s, two)  r = Gather(t, back)", True),
        ("t = Mul(s, two)  r = Gather(t, one)", False),
        ("t = Equal(s, back)  r = Cast<to=7>(t)", True),
        ("t = Equal(s, one)  r = Cast<to=7>(t)", False),
        ("t = Neg(s)  u = Equal(t, back)  r = Cast<to=7>(u)", False),
        ("t = Cast<to=9>(s)  r = Cast<to=7>(t)", False),
        ("t = Gather(s, one)  u = Concat<axis=0>(t, back)  v = Reshape(x, u)  r = Shape<start=1>(v)", False),  # for M = 0 it is 0
        ("t = Gather(s, one)  u = Concat<axis=0>(back, t)  v = Reshape(x, u)  r = Shape<end=1>(v)", True),
        ("t = Gather(s, one)  u = Expand(one, t)  r = Shape(u)", False),
    ],
)  # fmt: skip
def test_a_shape_that_is_known_in_part(nodes, is_folded):
    model = computing("s = Shape(x)  " + nodes)
    result = onnxlink.edit(model, fix={"N": 2}).to_proto()
    for size in (1, 2):
        x = np.zeros((2, size, 4), np.float32)
        assert_close(run(result, x=x), run(model, x=x, optimize=False))
    assert (result.graph.node[-2].op_type == "Constant") == is_folded
