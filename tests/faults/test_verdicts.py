"""What `verify` and `diff` pass although it is wrong, and what they cannot judge."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator
from verifying.kit import needs_narrow_arrays

import onnxlink
from faults.helpers import cli, normal, parse, run
from faults.samples import (
    check_refused_or_right,
    detector,
    made,
    masked_cache,
    two_normed_layers,
)


def test_diff_does_not_pass_a_float16_model_that_overflows():
    """On the CPU, onnxruntime computes these nodes in float, so the overflow does not show."""
    full = parse("""g (float[1,8] x) => (float[1,8] y) {
        s = Mul(x, x)  m = ReduceMean<axes=[1]>(s)  r = Sqrt(m)  y = Div(x, r) }""")
    half = parse("""g (float[1,8] x) => (float[1,8] y) {
        h = Cast<to=10>(x)  s = Mul(h, h)  m = ReduceMean<axes=[1]>(s)  r = Sqrt(m)
        d = Div(h, r)  y = Cast<to=1>(d) }""")
    feeds = {"x": 400 * normal(1, 8)}
    with np.errstate(all="ignore"):
        assert not ReferenceEvaluator(half).run(None, feeds)[0].any()
    found = made(lambda: onnxlink.diff(full, half, inputs=feeds))
    assert found is None or not found.matches


def test_diff_finds_the_bad_node_of_a_float16_model_and_not_its_first():
    full = parse(
        "g (float[2,8] x) => (float[2,8] y) { a = Abs(x) b = Sqrt(a) c = Sigmoid(b) y = Neg(c) }"
    )
    half = parse("""g (float[2,8] x) => (float[2,8] y) {
        h = Cast<to=10>(x)  a = Abs(h)  b = Sqrt(a)  c = Tanh(b)  n = Neg(c)  y = Cast<to=1>(n) }""")
    assert onnxlink.diff(full, half).first == "c"


def test_diff_sees_inverted_scores_beside_boxes_in_float16():
    right, inverted = detector("Identity", half=False), detector("Neg", half=True)
    feeds = {"where": normal(1, 4, 50), "what": 4 * normal(1, 2, 50, seed=1)}
    gap = run(right, feeds)["found"][:, 4:] - run(inverted, feeds)["found"][:, 4:]
    assert np.abs(gap).max() > 0.99
    assert not onnxlink.diff(right, inverted, inputs=feeds).matches


def test_diff_blames_no_node_when_the_models_were_fed_unrelated_inputs():
    net = parse("net (float[1,3,4,4] x) => (float[1,3,4,4] y) { a = Abs(x)  y = Sqrt(a) }")
    pre = onnxlink.parse("""pre (uint8[1,4,4,3] image) => (x) {
        t = Transpose<perm=[0,3,1,2]>(image)  x = Cast<to=1>(t) }""")
    found = onnxlink.diff(net, onnxlink.chain(pre, net))
    assert found.first is None or found.first == "x"


def test_verify_finds_that_a_mask_covers_the_cache_and_the_new_tokens():
    assert onnxlink.verify(onnxlink.convert(masked_cache("total_sequence_length"), 18))
    assert onnxlink.verify(onnxlink.convert(masked_cache("mask_length"), 18))


def test_diff_says_when_models_differ_only_on_masks_with_holes(tmp_path):
    """A fused attention reads the mask as a length, which is right for all padded batches."""
    head = "g (float[batch, seq] x, int64[batch, seq] attention_mask) => (float[batch, seq] y)"
    plain = parse(head + " { keep = Cast<to=1>(attention_mask)  y = Mul(x, keep) }")
    by_length = parse(
        head
        + """ <int64 one = {1}, int64[1] axes = {1}> {
        length = ReduceSum(attention_mask, axes)  shape = Shape(x)  ones = Expand(one, shape)
        place = CumSum(ones, one)  inside = LessOrEqual(place, length)
        keep = Cast<to=1>(inside)  y = Mul(x, keep) }"""
    )
    onnx.save(plain, tmp_path / "a.onnx")
    onnx.save(by_length, tmp_path / "b.onnx")
    code, text = cli("diff", "a.onnx", "b.onnx", cwd=tmp_path)
    assert code == 0 or "mask" in text, text


def test_a_fault_of_a_source_is_told_once_for_a_nested_recipe(tmp_path):
    onnx.save(two_normed_layers("SimplifiedLayerNormalization", 17), tmp_path / "step.onnx")
    (tmp_path / "r.toml").write_text(
        '[loop]\ncount = 2\ncarry = { y = "x" }\n[loop.step.parts]\nmodel = "step.onnx"\n'
    )
    code, text = cli("link", "r.toml", "-o", "out.onnx", cwd=tmp_path)
    assert code == 0 and text.count("checker rejects") <= 1, text


@needs_narrow_arrays
def test_bfloat16_inputs_are_verified_with_the_oldest_onnxruntime_that_is_allowed(monkeypatch):
    monkeypatch.delattr(ort.OrtValue, "tensor_size_in_bytes", raising=False)  # it came with 1.23
    source = parse("g (bfloat16[3] x) => (float[3] y) { y = Cast<to=1>(x) }", 19, ir=9)
    outcome = onnxlink.verify(onnxlink.convert(source, 21))
    assert outcome.verified, outcome.reason


def test_diff_with_an_empty_integer_input():
    model = parse(
        "g (float[2] x, int64[0] ids) => (float[2] y, int64[0] n) { y = Neg(x)  n = Neg(ids) }"
    )
    assert onnxlink.diff(model, model).matches


def test_a_float16_result_that_is_a_fifth_off_when_optimized_is_not_verified():
    source = parse("""g (float16[1, 1, N] x) => (float16[1, 1, 1] mean) {
        y = MaxPool<ceil_mode=1, kernel_shape=[2], strides=[2], pads=[1, 1]>(x)
        length = Shape<start=2>(y)  n = Cast<to=10>(length)  total = ReduceSum(y)  mean = Div(total, n) }""")
    feeds = {"x": np.ones((1, 1, 7), np.float16)}
    check_refused_or_right(
        lambda: onnxlink.edit(source, fix={"N": 7}, verify=True), feeds, run(source, feeds)
    )


@pytest.mark.parametrize(("x", "i"), [("float64", "int64"), ("float32", "int32")])
def test_inputs_in_numpys_own_types_are_taken(tmp_path, x, i):
    source = parse("g (float[N] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }")
    onnx.save(source, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.array([0.5, 2], x), i=np.array([1, 0], i))
    flags = "--opset 18 --verify --strict --inputs in.npz -o o.onnx".split()
    code, text = cli("convert", "m.onnx", *flags, cwd=tmp_path)
    assert code == 0, text


def test_verify_does_not_succeed_when_it_verified_nothing(tmp_path):
    onnx.save(
        parse("g (float[2] x) => (float[2] y) { y = acme.Warp(x) }", imports=', "acme": 1'),
        tmp_path / "m.onnx",
    )
    words = "convert", "m.onnx", "--opset", 18, "-o", "o.onnx", "--verify"
    code, text = cli(*words, cwd=tmp_path)
    assert code == 1 and "--no-strict" in text and not (tmp_path / "o.onnx").exists()
    assert cli(*words, "--no-strict", cwd=tmp_path)[0] == 0


def test_a_model_with_noise_is_judged():
    source = parse(
        "g (float[8] x) => (float[8] y) { a = Relu(x)  r = RandomNormalLike(x)  y = Add(a, r) }"
    )
    assert onnxlink.verify(onnxlink.convert(source, 18))
    assert (
        onnxlink.diff(source, onnxlink.replace(source, {"Relu": onnxlink.op("Abs")})).first == "a"
    )


def test_a_branch_that_no_draw_reaches_is_judged():
    big = parse(
        "big (float[4] x) => (bool c) <float most = {1e30}> { m = ReduceMax<keepdims=0>(x)  c = Greater(m, most) }"
    )
    step = "g (float[4] x) => (float[4] y) {{ y = {}(x) }}".format
    either = onnxlink.switch("c", then=parse(step("Neg")), otherwise=parse(step("Abs")))
    assert onnxlink.verify(onnxlink.chain(big, either, share="x"))
