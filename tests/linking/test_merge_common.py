"""What several parts compute alike is computed once."""

import numpy as np
import pytest
from support import X, assert_close, checked, dense, function, operators, parse, run, unary, weights

import onnxlink


def side_by_side(first, second, **options):
    p = onnxlink.Pipeline()
    a, b = p.add("a", first), p.add("b", second, {"x": p.input("x")})
    return p.build(outputs={"first": a["y"], "second": b["y"]}, **options)


def model(body, more="", **options):
    return parse(f"g (float[N] x) => (float[N] y) {{ {body} }}{more}", **options)


def branching(op_type, names):
    return model(f"""c = Constant<value = bool {{1}}>()  y = If(c) <
        then_branch = t () => (float[N] {names[0]}) {{ {names[0]} = {op_type}(x) }},
        else_branch = e () => (float[N] {names[1]}) {{ {names[1]} = Neg(x) }} >""")


def calling(body):
    return model("y = local.F(x)", function(f"F (p) => (q) {{ q = {body} }}"))


@pytest.mark.parametrize(
    ("first", "second", "op_type", "count"),
    [
        (unary("Exp"), unary("Exp"), "Exp", 1),
        (
            model("k = Constant<value = float {2}>()  y = Mul(x, k)"),
            parse("g (float[N] x) => (float[N] y) <float w = {2}> { y = Mul(x, w) }"),
            "Mul",
            1,
        ),
        (
            model("k = Constant<value = float {0}>()  y = Div(x, k)"),
            model("k = Constant<value = float {-0.0}>()  y = Div(x, k)"),
            "Div",
            2,
        ),
        (model("y = Elu<alpha = 1.0>(x)"), model("y = Elu<alpha = 2.0>(x)"), "Elu", 2),
        (model("e = Exp(x)  y = Sub(x, e)"), model("e = Exp(x)  y = Sub(e, x)"), "Sub", 2),
        (branching("Abs", "uv"), branching("Abs", "vw"), "If", 1),
        (branching("Abs", "uv"), branching("Relu", "uv"), "If", 2),
        (calling("Exp(p)"), calling("Exp(p)"), "F", 1),
        (model("y = com.microsoft.SampleOp(x)", com_microsoft=1),) * 2 + ("SampleOp", 2),
        (parse("g (float[N] x, float w = {2}) => (float[N] y) { y = Mul(x, w) }"),) * 2
        + ("Mul", 2),
    ],
)
def test_only_equal_work_is_merged(first, second, op_type, count):
    merged = checked(side_by_side(first, second, merge_common=True))
    assert operators(merged).count(op_type) == count
    for optimize in (True, False):
        wanted = {"first": run(first, x=X)["y"], "second": run(second, x=X)["y"]}
        assert_close(run(merged, x=X, optimize=optimize), wanted)


@pytest.mark.parametrize(
    "part",
    [
        unary("RandomNormalLike"),
        calling("RandomUniformLike(p)"),
        branching("RandomNormalLike", "uv"),
    ],
)
def test_random_operators_are_never_merged(part):
    merged = checked(side_by_side(part, part, merge_common=True))
    assert {"Identity"}.isdisjoint(operators(merged))
    assert len({node.output[0] for node in merged.graph.node} & {"first", "second"}) == 2


@pytest.mark.parametrize("dedupe", [True, False])
def test_weights_count_by_value(dedupe):
    merged = checked(
        side_by_side(dense(0), dense(0), merge_common=True, dedupe=dedupe, verify=True)
    )
    assert (operators(merged), len(merged.graph.initializer)) == (["MatMul", "Identity"], 1)
    apart = run(side_by_side(dense(0), dense(1), merge_common=True), x=weights(0, 2, 32))
    assert not np.allclose(apart["first"], apart["second"])


def test_the_report_says_when_it_would_help():
    assert "--merge-common" in str(side_by_side(dense(0), dense(0)).report)
    assert "--merge-common" not in str(side_by_side(dense(0), dense(1)).report)
