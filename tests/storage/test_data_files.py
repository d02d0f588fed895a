"""The names and sizes of data files, and which tensors go there."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from support import assert_close, cli, dense, function, parse, refused, run, save, weights

import onnxlink
from onnxlink._text import parse_size
from storage.test_writer import ROWS, contents, product


def test_a_data_file_gets_the_name_that_is_given_each_time(here):
    for seed in (0, 1):
        onnxlink.chain(dense(seed)).save("model.onnx", external_data="model.onnx_data")
        assert sorted(os.listdir()) == ["model.onnx", "model.onnx_data"]
        assert_close(run("model.onnx", x=ROWS), product(seed))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("w.bin", "the data of the source m.onnx"),
        ("m.onnx", "the source m.onnx"),
        ("out.onnx", "the model itself"),
        *((name, "plain file name") for name in ("", "..", "../w", "a/b", "a\\b", "#w")),
    ],
)
def test_names_that_a_data_file_cannot_have(name, cause, here):
    model = onnxlink.load(save(dense(0), here / "m.onnx", "w.bin"))
    before = contents(here)
    with refused("out.onnx", cause):
        model.save("out.onnx", external_data=name)
    assert contents(here) == before


def test_data_files_keep_to_a_limit_and_a_larger_tensor_gets_its_own(here):
    model = parse("g (float[1024] x) => (float[8,1024] y) { y = Sum(x, a, big, b, c) }")
    rows = {"a": 1, "big": 8, "b": 1, "c": 1}
    values = {name: weights(seed, n, 1024) for seed, (name, n) in enumerate(rows.items())}
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in values.items())
    onnxlink.inline(model).save("out.onnx", max_data_bytes=10_000)
    sizes = {path.name: path.stat().st_size for path in here.glob("*.data*")}
    assert sizes == {"out.onnx.data": 8192, "out.onnx.data_1": 32768, "out.onnx.data_2": 4096}
    x = weights(9, 1024)
    assert_close(run("out.onnx", x=x)["y"], x + sum(values.values()))


def test_flags_split_and_fold_the_data_in_place(here):
    onnxlink.chain(dense(0), dense(1), dense(2)).save("m.onnx")
    for flags, data, said in [
        ("--data-file w --max-data-size 4KiB", ["w", "w_1", "w_2"], "and w to w_2 (12.3 kB)"),
        ("--data-file w --max-data-size 9kB", ["w", "w_1"], "and w to w_1 (12.3 kB)"),
        ("--data-file w", ["w"], "and w (12.3 kB)"),
    ]:
        assert said in cli("inline", "m.onnx", "-o", "m.onnx", "--verify", *flags.split()).stdout
        assert sorted(os.listdir()) == ["m.onnx", *data]
        assert_close(run("m.onnx", x=ROWS), product(0, 1, 2), 1e-3)


@pytest.mark.parametrize(
    ("flags", "data"),
    [([], ["w", "w_1"]), (["--max-data-size", "1MB"], ["w"]), (["--no-external-data"], [])],
)
def test_a_recipe_names_and_limits_data_files_unless_flags_do(flags, data, here):
    onnxlink.chain(dense(0), dense(1)).save("m.onnx")
    keys = 'out = "out.onnx"\ndata_file = "w"\nmax_data_size = "5kB"\n'
    (here / "r.toml").write_text(keys + '[parts]\na = "m.onnx"')
    cli("link", "r.toml", *flags)
    assert sorted(os.listdir()) == ["m.onnx", "out.onnx", "r.toml", *data]
    assert_close(run("out.onnx", x=ROWS), product(0, 1), 1e-4)


def test_limits_that_make_no_sense(here):
    model = onnxlink.chain(dense(0))
    with refused("1 or more"):
        model.save("out.onnx", max_data_bytes=0)
    with refused("external_data=False"):
        model.save("out.onnx", external_data=False, max_data_bytes=5000)
    with refused("whole number", error=TypeError):
        model.save("out.onnx", max_data_bytes="1MB")
    assert not os.listdir()


def test_sizes_as_people_type_them():
    sizes = {"4096": 4096, "200MB": 200_000_000, "1.5GiB": 3 * 2**29, "2 kb": 2000, "1G": 10**9}
    assert {text: parse_size(text) for text in sizes} == sizes
    for text in ("", "0", "-1MB", "1e3", "MB", "5 parsecs", "0.1"):
        with refused("200MB", error=ValueError):
            parse_size(text)


PARTS = ", ".join(f"part{i}" for i in range(128))
SPLITS = {
    "here": f"{{ t = Add(x, w)  {PARTS} = Split(t, sizes) }}",
    "in a call": "{ t = Add(x, w)  part1 = local.F(t, sizes) }"
    + function(f"F (t, s) => (part1) {{ {PARTS} = Split(t, s) }}"),
    "to a sequence": "<int64 one = {1}> "
    "{ t = Add(x, w)  s = SplitToSequence(t, sizes)  part1 = SequenceAt(s, one) }",
}


@pytest.mark.parametrize("where", SPLITS)
@pytest.mark.parametrize("holder", ["initializer", "Constant"])
def test_the_sizes_of_a_split_stay_where_shape_inference_reads_them(where, holder, here):
    model = parse(f"g (float[1024] x) => (float[8] part1) {SPLITS[where]}")
    x, w, sizes = weights(0, 1024), weights(1, 1024), numpy_helper.from_array(np.full(128, 8))
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    if holder == "Constant":
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["sizes"], value=sizes))
    else:
        sizes.name = "sizes"
        model.graph.initializer.append(sizes)
    onnxlink.convert(save(model, here / "m.onnx"), 19).save("out.onnx", external_data=True)
    assert os.path.getsize("out.onnx.data") == w.nbytes
    for optimize in (False, True):
        assert_close(run("out.onnx", x=x, optimize=optimize)["part1"], (x + w)[8:16])


@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
@pytest.mark.parametrize(
    ("element", "dtype", "one"),
    [("BFLOAT16", "<u2", 0x3F80), ("FLOAT8E4M3FN", "u1", 0x38), ("FLOAT8E5M2", "u1", 0x3C)],
)
def test_narrow_floats_load_and_move_to_a_data_file(element, dtype, one, field, here):
    model = parse("g () => (float[2048] y) { y = Cast <to = 1> (w) }", opset=21)
    bits = np.tile([one, 0], 1024).astype(dtype)
    values = {field: bits.tobytes() if field == "raw_data" else bits.tolist()}
    model.graph.initializer.add(
        name="w", data_type=getattr(TensorProto, element), dims=[2048], **values
    )
    onnxlink.inline(save(model, here / "m.onnx")).save("out.onnx", external_data=True)
    assert (here / "out.onnx.data").read_bytes() == bits.tobytes()
    assert_close(run(onnxlink.load("out.onnx"))["y"], np.tile(np.float32([1, 0]), 1024))
