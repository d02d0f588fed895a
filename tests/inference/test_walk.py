"""The engine on whole models, against the values that onnxruntime computes."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import function, parse, run

from inference.judging import facts_of, falsehoods

MODELS = Path(__file__).parents[2] / "examples" / "models"
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1},
    int64 three = {3}, bool yes = {1}>"""


def model_of(body, functions=""):
    header = "g (float[n, 4] x, float[m, 4] z, bool c) => (float[n, 4] out)"
    return parse(f"{header} {CONSTANTS} {{ {body}  out = Neg(x) }} {functions}", com_microsoft=1)


def judged(model, feeds):
    """How many of the main graph's values there are, and how many have a known shape."""
    facts, names = facts_of(model), [name for n in model.graph.node for name in n.output if name]
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    del probed.graph.output[:], probed.graph.value_info[:]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    found, complete = falsehoods(facts, feeds, run(probed, feeds, optimize=False))
    assert not found, found
    return len(names), complete


def branches(then, otherwise):
    return f"<then_branch = a () => (t) {{ {then} }}, else_branch = b () => (e) {{ {otherwise} }}>"


def loop_body(step):
    ports = "(int64 i, bool go, float[?, ?] s) => (bool on, float[?, ?] next, float[?, ?] row)"
    return f"<body = b {ports} {{ on = Identity(go)  next = {step}  row = Neg(x) }}>"


TWICE = function("Twice (a) => (b) { b = Concat<axis=0>(a, a) }")
SIZE = "s = Shape(x)  k = Gather(s, zero)"
CASES = {
    "concat": ("y = Concat<axis=0>(x, z)", "float[m + n,4]"),
    "reshape": (f"{SIZE}  h = Mul(k, two)  t = Concat<axis=0>(h, rest)  y = Reshape(x, t)", None),
    "range": (f"{SIZE}  h = Div(k, two)  y = Range(zero, h, one)", "int64[n//2]"),
    "slice": ("y = Slice(x, one, rest, zero)", "float[max(n - 2, 0),4]"),
    "data": ("y = NonZero(x)", "int64[2,?]"),
    "equal branches": (f"y = If(c) {branches('t = Neg(x)', 'e = Abs(x)')}", "float[n,4]"),
    "unequal branches": (f"y = If(c) {branches('t = Neg(x)', 'e = Abs(z)')}", "float[?,4]"),
    "known condition": (f"y = If(yes) {branches('t = Neg(z)', 'e = Abs(x)')}", "float[m,4]"),
    "steady loop": (f"y, r = Loop(three, yes, z) {loop_body('Neg(s)')}", "float[m,4]"),
    "growing loop": (
        f"y, r = Loop(three, yes, z) {loop_body('Concat<axis=0>(s, x)')}",
        "float[?,4]",
    ),
    "rows of a loop": (f"r, y = Loop(three, yes, z) {loop_body('Neg(s)')}", "float[3,n,4]"),
    "scan": (
        "y = Scan(x) <num_scan_inputs=1, body = b (float[?] r) => (float[?] o) { o = Tile(r, two) }>",
        "float[n,8]",
    ),
    "sequence map": (
        "q = SequenceConstruct(x, x)  y = SequenceMap(q) <body = b (float[?, ?] r) => (float[?, ?] o) { o = Transpose(r) }>",
        "seq(float[4,n])",
    ),
    "calls": (
        "a = local.Twice(x)  b = local.Twice(z)  y = Concat<axis=0>(a, b)",
        "float[2*m + 2*n,4]",
    ),
    "unknown operator": ("a = com.microsoft.SampleOp(x)  y = Shape(a)", "int64[?]"),
}


@pytest.mark.parametrize(("body", "wanted"), CASES.values(), ids=CASES)
def test_sizes_are_known_and_true(body, wanted):
    model = model_of(body, TWICE * ("local" in body))
    assert facts_of(model).known("y").describe() == (wanted or "float[2*n,2]")
    for n, m, c in [(5, 3, True), (1, 2, False), (4, 0, True)]:
        feeds = {"x": np.ones((n, 4), "f"), "z": np.ones((m, 4), "f"), "c": np.array(c)}
        judged(model, feeds)


def test_inputs_with_one_dimension_name_are_not_taken_to_be_equal():
    model = parse("""g (float[n] x, float[n] z) => (bool[1] y) {
        a = Shape(x)  b = Shape(z)  y = Equal(a, b) }""")
    assert not facts_of(model).known("y").is_constant


def test_a_declared_size_is_passed_on_and_is_no_number():
    text = """g (float[n] x) => (int64[1] y) <float[3] a> {
        a = com.microsoft.SampleOp(x)  b = Neg(a)  y = Shape(b) }"""
    facts = facts_of(parse(text, com_microsoft=1))
    assert facts.known("b").describe() == "float[3]"
    assert not facts.known("y").is_constant


def test_a_call_may_omit_an_input_of_a_node_that_onnx_infers():
    grid = function("F (a, w) => (b) { b = MaxPool<kernel_shape=[1]>(a)  u = Clip(b, w) }")
    text = f"g (float[1, 1, n] x) => (float[1, 1, n] y) {{ y = local.F(x) }} {grid}"
    assert facts_of(parse(text)).known("y").describe() == "float[1,1,n]"


BINARY = "Add Sub Mul Div Mod Min Max".split()
TESTS = "Less LessOrEqual Greater GreaterOrEqual Equal".split()


def arithmetic_on_sizes(draw):
    """Random integer arithmetic on `n` and `m`, and shapes that are made of it."""
    lines = ["v0 = Shape<end=1>(x)", "v1 = Shape<end=1>(z)"]
    values = ["v0", "v1", "v0", "v1", "one", "two", "rest"]
    for number in range(2, 9):
        name, a, b, kind = f"v{number}", draw.choice(values), draw.choice(values), draw.random()
        if kind < 0.65:
            op_type = draw.choice(BINARY)
            if op_type in ("Div", "Mod"):  # by anything but zero
                lines.append(f"d{number} = Max({b}, two)")
                b = draw.choice([f"d{number}", "two", "rest"])
            fmod = "<fmod=1>" * (op_type == "Mod" and draw.random() < 0.5)
            lines.append(f"{name} = {op_type}{fmod}({a}, {b})")
        elif kind < 0.8:
            lines.append(f"{name} = {draw.choice(['Neg', 'Abs', 'Sign'])}({a})")
        else:
            test = f"t{number} = {draw.choice(TESTS)}({a}, {b})"
            lines.append(f"{test}  {name} = Where(t{number}, {a}, {draw.choice(values)})")
        values.append(name)
    a, b = draw.choice(values), draw.choice(values)
    lines.append(f"y = Slice(x, {a}, {b}, zero)  back = Slice(z, {a}, {b}, zero, rest)")
    return "  ".join([*lines, f"p = Squeeze({a})  q = Squeeze({b})  r = Range(p, q, three)"])


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_free_sizes_is_true(seed):
    draw, known = random.Random(seed), 0
    for _ in range(40):
        model = model_of(arithmetic_on_sizes(draw))
        for n, m in [(0, 0), (1, 3), (5, 2), (4, 4), (7, 0)]:
            feeds = {"x": np.ones((n, 4), "f"), "z": np.ones((m, 4), "f"), "c": np.array(True)}
            count, complete = judged(model, feeds)
        known += count == complete
    assert known > 20


def test_the_sizes_of_a_convolution_come_back_through_shape_and_reshape():
    model = parse(f"""g (float[1, 1, n] x, float[2, 1, 5] w) => (float[?, 2] y) {CONSTANTS} {{
        a = Conv<strides=[2]>(x, w)  s = Shape<start=2>(a)  t = Concat<axis=0>(s, two)
        y = Reshape(a, t) }}""")
    assert facts_of(model).known("y").describe() == "float[(n + 1)//2 - 2,2]"
    judged(model, {"x": np.ones((1, 1, 12), "f"), "w": np.ones((2, 1, 5), "f")})


@pytest.mark.parametrize("name", ["llama_cached", "t5_decoder", "bert_tags", "vit_dynamo"])
@pytest.mark.parametrize(("batch", "new", "past"), [(2, 3, 4), (1, 1, 0)])
def test_every_shape_of_an_export_is_known_and_true(name, batch, new, past):
    model = onnx.load(MODELS / f"{name}.onnx")
    del model.graph.value_info[:]

    def size(name):
        return batch if "batch" in name else past + new * ("+" in name) if "past" in name else new

    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [size(d.dim_param) if d.dim_param else d.dim_value for d in tensor.shape.dim]
        feeds[value.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    count, complete = judged(model, feeds)
    assert complete == count
