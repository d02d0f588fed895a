"""Sizes that onnx infers wrongly, that a change makes stale, or that a declaration only claims."""

import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx.shape_inference import infer_shapes

import onnxlink
from faults.helpers import assert_same, normal, parse, run
from faults.samples import (
    BOUNDS,
    MEAN_OF_V,
    MICROSOFT,
    POOL,
    ROUNDING_POOL,
    SCALES,
    SHRINK,
    SIX,
    cached,
    check_converted,
    check_fix_keeps_the_answer,
    check_refused_or_right,
    input_sizes,
    mean_after,
    ones,
    spectrogram,
    two_target_tree,
    with_weights,
)


@pytest.mark.parametrize(("layer", "size"), [(SHRINK, 10), (POOL, 7)], ids=["resize", "pool"])
def test_fixing_a_size_keeps_the_results_under_default_optimizations(layer, size):
    source, feeds = mean_after(layer), {"x": np.ones((1, 1, size), np.float32)}
    assert_same(run(source, feeds), {"mean": [[[1]]]})
    assert_same(run(onnxlink.edit(source, fix={"N": size}), feeds), {"mean": [[[1]]]})


def test_fixing_sizes_folds_the_true_shape_of_an_einsum_that_broadcasts():
    source = parse("""g (float[A, 2, 3] a, float[B, 3, 4] b) => (float[?, ?] rows)
        <int64[1] rest = {-1}> {
        y = Einsum<equation="bij,bjk->bik">(a, b)
        batch = Shape<end=1>(y)  shape = Concat<axis=0>(batch, rest)  rows = Reshape(y, shape) }""")
    feeds = {"a": normal(1, 2, 3), "b": normal(5, 3, 4)}
    want = {"rows": (feeds["a"] @ feeds["b"]).reshape(5, 8)}
    assert_same(run(source, feeds), want)
    fixed = onnxlink.edit(source, fix={"A": 1, "B": 5})
    assert_same(run(fixed, feeds, optimize=False), want)
    assert_same(run(fixed, feeds), want)


@pytest.mark.parametrize(("layer", "size"), [(SHRINK, 10), (POOL, 7)], ids=["resize", "pool"])
def test_a_stage_takes_what_the_stage_before_it_gives(layer, size):
    source = parse(
        f"g (float[1, 1, {size}] x) => (float[1, 1, ?] z) {SCALES} {{ y = {layer}  z = Neg(y) }}"
    )
    feeds = {"x": normal(1, 1, size)}
    want = run(source, feeds)
    first, second = onnxlink.split(source, after="y")
    assert_same(run(second, run(first, feeds)), want)


def test_a_warning_on_image_sizes_does_not_recommend_for_each():
    free = parse("a (float[1, 3, H, W] x) => (float[1, 3, ?, ?] y) { y = Concat<axis=2>(x, x) }")
    fixed = parse("b (float[1, 3, 8, 8] y) => (float[1, 3, 8, 8] z) { z = Relu(y) }")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        onnxlink.chain(free, fixed)
    assert not any("for_each" in str(w.message) for w in caught)


def test_sizes_can_be_fixed_in_a_model_with_an_stft_of_rank_2():
    feeds = {"audio": normal(1, 32), "gain": np.ones(1, np.float32)}
    want = run(spectrogram(), feeds)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", onnxlink.LinkWarning)
        fixed = onnxlink.edit(spectrogram(), shapes={"audio": [1, 32]})
    assert_same(run(fixed, feeds), want)


def test_stages_run_after_a_pool_that_rounds_up():
    source = parse(f"g (float[1,1,4] x) => (float[?,?,?] y) {{ {ROUNDING_POOL}  y = Neg(p) }}")
    feeds = {"x": normal(1, 1, 4)}
    first, second = onnxlink.split(source, after="p")
    assert_same(run(second, run(first, feeds)), run(source, feeds))


def test_an_extract_declares_the_size_that_it_gives():
    source = parse(f"g (float[1,1,4] x) => (float[?,?,?] y) {{ {ROUNDING_POOL}  y = Neg(p) }}")
    piece = onnxlink.extract(source, outputs="p").to_proto()
    declared = piece.graph.output[0].type.tensor_type.shape.dim[2]
    given = run(piece, {"x": normal(1, 1, 4)})["p"].shape[2]
    assert not declared.HasField("dim_value") or declared.dim_value == given


def test_a_conversion_stores_no_size_that_the_runtime_does_not_compute():
    source = parse(
        f"""g (float[1,1,4] x) => (float[?,?,?] y) <int64[1] last = {{2}}, int64[5] none = {{0,0,0,0,0}}> {{
            {ROUNDING_POOL}  s = Shape(p)  n = Gather(s, last)  pads = Concat<axis=0>(none, n)  y = Pad(p, pads) }}""",
        opset=13,
    )
    feeds = {"x": normal(1, 1, 4)}
    try:
        result = onnxlink.convert(source, 10)
    except onnxlink.LinkError:
        return
    assert_same(run(result, feeds, optimize=False), run(source, feeds, optimize=False))


@pytest.mark.parametrize(
    "put_in",
    [
        lambda host, part: onnxlink.edit(host, insert={"a": part}),
        lambda host, part: onnxlink.replace(host, {"Relu": part}),
    ],
    ids=["insert", "replace"],
)
def test_the_metadata_of_a_part_is_kept_or_reported(put_in):
    host = parse("host (float[N] x) => (float[N] y) { a = Neg(x)  y = Relu(a) }")
    part = parse("part (float[N] u) => (float[N] v) { v = Abs(u) }")
    part.metadata_props.add(key="license", value="MIT")
    result = put_in(host, part)
    kept = "MIT" in [entry.value for entry in result.to_proto().metadata_props]
    assert kept or "metadata" in str(result.report) or "license" in str(result.report)


def test_fixing_the_batch_at_opset_10_keeps_the_size_of_a_slice_apart():
    source = parse(
        f"""g (float[B,N] x) => (float[B,M] y) <{BOUNDS}> {{
            s = Slice(x, zero, two, one)  of_s = Shape(s)  width = Gather(of_s, one)
            wanted = Concat<axis=0>(rest, width)  r = Reshape(x, wanted)
            of_r = Shape(r)  rows = Gather(of_r, zero)  n = Cast<to=1>(rows)  y = Div(s, n) }}""",
        10,
        ir=5,
    )
    feeds = {"x": normal(3, 6)}
    assert_same(run(onnxlink.edit(source, fix={"B": 3}), feeds), run(source, feeds))


def test_a_slice_of_a_free_axis_still_runs_at_opset_10():
    source = parse(
        f"""g (float[B,N] x) => (float[B,N] y) <{BOUNDS}> {{
            s = Slice(x, zero, two, one)  m = ReduceMean<axes=[1]>(s)  d = Sub(x, m)  y = Abs(d) }}""",
        13,
        ir=7,
    )
    check_converted(source, 10, {"x": normal(2, 5)})


def test_a_formula_follows_a_symbol_that_a_link_renames():
    pipeline = onnxlink.Pipeline()
    pipeline.add("other", parse("other (float[seq] x) => (float[seq] y) { y = Neg(x) }"))
    pipeline.add("step", cached("past + seq"))
    linked = pipeline.build()
    declared = input_sizes(linked)
    fixed = input_sizes(onnxlink.edit(linked, fix={declared["x"][0]: 2, declared["old"][0]: 3}))
    assert isinstance(fixed["new"][0], str)
    assert isinstance(fixed["mask"][0], str)  # it is as long as old and new, and new is free


def test_a_mask_named_past_plus_one_can_be_fixed_for_several_new_tokens():
    """Older optimum exports call the total length so, however many tokens are new."""
    source = cached("past + 1")
    for extra in ({}, {"fix": {"past + 1": 10}}, {"shapes": {"mask": [10]}}):
        fix = {"seq": 4, "past": 6, **extra.get("fix", {})}
        with suppress(onnxlink.LinkError):
            assert input_sizes(onnxlink.edit(source, fix=fix, shapes=extra.get("shapes")))[
                "mask"
            ] == [10]
            return
    pytest.fail("every way of asking is refused")


def test_a_regressor_of_two_targets_goes_to_ml_opset_5():
    source, feeds = two_target_tree(), {"x": np.array([[-1], [1]], np.float32)}
    with warnings.catch_warnings(action="ignore"):  # the source declares one column
        converted = onnxlink.convert(source, {"ai.onnx.ml": 5})
    assert_same(run(converted, feeds), run(source, feeds))


def test_extract_from_a_weight_that_decides_a_size():
    source = infer_shapes(
        parse(f"""g (float[6] x) => (float[1] y) <int64[1] k = {{3}}> {{
        v, at = TopK(x, k)  {MEAN_OF_V} }}""")
    )
    feeds = {"x": SIX, "k": np.array([5])}
    check_refused_or_right(lambda: onnxlink.extract(source, inputs="k"), feeds, {"y": [3]})


def test_bind_a_weight_that_decides_a_size_after_a_custom_operator():
    source = parse(
        """g (float[6] x) => (int64[1] y)
        <int64[1] start = {0}, int64[1] end = {3}, float[3] v> {
        u = Slice(x, start, end)  v = com.microsoft.SampleOp(u)  y = Shape(v) }""",
        imports=MICROSOFT,
    )
    check_refused_or_right(lambda: onnxlink.edit(source, bind={"end": [5]}), {"x": SIX}, {"y": [5]})


def test_bind_the_step_of_a_range_whose_size_is_declared():
    source = infer_shapes(
        parse("""g (float[1] x) => (float[K] y)
        <float start = {0}, float limit = {1}, float step = {0.25}> {
        r = Range(start, limit, step)  y = Mul(r, x) }""")
    )
    edited = onnxlink.edit(source, bind={"step": 0.125})
    assert_same(run(edited, {"x": np.ones(1, np.float32)}), {"y": np.arange(8) / 8})


def test_insert_after_a_long_constant_mask():
    mask = ", ".join(["1"] * 2 + ["0"] * 18)
    source = parse(f"""g (float[20] x) => (int64[1] y) <bool[20] keep = {{{mask}}}, float[2] v> {{
        v = Compress<axis=0>(x, keep)  y = Shape(v) }}""")
    insert = {"keep": onnxlink.op("Not")}
    check_refused_or_right(
        lambda: onnxlink.edit(source, insert=insert), {"x": normal(20)}, {"y": [18]}
    )


def test_replace_by_a_part_whose_output_size_is_free():
    source = infer_shapes(parse(f"g (float[4] x) => (float[1] y) {{ v = Relu(x)  {MEAN_OF_V} }}"))
    positives = parse("""p (float[4] a) => (float[K] b) <float zero = {0}> {
        keep = Greater(a, zero)  b = Compress<axis=0>(a, keep) }""")
    feeds = {"x": np.array([1, -1, 3, -1], np.float32)}
    check_refused_or_right(lambda: onnxlink.replace(source, {"Relu": positives}), feeds, {"y": [2]})


def test_replace_by_a_part_that_changes_a_free_size_runs_or_is_refused():
    source = infer_shapes(
        parse("""g (float[N, 4] x) => (float[M, 4] y) {
        a = Sin(x)  b = Relu(a)  c = Neg(b)  d = Cos(c)  y = Exp(d) }""")
    )
    twice = onnxlink.parse("(a) => (b) { b = Concat<axis=0>(a, a) }")
    try:
        replaced = onnxlink.replace(source, {"Relu": twice})
    except onnxlink.LinkError:
        return
    assert run(replaced, {"x": normal(2, 4)})["y"].shape == (4, 4)


def test_fix_before_a_transposed_convolution_with_output_padding():
    source = parse("""g (float[1, 1, N] x) => (int64[3] y) <float[1, 1, 2] w = {1, 1}> {
        v = ConvTranspose<strides=[2], auto_pad="SAME_UPPER", output_padding=[1]>(x, w)
        y = Shape(v) }""")
    check_fix_keeps_the_answer(source, {"x": normal(1, 1, 4)}, N=4)


def test_fix_before_an_einsum_that_broadcasts():
    source = parse("""g (float[2, A] a, float[B] b) => (int64[2] y) {
        v = Einsum<equation="ij,j->ij">(a, b)  y = Shape(v) }""")
    check_fix_keeps_the_answer(source, {"a": normal(2, 1), "b": normal(3)}, A=1, B=3)


def test_fix_before_a_resize_by_a_scale_that_rounds():
    source = parse("""g (float[N] x) => (int64[1] y) <float[1] scale = {0.7}> {
        v = Resize(x, , scale)  y = Shape(v) }""")
    check_fix_keeps_the_answer(source, {"x": normal(10)}, N=10)


def test_fix_does_not_believe_a_symbol_after_a_filter_and_a_custom_operator():
    source = parse(
        """g (float[N] x, bool[N] keep) => (int64[1] y) <float[N] v> {
        u = Compress<axis=0>(x, keep)  v = com.microsoft.SampleOp(u)  y = Shape(v) }""",
        imports=MICROSOFT,
    )
    feeds = {"x": normal(3), "keep": np.array([True, False, False])}
    check_fix_keeps_the_answer(source, feeds, N=3)


def test_folding_does_not_compute_a_large_broadcast():
    source = parse(
        "g (float[N] x) => (float[N] n, int64[A, B, C] y) { n = Neg(x)  y = Max(a, b, c) }"
    )
    for name, shape in zip("abc", [(200, 1, 1), (1, 200, 1), (1, 1, 200)]):
        source.graph.initializer.append(
            onnx.numpy_helper.from_array(np.zeros(shape, np.int64), name)
        )
    onnxlink.edit(source, strip=True)  # the imports
    tracemalloc.start()
    try:
        onnxlink.edit(source, fix={"N": 1})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000_000


def test_outline_nested_scopes_around_a_custom_operator():
    source = parse(
        """g (float[N, 4] x) => (float[4, N] y) <float[N, 4] a> {
        a = com.microsoft.SampleOp(x)  y = Transpose(a) }""",
        imports=MICROSOFT,
    )
    source.graph.node[0].name, source.graph.node[1].name = "/block/act/Gelu", "/block/Transpose"
    feeds = {"x": normal(2, 4)}
    outlined = onnxlink.outline(source, scopes=["/block", "/block/act"])
    assert_same(run(outlined, feeds), run(source, feeds))


def test_replace_a_fused_convolution_whose_attributes_decide_its_size():
    """The place is taken for 4 by 4, as if it had no pads."""
    source = parse(
        """g (float[1, 3, 6, 6] x) => (float[1, 2, 3, 3] y) {
        h = com.microsoft.FusedConv<activation="Relu", pads=[1, 1, 1, 1]>(x, w1, b1)
        y = com.microsoft.FusedConv<activation="Relu", strides=[2, 2]>(h, w2, b2) }""",
        11,
        ir=6,
        imports=MICROSOFT,
    )
    with_weights(source, w1=normal(4, 3, 3, 3), b1=normal(4), w2=normal(2, 4, 1, 1), b2=normal(2))
    plain = onnx.parser.parse_function("""<domain: "local", opset_import: ["": 11]>
        ConvRelu <activation, pads, strides> (x, w, b) => (y) {
            c = Conv<pads: ints = @pads, strides: ints = @strides>(x, w, b)  y = Relu(c) }""")
    feeds = {"x": normal(1, 3, 6, 6)}
    want = run(source, feeds)
    replaced = onnxlink.replace(source, {"com.microsoft.FusedConv": plain})
    assert_same(run(replaced, feeds), want, 1e-4)


def test_replace_by_a_function_whose_attribute_decides_the_shape():
    source = parse(
        "g (float[2, 3, 4] x) => (float[3, 2, 4] y) { y = acme.Turn<perm=[1, 0, 2]>(x) }",
        imports=', "acme": 1',
    )
    turn = onnx.parser.parse_function(
        '<domain: "local", opset_import: ["": 17]> F <perm> (x) => (y) { y = Transpose<perm: ints = @perm>(x) }'
    )
    assert run(onnxlink.replace(source, {"Turn": turn}), {"x": normal(2, 3, 4)})["y"].shape == (
        3,
        2,
        4,
    )


def test_a_fault_that_a_custom_operator_hid_is_still_the_sources():
    text = """g (float[1, 64] x) => (float[1, ?, ?, 2] y) <int64 step = {4}, int64 n = {16}, float[1, 64] t> {
        t = com.microsoft.Gelu(x)  y = STFT(t, step, "", n) }"""
    source, feeds = parse(text, 20, ir=9, imports=MICROSOFT), {"x": normal(1, 64)}
    with warnings.catch_warnings(action="ignore"):  # some versions of onnx reject the rank
        replaced = onnxlink.replace(source, {"com.microsoft.Gelu": onnxlink.op("Gelu")})
    assert_same(run(replaced, feeds), run(source, feeds), 1e-4)


def test_an_insertion_that_a_convolution_cannot_take_is_refused():
    source = with_weights(
        parse("g (float[1, 3, 8, 8] x) => (float[1, 2, 8, 8] y) { y = Conv(x, w) }"),
        w=ones(2, 3, 1, 1),
    )
    with pytest.raises(onnxlink.LinkError):
        onnxlink.edit(source, insert={"x": onnxlink.op("Transpose", perm=[0, 3, 1, 2])})


def test_a_range_from_float_constants_gets_its_size():
    source = parse("""g (float[N] x) => (int64[?] y) <float zero = {0}, float one = {1}> {
        s = Shape(x)  n = Squeeze(s)  a = CastLike(zero, n)  b = CastLike(one, n)  y = Range(a, n, b) }""")
    assert "Range" not in [
        node.op_type for node in onnxlink.edit(source, fix={"N": 4}).to_proto().graph.node
    ]
