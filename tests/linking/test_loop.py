import runpy

import numpy as np
import pytest
from support import (
    MODELS,
    ROOT,
    X,
    assert_close,
    checked,
    dims,
    function,
    names,
    parse,
    refused,
    run,
    session,
    unary,
)

from onnxlink import loop, switch

GROW = parse(
    "grow (float[N] x, float[1] tail) => (float[M] y, float[1] total, bool[1] done) <float limit "
    "= {4}>"
    " "
    "{ a = Neg(x) b = Neg(a) y = Concat <axis = 0> (b, tail) total = ReduceSum(y) done = Greater(total, limit) }"
)
ONE = np.ones(1, np.float32)


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_carried_value_grows_and_zero_steps_work(steps):
    result = checked(
        loop(GROW, carry={"y": "x"}, count="n", collect={"totals": "total"}, verify=True)
    )
    assert names(result.graph.input) == ["x", "tail", "n"]
    assert [dims(value) for value in result.graph.output] == [[None], [None, 1]]
    totals = np.arange(3, 3 + steps, dtype=np.float32).reshape(-1, 1)
    wanted = {"y": np.append(X, [1] * steps).astype(np.float32), "totals": totals}
    assert_close(run(result, x=X, tail=ONE, n=np.array(steps)), wanted)


@pytest.mark.parametrize(("count", "length"), [(None, 6), (100, 6), (2, 5), (0, 3)])
def test_until_ends_the_loop_after_the_step_in_which_it_holds(count, length):
    result = checked(loop(GROW, carry={"y": "x"}, count=count, until="done"))
    assert len(run(result, x=X, tail=ONE)["y"]) == length


def test_until_waits_for_all_of_its_values():
    step = parse(
        "s (float[N] x) => (float[N] y, bool[N] done) <float k = {1}> "
        "{ y = Add(x, k) done = Greater(y, k) }"
    )
    assert_close(run(loop(step, carry={"y": "x"}, until="done", verify=True), x=X)["y"], X + 4)


@pytest.mark.parametrize("type_", ["int64", "int64[1]", "int64[1, 1]"])
def test_index_receives_the_step_number(type_):
    step = parse(f"s ({type_} i) => ({type_} square) {{ square = Mul(i, i) }}", 9)
    result = checked(
        loop(step, carry={}, count=4, index="i", collect={"squares": "square"}, verify=True)
    )
    assert run(result)["squares"].ravel().tolist() == [0, 1, 4, 9]


def test_carried_values_swap_simultaneously_and_may_be_collected_too():
    step = parse(
        "s (int64 a, int64 b = {1}) => (int64 a2, int64 b2) { a2 = Identity(b) b2 = Add(a, b) }"
    )
    result = checked(
        loop(step, carry={"*2": "*"}, count=6, collect={"all": "a2", "again": "a2"}, verify=True)
    )
    got = run(result, a=np.array(0))
    assert (got["b2"], got["all"].tolist(), got["again"].tolist()) == (
        13,
        *[[1, 1, 2, 3, 5, 8]] * 2,
    )


def test_a_sequence_is_carried():
    step = parse(
        "s (seq(float[3]) s, float[3] x) => (seq(float[3]) t) { t = SequenceInsert(s, x) }", 11
    )
    assert_close(run(checked(loop(step, carry={"t": "s"}, count=2)), s=[-X], x=X)["t"], [-X, X, X])


def test_loops_and_switches_nest_with_functions_inside():
    double = parse(
        "d (float[N] x) => (float[N] y) { y = local.F(x) }"
        + function("F (p) => (q) { q = Add(p, p) }")
    )
    either = switch("c", then=loop(double, carry={"y": "x"}, count=2), otherwise=unary("Neg"))
    result = checked(
        loop(loop(either, carry={"y": "x"}, count=3), carry={"y": "x"}, count="n", verify=True)
    )
    got = [run(result, x=X, c=np.array(c), n=np.array(1))["y"] for c in (True, False)]
    assert_close(got, [64 * X, -X])


def test_t5_generates_in_one_call_and_holds_each_weight_once():
    example = runpy.run_path(ROOT / "examples" / "t5_generate.py")
    model = checked(example["link"](MODELS))
    runner, ids = session(model), np.array([[5, 77, 300, 12, 9]])
    parts = [session(MODELS / name) for name in example["PARTS"]]
    tokens = [435, 714, 487, 548, 65, 331, 14, 548, 65, 65]
    for end_token, wanted in [(1, tokens), (548, tokens[:4]), (435, tokens[:1])]:
        assert example["generate"](runner, ids, end_token, 10) == wanted
        assert example["generate_in_python"](parts, ids, end_token, 10) == wanted
    # In a batch, a text that ends at its first token is padded while the other goes on.
    batch = np.array([*ids, [900, 800, 700, 600, 500]])
    other = example["generate_in_python"](parts, batch[1:], 435, 10)
    limits = {"end_token": np.array(435), "max_tokens": np.array(10)}
    [got] = runner.run(None, {"input_ids": batch, "attention_mask": np.ones_like(batch), **limits})
    assert len(other) > 1
    assert got.tolist() == [[435] + [0] * (len(other) - 1), other]
    stored = [tensor.raw_data for tensor in model.graph.initializer if len(tensor.raw_data) > 64]
    assert len(stored) == len(set(stored))
    assert model.SerializeToString().count(max(stored, key=len)) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"count": None}, ["count=", "until="]),
        ({"count": -1}, ["-1"]),
        ({"count": True}, ["True"]),
        ({"count": "tail"}, ["'tail'", "the count", "an input of the step"]),
        ({"carry": {"done": "tail"}}, ["'done' (bool[1])", "'tail' (float[1])"]),
        ({"carry": {"z*": "x*"}}, ["'z*'", "'x*'", "No output"]),
        ({"carry": {"y": "x", "total": "x"}}, ["fed twice", "'y'", "'total'"]),
        ({"carry": {}}, ["no result"]),
        ({"until": "total"}, ["boolean", "'total' is float[1]"]),
        ({"until": "dome"}, ["Did you mean 'done'"]),
        ({"index": "tail"}, ["int64", "'tail' is float[1]"]),
        ({"collect": {"y": "total"}}, ["'y'", "collected 'total'", "a carried output"]),
    ],
)
def test_bad_input(options, words):
    with refused(*words):
        loop(GROW, **{"carry": {"y": "x"}, "count": 2} | options)


def test_a_carried_pair_of_different_ranks_is_refused():
    step = parse("s (float[N] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }")
    with refused("'y' (float[])", "'x' (float[N])", "ranks"):
        loop(step, carry={"y": "x"}, count=2)
