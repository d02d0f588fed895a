"""Damaged files and odd command lines get one clear line, and leave nothing behind."""

import itertools
import os
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import (
    X,
    assert_close,
    cli,
    dense,
    function,
    parse,
    python,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink._errors import suggestion
from onnxlink._patterns import captures, select

LATIN_1 = os.fsdecode(b"caf\xe9")


def error_of(*arguments):
    before = sorted(os.listdir())
    [line] = cli(*arguments, code=1).stderr.splitlines()
    assert line.startswith("error: ")
    assert sorted(os.listdir()) == before
    return line


def damaged(word):
    """A model in which one flipped bit makes `word` invalid UTF-8."""
    model = parse("g (float[batch] x) => (float[batch] result) { result = Softmax <axis = 0> (x) }")
    model.metadata_props.add(key="author", value="someone")
    model.doc_string, model.graph.node[0].name = "remark", "label"
    return model.SerializeToString().replace(word, bytes([word[0] | 128]) + word[1:])


@pytest.mark.parametrize("word", [b"result", b"batch", b"Softmax", b"axis"])
@pytest.mark.parametrize(
    "command", ["inspect", "chain -o out.onnx", "convert --opset 13 --dry-run"]
)
def test_a_name_that_is_not_utf8_is_refused(word, command, here):
    (here / "m.onnx").write_bytes(damaged(word))
    assert re.search(r"m\.onnx: .* not valid UTF-8", error_of(*command.split(), "m.onnx"))


@pytest.mark.parametrize("word", [b"someone", b"remark", b"label"])
def test_a_remark_that_is_not_utf8_is_escaped(word, here):
    (here / "m.onnx").write_bytes(damaged(word))
    [line] = cli("inline", "m.onnx", "-o", "out.onnx").stderr.splitlines()
    assert line.startswith("warning: m.onnx has text that is not valid UTF-8")
    assert b"\\x%x%s" % (word[0] | 128, word[1:]) in (here / "out.onnx").read_bytes()
    assert_close(run("out.onnx", x=X)["result"], np.exp(X) / np.exp(X).sum())


def test_a_damaged_proto_is_refused_as_its_file_is():
    with refused("not valid UTF-8"):
        onnxlink.inline(onnx.ModelProto.FromString(damaged(b"result")))


def test_damage_is_plain_with_the_pure_python_protobuf_too(here):
    (here / "m.onnx").write_bytes(damaged(b"result"))
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    [line] = python("-m", "onnxlink", "inspect", "m.onnx", env=environment).stderr.splitlines()
    assert re.match(r"error: m\.onnx: .* not valid UTF-8", line)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda g: setattr(g.input[0].type.tensor_type, "elem_type", 99), "element type 99"),
        (lambda g: setattr(g.initializer[0], "data_type", -3), "element type -3"),
        (lambda g: g.initializer[0].dims.extend([-1, -1]), "not possible"),
        (lambda g: g.input[0].ClearField("name"), "has no name"),
        (lambda g: g.initializer.add(data_type=7, dims=[3], int64_data=[1]), "does not fit"),
    ],
)
def test_impossible_types_and_shapes(harm, cause, here):
    model = dense(0)
    harm(model.graph)
    assert cause in error_of("chain", save(model, here / "m.onnx"), "--dry-run", "--verify")


def test_impossible_versions():
    with_ir, with_opset = dense(0), dense(0)
    with_ir.ir_version = with_opset.opset_import[0].version = 2**40
    for model in (with_ir, with_opset):
        with refused(f"version {2**40}, so it is damaged"):
            onnxlink.inline(model)


@pytest.mark.parametrize("name", ["value", "sparse_value", "value_ints", "then_branch"])
def test_an_attribute_that_is_not_what_its_name_says_is_left_alone(name):
    branch = "b () => (float[N] r) { r = Neg(x) }"
    nodes = f"k = Constant <value_int = 1> () y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    model = parse(f"g (float[N] x, bool c) => (float[N] y, int64 k) {{ {nodes} }}")
    odd = onnx.helper.make_attribute(name, "text")
    model.graph.node[name == "then_branch"].attribute[0].CopyFrom(odd)
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        result = onnxlink.edit(model, fix={"N": 3}).to_proto()
    assert any(odd in node.attribute for node in result.graph.node)


def test_a_weight_without_values_is_not_folded():
    model = parse("g (int64[N] x) => (int64[3] y) <int64[3] w = {1, 2, 3}> { y = Neg(w) }")
    model.graph.initializer[0].ClearField("int64_data")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        result = onnxlink.edit(model, fix={"N": 3}).to_proto()
    assert [node.op_type for node in result.graph.node] == ["Neg"]


def test_a_nested_node_without_an_operator_is_the_sources_fault():
    bodies = function("F (p) => (q) { q = local.G(p) }") + function("G (p) => (q) { q = Neg(p) }")
    model = parse("g (float[N] x) => (float[N] y) { y = local.F(x) }" + bodies)
    model.functions[1].node[0].op_type = ""
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        onnxlink.inline(model)


def test_a_branch_output_of_no_element_type_is_the_sources_fault():
    first, second = (f"b () => (float[3] r) {{ r = {op}(x) }}" for op in ("Neg", "Abs"))
    nodes = f"y = If(c) <then_branch = {first}, else_branch = {second}>"
    model = parse(f"g (float[3] x, double c) => (float[3] y) {{ {nodes} }}")
    model.graph.node[0].attribute[0].g.output[0].type.tensor_type.elem_type = 0
    model.graph.node[0].attribute[0].g.output[0].type.tensor_type.ClearField("shape")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source"):
        onnxlink.inline(model)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"switch {LATIN_1} m.onnx m.onnx --dry-run", "UTF-8"),
        ("link self.toml --dry-run", "self.toml"),
        ("link deep.toml --dry-run", "nest too deeply"),
        ("link size.toml --dry-run", "not a size"),
        ("link r.toml -o r.toml", "also reads"),
        (f"chain a={'x' * 300} --dry-run", "too long"),
        (f"chain m.onnx -o {'x' * 300}", "too long"),
        ("chain m.onnx -o m.onnx/out.onnx", "Cannot write"),
        ("chain m.onnx -o out.onnx --diagram nowhere/d.mmd", "does not exist"),
        ("chain m.onnx -o out.onnx --diagram d.mmd --inputs text.npz", "plain arrays"),
        ("chain m.onnx -o out.onnx --inputs long.npz", "float cannot hold"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_an_odd_command_line(line, cause, here):
    save(dense(0), here / "m.onnx")
    (here / "self.toml").symlink_to("self.toml")
    (here / "deep.toml").write_text("a = " + "[" * 3000 + "]" * 3000)
    (here / "r.toml").write_text('[parts]\na = "m.onnx"')
    (here / "size.toml").write_text('max_data_size = "big"\n[parts]\na = "m.onnx"')
    np.savez("long.npz", x=np.full((1, 32), 1e300, np.longdouble))
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("x", "no array")
    assert cause in error_of(*line.split())


@pytest.mark.parametrize(
    "flags",
    [
        "-o new/",
        "-o ''",
        "-o out.onnx --max-data-size big",
        "-o out.onnx --data-file w --no-external-data",
        f"-o out.onnx --dim N={'9' * 30}",
    ],
)
def test_a_usage_error_writes_nothing(flags, here):
    cli("chain", save(dense(0), here / "m.onnx"), *shlex.split(flags), code=2)
    assert os.listdir() == ["m.onnx"]


def test_inputs_in_the_other_byte_order(here):
    np.savez("in.npz", x=X.astype(X.dtype.newbyteorder()))
    result = cli("chain", save(unary("Neg"), here / "m.onnx"), "--dry-run", "--inputs", "in.npz")
    assert "verified  y" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of any bytes")
def test_a_latin_1_output_name_gives_a_whole_model(here):
    cli("chain", save(dense(0), here / "m.onnx"), "-o", f"{LATIN_1}.onnx", "--external-data")
    x = weights(9, 2, 32)
    assert_close(run(onnxlink.load(f"{LATIN_1}.onnx"), x=x)["y"], x @ weights(0, 32, 32))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirect", "code", "said"),
    [
        ("> /dev/full", 1, "error: Cannot write the output: No space left on device.\n"),
        (">&-", 0, ""),
    ],
)
def test_an_unusable_stdout(redirect, code, said, here):
    save(unary("Neg"), here / "m.onnx")
    command = ["sh", "-c", f'"$0" -m onnxlink chain m.onnx --dry-run {redirect}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (code, said)


def test_a_newline_in_a_name_does_not_start_a_line_of_a_message(here):
    model = unary("Neg")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\nsecond line"
    save(model, here / "m.onnx")
    lines = cli("link", "m.onnx", "m.onnx", "--dry-run", code=1).output.splitlines()
    assert "second line" in "".join(lines)
    assert not any(line.startswith("second") for line in lines)


@pytest.mark.parametrize("match", [captures, select])
@pytest.mark.parametrize("pattern", ["*" * 12 + "z", "*a" * 12 + "z"])
def test_twelve_stars_do_not_hang(match, pattern):
    with refused("No output matches"):
        match(pattern, ["a" * 200], "output")


def test_stars_stand_for_what_a_regular_expression_gives_them():
    def words(letters):
        return ["".join(word) for n in range(1, 6) for word in itertools.product(letters, repeat=n)]

    names = words("ab")
    for pattern in (word for word in words("ab*") if "*" in word):
        matches = filter(None, (re.fullmatch(pattern.replace("*", "(.*)"), n) for n in names))
        assert captures(pattern, names, "name") == {m.groups(): m.string for m in matches}


def test_the_closest_name_is_found_among_thousands():
    names = [f"/model/layers.{k // 50}/block/op_{k}_output_0" for k in range(5000)] + ["logits"]
    assert suggestion("/model/layers.87/block/op_4351_output", names).startswith(
        "Did you mean '/model/layers.87/block/op_4351_output_0'"
    )
    assert suggestion("lgoits", names) == "Did you mean 'logits'?"


def test_switches_that_nest_too_deep_are_refused_for_that():
    def nest(inner):
        for level in range(40):
            inner = onnxlink.switch(f"c{level}", then=unary("Neg"), otherwise=inner)

    with refused("nest deeper"):
        nest(unary("Neg"))
