"""Our reader against protobuf's own parse, on files as no exporter writes them but anyone may."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper
from support import function, parse, weights

import onnxlink
from onnxlink.storage import encoding
from onnxlink.storage.weights import DiskWeight


def large(seed, name=""):
    return numpy_helper.from_array(weights(seed, 260), name)


def weights_everywhere():
    branch = "b () => (float[260] r) { r = Neg(inner) }"
    text = f"g (bool c) => (float[260] y) {{ y = If(c) <then_branch = {branch}, else_branch = {branch}> }}"
    model = parse(text + function("F () => (k) { }"))
    graph, values = model.graph, weights(9, 300)
    graph.initializer.extend(
        [
            large(0, "raw"),
            helper.make_tensor("floats", TensorProto.FLOAT, [300], values),
            helper.make_tensor("doubles", TensorProto.DOUBLE, [300], values),
            helper.make_tensor("halves", TensorProto.FLOAT16, [600], np.tile(values, 2)),
            helper.make_tensor("longs", TensorProto.INT64, [200], range(-100, 100)),
            helper.make_tensor("strings", TensorProto.STRING, [130], [b"\xff\0 text"] * 130),
            TensorProto(
                name="nibbles", data_type=TensorProto.INT4, dims=[2049], raw_data=bytes(1025)
            ),
            numpy_helper.from_array(np.arange(3), "small"),
        ]
    )
    graph.initializer[0].doc_string = "described"
    indices = numpy_helper.from_array(np.arange(260))
    graph.sparse_initializer.append(helper.make_sparse_tensor(large(1, "sparse"), indices, [999]))
    graph.node[0].attribute[0].g.initializer.append(large(2, "inner"))
    graph.node.append(helper.make_node("Constant", [], ["constant"], value=large(3)))
    graph.node.append(helper.make_node("Custom", [], ["other"], tables=[large(4), large(5)]))
    model.functions[0].node.append(helper.make_node("Constant", [], ["k"], value=large(6)))
    model.functions[0].attribute_proto.append(helper.make_attribute("default", large(7)))
    model.training_info.add().algorithm.initializer.append(large(8, "trained"))
    return model


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sized(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


UNKNOWN_FIELDS = [
    varint(900 << 3) + varint(2**63),
    varint(901 << 3 | 1) + bytes(8),
    sized(902, bytes(2000)),
    varint(903 << 3 | 3) + sized(9, bytes(2000)) + varint(903 << 3 | 4),
    varint(904 << 3 | 5) + bytes(4),
]


def scrambled(message, rng):
    """Another encoding: fields reordered, given twice, split in two, and among unknown ones."""
    groups = []
    for field, value in message.ListFields():
        alone = type(message)()
        if field.message_type is not None and hasattr(value, "add"):
            groups.append([sized(field.number, b"".join(scrambled(item, rng))) for item in value])
        elif field.message_type is not None:
            inner = scrambled(value, rng)
            cut = rng.randrange(len(inner) + 1)
            groups.append(
                [sized(field.number, b"".join(part)) for part in (inner[:cut], inner[cut:])]
            )
        elif hasattr(value, "extend"):
            cut = rng.choice([0, 0, 1, len(value) // 2, len(value) - 1])
            halves = [type(message)(**{field.name: part}) for part in (value[:cut], value[cut:])]
            groups.append([half.SerializeToString() for half in halves])
        else:
            setattr(alone, field.name, value)
            overridden = [sized(field.number, bytes(rng.choice([4, 2000])))] * (
                field.name == "raw_data"
            )
            groups.append([*overridden[: rng.randrange(2)], alone.SerializeToString()])
    if message.DESCRIPTOR.name in ("ModelProto", "GraphProto", "NodeProto", "TensorProto"):
        groups.append(rng.sample(UNKNOWN_FIELDS, rng.choice([0, 0, 0, 2])))
    order = [index for index, group in enumerate(groups) for _ in group]
    rng.shuffle(order)
    return [groups[index].pop(0) for index in order]


def test_every_range_of_values_stays_on_disk(tmp_path):
    model = weights_everywhere()
    onnx.save(model, tmp_path / "m.onnx")
    loaded = onnxlink.load(tmp_path / "m.onnx")
    skeleton = loaded._artifact.skeleton
    assert skeleton.proto.ByteSize() < 2000
    assert sum(isinstance(weight, DiskWeight) for weight in skeleton.weights.values()) == 13
    assert loaded.to_proto() == model


@pytest.mark.parametrize("seed", range(60))
def test_any_encoding_reads_and_writes_as_protobuf_parses_it(seed, tmp_path):
    data = b"".join(scrambled(weights_everywhere(), random.Random(seed)))
    (tmp_path / "m.onnx").write_bytes(data)
    wanted = onnx.ModelProto.FromString(data).SerializeToString()
    loaded = onnxlink.load(tmp_path / "m.onnx")
    assert loaded.to_proto().SerializeToString() == wanted
    loaded.save(tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == wanted


@pytest.mark.parametrize("seed", range(2))
def test_a_file_cut_at_any_byte_is_refused_unless_protobuf_finds_a_model_in_it(seed, tmp_path):
    model = parse("g () => (float[260] w) { }" + function("F () => (k) { }"))
    model.graph.initializer.append(large(0, "w"))
    model.functions[0].node.append(helper.make_node("Constant", [], ["k"], value=large(1)))
    data = b"".join(scrambled(model, random.Random(seed))) if seed else model.SerializeToString()
    path = tmp_path / "m.onnx"
    path.write_bytes(data)
    for size in reversed(range(len(data))):
        with path.open("r+b") as stream:
            stream.truncate(size)
        try:
            wanted = onnx.ModelProto.FromString(data[:size])
        except DecodeError:
            wanted = onnx.ModelProto()
        if wanted.HasField("graph") and (wanted.opset_import or not wanted.ir_version):
            assert onnxlink.load(path).to_proto() == wanted
        else:
            with pytest.raises(onnxlink.LinkError, match=r"m\.onnx: "):
                onnxlink.load(path)


@pytest.mark.parametrize("external_data", [False, True])
def test_every_kind_of_tensor_survives_saving(external_data, tmp_path):
    model = weights_everywhere()
    onnx.save(model, tmp_path / "m.onnx")
    onnxlink.load(tmp_path / "m.onnx").save(tmp_path / "out.onnx", external_data=external_data)
    for result in (
        onnx.load(tmp_path / "out.onnx"),
        onnxlink.load(tmp_path / "out.onnx").to_proto(),
    ):
        pairs = [
            *zip(result.graph.initializer, model.graph.initializer, strict=True),
            (result.graph.sparse_initializer[0].values, model.graph.sparse_initializer[0].values),
            (result.graph.node[0].attribute[0].g.initializer[0], large(2, "inner")),
            (result.graph.node[1].attribute[0].t, large(3)),
            (result.functions[0].node[0].attribute[0].t, large(6)),
        ]
        for got, wanted in pairs:
            assert (got.name, got.doc_string, got.string_data) == (
                wanted.name,
                wanted.doc_string,
                wanted.string_data,
            )
            if not wanted.string_data:
                np.testing.assert_array_equal(
                    numpy_helper.to_array(got), numpy_helper.to_array(wanted), strict=True
                )


def test_a_long_list_is_left_to_protobuf_and_hides_no_tensor(tmp_path, monkeypatch):
    model = weights_everywhere()
    node = helper.make_node("Custom", [], ["trees"], ids=range(20_000), modes=["LEAF"] * 20_000)
    mixed = node.attribute.add(name="z", type=onnx.AttributeProto.TENSORS, ints=range(1000))
    mixed.tensors.append(large(1))
    model.graph.node.append(node)
    onnx.save(model, tmp_path / "m.onnx")
    read_varint, calls = encoding._read_varint, []
    monkeypatch.setattr(encoding, "_read_varint", lambda *a: calls.append(1) or read_varint(*a))
    loaded = onnxlink.load(tmp_path / "m.onnx")
    assert len(calls) < 2000
    loaded.save(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == model
