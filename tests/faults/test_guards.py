"""A part inside a result refuses the sizes and ranks that it refuses alone, and no others."""

import warnings

import numpy as np
import pytest

import onnxlink
from faults.helpers import assert_same, parse, run
from faults.samples import MEAN_OF_FOUR, REFUSED, SOFTMAX, check_guarded, made, ones
from onnxlink import compose


def test_a_wire_refuses_a_size_that_its_part_refuses():
    twice = parse("twice (float[N] x) => (float[M] s) { s = Concat<axis=0>(x, x) }")
    check_guarded(onnxlink.chain(twice, parse(MEAN_OF_FOUR)), {"x": ones(2)}, {"x": ones(3)})


def test_a_branch_refuses_a_size_that_it_refuses_alone():
    free = parse("free (float[N] s) => (float[1] o) { o = ReduceMax(s) }")
    either = onnxlink.switch("c", then=parse(MEAN_OF_FOUR), otherwise=free)
    check_guarded(either, {"c": np.array(False), "s": ones(6)}, {"c": np.array(True), "s": ones(6)})


def test_an_inserted_part_refuses_a_size_that_it_refuses_alone():
    host = parse("host (float[N] x) => (float[?] y) { a = Abs(x)  y = Neg(a) }")
    check_guarded(
        onnxlink.edit(host, insert={"a": parse(MEAN_OF_FOUR)}), {"x": ones(4)}, {"x": ones(6)}
    )


def test_a_replacement_refuses_a_size_that_it_refuses_alone():
    host = parse("host (float[N] x) => (float[1] y) { a = Abs(x)  y = ReduceMean(a) }")
    replaced = onnxlink.replace(host, {"ReduceMean": parse(MEAN_OF_FOUR)})
    check_guarded(replaced, {"x": ones(4)}, {"x": ones(6)})


def test_a_step_is_not_run_on_a_size_that_it_refuses_alone():
    step = parse("""g (float[4] x) => (float[M] y) <float four = {4}> {
        total = ReduceSum(x)  mean = Div(total, four)  y = Concat<axis=0>(x, mean) }""")
    if (looped := made(lambda: onnxlink.loop(step, carry={"y": "x"}, count="n"))) is not None:
        check_guarded(looped, {"x": ones(4), "n": np.array(1)}, {"x": ones(4), "n": np.array(2)})


def test_a_size_that_is_only_declared_is_checked_on_a_wire():
    head = parse(
        "head (float[N] x, int64[1] n) => (float[4] s) <int64[1] at = {0}> { s = Slice(x, at, n) }"
    )
    linked = onnxlink.chain(head, parse(MEAN_OF_FOUR))
    check_guarded(linked, {"x": ones(8), "n": np.array([4])}, {"x": ones(8), "n": np.array([6])})


def test_a_wire_refuses_a_rank_that_its_part_refuses():
    squeeze = parse("squeeze (float[B, N] x) => (float[N] s) { s = Squeeze(x) }")
    check_guarded(onnxlink.chain(squeeze, parse(SOFTMAX)), {"x": ones(1, 3)}, {"x": ones(2, 3)})


@pytest.mark.filterwarnings("ignore:.*checker rejects")  # the input can declare no rank
def test_a_branch_refuses_a_rank_that_it_refuses_alone():
    rows = parse("rows (float[B, N] s) => (float[B, N] o) { o = Softmax(s) }")
    either, s = onnxlink.switch("c", then=parse(SOFTMAX), otherwise=rows), ones(2, 3)
    check_guarded(either, {"c": np.array(False), "s": s}, {"c": np.array(True), "s": s})


def test_a_link_takes_the_long_input_that_its_first_part_cuts_short():
    cut = parse("""cut (float[N] x) => (float[N] s) <int64[1] at = {0}, int64[1] most = {512}> {
        s = Slice(x, at, most) }""")
    total, x = parse("total (float[512] s) => (float[1] o) { o = ReduceSum(s) }"), {"x": ones(600)}
    assert_same(run(onnxlink.chain(cut, total), x), run(total, run(cut, x)))


def test_an_even_split_still_refuses_an_uneven_size_at_opset_18():
    source = parse(
        "g (float[N] x) => (float[?] q, float[?] k, float[?] v) { q, k, v = Split(x) }", 13
    )
    with pytest.raises(REFUSED):
        run(source, {"x": ones(5)})
    check_guarded(onnxlink.convert(source, 18), {"x": ones(6)}, {"x": ones(5)})


def test_merge_models_guards_a_wire_too():
    twice = parse("twice (float[N] x) => (float[M] u) { u = Concat<axis=0>(x, x) }")
    check_guarded(
        compose.merge_models(twice, parse(MEAN_OF_FOUR), [("u", "s")]),
        {"x": ones(2)},
        {"x": ones(3)},
    )


def test_a_size_that_is_proved_through_arithmetic_gets_no_guard():
    halves = parse("""halves (float[N, 8] x) => (float[A, B] s) <int64[1] two = {2}, int64[1] rest = {-1}> {
        width = Shape<start=1>(x)  half = Div(width, two)  to = Concat<axis=0>(rest, half)  s = Reshape(x, to) }""")
    four = parse("four (float[M, 4] s) => (float[M, 4] o) { o = Neg(s) }")
    with warnings.catch_warnings(action="error"):
        nodes = onnxlink.chain(halves, four).to_proto().graph.node
    assert [node.op_type for node in nodes] == ["Shape", "Div", "Concat", "Reshape", "Neg"]
