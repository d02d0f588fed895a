"""What takes more than plain runs to judge: noise, unreached branches, constants and float16."""

import os
import subprocess
import sys

import pytest
from support import ROOT, cli, function, parse, refused, save, unary

import onnxlink
from verifying.kit import check_told_apart, posing_as

RANDOM = {
    "RandomNormalLike": "r = RandomNormalLike<scale=2.0>(x)",
    "RandomUniformLike": "r = RandomUniformLike<high=2.0>(x)",
    "RandomNormal": "r = RandomNormal<shape=[8], scale=2.0>()",
    "RandomUniform": "r = RandomUniform<shape=[8], high=2.0>()",
    "Bernoulli": "k = Constant<value_float=2.0>()  s = Add(x, k)  p = Sigmoid(s)  r = Bernoulli(p)",
    "Multinomial": "k = Constant<value_float=2.0>()  s = Mul(x, k)"
    "  m = Multinomial<sample_size=8>(s)  r = Cast<to=1>(m)",
    "Dropout": "k = Constant<value_float=2.0>()  h = Reciprocal(k)  t = Constant<value=bool {1}>()"
    "  r = Dropout(x, h, t)",
}
RARELY = """g (float[4] x) => (float[4] y) <float most = {{1e30}}> {{
    m = ReduceMax<keepdims=0>(x)  c = Greater(m, most)
    y = If(c) <then_branch = a () => (float[4] r) {{ {} }}, else_branch = b () => (float[4] s) {{ s = Abs(x) }}> }}"""


@pytest.mark.parametrize("op_type", RANDOM)
def test_a_random_operator_gets_the_same_draws_on_both_sides(op_type):
    text = f"g (float[B,8] x) => (float[B,8] y) {{ {RANDOM[op_type]}  y = Add(x, r) }}"
    assert onnxlink.verify(onnxlink.chain(parse(text), parse(text)))
    check_told_apart(parse(text), parse(text.replace("2.0", "5.0")))


def test_noise_in_a_function_and_in_a_loop_is_judged():
    body = function("F (a) => (b) { r = RandomNormalLike(a)  b = Add(a, r) }")
    step = parse("g (float[N] x) => (float[N] y) { y = local.F(x) }" + body)
    assert onnxlink.verify(onnxlink.inline(onnxlink.loop(step, carry={"y": "x"}, count=3)))


def test_a_random_model_must_load_as_it_is():
    source = unary("RandomNormalLike", opset=21)
    with refused("cannot load", error=onnxlink.VerificationError):
        onnxlink.verify(posing_as(onnxlink.chain(source), unary("RandomNormalLike", opset=22)))


def test_a_fault_in_an_unreached_branch_of_a_switch_is_found():
    text = "big (float[4] x) => (bool c) <float most = {1e30}> { m = ReduceMax<keepdims=0>(x)  c = Greater(m, most) }"

    def linked(op_type):
        either = onnxlink.switch("c", then=unary(op_type), otherwise=unary("Abs"))
        return onnxlink.chain(parse(text), either, share="x")

    assert "took then (forced) and otherwise" in str(onnxlink.verify(linked("Neg")))
    with refused("forced to 'then'", error=onnxlink.VerificationError):
        onnxlink.verify(posing_as(linked("Neg"), linked("Sin")))


def test_a_branch_that_was_bound_away_is_not_missed():
    either = onnxlink.switch("c", then=unary("Neg"), otherwise=unary("Abs"))
    assert onnxlink.verify(onnxlink.edit(either, bind={"c": True}))


def test_an_unreached_branch_of_a_source_is_forced_where_the_two_differ():
    source = parse(RARELY.format("r = Neg(x)"))
    assert onnxlink.diff(source, parse(RARELY.format("z = Sub(x, x)  r = Sub(z, x)"))).matches
    with refused("forced to 'then'", error=onnxlink.VerificationError):
        onnxlink.verify(posing_as(onnxlink.inline(source), parse(RARELY.format("r = Sin(x)"))))


@pytest.mark.parametrize(
    "body",
    [
        "{ y = Sub(x, x) }",
        "<float zero = {0}> { y = Mul(x, zero) }",
        "{ y = Softmax(x) }",
        "{ y = EyeLike(x) }",
        "<int64[1] at = {0}> { y = Slice(x, at, at) }",
    ],
)
def test_an_output_that_provably_cannot_vary_counts_once_it_matches(body):
    source = parse(f"g (float[N,1] x) => (float[M,1] y) {body}")
    assert onnxlink.verify(onnxlink.chain(source))
    assert not onnxlink.diff(source, unary("Abs", type_="float[N,1]")).matches


def test_an_overflow_inside_a_run_of_float16_nodes_fails():
    text = "g (float16[8] x) => (float16[8] y) <float k = {{{}}}> {{ h = Cast<to=10>(k)  m = Mul(x, h)  y = Div(m, h) }}"
    sound = onnxlink.inline(parse(text.format(2)))
    with refused("infinities", error=onnxlink.VerificationError):
        onnxlink.verify(posing_as(sound, parse(text.format(32768))))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", "cascade classify crops ensemble generate sample t5 two_heads".split()
)
def test_every_example_recipe_is_verified(name):
    assert (
        "verified"
        in cli("link", ROOT / "examples" / f"{name}.toml", "--verify", "--dry-run").stdout
    )


@pytest.mark.skipif(os.name != "posix", reason="uses a terminal")
def test_a_long_run_shows_progress(here):
    save(unary("Neg"), here / "m.onnx")
    script = "from onnxlink.cli import main, terminal; terminal._WORTH_A_LINE = 0; main()"
    screen, terminal = os.openpty()
    command = [sys.executable, "-c", script, "chain", "m.onnx", "--dry-run", "--verify"]
    subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.write(terminal, b"end")
    assert b"verifying, step" in os.read(screen, 65536)
    os.close(terminal)
    os.close(screen)
