"""Files as users have them, and files that are not models."""

import os
import struct

import numpy as np
import onnx
import pytest
from support import assert_close, cli, dense, function, parse, refused, run, save, weights

import onnxlink

ROWS = weights(9, 2, 32)


def assert_chains(first, second, out):
    onnxlink.chain(first, second).save(out)
    assert_close(run(out, x=ROWS)["y"], ROWS @ weights(0, 32, 32) @ weights(1, 32, 32), 1e-4)


def with_entries(path, **entries):
    """Change how the model at `path` points to its data. None removes a key."""
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer[0]
    merged = {entry.key: entry.value for entry in tensor.external_data} | entries
    del tensor.external_data[:]
    for key, value in merged.items():
        if value is not None:
            tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def test_a_hugging_face_cache(here):
    save(dense(0), here / "blobs" / "model.onnx", "model.onnx_data")
    snapshot = here / "snapshots" / "abc" / "onnx"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "0a1b"), ("model.onnx_data", "2c3d")]:
        (here / "blobs" / name).rename(here / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_chains(snapshot / "model.onnx", dense(1), "out.onnx")
    blobs = {path: path.read_bytes() for path in (here / "blobs").iterdir()}
    assert_chains(snapshot / "model.onnx", dense(1), snapshot / "model.onnx")
    assert {path: path.read_bytes() for path in (here / "blobs").iterdir()} == blobs


def shared_cache(cache, name, model, digits, stored=("model.onnx", "model.onnx_data")):
    """Snapshots link to the repository's blobs, and the `stored` ones on into the shared store."""
    blobs = cache / name / "blobs"
    snapshot = cache / name / "snapshots" / "abc" / "onnx"
    save(model, blobs / "model.onnx", "model.onnx_data")
    snapshot.mkdir(parents=True)
    for file, digit in zip(("model.onnx", "model.onnx_data"), digits, strict=True):
        own = (blobs / file).rename(blobs / f"etag{digit}")
        (snapshot / file).symlink_to(f"../../../blobs/{own.name}")
        if file in stored:
            shared = f"blobs/{digit * 2}/{digit * 64}"
            os.renames(own, cache / shared)
            own.symlink_to(f"../../{shared}")
    (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    return snapshot / "model.onnx"


@pytest.mark.parametrize(
    "stored", [["model.onnx", "model.onnx_data"], ["model.onnx"], ["model.onnx_data"]]
)
def test_the_shared_store_of_a_hugging_face_cache(stored, here):
    assert_chains(shared_cache(here, "models--a", dense(0), "ab", stored), dense(1), "out.onnx")


def test_a_store_without_its_marker_is_outside(here):
    path = shared_cache(here, "models--a", dense(0), "ab")
    os.remove("blobs/.huggingface-shared-blobs")
    with refused("outside"):
        onnxlink.load(path)


@pytest.mark.parametrize(
    "location",
    [
        f"../../../../blobs/dd/{'d' * 64}",
        "../../../../models--b/blobs/etagd",
        "../../../../models--b/snapshots/abc/onnx/model.onnx_data",
        f"../dd/{'d' * 64}",
    ],
)
def test_the_blobs_of_another_repository_are_outside(location, here):
    shared_cache(here, "models--b", dense(1), "cd")
    path = with_entries(shared_cache(here, "models--a", dense(0), "ab"), location=location)
    with refused("outside"):
        onnxlink.load(path)


def test_hard_links_and_a_link_to_the_model_alone(here):
    save(dense(0), here / "a" / "m.onnx", "w.bin")
    for name in ("w.bin", "m.onnx"):
        os.link(here / "a" / name, here / f"elsewhere_{name}")
    (here / "link.onnx").symlink_to("a/m.onnx")
    assert_chains("link.onnx", dense(1), "out.onnx")


def test_two_data_files_of_one_name_and_a_result_that_stands_alone(here):
    first, second = (
        save(dense(seed), here / "ünï çödé 模型" / str(seed) / "M.ONNX", "w x.bin")
        for seed in (0, 1)
    )
    assert_chains(first, second, "résultat 1.ONNX")
    before = run("résultat 1.ONNX", x=ROWS)
    first.parents[1].rename("gone")
    assert_close(run("résultat 1.ONNX", x=ROWS), before)


def test_one_data_file_for_each_tensor_in_a_folder_of_their_own(here):
    both = onnxlink.chain(dense(0), dense(1)).to_proto()
    (here / "data").mkdir()
    for number, tensor in enumerate(both.graph.initializer):
        (here / "data" / str(number)).write_bytes(tensor.raw_data)
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"data/{number}")
    (here / "m.onnx").write_bytes(both.SerializeToString())
    cli("inline", "m.onnx", "-o", "out.onnx", "--verify")
    assert sorted(path.name for path in here.glob("out*")) == ["out.onnx", "out.onnx.data"]


def test_no_length_with_more_data_behind(here):
    path = with_entries(save(dense(0), here / "m.onnx", "w.bin"), length=None, checksum="0")
    with open("w.bin", "ab") as stream:
        stream.write(bytes(99))
    assert_chains(path, dense(1), "out.onnx")


@pytest.mark.parametrize("ending", [".onnxtxt", ".textproto", ".json", ".PBTXT"])
def test_text_formats(ending, here):
    model = parse("g (float[3] x) => (float[3] y) <float[3] w = {0.1, 2, 3}> { y = Mul(x, w) }")
    onnx.save(model, f"m{ending.lower()}")
    (here / f"in{ending}").write_bytes(b"\xef\xbb\xbf" + (here / f"m{ending.lower()}").read_bytes())
    onnxlink.inline(f"in{ending}", verify=True).save(f"out{ending}")
    assert onnxlink.load(f"out{ending}").to_proto().graph == model.graph
    large = dense(0)
    large.graph.initializer[0].raw_data = np.eye(32, dtype=np.float32).tobytes()
    onnxlink.chain(large).save(f"large{ending}")
    assert_close(run(onnxlink.load(f"large{ending}"), x=ROWS)["y"], ROWS)


def test_a_text_format_that_would_lose_something_is_not_written(here):
    leaky = function("F <a: float = 0.5> (p) => (q) { q = LeakyRelu <alpha: float = @a> (p) }")
    model = parse(f"g (float[3] x) => (float[3] y) {{ y = local.F(x) }}{leaky}")
    with refused("out.onnxtxt", "attribute_proto"):
        onnxlink.inline(model, keep="F").save("out.onnxtxt")
    with refused("text format"):
        onnxlink.inline(model).save("out.json", external_data=True)
    assert not os.listdir()


def nested(depth, payload):
    graph = onnx.GraphProto(doc_string=payload).SerializeToString()
    for number in [6, 5, 1] * depth + [7]:  # a graph in an attribute in a node in a graph
        size, head = len(graph), b""
        while size > 127:
            head, size = head + bytes([size & 127 | 128]), size >> 7
        graph = bytes([number << 3 | 2]) + head + bytes([size]) + graph
    return b"\x08\x08" + graph


HEADER = b'{"w":{"dtype":"F32"}}'
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
NOT_MODELS = {
    "empty": b"",
    "truncated": dense(0).SerializeToString()[:-2000],
    "Git LFS pointer": LFS,
    "zip": b"PK\x03\x04" + bytes(40),
    "safetensors": struct.pack("<Q", len(HEADER)) + HEADER,
    "GGUF": b"GGUF\x03" + bytes(40),
    ".ort": b"\x14\0\0\0ORTM" + bytes(40),
    "not an ONNX model": b"Dear reader, this is a letter.",
    "no graph": b"\x08\x08",
    "nest deeper": nested(40, ""),
    "levels that protobuf reads": nested(400, "x" * 2000),
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_a_file_that_is_no_model_gets_one_line(cause, here):
    (here / "bad.onnx").write_bytes(NOT_MODELS[cause])
    [line] = cli("inline", "bad.onnx", "-o", "out.onnx", code=1).stderr.splitlines()
    assert line.startswith("error: bad.onnx: ")
    assert cause in line
    assert os.listdir() == ["bad.onnx"]


def test_a_missing_file_a_folder_and_bad_text(here):
    (here / "bad.json").write_text("{]")
    for path, cause in [
        ("gone.onnx", "no such file"),
        (here, "folder"),
        ("bad.json", "json format"),
    ]:
        with refused(str(path), cause):
            onnxlink.load(path)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"offset": 8}, "too short"),
        ({"length": 4092}, "does not fit its shape"),
        ({"offset": -1}, "not a whole number"),
        ({"location": None}, "not a file name"),
        ({"location": "."}, "folder"),
        ({"location": "pointer.bin"}, "Git LFS"),
        ({"location": "../private.bin"}, "outside"),
        ({"location": "link.bin"}, "outside"),
        ({"location": "door/private.bin"}, "outside"),
        ({"location": "{folder}/w.bin"}, "outside"),
        ({"location": "C:\\w.bin"}, "outside"),
    ],
)
def test_bad_external_data(entries, cause, here):
    folder = here / "model"
    path = save(dense(0), folder / "m.onnx", "w.bin")
    (here / "private.bin").write_bytes(bytes(4096))
    (folder / "link.bin").symlink_to("../private.bin")
    (folder / "door").symlink_to("..")
    (folder / "pointer.bin").write_bytes(LFS)
    with_entries(
        path,
        **{k: v.format(folder=folder) if isinstance(v, str) else v for k, v in entries.items()},
    )
    with refused("m.onnx", "'w'", cause):
        onnxlink.load(path)


def test_a_tensor_in_an_attribute_of_another_type_is_not_lost_silently(here):
    model = dense(0)
    model.graph.node[0].attribute.add(
        name="a", type=onnx.AttributeProto.INT, t=model.graph.initializer[0]
    )
    with refused("m.onnx", "attribute"):
        onnxlink.load(save(model, here / "m.onnx"))


@pytest.mark.parametrize("size", [8, 4092])
def test_embedded_data_that_does_not_fit_its_shape(size, here):
    model = dense(0)
    model.graph.initializer[0].raw_data = bytes(size)
    with refused("'w'", "does not fit its shape [32, 32]"):
        onnxlink.load(save(model, here / "m.onnx"))
    with refused("'w'", "does not fit its shape"):
        onnxlink.inline(model).save("out.onnx")
    assert os.listdir() == ["m.onnx"]
