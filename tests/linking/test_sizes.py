"""A part never silently meets a size that it would have refused alone."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from support import (
    assert_close,
    assert_refuses,
    checked,
    dims,
    function,
    operators,
    parse,
    refused,
    run,
    unary,
    weights,
)

import onnxlink
from onnxlink import chain, compose, loop, switch

MEAN_OF_FOUR = parse("""mean (float[4] samples) => (float[1] o) <float[4] r> {
    r = Relu(samples)  s = Shape(r)  n = Cast<to=1>(s)  t = ReduceSum(r)  o = Div(t, n) }""")
LENGTH = parse("length (float[K] samples) => (int64[1] n) { n = Shape(samples) }")


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_runs(model, feeds, wanted):
    for optimize in (True, False):
        assert_close(run(model, feeds, optimize=optimize), wanted)


def declared(model):
    graph = checked(model).graph
    return {value.name: dims(value) for value in (*graph.input, *graph.output)}


@pytest.mark.parametrize("size", ["?", "N", "-1"])
@pytest.mark.parametrize("claim", ["?", "N", "M", "4"])
def test_the_input_that_a_fixed_size_comes_from_is_fixed(size, claim):
    first = parse(f"a (float[{size}] x) => (float[{claim}] h) {{ h = Abs(x) }}")
    linked = chain(first, unary("Relu", "h", "samples", "float[?]"), MEAN_OF_FOUR)
    assert declared(linked)["x"] == [4]
    assert_runs(linked, {"x": 5 * ones(4)}, {"o": 5 * ones(1)})
    with pytest.raises(InvalidArgument):
        run(linked, x=ones(6))


@pytest.mark.parametrize("claim", ["M", "N", "4"])
def test_a_computed_size_is_guarded(claim):
    twice = parse(
        f"a (float[N] x) => (float[{claim}] samples) {{ samples = Concat<axis=0>(x, x) }}"
    )
    linked = chain(twice, MEAN_OF_FOUR)
    assert "guarded   a.samples -> mean.samples: size 4 on axis 0" in str(linked.report)
    assert_refuses(linked, {"x": ones(3)}, "a.samples -> mean.samples: size 4 on axis 0")
    assert declared(linked)["x"] == ["N"]
    assert_runs(linked, {"x": 5 * ones(2)}, {"o": 5 * ones(1)})


def test_a_computed_size_is_proved_or_refused_once_its_input_is_fixed():
    twice = parse("a (float[N] y) => (float[M] samples) { samples = Concat<axis=0>(y, y) }")
    linked = chain(unary("Neg", type_="float[2]"), twice, MEAN_OF_FOUR)
    assert_runs(linked, {"x": -5 * ones(2)}, {"o": 5 * ones(1)})
    with refused("'a.samples'", "both 4 and 6"):
        chain(unary("Neg", type_="float[3]"), twice, MEAN_OF_FOUR)


@pytest.mark.parametrize("claim", ["K", "1"])
def test_a_part_for_one_row_does_not_silently_mix_several(claim):
    crop = parse(f"""crop (float[B,4] x, bool[B] keep) => (float[{claim},4] crops) {{
        crops = Compress<axis=0>(x, keep) }}""")
    classify = parse("""classify (float[1,4] crops) => (float[1,4] p) <int64[2] s = {1,-1}> {
        flat = Reshape(crops, s)  p = Softmax(flat) }""")
    linked = chain(crop, classify)
    assert_refuses(linked, {"x": ones(3, 4), "keep": np.ones(3, bool)}, "crop.crops")
    assert_runs(linked, {"x": ones(3, 4), "keep": np.arange(3) == 1}, {"p": ones(1, 4) / 4})


@pytest.mark.parametrize(
    "link", [chain, lambda a, b: compose.merge_models(a, b, [("samples",) * 2])]
)
def test_a_stale_claim_is_not_passed_on_to_the_next_part(link):
    stale = parse("a (float[N] x) => (float[1] samples) { samples = Abs(x) }")
    assert_runs(link(stale, LENGTH), {"x": ones(3)}, {"n": np.array([3])})


def test_a_stale_claim_does_not_refuse_a_good_wire():
    stale = parse("a (float[N] x) => (float[1] y) { y = Abs(x) }")
    assert_runs(chain(stale, MEAN_OF_FOUR), {"x": 5 * ones(4)}, {"o": 5 * ones(1)})


def test_a_declaration_after_a_custom_operator_fixes_no_input():
    text = "a (float[N] x) => (float[N] samples) { samples = com.microsoft.SampleOp(x) }"
    linked = chain(parse(text, com_microsoft=1), MEAN_OF_FOUR)
    assert declared(linked)["x"] == ["N"]
    assert_refuses(linked, {"x": ones(6)}, "size 4 on axis 0")


def test_merge_models_keeps_its_input_types_and_guards():
    merged = compose.merge_models(unary("Neg"), MEAN_OF_FOUR, [("y", "samples")])
    assert_refuses(merged, {"x": ones(6)}, "neg.y")
    assert declared(merged)["x"] == ["N"]


def test_a_fixed_size_narrows_no_other_input_of_that_dimension_name():
    token = parse("token (float[batch,1] t) => (float[batch,1] ids) { ids = Neg(t) }")
    decoder = parse("""decoder (float[batch,seq] ids, float[batch,seq] mask) => (float[batch,seq] y)
        <int64[1] axis = {1}> { length = ReduceSum(mask, axis)  y = Add(ids, length) }""")
    linked, t = chain(token, decoder), weights(0, 2, 1)
    assert declared(linked) == {"t": ["batch", 1], "mask": ["batch", "seq"], "y": ["batch", 1]}
    assert_runs(linked, {"t": t, "mask": ones(2, 5)}, {"y": 5 - t})


def test_a_size_that_a_wire_fixes_reaches_the_outputs():
    pre, post = unary("Relu", "x", "h", "float[1,4]"), unary("Softmax", "h", "y", "float[N,4]")
    assert declared(chain(pre, post))["y"] == [1, 4]


def test_chain_is_associative_over_dimensions_named_with_a_question_mark():
    a, b = unary("Neg", "x", "y", "float[A,B]"), unary("Abs", "y", "z", "float[A,B]")
    c = unary("Sin", "z", "w", "float[3,4]")
    for value in (*a.graph.input, *a.graph.output, *b.graph.input, *b.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            dimension.dim_param = "?"
    x = weights(0, 3, 4)
    for linked in (chain(a, b, c), chain(a, chain(b, c)), chain(chain(a, b), c)):
        assert declared(linked) == {"x": [3, 4], "w": [3, 4]}
        assert_runs(linked, {"x": x}, {"w": np.sin(np.abs(x))})


def test_a_branch_that_takes_one_size_is_guarded():
    free = parse("free (float[N] samples) => (float[1] o) { o = ReduceMax(samples) }")
    linked = switch("c", then=MEAN_OF_FOUR, otherwise=free)
    assert_refuses(linked, {"c": np.array(True), "samples": ones(6)}, "then.samples")
    assert_runs(linked, {"c": np.array(False), "samples": 5 * ones(6)}, {"o": 5 * ones(1)})


def test_a_branch_is_not_held_to_a_stale_claim():
    stale = parse("a (float[N] x) => (float[1] y) { y = Abs(x) }")
    linked = switch("c", then=stale, otherwise=stale)
    assert_runs(linked, {"c": np.array(True), "x": -ones(3)}, {"y": ones(3)})


@pytest.mark.parametrize("claim", ["M", "?", "1"])
def test_a_carried_value_that_grows_is_refused_in_the_next_step(claim):
    step = parse(f"""g (float[1] x) => (float[{claim}] y, int64[1] n) <float[1] r> {{
        r = Relu(x)  n = Shape(r)  y = Concat<axis=0>(r, r) }}""")
    looped = loop(step, carry={"y": "x"}, count="steps", collect={"sizes": "n"})
    assert declared(looped)["x"] == [1]
    assert_runs(
        looped, {"x": ones(1), "steps": np.array(1)}, {"y": ones(2), "sizes": np.array([[1]])}
    )
    assert_refuses(looped, {"x": ones(1), "steps": np.array(2)}, "y -> step.x")


def test_only_the_carried_value_that_may_grow_is_guarded():
    step = parse("""g (float[1] x, float[1] before, float[K] e) => (float[M] y, float[1] old) {
        y = Concat<axis=0>(x, e)  old = Add(x, before) }""")
    looped = loop(step, carry={"y": "x", "old": "before"}, count=2)
    assert looped.report.guards == ["y -> step.x: size 1 on axis 0"]
    feeds = {"x": ones(1), "before": ones(1)}
    assert_runs(looped, feeds | {"e": ones(0)}, {"y": ones(1), "old": 3 * ones(1)})
    assert_refuses(looped, feeds | {"e": ones(2)})


def test_a_name_that_an_exporter_reuses_for_a_growing_size_is_no_promise():
    step = parse(
        "g (float[N] x) => (float[N] y) <float[1] one = {1}> { y = Concat<axis=0>(x, one) }"
    )
    looped = onnxlink.loop(step, carry={"y": "x"}, count=2)
    assert declared(looped) == {"x": ["N"], "y": [None]}
    assert_runs(looped, {"x": ones(2)}, {"y": ones(4)})


TWICE = "a (float[N] x) => (float[M] samples) { samples = Concat<axis=0>(x, x) }"
RESHAPE = (
    "a (float[N] x, int64[K] to) => (float[M] samples) { r = Reshape(x, to)  samples = Abs(r) }"
)


@pytest.mark.parametrize("opset", [7, 12, 13, 21])
def test_a_rank_that_is_only_declared_is_guarded(opset):
    part = parse("b (float[4] samples) => (float[4] o) { o = Neg(samples) }", opset)
    linked = chain(parse(RESHAPE, opset), part)
    assert linked.report.guards == ["a.samples -> b.samples: rank 1, size 4 on axis 0"]
    assert_runs(linked, {"x": ones(4), "to": np.array([4])}, {"o": -ones(4)})
    assert_refuses(linked, {"x": ones(4), "to": np.array([4, 1])}, "rank 1")


def test_a_carried_rank_is_guarded():
    step = parse("g (float[A,B] x) => (float[C,D] y) { y = Squeeze(x) }")
    looped = loop(step, carry={"y": "x"}, count=2)
    assert_runs(looped, {"x": ones(2, 3)}, {"y": ones(2, 3)})
    assert_refuses(looped, {"x": ones(1, 3)}, "rank 2")


def test_a_part_that_only_measures_its_input_still_refuses():
    part = parse(
        "b (float[4] samples) => (int64[1] n) <float[4] r> { r = Relu(samples)  n = Shape(r) }"
    )
    assert_refuses(chain(parse(TWICE), part), {"x": ones(3)}, "size 4")


def test_a_guard_goes_once_its_size_or_rank_is_proved():
    guarded = chain(parse(RESHAPE), MEAN_OF_FOUR)
    assert "Split" in operators(checked(onnxlink.edit(guarded, fix={"K": 1})))
    proved = onnxlink.edit(guarded, fix={"N": 4}, bind={"to": [-1]})
    assert operators(checked(proved)) == ["Reshape", "Abs", "Relu", "Cast", "ReduceSum", "Div"]
    relinked = chain(unary("Neg", "t", "x", "float[2]"), chain(parse(TWICE), MEAN_OF_FOUR))
    assert "Split" not in operators(checked(relinked))


def test_a_guard_in_a_function_refuses_for_each_call():
    body = function("F (a) => (b) { b = Neg(a) }")
    host = parse(
        "g (float[3] x, float[N] z) => (float[3] y, float[N] w) { y = local.F(x)  w = local.F(z) }"
        + body
    )
    replaced = onnxlink.replace(host, {"Neg": unary("Abs", type_="float[3]")})
    assert_runs(replaced, {"x": -ones(3), "z": -ones(3)}, {"y": ones(3), "w": ones(3)})
    assert_refuses(replaced, {"x": ones(3), "z": ones(4)}, "abs.x")


def test_glue_is_not_held_to_a_size_that_is_declared_after_a_custom_operator():
    stale = parse(
        "a (float[N] x) => (float[1] y) { y = com.microsoft.SampleOp(x) }", com_microsoft=1
    )
    assert run(chain(stale, onnxlink.op("Neg")), x=ones(3))["Y"].shape == (3,)


def test_a_type_that_no_guard_takes_is_refused():
    first = parse(
        "a (float[N] x) => (float8e5m2[M] y) { t = Concat<axis=0>(x, x)  y = Cast<to=19>(t) }", 21
    )
    with refused("'b.y'", "size 4", "--fix"):
        chain(first, parse("b (float8e5m2[4] y) => (float[4] z) { z = Cast<to=1>(y) }", 21))


@pytest.mark.parametrize("op_type", ["Sum", "Mean", "Max", "Min"])
def test_a_conversion_does_not_start_to_broadcast(op_type):
    source = parse(f"g (float[N] x, float[M] z) => (float[N] y) {{ y = {op_type}(x, z) }}", 7, 4)
    converted, good = onnxlink.convert(source, 13), {"x": ones(2), "z": 3 * ones(2)}
    assert_runs(converted, good, run(source, good))
    for model in (source, converted):
        assert_refuses(model, {"x": ones(2), "z": ones(1)})


@pytest.mark.parametrize("opset", [11, 13])
def test_a_split_into_more_parts_than_fit_stays_refused(opset):
    source = parse(
        "g (float[N] x) => (float[?] a, float[?] b, float[?] c) { a, b, c = Split<num_outputs=3>(x) }"
    )
    converted = onnxlink.convert(source, opset)
    assert_runs(converted, {"x": ones(4)}, {"a": ones(2), "b": ones(2), "c": ones(0)})
    assert_refuses(converted, {"x": ones(1)})


def test_a_size_on_which_runtimes_differ_is_guarded_and_not_refused():
    pool = 'AveragePool<kernel_shape=[2], dilations=[2], strides=[2], auto_pad="SAME_UPPER">(x)'
    first = parse(f"a (float[1, 1, 6] x) => (float[1, 1, 3] y) {{ y = {pool} }}", 19)
    linked = onnxlink.chain(
        first, parse("b (float[1, 1, 3] y) => (float[1, 1, 3] z) { z = Neg(y) }", 19)
    )
    assert "size 3 on axis 2" in str(linked.report)
