"""Reports fold runs of numbered names, and leave out exporters' metadata keys."""

import onnx
import pytest
from support import unary

import onnxlink
from onnxlink._report import fold_runs

CACHE = [f"past.{n}.{kind}: float[2,8]" for n in range(3) for kind in ("key", "value")]


@pytest.mark.parametrize(
    ("lines", "folded"),
    [
        (["a", *CACHE, "b"], ["a", "past.N.*: float[2,8] (6 in all)", "b"]),
        (CACHE[::2], ["past.N.key: float[2,8] (3 in all)"]),
        ([f"m_1.out_{n} -> m_2.in_{n}" for n in (8, 9, 10)], ["m_1.out_N -> m_2.in_N (3 in all)"]),
    ],
)
def test_runs(lines, folded):
    assert fold_runs(lines) == folded


@pytest.mark.parametrize(
    "lines",
    [
        CACHE[:2],
        [f"past.{n}: float[{n}]" for n in range(4)],
        [f"part_1.{name}" for name in ("ids", "mask", "types")],
        [f"took 1.{n} MB" for n in range(4)],
    ],
)
def test_lines_that_differ_in_more_than_an_index_stay(lines):
    assert fold_runs(lines) == lines


def test_exporters_keys_are_only_in_the_data():
    parts = [unary("Neg", "x", "y"), unary("Abs", "y", "z")]
    for number, part in enumerate(parts):
        onnx.helper.set_model_props(part, dict.fromkeys(["pkg.torch.export.x", "own"], str(number)))
    report = onnxlink.chain(*parts).report
    assert "own of abs" in str(report)
    assert "pkg.torch" not in str(report)
    assert "pkg.torch" in str(report.as_data()["renamed"])


def test_a_shortened_report_keeps_the_outer_wires():
    inner = onnxlink.chain(*(unary(op) for op in ("Neg", "Abs", "Relu", "Tanh")))
    outer = onnxlink.chain(inner, unary("Sigmoid"))
    for model in (outer, onnxlink.edit(outer, metadata={"a": "b"})):
        first, rest = [line for line in model.report.lines(1) if line.startswith("wired")]
        assert "-> sigmoid." in first
        assert rest.endswith("and 3 more")
