"""`diff`: its report, and where it says that two models part."""

import json

import numpy as np
import onnx
import pytest
from support import MODELS, cli, parse, save

import onnxlink
from onnxlink.verifying import locating, runtime
from verifying.kit import NEG, SIN, check_told_apart, normal, with_weight
from verifying.mutation import anonymous

DENSE = "g (float[B,8] x) => (float[B,8] y) { h = MatMul(x, w)  y = Tanh(h) }"


def test_the_report_and_the_exit_code(here):
    save(with_weight(DENSE, normal(8, 8)), here / "a.onnx")
    save(with_weight(DENSE.replace("Tanh", "Sin"), 2 * normal(8, 8), opset=19), here / "b.onnx")
    assert cli("diff", "a.onnx", "a.onnx").stdout.endswith("the models match\n")
    text = cli("diff", "a.onnx", "b.onnx", code=1).stdout
    for words in ("ai.onnx 18 -> 19", "Tanh 1 -> 0", "1 tensor changed: 'w'", "cosine", "MatMul"):
        assert words in text
    cli("diff", "a.onnx", "b.onnx", "--atol", 2)

    np.savez("in.npz", x=(x := normal(3, 8)))
    data = json.loads(
        cli("diff", "a.onnx", "b.onnx", "--inputs", "in.npz", "--json", code=1).stdout
    )
    assert (data["matches"], data["first"], data["reason"]) == (False, "h", None)
    a, b = np.tanh(x @ normal(8, 8)).ravel(), np.sin(2 * x @ normal(8, 8)).ravel()
    wanted = abs(a - b).max(), abs(a).max(), a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    figures = data["outputs"]["y"]
    assert [figures[key] for key in ("largest", "scale", "cosine")] == pytest.approx(wanted, 1e-3)
    assert "no such file" in cli("diff", "a.onnx", "c.onnx", code=1).stderr


def test_the_report_fits_a_screen():
    found = onnxlink.diff(MODELS / "t5_decoder.onnx", MODELS / "llama_cached.onnx")
    assert not found
    assert len(str(found).splitlines()) <= 24


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("(float[N] u) => (float[N] y) { y = Neg(u) }", "the input 'x' is 'u' in B"),
        ("(float[N] x) => (float[N] z) { z = Neg(x) }", "the output 'y' is 'z' in B"),
        ("(float[3] x) => (float[3] y) { y = Neg(x) }", "float[N] in A and float[3] in B"),
        ("(float[N] x, int64 k) => (float[N] y) { y = Neg(x) }", "only B has the input 'k'"),
        ("(float[N] x) => (float[N] y, float[N] z) { y = Neg(x)  z = Abs(x) }", "only B has the output 'z'"),
        ("(double[N] x) => (float[N] y) { n = Neg(x)  y = Cast<to=1>(n) }", "double[N] in B"),
    ],
)  # fmt: skip
def test_another_interface_is_no_match_and_the_values_are_still_compared(other, words):
    found = onnxlink.diff(parse(NEG), parse(f"g {other}"))
    assert (found.matches, found.first, found.reason) == (False, None, None)
    assert words in str(found)
    assert "y: matches" in str(found)
    assert onnxlink.diff(parse(SIN), parse(f"g {other}")).first == "y"


def test_names_of_dimensions_are_no_difference():
    assert onnxlink.diff(parse(NEG), parse(NEG.replace("[N]", "[rows]")))


@pytest.mark.parametrize("names", ["kept", "new", "shifted"])
def test_values_pair_whatever_they_are_called(names):
    def model(ops, offset=0):
        chain = [f"t{n + offset + 1} = {op}(t{n + offset})" for n, op in enumerate(ops.split())]
        ends = f"t{offset} = Identity(x)", f"y = Neg(t{len(chain) + offset})"
        return parse(f"g (float[N] x) => (float[N] y) {{ {ends[0]} {' '.join(chain)} {ends[1]} }}")

    offset = {"kept": 0, "new": 100, "shifted": 1}[names]
    damaged = model("Sin Abs Sqrt Cos Erf Exp", offset)
    assert check_told_apart(model("Sin Abs Sqrt Tanh Erf Exp"), damaged).first == "t4"


def test_a_fault_in_a_function_names_the_call_and_the_node_inside():
    damaged = onnx.load(MODELS / "bert_functions.onnx")
    next(n for f in damaged.functions for n in f.node if n.op_type == "Erf").op_type = "Sin"
    found = onnxlink.diff(MODELS / "bert_functions.onnx", damaged)
    assert found.first in {name for node in damaged.graph.node for name in node.output}
    assert "inside it" in str(found)
    assert "(Erf)" in str(found)


def test_a_fault_in_a_branch_names_the_node_inside():
    def model(op_type):
        part = parse(f"g (float[N] x) => (float[N] y) {{ [act] h = {op_type}(x)  y = Neg(h) }}")
        inner = onnxlink.switch("a", then=parse(NEG), otherwise=part)
        return onnxlink.switch("b", then=inner, otherwise=parse(SIN))

    found = onnxlink.diff(model("Tanh"), model("Erf"))
    assert found.first == "y"
    assert "act' (Tanh)" in str(found)


@pytest.mark.parametrize("at", [0, 37, 99])
def test_only_a_few_inner_values_are_held_at_a_time(at, monkeypatch):
    def model(damaged):
        nodes = [f"t{n + 1} = {'Abs' if n == damaged else 'Neg'}(t{n})" for n in range(100)]
        return parse(f"g (float[50] t0) => (float[50] t100) {{ {' '.join(nodes)} }}")

    def run(self, model, label, feeds, inner=(), **options):
        held.append(len(inner))
        return original(self, model, label, feeds, inner, **options)

    original, held = runtime.Runtime.run, []
    monkeypatch.setattr(runtime.Runtime, "run", run)
    monkeypatch.setattr(locating, "MOST_ELEMENTS", 200)
    assert onnxlink.diff(model(None), anonymous(model(at))).first == f"t{at + 1}"
    assert max(held) <= 4
    assert sum(map(bool, held)) <= 12


def test_a_branch_that_no_input_reaches_must_be_the_same():
    text = """g (float[N] x) => (float[N] y) <float k = {1e30}> {
        s = ReduceSum<keepdims=0>(x)  c = Greater(s, k)  y = If(c) <
        then_branch = a () => (float[N] r) { r = Sin(x) },
        else_branch = b () => (float[N] t) { t = Neg(x) }> }"""
    assert "took else, never then" in str(same := onnxlink.diff(parse(text), parse(text)))
    assert same
    other = onnxlink.diff(parse(text), parse(text.replace("Sin", "Cos")))
    assert (other.first, "forced to 'then'" in str(other)) == ("y", True)


def test_a_loop_that_ran_once_must_be_the_same():
    step = parse("""s (float[3] a, float[3] b) => (float[3] p, float[3] q, float[3] z, bool done)
        <bool yes = {1}> { p = Sin(a)  q = Cos(b)  z = Sub(a, b)  done = Identity(yes) }""")
    sound = onnxlink.loop(step, carry={"p": "a", "q": "b"}, until="done").to_proto()
    crossed = onnx.ModelProto.FromString(sound.SerializeToString())
    loop = crossed.graph.node[-1]
    body, loop.output[:] = loop.attribute[0].g, loop.output[::-1]
    body.output.append(body.output.pop(1))
    assert onnxlink.diff(sound, sound)
    assert "never ran twice" in onnxlink.diff(sound, crossed).reason


def test_rounding_that_a_model_magnifies_is_no_difference():
    text = "g (float[N] x) => (float[N] y) <float a = {0.1}, float b = {7777}> { %s  y = Sin(v) }"
    bodies = "u = Mul(x, a)  v = Mul(u, b)", "k = Mul(b, x)  v = Mul(k, a)"
    assert onnxlink.diff(*(parse(text % body) for body in bodies))


def test_a_model_in_float16_matches_within_its_rounding():
    half = DENSE.replace(
        "h = MatMul(x, w)", "c = Cast<to=10>(x)  m = MatMul(c, w)  h = Cast<to=1>(m)"
    )
    w = normal(8, 8) / 3
    assert onnxlink.diff(with_weight(DENSE, w), with_weight(half, w.astype(np.float16)))
    assert not onnxlink.diff(with_weight(DENSE, w), with_weight(half, np.float16(w * 1.05)))


def test_a_small_fault_in_a_quantized_model_is_not_taken_for_rounding():
    text = """g (float[N] x) => (float[N] y) <float s = {0.1}, float k = {1}> {
        q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  y = Mul(d, k) }"""
    assert check_told_apart(parse(text), parse(text.replace("{1}", "{1.02}"))).first == "y"


def test_a_model_that_refuses_what_the_other_takes_differs():
    text = "g (float[N] x) => (float[?] y) <int64[1] s = {-1}> { [cut] y = Reshape(x, s) }"
    found = onnxlink.diff(parse(text), parse(text.replace("-1", "1001")))
    assert (found.matches, found.first) == (False, "y")
    assert "B does not run" in found.reason


@pytest.mark.download
def test_minilm_against_its_quantized_file(minilm, download):
    quantized = download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    found = onnxlink.diff(minilm, quantized)
    assert (found.matches, found.reason) == (False, None)
    assert found.first == "/embeddings/word_embeddings/Gather_output_0"
    assert "MatMulInteger 0 -> 36" in str(found)


def test_a_node_that_took_in_its_reader_is_not_paired_with_its_old_self():
    def model(nodes):
        constants = "int64 i = {0}, int64[1] v = {0}, float two = {2}, float three = {3}"
        return parse(f"g (float[3] x) => (float[1] y) <{constants}> {{ {nodes} }}")

    a = model("g = Gather(x, i)  u = Unsqueeze(g, v)  y = Mul(u, two)")
    b = model("u = Gather(x, v)  y = Mul(u, three)")
    assert onnxlink.diff(a, b).first == "y"
