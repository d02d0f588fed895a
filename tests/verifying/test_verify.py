import sys

import numpy as np
import pytest
from support import cli, parse, refused, save, unary

import onnxlink
from onnxlink.linking import assembly

PARTS = unary("Neg"), unary("Abs"), unary("Sin")


@pytest.fixture
def break_abs(monkeypatch):
    """Makes the linker write another operator for each Abs."""

    def install(op_type):
        def absorb(self, piece):
            for node in piece.graph.node:
                node.op_type = op_type if node.op_type == "Abs" else node.op_type
            original(self, piece)

        original = assembly.Assembly.absorb
        monkeypatch.setattr(assembly.Assembly, "absorb", absorb)

    return install


def test_a_sound_result_passes_with_its_differences():
    outcome = onnxlink.verify(onnxlink.chain(*PARTS))
    assert (bool(outcome), outcome.verified, outcome.differences) == (True, True, {"y": 0})


def test_a_broken_result_names_the_first_part_that_differs_and_is_not_written(break_abs, here):
    paths = [save(part, here / f"{part.graph.name}.onnx") for part in PARTS]
    (here / "out.onnx").write_text("old")
    break_abs("Relu")
    error = cli("chain", *paths, "-o", "out.onnx", "--verify", "--diagram", "d.mmd", code=1).stderr
    assert "first in the part 'abs'" in error
    assert "output 'y': it differs by up to" in error
    assert (here / "out.onnx").read_text() == "old"
    assert not (here / "d.mmd").exists()

    cli("chain", *paths, "-o", "out.onnx", "--atol", 2)
    np.savez("negative.npz", x=-np.ones(4, np.float32))
    cli("chain", *paths, "-o", "out.onnx", "--inputs", "negative.npz")


def test_a_result_that_does_not_run_fails(break_abs):
    break_abs("Tan")
    with refused("the sources run", error=onnxlink.VerificationError):
        onnxlink.chain(unary("Abs", type_="double[N]"), verify=True)


def test_both_branches_of_a_switch_are_tried():
    model = onnxlink.switch("c", then=unary("Neg"), otherwise=unary("Abs"))
    branches = {a.name: a.g for a in model._artifact.skeleton.proto.graph.node[0].attribute}
    branches["else_branch"].node[0].op_type = "Relu"
    with refused("the branch 'otherwise'", error=onnxlink.VerificationError):
        onnxlink.verify(model)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{ y = com.example.Mystery(x) }", "does not run"),
        ("{ z = Sub(x, x) y = Div(z, z) }", "only NaN"),
    ],
)
def test_what_cannot_be_compared_is_never_a_pass(text, reason, here):
    source = parse(f"g (float[64] x) => (float[64] y) {text}", com_example=1)
    with pytest.warns(onnxlink.LinkWarning, match=f"not verified.*{reason}"):
        outcome = onnxlink.verify(onnxlink.inline(source))
    assert not outcome
    output = cli(
        "inline", save(source, here / "m.onnx"), "-o", "out.onnx", "--verify", "--no-strict"
    ).output
    assert output.count("verified") == output.count("not verified") > 0


def test_a_loop_that_never_ends_is_not_verified():
    step = parse("s (float x) => (float y, bool done) { y = Neg(x) done = Less(x, x) }")
    with refused("not verified", "does not end", error=onnxlink.VerificationError):
        onnxlink.loop(step, carry={"y": "x"}, until="done", verify=True)


@pytest.mark.parametrize(
    "text",
    [
        "(float[N, 1, H, W] x) => (float[?, ?, ?, ?] y) <int64[4] s = {1, 1, 9, 9}> "
        "{ w = ConstantOfShape<value = float[1] {1}>(s) y = Conv(x, w) }",
        "(float[9] x) => (float[9] y) { l = Log(x) m = ReduceSum(l) y = Add(l, m) }",
        "(seq(float[N]) x, string[2] s) => (seq(float[N]) y, string[2] t) "
        "{ y = Identity(x) t = Identity(s) }",
    ],
)
def test_inputs_are_found_for_demanding_models(text):
    assert onnxlink.verify(onnxlink.inline(parse(f"g {text}")))


def test_bad_requests(here):
    model = onnxlink.chain(*PARTS)
    for options, words in [
        ({"dims": {"NN": 2}}, ["Did you mean 'N'"]),
        ({"inputs": {"xx": np.ones(2)}}, ["Did you mean 'x'"]),
        ({"inputs": {"x": np.ones((2, 2))}}, ["float[2,2]", "float[N]"]),
        ({"inputs": {"x": np.array([1e300])}}, ["float cannot hold 1e+300"]),
    ]:
        with refused(*words):
            onnxlink.verify(model, **options)
    path = save(PARTS[0], here / "m.onnx")
    with refused("only loaded"):
        onnxlink.verify(onnxlink.load(path))
    assert ".npz" in cli("inline", path, "--dry-run", "--inputs", path, code=1).stderr


def test_without_onnxruntime_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with refused("pip install onnxruntime"):
        onnxlink.chain(*PARTS, verify=True)
