"""The `split` command: its folder, its recipe and its report."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper
from support import X, assert_close, cli, dims, names, opset_of, parse, run, save, weights
from typer.testing import CliRunner

from onnxlink.cli.app import application
from onnxlink.passes.extract.extractor import Extractor
from splitting.helpers import LLAMA, VIT, assert_stages_match, feeds_for, stack, with_weights

FEEDS = {"h0": weights(9, 2, 32)}


@pytest.fixture
def source(here):
    return save(stack(32, 32, 32, 32, 32), here / "m.onnx")


def contents(folder="."):
    return {p: p.is_file() and p.read_bytes() for p in sorted(Path(folder).rglob("*"))}


def stages_in(folder):
    return list(map(onnx.load, sorted(Path(folder).glob("stage_*.onnx"))))


def linked_back(path, *flags):
    cli("split", path, "-o", "out", *flags)
    cli("link", "out/link.toml", "-o", "back.onnx")
    return onnx.load("back.onnx")


@pytest.mark.parametrize("path", [LLAMA, VIT], ids=lambda path: path.stem)
def test_three_stages_link_back_to_the_source(path, here):
    back, source, feeds = linked_back(path, "--stages", 3), onnx.load(path), feeds_for(path)
    assert sorted(os.listdir("out")) == ["link.toml", *(f"stage_{n}.onnx" for n in range(3))]
    assert_stages_match(stages_in("out"), path, feeds)
    assert_close(run(back, feeds), run(source, feeds))
    ours, theirs = ([*model.graph.input, *model.graph.output] for model in (back, source))
    assert [(v.name, dims(v)) for v in ours] == [(v.name, dims(v)) for v in theirs]


def test_the_inputs_keep_their_order_and_dimensions(here):
    text = """g (float[N, M] late, float[N, M] early) => (float[N, M] y) {
        a = ReduceSum<keepdims = 0>(early)  y = Add(late, a)
    }"""
    back = linked_back(save(parse(text), here / "m.onnx"), "--after", "a")
    assert back.graph.input == parse(text).graph.input


def test_an_odd_interface_links_back(here):
    """An unread input, a shared default, and outputs that are an input, a weight and a wire."""
    model = parse(
        """g (float[N] x, float[1] gain, float[N] unread)
            => (float[N] y, float[N] x, float[2] table, float[N] a) {
            a = Mul(x, gain)  b = Add(a, x)  y = Mul(b, gain)
        }"""
    )
    save(with_weights(model, gain=[1], table=[2]), here / "m.onnx")
    back = linked_back("m.onnx", "--after", "a", "b", "--verify")
    assert names(back.graph.input) == ["x", "gain", "unread"]
    for more in ({}, {"gain": np.float32([3])}):
        feeds = {"x": X, "unread": X, **more}
        assert_close(run(back, feeds), run(model, feeds))


@pytest.mark.parametrize("name", ['q"\\\n\x7f\x1b', "a=b.c", "*", "[é名😀]"])
def test_any_name_survives_the_recipe(name, here):
    nodes = [
        helper.make_node("Neg", [f"x{name}"], [name]),
        helper.make_node("Mul", [name, f"x{name}"], [f"y{name}"]),
    ]
    ends = [[helper.make_tensor_value_info(side + name, 1, [3])] for side in "xy"]
    model = parse("g () => () {}")
    model.graph.CopyFrom(helper.make_graph(nodes, "g", *ends))
    back = linked_back(save(model, here / "m.onnx"), "--stages", 2)
    assert_close(run(back, {f"x{name}": X}), {f"y{name}": -X * X})
    assert "\x1b" not in cli("split", "m.onnx", "--stages", 2, "--dry-run").output


def test_a_dry_run_shows_sizes_and_what_crosses(source):
    text = cli("split", source, "--after", "h1", "-o", "out", "--dry-run").stdout
    assert "stage_0   2 nodes and 4.1 kB of weights" in text
    assert "stage_1   6 nodes and 12.3 kB of weights" in text
    assert "h1: float[N,32] from stage_0" in text
    assert os.listdir() == ["m.onnx"]


def test_json_a_diagram_and_another_opset(source):
    flags = "--max-size", "9kB", "--json", "--verify", "--diagram", "d.mmd", "--opset", 13
    data = json.loads(cli("split", source, "-o", "out/", *flags).stdout)
    assert [stage["weight_bytes"] for stage in data["stages"]] == [8192, 8192]
    assert all(stage["verification"]["verified"] for stage in data["stages"])
    [crossing] = data["crossings"]
    assert (crossing["type"], crossing["source"]) == ("float[N,32]", "stage_0")
    assert sorted(map(Path, data["written"])) == sorted(Path("out").iterdir())
    assert "stage_1" in Path("d.mmd").read_text(encoding="utf-8")
    assert list(map(opset_of, stages_in("out"))) == [13, 13]


def test_a_new_split_replaces_the_old_one_and_nothing_else(source):
    cli("split", source, "-o", "out", "--stages", 4, "--external-data")
    for name in ("notes.txt", "stage_9.bin"):
        Path("out", name).write_text("mine")
    cli("split", source, "-o", "out", "--stages", 2, "--data-file", "bin")
    own = [f"stage_{n}.{ending}" for n in (0, 1) for ending in ("bin", "onnx")]
    assert sorted(os.listdir("out")) == ["link.toml", "notes.txt", *own, "stage_9.bin"]
    assert_stages_match(stages_in("out"), source, FEEDS)


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_private_stage_stays_private(source):
    cli("split", source, "-o", "out", "--stages", 2)
    Path("out/stage_1.onnx").chmod(0o600)
    cli("split", source, "-o", "out", "--stages", 2, "--external-data")
    assert [path.stat().st_mode & 0o777 for path in Path("out").glob("stage_1*")] == [0o600] * 2


def test_no_source_and_no_stray_data_file_is_replaced(source):
    cli("split", source, "-o", ".", "--stages", 2)
    Path("stage_0.onnx.data").write_text("another model's")
    before = contents()
    for arguments, words in [
        (["stage_1.onnx", "-o", "."], "the source stage_1.onnx"),
        (["link.toml", "-o", "."], "link.toml"),
        (["m.onnx", "-o", ".", "--external-data"], "'stage_0.onnx.data' is in the way"),
        (["m.onnx", "-o", "m.onnx"], "not a folder"),
        (["m.onnx", "-o", "no/such"], "does not exist"),
    ]:
        assert words in cli("split", *arguments, "--stages", 2, code=1).output
        assert contents() == before


@pytest.mark.parametrize("has_old", [False, True])
def test_a_failure_at_any_rename_changes_nothing(has_old, source):
    if has_old:
        cli("split", source, "-o", "out", "--stages", 3, "--external-data")
    before, real, failures = contents(), os.replace, 0
    while True:
        calls = iter(range(failures, -100, -1))

        def replace(old, new, calls=calls):
            if next(calls) == 0:
                raise OSError(28, "No space left on device")
            real(old, new)

        with mock.patch("os.replace", replace), mock.patch("os.rename", replace):
            done = CliRunner().invoke(
                application(), ["split", "m.onnx", "-o", "out", "--stages", "2"]
            )
        if done.exit_code == 0:
            break
        assert "No space left" in done.output
        assert ".onnxlink" not in done.output
        assert contents() == before
        failures += 1
    assert failures >= (10 if has_old else 3)
    assert_stages_match(stages_in("out"), source, FEEDS)


def test_a_stage_that_fails_verification_leaves_no_folder(source):
    carve = Extractor.extract

    def spoilt(carver, positions, inputs, outputs):
        skeleton = carve(carver, positions, inputs, outputs)
        if outputs == ["h4"]:
            skeleton.proto.graph.node[-1].op_type = "Neg"
        return skeleton

    with mock.patch.object(Extractor, "extract", spoilt):
        done = cli("split", source, "-o", "out", "--stages", 2, "--verify", code=1)
    assert "Verification failed" in done.output
    assert os.listdir() == ["m.onnx"]


@pytest.mark.parametrize(
    "arguments",
    [
        "-o out",
        "--stages 2",
        "-o out --stages 2 --max-size 1MB",
        "-o out --max-size lots",
        "-o out --stages 2 h1",
        "-o out --after h1 h2 --after h3",
    ],
)
def test_wrong_usage(arguments, source):
    cli("split", source, *arguments.split(), code=2)
    assert os.listdir() == ["m.onnx"]


@pytest.mark.parametrize("changed", ["stage_0.onnx", "link.toml"])
def test_a_file_that_was_changed_after_a_split_is_not_replaced(changed, source):
    cli("split", source, "-o", "out", "--stages", 2)
    if changed == "link.toml":
        Path("out", changed).write_text(Path("out", changed).read_text() + "# mine\n")
    else:
        cli("edit", "out/stage_0.onnx", "--meta", "mine=yes", "-o", "out/stage_0.onnx")
    before = contents()
    assert "changed after" in cli("split", source, "-o", "out", "--stages", 3, code=1).output
    assert contents() == before


def test_a_split_without_checksums_is_replaced(source):
    cli("split", source, "-o", "out", "--stages", 3)
    Path("out/link.toml").write_text(Path("out/link.toml").read_text().partition("# checksum")[0])
    cli("split", source, "-o", "out", "--stages", 2)
    assert len(stages_in("out")) == 2


def test_a_copy_of_a_stage_keeps_its_weights(source):
    cli("split", source, "-o", "out", "--stages", 2, "--external-data")
    Path("out/copy.onnx").write_bytes(Path("out/stage_0.onnx").read_bytes())
    before = onnx.load("out/copy.onnx")
    cli("split", source, "-o", "out", "--stages", 3, "--no-external-data")
    assert onnx.load("out/copy.onnx") == before


def test_the_report_of_many_stages_fits_a_screen(here):
    nodes = " ".join(f"v{k + 1} = {('Neg', 'Abs')[k % 2]}(v{k})" for k in range(30))
    source = save(parse(f"g (float[N] v0) => (float[N] v30) {{ {nodes} }}"), here / "m.onnx")
    lines = cli("split", source, "--forbid", "Abs", "-o", "out", "--verify").stdout.splitlines()
    assert len(lines) <= 24
    assert "verified  30 of 30 stages" in lines
    assert "stage_29" in cli("split", source, "--forbid", "Abs", "--dry-run").stdout
