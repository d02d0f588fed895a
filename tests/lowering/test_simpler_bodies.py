"""Each body for a standard operator, on hard values in onnxruntime."""

import numpy as np
import onnx
import pytest
from opsets.hard_values import Source
from support import operators, parse, refused, run

import onnxlink
from onnxlink.opsets.bodies import simpler

pytestmark = pytest.mark.filterwarnings("ignore::onnxlink.LinkWarning")


def alike(node, shape="N, 4, 3", more="", weights=""):
    return f"({{T}}[{shape}] x{more}) => ({{T}}[{shape}] y) {weights} {{ y = {node} }}"


def of(inputs, node, rank, weights=""):
    shape = f"[{', '.join('?' * rank)}]" if rank else ""
    return f"({inputs}) => ({{T}}{shape} y) {weights} {{ y = {node} }}"


def einsum(equation, rank, *shapes):
    ports = ", ".join(f"{{T}}[{shape}] x{at}" for at, shape in enumerate(shapes))
    return of(
        ports,
        f'Einsum<equation="{equation}">({", ".join(f"x{at}" for at in range(len(shapes)))})',
        rank,
    )


CHANNELS = "<{T}[4] s = {2, -1, 0.5, 3}, {T}[4] b = {1, 0, -2, 7}, {T}[4] m = {3000, 0, -1, 33.3}, {T}[4] v = {1, 0, 4, 0.01}>"
TARGET = "<int64[4] s = {2, 1, 3, 2}>"
# The model, what else is forbidden so that a body is chosen, and the opsets.
CASES = [
    (alike("Abs(x)"), ["", "Max"]),
    (alike("Clip(x, a, b)", weights="<{T} a = {-1}, {T} b = {0.5}>"), ["Where"]),
    (alike("Clip(x, , b)", weights="<{T} b = {nan}>"), ["Where"]),
    (alike("Clip<min=-1.0>(x)"), ["Where"], 10),
    (alike("HardSigmoid<alpha=0.3, beta=0.4>(x)"), ["", "Clip Where"]),
    (alike("HardSwish(x)"), ["", "HardSigmoid"]),
    *(
        (
            alike(f"LeakyRelu<alpha={alpha}>(x)"),
            ["", "PRelu", "PRelu Where", "PRelu Relu Where Clip", "PRelu Max Min Where"],
        )
        for alpha in (0.1, 0.0, -2.0, 3.0)
    ),
    (alike("PRelu(x, s)", weights="<{T}[4, 1] s = {0.1, -2, 3, 0.5}>"), ["", "Where", "Where Max"]),
    (alike("Relu(x)"), ["", "Max"]),
    (alike("Pow(x, e)", weights="<{T} e = {3}>"), [""]),
    (alike("Sigmoid(x)"), ["Tanh", "Exp"]),
    (alike("Tanh(x)"), ["", "Sigmoid Exp"]),
    (alike("BatchNormalization<epsilon=0.01>(x, s, b, m, v)", weights=CHANNELS), [""], 7, 17),
    (
        alike("InstanceNormalization<epsilon=0.01>(x, s, b)", weights=CHANNELS),
        ["", "Pow ReduceMean"],
    ),
    *((alike(f"LpNormalization<p={p}, axis=1>(x)"), [""]) for p in (1, 2)),
    (alike("Neg(x)"), [""]),
    (alike("Reciprocal(x)"), [""]),
    *((alike(f"{name}(x, z)", more=", {T}[3] z"), [""]) for name in ("Sub", "Sum", "Mean")),
    (alike("Softmax<axis=1>(x)"), [""], 11, 17),
    (alike("Identity(x)"), ["", "Reshape"]),
    (of("{T}[N, 4] a, {T}[5, 4] b, {T}[5] c", "Gemm<transB=1>(a, b, c)", 2), [""], 9, 17),
    (
        of(
            "{T}[4, N] a, {T}[4, 5] b, {T}[1] c", "Gemm<transA=1, alpha=0.5, beta=-2.0>(a, b, c)", 2
        ),
        [""],
    ),
    (of("{T}[N, 4] a, {T}[4, 5] b, {T}[5] c", "Gemm<beta=0.0>(a, b, c)", 2), [""]),
    of("{T}[N, 4, 3, 2] x", "GlobalAveragePool(x)", 4),
    (of("{T}[N, 4, 3] x", "ReduceMean<axes=[1, -1], keepdims=0>(x)", 1), [""]),
    einsum("bij,bjk->bik", 3, "N, 2, 3", "N, 3, 4"),
    einsum("...qd, ...kd -> ...qk", 4, "N, 2, 3, 4", "2, 5, 4"),
    einsum("bhsd,hdm->bsm", 3, "N, 2, 3, 4", "2, 4, 5"),
    einsum("ij,j", 1, "N, 3", "3"),
    einsum("i,i", 0, "3", "3"),
    einsum("i,j->ji", 2, "N", "3"),
    einsum("ij,jk->ik", 2, "N, 1", "3, 2"),
    einsum("ij,jk,kl->il", 2, "N, 2", "2, 3", "3, 4"),
    einsum("bCa", 3, "N, 2, 3"),
    einsum("abc,cd->a", 1, "N, 2, 3", "3, 4"),
    *(
        (of(f"{{T}}[N, 8, {sizes}] x", f'DepthToSpace<blocksize=2, mode="{mode}">(x)', 4), [""])
        for mode in ("DCR", "CRD")
        for sizes in ("2, 3", "M, K")
    ),
    (of("{T}[N, 3, M, 6] x", "SpaceToDepth<blocksize=2>(x)", 4), [""]),
    (of("{T}[N, 1, 2] x", "Expand(x, s)", 4, TARGET), ["", "Mul", "Mul Gather"]),
    ("({T}[1, 3] x, {T}[N, 3] z) => ({T}[N, 3] y) { s = Shape(z)  y = Expand(x, s) }", [""]),
    (of("{T}[N, 3] x", "Tile(x, r)", 2, "<int64[2] r = {2, 3}>"), [""]),
    *((of("{T}[N, 4, M] x", f"Flatten<axis={axis}>(x)", 2), [""]) for axis in (0, 1, -1, 3)),
    (of("{T}[N, 4, 1] x", "Flatten(x)", 2), ["Shape"]),
    (of("{T}[N, 1, M, 1] x", "Squeeze(x, a)", 2, "<int64[2] a = {-1, 1}>"), ["Shape"]),
    (of("{T}[N, 1, 3] x", "Squeeze<axes=[1]>(x)", 2), ["Shape"], 11),
    (of("{T}[N, M] x", "Unsqueeze(x, a)", 4, "<int64[2] a = {-2, 0}>"), ["Shape"]),
    (
        "({T}[N, 5] x) => ({T}[N, 1] a, {T}[N, 4] y) <int64[2] s = {1, 4}> { a, y = Split<axis=-1>(x, s) }",
        [""],
    ),
    (
        "({T}[N, 5] x) => ({T}[N, 3] a, {T}[N, 2] y) { a, y = Split<axis=1, num_outputs=2>(x) }",
        [""],
        18,
    ),
    ("({T}[N, 6] x) => ({T}[N, 3] a, {T}[N, 3] y) { a, y = Split<axis=1>(x) }", [""], 11),
    (of("bool[N, 1, 3] c, {T}[4, 1] a, {T}[N, 4, 3] b", "Where(c, a, b)", 3), [""]),
    (
        of("bool[2, 3] c, {T}[2, 3] x", "Where(c, k, x)", 2, "<{T} k = {-inf}>"),
        ["Range Shape Size"],
    ),
    (
        "(bool[N, 3] c, bool[3] a, bool[N, 3] b) => (int32[N, 3] y) { i = Cast<to=6>(a)  j = Cast<to=6>(b)  y = Where(c, i, j) }",
        [""],
    ),
    (
        "(uint8[N, 4, 3] x) => (float[N, 4, 3] y) <float[4] s = {1, 0.5, 3, 0.1}, uint8[4] z = {0, 9, 200, 1}> { y = DequantizeLinear(x, s, z) }",
        [""],
    ),
    ("(int8[N, 3] x) => (float[N, 3] y) <float s = {0.1}> { y = DequantizeLinear(x, s) }", [""]),
]
CASES = [(case, [""]) if isinstance(case, str) else case for case in CASES]
RUNS = [
    (text, more, opset)
    for text, others, *opsets in CASES
    for more in others
    for opset in opsets or [17]
]


def lowered(source, more):
    op_type = source.graph.node[-1].op_type
    result = onnxlink.lower(source, forbid=[op_type, more])
    proto = result.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert set(operators(proto)).isdisjoint([op_type, *more.split()])
    return proto


@pytest.mark.parametrize("type_", ["float", "float16", "double"])
@pytest.mark.parametrize(("text", "more", "opset"), RUNS)
def test_a_body_is_as_accurate_as_its_operator(text, more, opset, type_):
    source = (
        Source(text, opset, type_, (0, 1, 3)) if type_ != "float16" or "<{T}" not in text else None
    )
    if (
        source is None
        or not source.runs_in_onnxruntime
        or (type_ == "double" and "Sigmoid(x)" in text)
    ):
        pytest.skip("onnxruntime or the text syntax lacks the type")
    result = lowered(source.model, more)
    assert source.faults_of(result, optimize=False) == []
    assert source.faults_of(result, optimize=True) == []


def test_every_body_is_chosen_in_some_case(monkeypatch):
    used, rows = set(), []

    def recording(rule):
        return lambda node: (rule(node), node.place.home.is_main and used.add(rule))

    for names, rules in simpler.ROWS:
        rows.append((names, [recording(rule) for rule in rules]))
    wanted = {rule for _, rules in simpler.ROWS for rule in rules}
    monkeypatch.setattr(simpler, "ROWS", rows)
    for text, more, opset in RUNS:
        lowered(parse("g " + text.replace("{T}", "float"), opset), more)
    booleans = parse("g (bool[3] c, bool[3] a, bool[3] b) => (bool[3] y) { y = Where(c, a, b) }")
    c, a, b = (np.array(bits, bool) for bits in ([1, 0, 0], [1, 1, 0], [0, 0, 1]))
    assert run(lowered(booleans, ""), c=c, a=a, b=b)["y"].tolist() == [True, False, True]
    assert {rule.__name__ for rule in wanted - used} == set()


@pytest.mark.parametrize("more", ["", "Sigmoid Exp"])
def test_tanh_keeps_its_relative_accuracy_everywhere(more):
    x = np.concatenate([sign * np.geomspace(1e-30, 30, 4000) for sign in (-1, 1)]).astype(
        np.float32
    )
    result = lowered(parse("g (float[N] x) => (float[N] y) { y = Tanh(x) }"), more)
    np.testing.assert_allclose(run(result, x=x)["y"], np.tanh(x.astype(float)), rtol=5e-6)


def test_a_body_that_needs_what_the_list_lacks_says_so():
    with refused("1 Gemm: its body needs MatMul", "split --forbid Gemm"):
        onnxlink.lower(
            parse("g (float[2, 2] x) => (float[2, 2] y) { y = Gemm(x, x) }"), allow="Add"
        )


def test_bodies_that_need_each_other_end():
    with refused("1 Relu: its body needs Max"):
        onnxlink.lower(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), allow="Add")
