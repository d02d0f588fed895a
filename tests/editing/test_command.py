"""`onnxlink edit`."""

import json

import numpy as np
import onnx
import pytest
from support import MODELS, X, assert_close, cli, opset_of, parse, run, save, unary

from editing.comparing import shapes

SCALE = "m (float[N] x, float[N] k, bool on) => (float[N] y) { t = Mul(x, k)  y = Where(on, t, x) }"


@pytest.fixture(autouse=True)
def _files(here):
    save(parse(SCALE), here / "m.onnx")
    save(unary("Neg"), here / "neg.onnx")
    np.save("k.npy", np.array([1, 2, 3]))
    (here / "text.npy").write_text("1, 2, 3")


@pytest.mark.parametrize("sizes", ["--fix N=3", "--shape x=3"])
def test_every_flag(here, sizes):
    flags = "--bind k=k.npy --bind on=true --insert t=neg.onnx --rename y=out --meta a=b=c --strip"
    more = "--opset 17 --verify --diagram m.mmd"
    output = cli("edit", "m.onnx", "-o", "out.onnx", *f"{sizes} {flags} {more}".split()).output
    assert "verified  out" in output
    assert_close(run("out.onnx", x=X)["out"], -X * np.float32([1, 2, 3]))
    result = onnx.load("out.onnx")
    assert (shapes(result.graph.output), opset_of(result)) == ({"out": (3,)}, 17)
    assert result.metadata_props[0].value == "b=c"
    assert "neg" in (here / "m.mmd").read_text()


def test_the_report_folds_runs_and_json_lists_them():
    arguments = "edit", MODELS / "llama_cached.onnx", "--dry-run", "--rename", "present.*=next.*"
    assert "renamed   value present.N.* to next.N.* (8 in all)\n" in cli(*arguments).output
    assert len(json.loads(cli(*arguments, "--json").output)["renamed"]) == 8


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("", 2, "say what to change"),
        ("--fix N", 2, "DIM=SIZE"),
        ("--fix N=-1", 2, "DIM=SIZE"),
        ("--fix N=1 --fix N=2", 2, "twice"),
        ("--shape x=1x3", 2, "INPUT=1,3,224,224"),
        ("--bind k=two", 2, "NAME=NUMBER"),
        ("--rename x=", 2, "OLD=NEW"),
        ("--bind k=none.npy", 1, "none.npy: cannot be read"),
        ("--bind k=text.npy", 1, "numpy.save"),
        ("--insert t=none.onnx", 1, "none.onnx"),
        ("--fix N=99999999999999999999", 1, "whole number"),
        ("--fix N=2 --bind k=k.npy", 1, "axis 0"),
    ],
)
def test_bad_flags_write_nothing(here, flags, code, words):
    output = cli("edit", "m.onnx", "-o", "out.onnx", *flags.split(), code=code).output
    assert words in output
    assert not (here / "out.onnx").exists()
