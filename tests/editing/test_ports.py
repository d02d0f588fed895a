"""Other sizes and element types at the ports, and one node replaced."""

import numpy as np
import onnx
import pytest
from faults.helpers import MODELS, assert_same, cli, normal, parse, run
from lowering.checks import PUBLISHED, check_verified
from simplifying.checks import PROMPT, assert_close, dims, feeds_for, operators

import onnxlink

DETECTOR = MODELS / "detector_static.onnx"


def row_by_row(source, feeds):
    rows = len(next(iter(feeds.values())))
    results = [
        run(source, {k: v[row : row + 1] for k, v in feeds.items()}, optimize=False)
        for row in range(rows)
    ]
    return {name: np.concatenate([each[name] for each in results]) for name in results[0]}


def check_batch_freed(path, share=1e-4):
    source = onnx.load(path)
    image = dims(source.graph.input[0])[1:]
    result = onnxlink.edit(path, shapes={"images": ["batch", *image]}).to_proto()
    assert "Loop" not in operators(result)
    assert dims(result.graph.output[0])[0] == "batch"
    for rows in (1, 3, 4):
        feeds = {"images": normal(rows, *image)}
        assert_close(run(result, feeds, optimize=False), row_by_row(source, feeds), share)


@pytest.mark.parametrize(
    "path",
    [
        DETECTOR,
        MODELS / "detector_qdq.onnx",
        PUBLISHED / "vit_static.onnx",
        PUBLISHED / "detector_qlinear.onnx",
    ],
    ids=lambda path: path.stem,
)
def test_a_batch_of_one_becomes_any_batch(path):
    check_batch_freed(path)


def test_a_batch_of_one_becomes_four_and_verifies():
    result, feeds = (
        onnxlink.edit(DETECTOR, shapes={"images": [4, 3, 64, 64]}),
        {"images": normal(4, 3, 64, 64)},
    )
    assert dims(result.to_proto().graph.output[0]) == [4, 7, 320]
    assert_close(run(result, feeds), row_by_row(onnx.load(DETECTOR), feeds), 1e-4)
    check_verified(result)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "m = ReduceMean(x)  y = Sub(x, m)",
        "t = Transpose(x)  g = MatMul(t, x)  y = MatMul(x, g)",
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    ],
)
def test_rows_never_mix(body):
    source = parse(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}")
    with pytest.raises(onnxlink.LinkError, match=r"Cannot change the batch at .*--each"):
        onnxlink.edit(source, shapes={"x": ["batch", 4]})


def test_what_is_computed_from_the_sizes_stays_as_it_is_for_one_row():
    source = parse(
        "g (float[1, S] x) => (float[1, S] y) { s = Size(x)  n = Cast<to=1>(s)  y = Div(x, n) }"
    )
    feeds = {"x": normal(3, 4)}
    assert_same(
        run(onnxlink.edit(source, shapes={"x": ["batch", None]}), feeds), row_by_row(source, feeds)
    )


def test_the_image_size_of_a_convolutional_network_can_be_freed():
    text = """g (float[1, 1, {0}, {1}] x) => (float[1, 1, ?, ?] y) <float[1, 1, 2, 2] w = {{1, 2, 3, 4}}{2}> {{
        a = Conv<strides=[2, 2]>(x, w)  s = Shape(a)  b = Relu(a)  y = Reshape(b, s) }}"""
    result = onnxlink.edit(
        parse(text.format(8, 8, ", float[1, 1, 4, 4] a")), shapes={"x": [1, 1, "height", "width"]}
    )
    feeds = {"x": normal(1, 1, 12, 6)}
    assert_same(run(result, feeds), run(parse(text.format("H", "W", "")), feeds))


def test_an_image_size_that_is_built_into_the_anchors_is_refused():
    onnxlink.edit(DETECTOR, shapes={"images": ["batch", 3, 64, 64]})
    with pytest.raises(onnxlink.LinkError):
        onnxlink.edit(DETECTOR, shapes={"images": [1, 3, "height", "width"]})


def test_ports_take_other_element_types():
    source = onnx.load(MODELS / "bert_tags.onnx")
    output, feeds = source.graph.output[0].name, feeds_for(source, *PROMPT)
    result = onnxlink.edit(
        source, types={"input_ids": "int32", "*mask": np.int32, output: "float16"}
    )
    got = run(result, {name: array.astype(np.int32) for name, array in feeds.items()})
    assert_close(got, {output: run(source, feeds)[output].astype(np.float16)}, 1e-3)
    check_verified(result)


def test_one_node_is_replaced_by_its_name():
    source = parse("g (float[N] x) => (float[N] y) { [first] a = Neg(x)  [second] y = Neg(a) }")
    assert operators(onnxlink.replace(source, {"second": onnxlink.op("Abs")})) == {
        "Neg": 1,
        "Abs": 1,
    }


def test_minus_one_frees_a_fixed_axis(tmp_path):
    onnx.save(parse("g (float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), tmp_path / "a.onnx")
    assert cli("edit", "a.onnx", "--shape", "x=-1,4", "-o", "b.onnx", cwd=tmp_path)[0] == 0
    assert run(tmp_path / "b.onnx", {"x": normal(3, 4)})["y"].shape == (3, 4)


def test_a_camera_image_goes_in_as_it_is(tmp_path):
    flags = "--type", "images=uint8", "--layout", "images=nchw:nhwc", "--verify"
    assert cli("edit", DETECTOR, *flags, "-o", "out.onnx", cwd=tmp_path)[0] == 0
    image = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
    want = run(DETECTOR, {"images": image.transpose(0, 3, 1, 2).astype(np.float32)})
    assert_close(run(tmp_path / "out.onnx", {"images": image}), want, 1e-4)


def test_narrow_ids_are_not_widened_where_their_reader_takes_them():
    source = parse(
        "g (int64[N] ids) => (float[N] y) <float[3] table = {5, 6, 7}> { y = Gather(table, ids) }"
    )
    result = onnxlink.edit(source, types={"ids": "int32"})
    assert operators(result) == {"Gather": 1}
    assert_same(run(result, {"ids": np.int32([2, 0])}), {"y": [7, 5]})


def test_a_custom_operator_with_a_standard_name_keeps_its_type():
    text = """g (int64[N] ids) => (float[N] y) <float[3] table = {5, 6, 7}> {
        y = local.Gather(table, ids) }"""
    result = onnxlink.edit(parse(text), types={"ids": "int32"})
    assert operators(result) == {"Cast": 1, "Gather": 1}
