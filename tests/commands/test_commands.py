import json
import os

import onnx
import pytest
import typer
from support import (
    MODELS,
    X,
    assert_close,
    cli,
    dense,
    function,
    names,
    opset_of,
    parse,
    python,
    run,
    save,
    unary,
)

import onnxlink
from onnxlink.cli.app import application

ADD = parse(
    'add (float[N] "a=1", float[N] "b.c/d:0") => (float[N] sum) { sum = Add("a=1", "b.c/d:0") }'
)
HOSTILE = "[bold red]\x1b[2J\u202e\n:smile:"


@pytest.fixture(autouse=True)
def _parts(here):
    for name, model in [("neg", unary("Neg")), ("abs", unary("Abs", opset=13)), ("add", ADD)]:
        save(model, here / f"{name}.onnx")


@pytest.mark.parametrize("name", ["bert_functions", "jax_functions", "onnxscript_functions"])
def test_inline(name):
    output = cli("inline", MODELS / f"{name}.onnx", "-o", "out.onnx", "--verify").stdout
    assert not onnx.load("out.onnx").functions
    assert all(word in output for word in ("inlined", "verified", "wrote     out.onnx"))


def test_inline_flags():
    source = MODELS / "bert_functions.onnx"
    flags = "--only", "*e*", "--keep", "*.Linear", "--expand", "Softmax", "--opset", "18"
    cli("inline", source, *flags, "-o", "out.onnx", "--verify")
    result = onnx.load("out.onnx")
    assert (sorted(names(result.functions)), opset_of(result)) == (["Fn", "Linear"], 18)
    assert "--max-nodes" in cli("inline", source, "--max-nodes", 9, "-o", "no.onnx", code=1).stderr


def test_convert():
    cli(
        "convert",
        MODELS / "sklearn_classifier.onnx",
        "--opset",
        13,
        "--ml-opset",
        3,
        "-o",
        "out.onnx",
        "--verify",
    )
    assert [opset_of(onnx.load("out.onnx"), domain) for domain in ("", "ai.onnx.ml")] == [13, 3]


def test_link_sorts_the_parts_and_takes_any_value_names():
    wires = "--wire", "n.y=add.a=1", "--wire", "abs.y=add.b.c/d:0"
    outputs = "--output", "total.0=add.sum", "--output", "abs.y"
    cli(
        "link",
        "add.onnx",
        "n=neg.onnx",
        "abs.onnx",
        *wires,
        "--share",
        "x",
        *outputs,
        "-o",
        "out.onnx",
    )
    assert_close(run("out.onnx", x=X), {"total.0": abs(X) - X, "y": abs(X)})


def test_link_without_wires_puts_the_parts_side_by_side():
    assert "--share x" in cli("link", "neg.onnx", "abs.onnx", "-o", "out.onnx", code=1).stderr
    cli("link", "neg.onnx", "abs.onnx", "--input", "u=abs.x", "-o", "out.onnx")
    assert_close(run("out.onnx", x=X, u=2 * X), {"neg.y": -X, "abs.y": abs(2 * X)})


@pytest.mark.parametrize("command", [["chain"], ["link", "--wire", "neg.y=whole.x"]])
def test_a_cast_is_offered_and_never_made_unasked(command, here):
    arguments = (
        *command,
        "neg.onnx",
        save(unary("Abs", type_="int32[N]"), here / "whole.onnx"),
        "-o",
        "out.onnx",
    )
    assert "--cast whole.x" in cli(*arguments, code=1).stderr
    cli(*arguments, "--cast", "whole.x", "--verify")
    assert run("out.onnx", x=X)["y"].tolist() == [2, 1, 3]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--wire", "neg.y=abs.x", "--wire", "abs.y=neg.x"], ["cycle", "neg -> abs"]),
        (["--wire", "neg.y=neg.x"], ["cycle", "neg -> neg"]),
        (["--wire", "neg.y=abs.x", "--wire", "neg.x=abs.x"], ["'abs.x' is fed twice"]),
        (["--wire", "ngg.y=abs.x"], ["Did you mean 'neg'"]),
        (["--wire", "neg.y=abs.xx"], ["Did you mean 'x'"]),
        (["--wire", "neg.y"], ["PART.OUT=PART.IN"]),
        (["--share", "x", "--output", "y"], ["PART.VALUE"]),
        (["--share", "x", "--output", "a=neg.y", "--output", "a=abs.y"], ["'a'", "taken"]),
        (["--cast", "neg.x"], ["nothing to cast"]),
        (["n=neg.onnx", "n=abs.onnx"], ["Two parts are named 'n'"]),
        (["--share", "x", "--diagram", "d.gif"], [".mmd"]),
        (["--share", "x", "--diagram", "nowhere/d.mmd"], ["does not exist"]),
    ],
)
def test_bad_input_exits_1_with_one_line_and_writes_nothing(flags, words):
    [line] = cli(
        "link", "neg.onnx", "abs.onnx", *flags, "-o", "out.onnx", code=1
    ).stderr.splitlines()
    assert [word for word in words if word not in line] == []
    assert len(os.listdir()) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        ["inline", "neg.onnx"],
        ["convert", "neg.onnx", "-o", "x", "--opset", "new"],
        ["chain", "neg.onnx", "-o", "x", "--dim", "N"],
        ["link"],
    ],
)
def test_wrong_usage_exits_2(arguments):
    assert "Usage" in cli(*arguments, code=2).output


def test_dry_run_shows_the_plan_and_writes_nothing(here):
    older = dense(0)
    older.opset_import[0].version = 13
    arguments = (
        "chain",
        save(dense(0), here / "a.onnx"),
        save(older, here / "b.onnx"),
        "-o",
        "out.onnx",
        "--dry-run",
    )
    text = cli(*arguments).stdout
    assert all(
        fact in text for fact in ("a.y -> b.x: float[N,32]", "at opset 18", "4.1 kB", "output    y")
    )
    assert "converted" not in text  # since no node was rewritten
    plan = json.loads(cli(*arguments, "--json", "--verify").stdout)
    assert [(c["subject"], c["source"], c["target"]) for c in plan["converted"]] == [("b", 13, 18)]
    assert plan["wires"] == [{"source": "a.y", "target": "b.x", "type": "float[N,32]"}]
    assert (plan["bytes_saved"], plan["written"], plan["verification"]["verified"]) == (
        4096,
        [],
        True,
    )
    assert not list(here.glob("out*"))


def test_quiet_says_nothing():
    assert cli("chain", "neg.onnx", "abs.onnx", "-o", "out.onnx", "--quiet").output == ""


def test_inspect():
    text = cli("inspect", MODELS / "bert_functions.onnx").stdout
    assert all(
        fact in text
        for fact in ("ai.onnx 17", "int64[batch,seq]", "Functions: 17", "\n    transformers")
    )
    data = json.loads(cli("inspect", MODELS / "onnxscript_functions.onnx", "--json").stdout)
    assert data["inputs"] == [{"name": "x", "type": "float[N,8]", "has_default": False}]
    assert (data["operators"]["LeakyRelu"], data["weights"]["bytes"]) == (1, 4)
    assert data["functions"]["mylib.Block"]["calls"] == {"mylib.Act": 2}


def test_inspect_reads_no_weights_and_takes_a_broken_model(here):
    model = parse(
        "g (float[3] x) => (float[3] y) { y = local.F(x) }"
        + function("F (p) => (q) { q = local.F(p) }")
    )
    tensor = model.graph.initializer.add(
        name="w", data_type=1, dims=[50_000, 50_000], data_location=1
    )
    tensor.external_data.add(key="location", value="w.bin")
    (here / "m.onnx").write_bytes(model.SerializeToString())
    with open("w.bin", "wb") as stream:
        stream.truncate(10**10)  # a hole, which takes no room
    text = cli("inspect", "m.onnx").stdout
    assert "10.0 GB in 1 tensor" in text
    assert "as above" in text


def test_names_from_a_model_stay_text_in_the_terminal(here):
    model = unary("Neg")
    model.graph.output[0].name = model.graph.node[0].output[0] = HOSTILE
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    save(model, here / "odd.onnx")
    for arguments, code in [
        (["inspect", "odd.onnx"], 0),
        (["chain", "odd.onnx", "abs.onnx", "--dry-run", "--verify"], 0),
        (["chain", "odd.onnx", "add.onnx", "--dry-run"], 1),
        (["link", "odd.onnx", "--output", "odd.z", "--dry-run"], 1),
    ]:
        output = cli(*arguments, code=code).output
        assert r"[bold red]\x1b[2J\u202e\n:smile:" in output
        assert not any(raw in output for raw in ("\x1b", "\u202e", "\n:smile:"))


def test_help_does_not_import_onnx():
    done = python("-X", "importtime", "-m", "onnxlink", "link", "--help")
    assert "--wire" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"onnx", "numpy"}


def test_help_gives_every_command_an_example_and_switches_no_type():
    commands = typer.main.get_command(application()).commands
    pages = [cli("--help").stdout, *(cli(name, "--help").stdout for name in commands)]
    assert "Take apart" in pages[0]
    assert [page for page in pages if "<bool>" in page] == []
    assert ["Example:" in page for page in pages] == [False] + [True] * len(commands)


@pytest.mark.parametrize(
    "arguments",
    [
        ("inline", MODELS / "bert_functions.onnx"),
        ("convert", MODELS / "top5.onnx", "--opset", 21),
        ("chain", MODELS / "mean_pool.onnx", MODELS / "sklearn_classifier.onnx"),
        ("edit", MODELS / "mean_pool.onnx", "--fix", "batch=1"),
        ("simplify", MODELS / "mean_pool.onnx"),
        ("lower", MODELS / "mean_pool.onnx"),
        ("split", MODELS / "mean_pool.onnx", "--stages", 2),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_plain_command_imports_no_verifier_glue_or_recipe_code(arguments, here):
    done = python("-X", "importtime", "-m", "onnxlink", *arguments, "-o", "out")
    imported = [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]
    assert (done.returncode, "onnxlink.storage.writer" in imported) == (0, True)
    unwanted = ("onnxlink.verifying", "onnxlink.glue", "onnxlink.cli.recipe", "onnxruntime")
    assert [name for name in imported if name.startswith(unwanted)] == []


def test_an_error_fits_a_screen_and_keeps_its_cause_and_its_way_out():
    long = unary("Neg", "x" * 5000)
    with pytest.raises(onnxlink.LinkError) as error:
        onnxlink.edit(long, rename={"y" * 5000: "z"})
    assert len(str(error.value)) < 500
    assert "No value matches" in str(error.value)
    wordy = str(onnxlink.LinkError(f"The cause. {'More words. ' * 200}The way out."))
    assert (len(wordy), wordy[:10], wordy[-12:]) == (900, "The cause.", "The way out.")
