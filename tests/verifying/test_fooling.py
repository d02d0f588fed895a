"""A comparison finds real differences, says when it showed nothing, and raises no false alarm."""

import re

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import MODELS, assert_close, cli, needs_opset, parse, run

import onnxlink
from verifying.kit import NEG, SIN, check_told_apart, needs_narrow_arrays, normal, with_weight

# Made-up inputs are strong


@pytest.mark.parametrize("type_", ["int64", "int64[1]", "int64[B,1]"])
def test_swapped_integer_inputs_are_found(type_):
    text = f"g ({type_} a, {type_} b) => ({type_} y) {{ y = Sub(a, b) }}"
    check_told_apart(parse(text), parse(text.replace("Sub(a, b)", "Sub(b, a)")))


def test_damage_to_the_later_rows_of_an_embedding_is_found():
    text, w = "g (int64[B,S] ids) => (float[B,S,4] y) { y = Gather(w, ids) }", normal(100, 4)
    check_told_apart(with_weight(text, w), with_weight(text, w * (np.arange(100) < 40)[:, None]))


def test_a_dropped_mask_is_found():
    text = """g (int64[8,32] ids, int64[8,32] mask) => (float[8,1,16] y) <int64[1] last = {2}, int64[1] middle = {1}> {
        rows = Gather(w, ids)  m = Cast<to=1>(mask)  column = Unsqueeze(m, last)
        kept = Mul(rows, column)  y = ReduceMax(kept, middle) }"""
    w = np.abs(normal(200, 16))
    unmasked = text.replace("Mul(rows, column)", "Identity(rows)")
    check_told_apart(with_weight(text, w), with_weight(unmasked, w))


@needs_opset(23)
def test_a_dropped_attention_mask_is_found():
    original, damaged = (onnx.load(MODELS / "llama_opset23.onnx") for _ in range(2))
    for node in damaged.graph.node:
        node.input[:] = ["all_ones" if name == "attention_mask" else name for name in node.input]
    damaged.graph.node.insert(0, onnx.parser.parse_node("all_ones = Max(attention_mask, a_one)"))
    damaged.graph.initializer.append(from_array(np.array(1, np.int64), "a_one"))
    check_told_apart(original, damaged)


def test_both_branches_of_a_flag_with_one_element_are_run():
    text = """g (bool[1] c, float[N] x) => (float[N] y) { y = If(c) <
        then_branch = a () => (float[N] r) { r = Neg(x) },
        else_branch = b () => (float[N] s) { s = Sin(x) }> }"""
    for op in ("Neg", "Sin"):
        check_told_apart(parse(text), parse(text.replace(op, "Cos")))


def test_a_branch_behind_five_conditions_is_run():
    models = [parse(SIN), parse(SIN.replace("Sin", "Cos"))]
    for k in range(5):
        models = [onnxlink.switch(f"c{k}", then=parse(NEG), otherwise=model) for model in models]
    check_told_apart(*models)


def test_each_model_runs_with_its_own_defaults():
    text = "g (float[1] x, float[1] w = {1}) => (float[1] y) { y = Add(x, w) }"
    original = parse(text)
    assert onnxlink.diff(original, original).matches
    assert not onnxlink.diff(original, parse(text.replace("{1}", "{100}"))).matches


# A comparison that shows nothing is no match


@pytest.mark.parametrize(
    "body",
    [
        "<float k = {0.000001}> { s = Sin(x)  y = Mul(s, k) }",
        "<float k = {50}> { c = Greater(x, k)  s = Sin(x)  y = Compress(s, c) }",
        "<float k = {1000}> { e = Exp(k)  s = Sin(x)  y = Add(e, s) }",
    ],
    ids=["tiny", "empty", "infinite"],
)
def test_outputs_that_show_nothing_do_not_match(body):
    text = f"g (float[N] x) => (float[K] y) {body}"
    itself = onnxlink.diff(parse(text), parse(text))
    assert itself.matches or itself.reason
    assert not onnxlink.diff(parse(text), parse(text.replace("Sin", "Cos"))).matches


def test_a_size_of_zero_verifies_nothing():
    with pytest.warns(onnxlink.LinkWarning):
        assert not onnxlink.verify(onnxlink.chain(parse(NEG)), dims={"N": 0})


# No false alarms


def test_a_link_in_float16_is_verified():
    square = parse("square (float16[64,64] x) => (float16[64,64] y) { y = MatMul(x, x) }")
    assert onnxlink.verify(onnxlink.chain(square, square))


def test_float16_that_is_cast_to_float_is_verified():
    text = "net (float16[4,64] x) => (float16[4,64] logits) { logits = MatMul(x, w) }"
    p = onnxlink.Pipeline()
    net = p.add("net", with_weight(text, normal(64, 64).astype(np.float16)))
    post = parse("post (float[4,64] logits) => (float[4,64] p) { p = Softmax(logits) }")
    p.add("post", post, {"logits": net["logits"].cast("float32")})
    assert onnxlink.verify(p.build())


def test_a_real_difference_in_float16_is_still_found():
    text = "g (float16[4,64] x) => (float16[4,64] y) { y = MatMul(x, w) }"
    w = normal(64, 64).astype(np.float16)
    check_told_apart(with_weight(text, w), with_weight(text, w * np.float16(1.2)))


def test_quantized_parts_that_the_runtime_fuses_are_no_mismatch():
    a = parse("""a (float[N] x) => (float[N] y) <float s = {0.5}, uint8 z = {128}> {
        r = Neg(x)  q = QuantizeLinear(r, s, z)  y = DequantizeLinear(q, s, z) }""")
    b = parse("""b (float[N] y) => (float[N] o) <float s = {0.01}, uint8 z = {128}> {
        q = QuantizeLinear(y, s, z)  d = DequantizeLinear(q, s, z)  o = Neg(d) }""")
    linked = onnxlink.chain(a, b)
    assert_close(run(linked, x=np.float32([0.3, -0.9]), optimize=False)["o"], np.float32([0.5, -1]))
    with pytest.warns(onnxlink.LinkWarning, match=r"not verified: 'o' is different.*optimizations"):
        assert not onnxlink.verify(linked)


@pytest.mark.parametrize(
    ("old", "new"), [("float", "string"), ("bool", "string"), ("string", "float")]
)
def test_a_cast_of_strings_is_no_mismatch(old, new):
    p = onnxlink.Pipeline()
    a = p.add("a", parse(f"a ({old}[8] x) => ({old}[8] y) {{ y = Identity(x) }}"))
    p.add(
        "b", parse(f"b ({new}[8] u) => ({new}[8] z) {{ z = Identity(u) }}"), {"u": a["y"].cast(new)}
    )
    assert onnxlink.verify(p.build())


@needs_narrow_arrays
def test_a_bfloat16_input_is_verified():
    source = parse("g (bfloat16[4] x) => (float[4] y) { y = Cast<to=1>(x) }", opset=21, ir=10)
    assert onnxlink.verify(onnxlink.convert(source, 22))


def test_an_empty_weight_listed_as_an_input_is_verified():
    text = """g (float[1,1,2,2] x, float[0] roi = {}, float[4] scales = {1,1,2,2})
        => (float[1,1,4,4] y) { y = Resize(x, roi, scales) }"""
    assert onnxlink.verify(onnxlink.convert(parse(text, opset=11, ir=3), 11))


def test_a_loop_of_zero_steps_is_verified():
    step = parse("""step (float[K,4] rows, int64 i) => (float[1,4] y) <int64[1] first = {0}> {
        j = Unsqueeze(i, first)  y = Gather(rows, j) }""")
    pad = parse("""pad (float[K,1,4] all) => (float[M,4] out)
        <int64[1] one = {1}, float[1,4] end = {1,2,3,4}> {
        found = Squeeze(all, one)  out = Concat<axis=0>(found, end) }""")
    each = onnxlink.loop(step, carry={}, count="n", index="i", collect={"all": "y"})
    linked, feeds = onnxlink.chain(each, pad), {"rows": normal(0, 4), "n": np.array(0)}
    assert_close(run(linked, feeds)["out"], np.float32([[1, 2, 3, 4]]))
    assert onnxlink.verify(linked, inputs=feeds)


def test_random_and_other_outputs_are_compared():
    text = "g (float[B,4] x) => (float[B,4] p, int32[B,1] t) { p = Softmax(x)  t = Multinomial(x) }"
    assert onnxlink.verify(onnxlink.chain(parse(text))).differences == {"p": 0, "t": 0}
    assert onnxlink.diff(parse(text), parse(text.replace("Softmax", "Sigmoid"))).first == "p"


# What could not be verified


def test_a_model_that_does_not_load_is_not_blamed_on_the_inputs(here):
    onnx.save(parse(NEG.replace("Neg", "Sofmax")), here / "m.onnx")
    text = cli("link", "m.onnx", "-o", "o.onnx", "--verify", code=1).output
    assert "Sofmax" in text
    assert not re.search("--inputs|onnxlink-", text)


def test_diff_says_why_a_model_does_not_load():
    found = onnxlink.diff(parse(NEG), parse(NEG.replace("Neg", "Sofmax")))
    assert not found.matches
    assert "Sofmax" in found.reason


@pytest.mark.parametrize(
    ("flags", "written"), [([], False), (["--no-strict"], True)], ids=["plain", "no-strict"]
)
def test_only_no_strict_writes_what_is_not_verified(here, flags, written):
    step = parse("""step (float[n] cache, float[m] mask) => (float[k] grown) <float[1] one = {1}> {
        y = Mul(cache, mask)  grown = Concat<axis=0>(y, one) }""")  # the mask should grow too
    onnx.save(step, here / "step.onnx")
    (here / "r.toml").write_text('[loop]\nstep = "step.onnx"\ncount = 3\ncarry = {grown = "cache"}')
    np.savez(here / "in.npz", cache=normal(2), mask=normal(2))
    arguments = "link", "r.toml", "-o", "o.onnx", "--inputs", "in.npz", *flags
    text = cli(*arguments, code=0 if written else 1).output
    assert (here / "o.onnx").exists() == written
    assert "not verified" in text
    assert text.count("Other inputs may help") == 1


def test_strict_raises_only_for_what_is_not_verified():
    assert onnxlink.verify(onnxlink.chain(parse(NEG)), strict=True)
    with pytest.raises(onnxlink.VerificationError):
        onnxlink.verify(onnxlink.chain(parse(NEG)), dims={"N": 0}, strict=True)


def test_strings_saved_as_objects_are_refused_with_the_cure(here):
    onnx.save(parse("g (string[N] city) => (string[N] y) { y = Identity(city) }"), here / "m.onnx")
    np.savez(here / "in.npz", city=np.array(["Oslo", "Lima"], object))
    arguments = "chain", "m.onnx", "--dry-run", "--inputs", "in.npz"
    assert re.search(r"'city'.*astype\(str\)", cli(*arguments, code=1).stderr)
    for dtype in (str, bytes):
        np.savez(here / "in.npz", city=np.array(["Oslo", "Lima"], dtype))
        assert "verified  y" in cli(*arguments).stdout


# No hangs and no tracebacks


def test_a_loop_with_a_huge_count_does_not_hang(here):
    step = parse("""g (float[N] x) => (float[N] y, bool done) <float far = {1000}> {
        y = Neg(x)  s = ReduceSum<keepdims=0>(y)  done = Greater(s, far) }""")
    onnx.save(step, here / "m.onnx")
    recipe = '[loop]\nstep = "m.onnx"\ncarry = {y = "x"}\nuntil = "done"\ncount = 1000000000'
    (here / "r.toml").write_text(recipe)
    text = cli("link", "r.toml", "--verify", "--dry-run").output
    assert re.search("the loop over 'm' ran|does not end within 1,000 steps", text)
    (here / "r.toml").write_text(recipe.replace('until = "done"', ""))
    assert "too many to replay" in cli("link", "r.toml", "--verify", "--dry-run", code=1).stderr


def test_a_result_that_was_relinked_many_times_is_verified():
    linked = parse(NEG)
    for _ in range(1000):
        linked = onnxlink.chain(linked)
    assert onnxlink.verify(linked)


@pytest.mark.parametrize(
    ("flag", "code", "words"),
    [
        ("--dim=N=" + "9" * 18, 1, "too large"),
        ("--inputs=damaged.npz", 1, "is damaged"),
        ("--inputs=none.npz", 1, "No such file"),
        ("--custom-ops=none.so", 1, "no such library"),
        ("--custom-ops=m.onnx", 1, "cannot load it as a library"),
    ],
)
def test_inputs_that_cannot_be_had_give_a_message(here, flag, code, words):
    onnx.save(parse(NEG), here / "m.onnx")
    np.savez_compressed(here / "damaged.npz", x=np.arange(5000, dtype=np.float32))
    with open(here / "damaged.npz", "r+b") as file:
        file.seek(70)
        file.write(b"\xff" * 20)
    assert words in cli("chain", "m.onnx", "--dry-run", flag, code=code).stderr


def test_a_big_endian_input_is_taken_by_its_values():
    text = "g (float[1] x) => (bool[1] y) <float k = {3}> { y = Equal(x, k) }"
    models = parse(text), parse(text.replace("{3}", "{4}"))
    assert onnxlink.diff(*models, inputs={"x": np.array([3], ">f4")}).first == "y"


def test_an_input_too_large_to_make_is_not_verified():
    cube = onnxlink.chain(parse(NEG.replace("[N]", "[N,N,N]")))
    with pytest.warns(onnxlink.LinkWarning, match="too large"):
        assert not onnxlink.verify(cube, dims={"N": 500_000})
