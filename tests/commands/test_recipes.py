import os

import numpy as np
import onnx
import pytest
from support import X, assert_close, cli, dense, names, opset_of, run, save, unary

PARTS = '[parts]\nneg = "models/neg.onnx"\nabs = "models/abs.onnx"\n'
WIRED = f'# Größe\nwires = ["neg.y=abs.x"]\n{PARTS}'


@pytest.fixture
def write(here):
    """Writes a recipe into a folder that is not the working one."""
    for name in ("Neg", "Abs", "Relu"):
        save(unary(name), here / "project" / "models" / f"{name.lower()}.onnx")

    def write(text, name="r.toml", encoding="utf-8"):
        (here / "project" / name).write_bytes(text.encode(encoding))
        return f"project/{name}"

    return write


def test_a_recipe_says_all_that_the_flags_can(write, here):
    save(dense(0), here / "project" / "models" / "d.onnx")
    save(unary("Abs", type_="double[N, 32]"), here / "project" / "models" / "wide.onnx")
    np.savez("project/in.npz", rows=np.ones((2, 32), np.float32))
    recipe = write("""
        format = 1
        wires = ["a.y=b.x", "b.y=wide.x"]
        inputs = "rows=a.x"
        casts = ["wide.x"]
        outputs = ["z=wide.y"]
        opset = 13
        dedupe = false
        out = "out.onnx"
        external_data = true
        diagram = "out.mmd"
        verify = {inputs = "in.npz", dims = {N = 2}, rtol = 1e-3, atol = 1}
        [parts]
        a = "models/d.onnx"
        b = "models/d.onnx"
        wide = "models/wide.onnx"
    """)
    assert "verified  z" in cli("link", recipe).stdout
    parts = "a=project/models/d.onnx", "b=project/models/d.onnx", "project/models/wide.onnx"
    flags = "--wire a.y=b.x --wire b.y=wide.x --input rows=a.x --cast wide.x --output z=wide.y --opset 13"
    cli(
        "link",
        *parts,
        *flags.split(),
        "--no-dedupe",
        "--external-data",
        "--diagram",
        "out.mmd",
        "-o",
        "out.onnx",
    )
    for name in ("out.onnx", "out.onnx.data", "out.mmd"):
        assert (here / name).read_bytes() == (here / "project" / name).read_bytes()


def test_flags_win_over_the_recipe(write):
    output = cli(
        "link",
        write(f'opset = 13\nout = "a.onnx"\nverify = true\n{WIRED}'),
        "--opset",
        15,
        "-o",
        "b.onnx",
        "--no-verify",
    ).stdout
    assert opset_of(onnx.load("b.onnx")) == 15
    assert "verified" not in output
    assert not os.path.exists("project/a.onnx")
    cli("link", write(WIRED), "--share", "x", "-o", "c.onnx", code=2)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_how_an_editor_saved_it_makes_no_difference(encoding, line_end, write, here):
    cli("link", write(WIRED), "-o", "plain.onnx")
    cli("link", write(WIRED.replace("\n", line_end), "R.TOML", encoding), "-o", "other.onnx")
    assert (here / "other.onnx").read_bytes() == (here / "plain.onnx").read_bytes()


def test_switches_loops_and_other_recipes_nest(write, here):
    write(WIRED, "inner.toml")
    recipe = write("""
        chain = true
        [parts]
        relu = "models/relu.onnx"
        [parts.repeat.loop]
        carry = {y = "x"}
        count = "n"
        collect = {every.step = "y"}
        [parts.repeat.loop.step.switch]
        condition = "c"
        then = "models/neg.onnx"
        otherwise = "inner.toml"
    """)
    cli("link", recipe, "-o", "out.onnx", "--verify", "--diagram", "out.mmd")
    assert names(onnx.load("out.onnx").graph.input) == ["x", "c", "n"]
    positive = X.clip(0)
    wanted = {"y": -positive, "every.step": np.stack([-positive, positive, -positive])}
    assert_close(run("out.onnx", x=X, c=np.array(True), n=np.array(3)), wanted)
    assert "loop, opset 18" in (here / "out.mmd").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'wire = ["neg.y=abs.x"]\n{PARTS}', ["unknown key 'wire'", "Did you mean 'wires'"]),
        ('[loop]\nstep = "models/neg.onnx"\ncont = 2', ["'loop.cont'", "Did you mean 'count'"]),
        (f"verify = {{rtoll = 1}}\n{WIRED}", ["'verify.rtoll'", "'rtol'"]),
        (f'{PARTS}wires = ["neg.y=abs.x"]', ["'wires' stands below [parts]"]),
        (f'opset = "13"\n{WIRED}', ["'opset' must be a whole number"]),
        (f"share = [1]\n{PARTS}", ["'share' must list strings"]),
        ('[switch]\ncondition = "c"\nthen = "models/neg.onnx"', ["'switch.otherwise' is missing"]),
        ('share = "x"\n[loop]\nstep = "models/neg.onnx"', ["'share' goes with parts"]),
        ("opset = 13", ["exactly one of"]),
        (f"format = 2\n{WIRED}", ["format 2"]),
        ('[parts]\nme = "r.toml"', ["includes itself"]),
        ('[parts]\na = "models/gone.onnx"', ["gone.onnx: no such file"]),
        ('[parts]\na = "models\\neg.onnx"', ["single quotes"]),
        ("[parts", ["not valid TOML"]),
    ],
)
def test_mistakes(text, words, write):
    [line] = cli("link", write(text), "-o", "out.onnx", code=1).stderr.splitlines()
    assert [word for word in ["r.toml", *words] if word not in line] == []
    assert not os.path.exists("out.onnx")
