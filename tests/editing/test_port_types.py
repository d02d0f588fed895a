"""Other sizes than the batch, element types, layouts, and finding and setting values."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    assert_close,
    assert_refuses,
    checked,
    cli,
    dims,
    operators,
    parse,
    refused,
    run,
    save,
    weights,
)

import onnxlink

X = weights(0, 1, 2, 6, 10)


def image(nodes, rank=4, sizes="4, 4", constants=""):
    return parse(
        f"g (float[1, 2, {sizes}] x) => (float[{', '.join('?' * rank)}] y) {constants} {{ {nodes} }}",
        17,
    )


@pytest.mark.parametrize("sizes", [(6, 10), ("h", "w"), (-1, -1)])
@pytest.mark.parametrize(
    ("nodes", "rank", "constants"),
    [
        ("y = Reshape(x, s)", 3, "<int64[3] s = {1, 2, -1}>"),
        ("y = Reshape(x, s)", 3, "<int64[3] s = {0, 1, -1}>"),
        ("y = Resize(x, , s)", 4, "<float[4] s = {1, 1, 2, 2}>"),
        ("y = Slice(x, a, b, c)", 4, "<int64[1] a = {1}, int64[1] b = {-1}, int64[1] c = {3}>"),
        ("y = Gather<axis=2>(x, i)", 3, "<int64 i = {-1}>"),
        ("p = MaxPool<kernel_shape=[2, 2]>(x)  y = GlobalAveragePool(p)", 4, ""),
    ],
)
def test_a_size_changes_where_every_node_follows(nodes, rank, constants, sizes):
    result = onnxlink.edit(
        image(nodes, rank, constants=constants), shapes={"x": [1, 2, *sizes]}, verify=True
    )
    assert_close(run(checked(result), x=X), run(image(nodes, rank, "H, W", constants), x=X))


@pytest.mark.parametrize("sizes", [(8, 8), ("h", "w")])
@pytest.mark.parametrize(
    ("nodes", "rank", "constants"),
    [
        ("y = Reshape(x, s)", 3, "<int64[3] s = {-1, 2, 16}>"),
        ("y = Reshape(x, s)", 4, "<int64[4] s = {1, 2, -1, 4}>"),
        ("y = Resize(x, , , s)", 4, "<int64[4] s = {1, 2, 8, 8}>"),
        ("y = Slice(x, a, b, c)", 4, "<int64[1] a = {0}, int64[1] b = {4}, int64[1] c = {3}>"),
        (
            "y = Slice(x, a, b, c)",
            4,
            "<int64[1] a = {2}, int64[1] b = {9223372036854775807}, int64[1] c = {3}>",
        ),
        ("y = Gather<axis=2>(x, i)", 3, "<int64 i = {3}>"),
        ("y = AveragePool<kernel_shape=[4, 4]>(x)", 4, ""),
        ("y = Add(x, w)", 4, "<float[4] w = {1, 2, 3, 4}>"),
        ("y = LayerNormalization(x, w)", 4, "<float[4] w = {1, 2, 3, 4}>"),
    ],
)
def test_a_size_that_is_built_in_is_refused_with_its_node(nodes, rank, constants, sizes):
    with refused("the old size is built into", nodes[4 : nodes.index("(")].partition("<")[0]):
        onnxlink.edit(image(nodes, rank, constants=constants), shapes={"x": [1, 2, *sizes]})


def test_a_question_mark_keeps_a_size_and_minus_one_keeps_a_name():
    source = parse("g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
    for shape, wanted in (([-1, "?"], ["N", 4]), (["rows", None], ["rows", 4])):
        assert dims(onnxlink.edit(source, shapes={"x": shape}).to_proto().graph.input[0]) == wanted


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    ("old", "new", "good", "bad"),
    [
        ("int64", "int32", [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1, 2**40]),
        ("int64", "uint64", [0, 2**62 + 1], [-1]),
        ("float", "uint8", [0, 255.5], [256, -1, np.nan, np.inf]),
    ],
)
def test_a_narrowed_output_never_wraps(old, new, good, bad, opset):
    source = parse(f"g ({old}[N] x) => ({old}[N] y) {{ y = Identity(x) }}", opset)
    result, dtype = onnxlink.edit(source, types={"y": new}), np.float32 if old == "float" else old
    assert f"y: its values fit {new}" in str(result.report)
    for model in (checked(result), onnxlink.simplify(result)):
        assert_close(run(model, x=np.array(good, dtype))["y"], np.array(good, dtype).astype(new))
        for value in bad:
            assert_refuses(
                model, {"x": np.array([1, value], dtype)}, f"guard y: its values fit {new}"
            )


def test_a_wider_input_is_guarded_too():
    result = onnxlink.edit(
        parse("g (int32[N] x) => (int32[N] y) { y = Neg(x) }"), types={"x": "int64"}, verify=True
    )
    assert_refuses(result, {"x": np.array([2**32 + 1])}, "guard x")


@pytest.mark.parametrize(("size", "is_guarded"), [(256, False), (257, True)])
def test_positions_that_fit_need_no_guard(size, is_guarded):
    source = parse(f"g (float[N, {size}] x) => (int64[N, 1] y) {{ y = ArgMax<axis=1>(x) }}")
    assert (
        "Gather" in operators(onnxlink.edit(source, types={"y": np.uint8}).to_proto())
    ) == is_guarded


def test_no_cast_is_written_where_the_readers_cannot_tell():
    def edited(nodes):
        source = parse(
            f"g (int64[N] x) => (float[1, N] y) <int64[1] a = {{0}}, int64[1, N] u> {{ u = Unsqueeze(x, a)  {nodes} }}"
        )
        return operators(checked(onnxlink.edit(source, types={"x": "int32"}, verify=True)))

    assert edited("y = Cast<to=1>(u)") == ["Unsqueeze", "Cast"]
    assert edited("m = Mul(u, u)  y = Cast<to=1>(m)") == ["Cast", "Unsqueeze", "Mul", "Cast"]


def test_a_layout_moves_the_names_of_the_axes_and_a_rename_comes_last():
    source = parse(
        "g (float[N, 2, H, W] x) => (float[N, 2, H, W] y, float[N, 2, H, W] z) { y = Relu(x)  z = Neg(y) }"
    )
    result = onnxlink.edit(
        source,
        layouts={"x": "NCHW:NHWC", "y": ("nchw", "hnwc")},
        types={"y": "double"},
        rename={"x": "image"},
        verify=True,
    )
    graph = checked(result).graph
    assert (dims(graph.input[0]), dims(graph.output[0])) == (["N", "H", "W", 2], ["H", "N", "W", 2])
    y = np.maximum(X, 0)
    assert_close(
        run(result, image=X.transpose(0, 2, 3, 1).copy()),
        {"y": y.transpose(2, 0, 3, 1).astype(float), "z": -y},
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layouts": {"x": "nchw"}}, "nchw:nhwc"),
        ({"layouts": {"x": "nchw:nhww"}}, "not a layout"),
        ({"layouts": {"x": "nc:cn"}}, "has 2 axes"),
        ({"types": {"x": "int23"}}, "'int32'"),
        ({"types": {"x": "complex64"}}, "Cast lacks"),
        ({"types": {"inner": "int32"}}, "No input or output"),
        ({"shapes": {"x": [1, 2, "a+b", 4]}}, "a whole number or a name"),
    ],
)
def test_a_bad_request_is_named(change, words):
    with refused(words):
        onnxlink.edit(image("inner = Relu(x)  y = Neg(inner)"), **change)


@pytest.mark.parametrize(
    "arguments",
    [
        ("chain", "op:Cast<to=1>", MODELS / "detector_static.onnx"),
        ("edit", MODELS / "detector_static.onnx", "--insert", "images=op:Cast<to=2>"),
        (
            "edit",
            MODELS / "detector_static.onnx",
            "--insert",
            "images=op:Transpose<perm=[0,3,1,2]>",
        ),
        ("edit", MODELS / "detector_static.onnx", "--insert", "images=bytes.onnx"),
        ("link", f"m={MODELS / 'bert_tags.onnx'}", "--cast", "m.input_ids"),
    ],
)
def test_the_errors_on_the_way_point_to_the_flags(arguments, here):
    save(
        parse("g (uint8[1, 3, 64, 64] x) => (float[1, 3, 64, 64] y) { y = Cast<to=1>(x) }"),
        here / "bytes.onnx",
    )
    assert "edit --type" in cli(*arguments, "--dry-run", code=1).output


def test_edit_has_no_cast_flag_and_says_what_it_has():
    assert (
        "--type PORT=int32"
        in cli("edit", MODELS / "bert_tags.onnx", "--cast", "input_ids", "--dry-run", code=2).output
    )


@pytest.mark.parametrize(
    ("shape", "typed", "wanted"),
    [
        ("3", "0.5,1,2", [0.5, 1, 2]),
        ("1, S", "[4, 5]", [[4, 5]]),
        ("2, 1", "1,2", [[1], [2]]),
        ("S", "[7]", [7]),
    ],
)
def test_bind_takes_a_list(shape, typed, wanted, here):
    path = save(
        parse(f"g (float[{shape}] x, float k) => (float[{shape}] y) {{ y = Mul(x, k) }}"),
        here / "m.onnx",
    )
    cli("edit", path, "--bind", f"x={typed}", "-o", "out.onnx")
    assert run("out.onnx", k=np.ones((), np.float32))["y"].tolist() == wanted


def test_a_weight_is_found_by_the_scope_of_its_reader():
    path = MODELS / "llama_cached.onnx"
    (reader,) = (
        node
        for node in onnx.load(path).graph.node
        if node.name.endswith("layers.1/mlp/up_proj/MatMul")
    )
    assert reader.input[1].startswith("onnx::MatMul")
    assert reader.input[1] in cli("inspect", path, "--values", "*layers.1/mlp/up_proj").output


def test_inspect_folds_the_ports_of_a_cache():
    text = cli("inspect", MODELS / "llama_cached.onnx").output
    assert "past_key_values.N.*" in text
    assert (
        "past_key_values.3.value" in cli("inspect", MODELS / "llama_cached.onnx", "--json").output
    )


def test_a_node_name_that_is_misspelt_gets_the_closest():
    source = parse("g (float[N] x) => (float[N] y) { [first] a = Neg(x)  [second] y = Neg(a) }")
    with refused("'second'"):
        onnxlink.replace(source, {"secnod": onnxlink.op("Abs")})
