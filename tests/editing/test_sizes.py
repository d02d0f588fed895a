"""`fix` and `shapes`, and the sizes that follow from them."""

import numpy as np
import onnx
import pytest
from support import MODELS, checked, function, names, operators, parse, refused, run, unary, weights

import onnxlink
from editing.comparing import edited, free_sizes, llama_feeds, shapes

LLAMA = MODELS / "llama_cached.onnx"


def test_llama_is_left_with_no_shape_node_and_no_free_size():
    result = edited(LLAMA, llama_feeds(), fix={"batch": 1, "seq": 4, "past_seq": 6})
    assert "Shape" not in operators(result)
    assert free_sizes(result) == []
    assert len(result.graph.node) <= 310
    source = onnx.load(LLAMA)
    assert set(names(result.graph.node)) <= set(names(source.graph.node))
    assert (result.producer_name, result.ir_version) == (source.producer_name, source.ir_version)


@pytest.mark.parametrize(
    ("fix", "logits", "mask"),
    [
        ({"batch": 2}, (2, "seq", 300), (2, "past_seq + seq")),
        ({"seq": 3}, ("batch", 3, 300), ("batch", "past_seq + 3")),
        ({"past_seq": 0, "seq": 3}, ("batch", 3, 300), ("batch", 3)),
    ],
)
def test_the_other_sizes_stay_free(fix, logits, mask):
    for free in (1, 5):
        sizes = (fix.get(name, free) for name in ("batch", "seq", "past_seq"))
        result = edited(LLAMA, llama_feeds(*sizes), fix=fix)
    assert shapes(result.graph.output)["logits"] == logits
    assert shapes(result.graph.input)["attention_mask"] == mask


@pytest.mark.parametrize(
    "name",
    "vit_dynamo llama_opset23 bert_functions bert_tags t5_decoder_with_past jax_functions "
    "onnxscript_functions image_preprocess sklearn_classifier sklearn_classifier_zipmap mean_pool".split(),
)
def test_exports_with_every_size_fixed(name):
    source = onnx.load(MODELS / f"{name}.onnx")
    if source.opset_import[0].version > onnx.defs.onnx_opset_version():
        pytest.skip("a newer opset")
    sizes = {"seq": 3, "enc_seq": 4, "past_seq": 5, "H": 6, "W": 7}
    asked = {
        name: [size if isinstance(size, int) else sizes.get(size, 2) for size in shape]
        for name, shape in shapes(source.graph.input).items()
    }
    result = onnxlink.edit(source, shapes=asked, verify=True).to_proto()
    assert all(isinstance(s, int) for shape in shapes(result.graph.output).values() for s in shape)
    assert "Shape" not in [node.op_type for node in result.graph.node]


@pytest.mark.parametrize(
    ("formula", "size"),
    [("2*n + 1", 9), ("(n - 1)//2", 1), ("floor(n/3)", 1), ("n + m", "m + 4"), ("n k", "n k")],
)
def test_formulas_follow_from_their_terms(formula, size):
    model = parse("m (float[n] x, float[q] z) => (float[n] y) { y = Neg(x) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = formula
    assert shapes(onnxlink.edit(model, fix={"n": 4}).to_proto().graph.input)["z"] == (size,)


def test_a_shape_narrows_only_its_own_input():
    model = parse("m (float[N] a, float[N] b) => (int64[1] n) { n = Shape(b) }")
    feeds = {"a": weights(0, 2), "b": weights(0, 5)}
    assert shapes(edited(model, feeds, shapes={"a": [2]}).graph.input) == {"a": (2,), "b": ("N",)}
    assert "N is still free in 'b'" in str(onnxlink.edit(model, shapes={"a": [2]}).report)


def test_a_claim_is_not_folded_where_inference_does_not_bear_it_out():
    model = parse(
        """m (float[N] x, bool[N] keep) => (float[N] kept, int64[1] count)
        { kept = Compress<axis=0>(x, keep)  count = Shape(kept) }"""
    )
    feeds = {"x": weights(0, 3), "keep": np.array([True, False, True])}
    assert shapes(edited(model, feeds, fix={"N": 3}).graph.output)["kept"] == ("N",)


def test_a_stale_claim_is_corrected():
    model = parse(
        "m (float[N] x) => (float[1] y, int64[1] n) <float[1] t> "
        "{ t = Neg(x)  y = Abs(t)  n = Shape(t) }"
    )
    assert shapes(edited(model, {"x": weights(0, 3)}, fix={"N": 3}).graph.value_info) == {"t": (3,)}


@pytest.mark.parametrize("claim", ["<float[N, 4] t>", ""])
def test_after_a_custom_operator_a_declared_size_is_passed_on_and_not_folded(claim):
    model = parse(
        f"m (float[N, 4] x) => (float[N, 4] y, int64[2] n) {claim} "
        "{ t = com.microsoft.SampleOp(x)  y = Neg(t)  n = Shape(t) }",
        com_microsoft=1,
    )
    result = edited(model, {"x": weights(0, 3, 4)}, fix={"N": 3})
    assert shapes(result.graph.output)["y"] == (3, 4)
    assert "Shape" in operators(result)


def test_a_size_that_is_computed_in_floats_is_folded():
    model = parse(
        """m (float[N] x) => (float[M] y) <float half = {0.5}, int64[1] zero = {0}> {
            n = Shape(x)  f = Cast<to=1>(n)  h = Mul(f, half)  end = Cast<to=7>(h)
            y = Slice(x, zero, end)
        }"""
    )
    result = edited(model, {"x": weights(0, 7)}, fix={"N": 7})
    assert operators(result) == ["Slice"]
    assert shapes(result.graph.output) == {"y": (3,)}


@pytest.mark.parametrize(
    ("node", "constants", "size"),
    [
        ("MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)", "", 4),
        ("AveragePool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)", "", 5),
        ('MaxPool<kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER">(x)', "", 8),
        ("Resize(x, , scales)", "<float[3] scales = {1, 1, 0.7}>", 10),
        (
            "Slice(x, a, b, a, a)",
            "<int64[1] a = {-1}, int64[1] b = {9223372036854775807}>",
            5,
        ),
    ],
)
def test_no_size_is_folded_on_which_onnx_and_the_runtime_differ(node, constants, size):
    model = parse(f"m (float[1, 1, N] x) => (int64[3] n) {constants} {{ y = {node} n = Shape(y) }}")
    feeds = {"x": weights(0, 1, 1, size)}
    result = onnxlink.edit(model, fix={"N": size})
    assert run(result, feeds, optimize=False)["n"].tolist() == (
        run(model, feeds, optimize=False)["n"].tolist()
    )


def test_a_default_is_not_a_constant():
    model = parse(
        "m (float[N] x, int64[1] to) => (float[M] y, int64[1] n) <int64[1] to = {2}, "
        "int64[1] zero = {0}> { y = Slice(x, zero, to)  n = Shape(y) }"
    )
    edited(model, {"x": weights(0, 5), "to": np.array([4])}, fix={"N": 5})


def test_what_was_unused_before_stays():
    model = parse("m (float[N] x) => (float[N] y) <float w = {1}> { dead = Abs(x)  y = Neg(x) }")
    result = edited(model, {"x": weights(0, 2)}, fix={"N": 2})
    assert (operators(result), names(result.graph.initializer)) == (["Abs", "Neg"], ["w"])


def test_an_ir_3_model_with_unsorted_nodes_stays_one():
    text = "m (float[N, 2] x) => (float[M, 2] y) { y = Reshape(x, n)  n = Shape(x) }"
    result = edited(parse(text, 8, 3), {"x": weights(0, 3, 2)}, fix={"N": 3})
    assert (result.ir_version, operators(result)) == (3, ["Reshape"])


FLAT = function("Flat (a) => (b) { n = Size(a)  z = Constant<value_ints=[0]>()  "
                "s = Unsqueeze(n, z)  b = Reshape(a, s) }")  # fmt: skip


@pytest.mark.parametrize(("width", "is_folded"), [(2, True), (5, False)])
def test_a_function_is_folded_if_its_calls_agree(width, is_folded):
    model = parse(
        f"m (float[N, 2] x, float[N, {width}] z) => (float[A] y, float[B] w) "
        "{ y = local.Flat(x)  w = local.Flat(z) }" + FLAT
    )
    result = edited(model, {"x": weights(0, 3, 2), "z": weights(1, 3, width)}, fix={"N": 3})
    assert shapes(result.graph.output) == {"y": (6,), "w": (3 * width,)}
    assert ("Size" not in operators(result)) == is_folded
    assert ("Inline first" in str(onnxlink.edit(model, fix={"N": 3}).report)) != is_folded


def test_a_function_that_gains_a_constant_imports_the_default_domain():
    outer = '<domain: "local", opset_import: ["local": 1]> F (a) => (n, b) { n = local.S(a) b = local.N(a) }'
    inner = function("S (a) => (n) { n = Size(a) }") + function("N (a) => (b) { b = Neg(a) }")
    model = parse("m (float[N] x) => (int64 n, float[N] y) { n, y = local.F(x) }" + outer + inner)
    result = edited(model, {"x": weights(0, 3)}, fix={"N": 3})
    assert names(result.functions) == ["F", "N"]


def test_calls_that_double_at_each_level_are_visited_once():
    bodies = [
        f"F{n} (a) => (b) {{ t = local.F{n + 1}(a)  b = local.F{n + 1}(t) }}" for n in range(12)
    ]
    functions = "".join(map(function, [*bodies, "F12 (a) => (b) { b = Neg(a) }"]))
    model = parse("m (float[N] x) => (float[M] y) { y = local.F0(x) }" + functions)
    assert shapes(checked(onnxlink.edit(model, fix={"N": 2})).graph.output) == {"y": (2,)}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fix": {"bach": 1}}, ["llama_cached.onnx", "'bach'", "Did you mean 'batch'"]),
        ({"fix": {"batch": -1}}, ["whole number"]),
        ({"fix": {"batch": 1.0}}, ["whole number"]),
        ({"fix": {"seq": 1, "past_seq": 1, "past_seq + seq": 3}}, ["its terms make it 2"]),
        ({"shapes": {"input_id": [1, 2]}}, ["Did you mean 'input_ids'"]),
        ({"shapes": {"input_ids": "1,2"}}, ["list of sizes"]),
        ({"shapes": {"input_ids": [1]}}, ["int64[batch,seq]", "ranks differ"]),
        ({"shapes": {"*.0.key": [1, 3, 1, 8]}}, ["built into", "Concat"]),
        ({"fix": {"batch": 1}, "shapes": {"input_ids": [2, 2]}}, ["axis 0"]),
        ({"shapes": {"input_ids": [1, 4], "position_ids": [1, 5]}}, ["contradicts", "Mul"]),
    ],
)
def test_bad_sizes(changes, words):
    with refused(*words):
        onnxlink.edit(LLAMA, **changes)


@pytest.mark.parametrize(
    ("node", "words"),
    [("Reshape(x, k)", "5 values do not make the shape [7]"), ("Gather(x, k)", "out of range")],
)
def test_a_size_that_a_node_cannot_take(node, words):
    model = parse(f"m (float[N] x) => (float[M] y) <int64[1] k = {{7}}> {{ y = {node} }}")
    with refused("contradicts", "'x' (float[5])", words):
        onnxlink.edit(model, fix={"N": 5})


def test_a_default_that_no_longer_fits():
    model = unary("Neg")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights(0, 2), "x"))
    with refused("its default is float[2]", "--bind x="):
        onnxlink.edit(model, fix={"N": 3})
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights(0, 0), "x"))
    assert not checked(onnxlink.edit(model, fix={"N": 3})).graph.initializer
