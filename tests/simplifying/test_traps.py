"""Kinds of model that simplifiers have been reported to break or to swell. Doing nothing passes them."""

import numpy as np
import onnx
import pytest
from faults.helpers import assert_same, normal, parse, proto, run
from onnx.numpy_helper import from_array

import onnxlink


def weighted(text, opset=17, ir=8, imports="", **arrays):
    model = parse(text, opset, ir, imports)
    model.graph.initializer.extend(from_array(np.asarray(a), name) for name, a in arrays.items())
    return model


def ints(*values):
    return np.array(values, np.int64)


def statistics(channels, suffix="", seed=0):
    """The four weights of a BatchNormalization."""
    arrays = {
        name + suffix: normal(channels, seed=seed + i)
        for i, name in enumerate(("scale", "shift", "mean"))
    }
    return {**arrays, "var" + suffix: abs(normal(channels, seed=seed + 3)) + np.float32(0.5)}


def check(source, *all_feeds):
    """The outputs are compared with onnxruntime's own rewrites off, and the result must load with them on."""
    wanted = [run(source, feeds, optimize=False) for feeds in all_feeds]
    simple = proto(onnxlink.simplify(source))
    for feeds, want in zip(all_feeds, wanted, strict=True):
        got = run(simple, feeds, optimize=False)
        assert list(got) == list(want)
        assert [each.dtype for each in got.values()] == [each.dtype for each in want.values()]
        assert_same(got, want, 1e-4)
    run(simple, all_feeds[0])
    return simple


def check_no_larger(source, feeds):
    size = source.ByteSize()
    simple = check(source, feeds)
    assert simple.ByteSize() <= size + 4096
    return simple


@pytest.mark.parametrize(
    ("first", "second"),  # start, end, axis, step
    [
        ((1, 7, 1, 1), (1, 4, 1, 1)),
        ((1, 7, 1, 1), (1, 4, -1, 1)),
        ((0, 8, 1, 2), (1, 4, 1, 2)),
        ((-1, -99, 1, -1), (0, 3, 0, 2)),
    ],
    ids=["one axis", "one axis spelled twice", "steps", "backwards"],
)
def test_a_slice_of_a_slice(first, second):
    arrays = {
        f"{k}{n}": ints(v)
        for n, part in enumerate((first, second))
        for k, v in zip("seat", part, strict=False)
    }
    text = """g (float[4, 8] x) => (float[A, B] y) {
        h = Slice(x, s0, e0, a0, t0)  k = Slice(h, s1, e1, a1, t1)  y = Neg(k) }"""
    check(weighted(text, **arrays), {"x": normal(4, 8)})


@pytest.mark.parametrize(
    "outputs", ["float[2, 3] y", "float[2, 3] y, float[2, 3] linear"], ids=["node", "output"]
)
def test_a_linear_layer_with_a_second_reader(outputs):
    text = f"""g (float[2, 4] x) => ({outputs}) {{
        m = MatMul(x, w)  linear = Add(b, m)  s = Mul(linear, k)  t = Add(s, c)
        side = Tanh(linear)  y = Mul(t, side) }}"""
    arrays = {"w": normal(4, 3), "b": normal(3), "k": normal(3, seed=1), "c": normal(3, seed=2)}
    check(weighted(text, **arrays), {"x": normal(2, 4)})


def test_zeros_around_a_max_pool_win_over_negative_values():
    text = """g (float[1, 1, 4, 4] x) => (float[1, 1, 3, 3] y) {
        p = Pad(x, pads)  y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(p) }"""
    check(weighted(text, pads=ints(0, 0, 1, 1, 0, 0, 1, 1)), {"x": -abs(normal(1, 1, 4, 4)) - 1})


def test_constants_that_only_look_alike_stay_apart():
    """Scalars of one type, then equal bytes under other types and shapes."""
    text = """g (float[2, 2] x, int32[2] n) => (float[2, 2] y, float[2, 2] z, int32[2] m) {
        a = Div(x, two)  b = Mul(x, four)  y = Add(a, b)
        c = Mul(x, row)  d = Mul(c, column)  z = Add(d, one)  m = Add(n, bits) }"""
    one, pair = np.float32(1), np.array([2, 3], np.float32)
    arrays = {"two": one * 2, "four": one * 4, "one": one, "bits": one.view(np.int32)}
    source = weighted(text, row=pair[None], column=pair[:, None], **arrays)
    check(source, {"x": normal(2, 2), "n": np.array([1, 2], np.int32)})


def test_one_kernel_before_two_batch_normalizations():
    text = """g (float[1, 2, 4, 4] fine, float[1, 2, 2, 2] coarse) => (float[1, 3, 4, 4] y, float[1, 3, 2, 2] z) {
        a = Conv(fine, w, b)  y = BatchNormalization(a, scale, shift, mean, var)
        c = Conv(coarse, w, b)  z = BatchNormalization<epsilon=0.1>(c, scale2, shift2, mean2, var2) }"""
    source = weighted(
        text, w=normal(3, 2, 1, 1), b=normal(3), **statistics(3), **statistics(3, "2", seed=9)
    )
    check(source, {"fine": normal(1, 2, 4, 4), "coarse": normal(1, 2, 2, 2)})


def test_free_sizes_stay_free():
    text = """g (float[B, C, T] x) => (float[B, T, K] y) {
        t = Transpose<perm=[0, 2, 1]>(x)  rows = Flatten<axis=2>(t)  r = Relu(rows)
        front = Shape<end=2>(t)  shape = Concat<axis=0>(front, rest)  back = Reshape(r, shape)
        length = Shape<start=2>(x)  n = Cast<to=1>(length)  y = Div(back, n) }"""
    check(weighted(text, rest=ints(-1)), {"x": normal(1, 1, 5)}, {"x": normal(3, 2, 4)})


def test_a_branch_that_is_lifted_keeps_its_weights():
    """The two branches use one name for different weights."""

    def squeeze(value, result, axis):
        return f"""{result}_shape = Shape<start={axis}, end={axis + 1}>({value})
        {result}_is_one = Equal({result}_shape, one)
        {result} = If({result}_is_one) <
            then_branch = t () => (float[] less) <int64[1] axes = {{{axis}}}> {{ less = Squeeze({value}, axes) }},
            else_branch = e () => (float[] same) {{ same = Identity({value}) }}>"""

    text = f"g (float[N, 1, 3, 1] x) => (float[N, 3] y) {{ {squeeze('x', 'h', 3)}  {squeeze('h', 'y', 1)} }}"
    check(weighted(text, one=ints(1)), {"x": normal(2, 1, 3, 1)}, {"x": normal(1, 1, 3, 1)})


def test_outputs_behind_identities_keep_their_names_and_shapes():
    text = """g (float[N, 3] x) => (float[N, 3] y, float[N, 3] again, float[N, 3] echo) {
        h = Relu(x)  i = Identity(h)  y = Identity(i)  again = Identity(h)  echo = Identity(x) }"""
    onnx.checker.check_model(check(weighted(text), {"x": normal(2, 3)}), full_check=True)


@pytest.mark.parametrize(
    "maker", ["Tile(row, times)", "Expand(row, size)", "ConstantOfShape(size)"]
)
def test_a_repeated_row_is_not_written_out(maker):
    text = f"g (float[256, 256] x) => (float[256, 256] y) {{ grid = {maker}  y = Max(x, grid) }}"
    source = weighted(text, row=normal(1, 256), times=ints(256, 1), size=ints(256, 256))
    check_no_larger(source, {"x": normal(256, 256)})


def test_a_weight_that_is_also_read_transposed_is_stored_once():
    text = """g (int64[B, S] ids) => (float[B, S, 256] logits) {
        h = Gather(table, ids)  head = Transpose(table)  logits = MatMul(h, head) }"""
    check_no_larger(weighted(text, table=normal(256, 64)), {"ids": ints(1, 200)[None]})
