"""For any model and any cut, the pieces compute what the source does."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from generated.oracle import evaluate
from generated.strategies import models
from generated.test_properties import X, assert_computes, assert_near, examples, like
from hypothesis import given, reject
from hypothesis import strategies as st
from support import cli, names
from typer.testing import CliRunner

import onnxlink
from onnxlink.cli.app import application

# Inference gives no rank to what a Loop carries.
pytestmark = pytest.mark.filterwarnings(
    "ignore:onnx's checker rejects the result, as it does a source",
    "ignore:.*'shape' of 'type' is required",
)


def computed(model):
    """The values of the main graph that lead to its output, but for constants."""

    def reads(node):
        bodies = [a.g for a in node.attribute if a.HasField("g")]
        for body in bodies:
            own = {*names(body.input), *names(body.initializer)}
            for inner in body.node:
                yield from (name for name in reads(inner) if name not in own)
                own.update(inner.output)
        yield from node.input

    needed, found = set(names(model.graph.output)), []
    for node in reversed(model.graph.node):
        if wanted := [name for name in node.output if name and name in needed]:
            needed.update(reads(node))
            found += wanted[:1] * (node.op_type != "Constant")
    return found[::-1]


def draw_cuts(model, data):
    values = computed(model)
    kind = data.draw(st.sampled_from(["after", "stages", "size"] if values[1:] else ["size"]))
    if kind == "after":
        chosen = data.draw(st.sets(st.sampled_from(values[:-1]), min_size=1))
        return [f"--after={name}" for name in values if name in chosen]
    if kind == "stages":
        return ["--stages", data.draw(st.integers(2, len(values)))]
    return ["--max-size", data.draw(st.sampled_from([1500, 4000, 20_000]))]


@examples
@given(models(), st.data())
def test_splitting_and_linking_back_keeps_the_outputs(model, data):
    with tempfile.TemporaryDirectory() as folder:
        source, back = Path(folder, "m.onnx"), Path(folder, "back.onnx")
        onnx.save(model, source)
        arguments = ["split", source, "-o", folder, *draw_cuts(model, data)]
        done = CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)
        if "The least that works" in done.output:
            reject()
        assert done.exit_code == 0, done.output
        stages = [onnx.load(path) for path in sorted(Path(folder).glob("stage_*"), key=number)]
        cli("link", Path(folder, "link.toml"), "-o", back)
        linked = onnx.load(back)
    assert linked.graph.input == model.graph.input
    assert names(linked.graph.output) == names(model.graph.output)
    for flag in map(np.array, (True, False)):
        values = dict(zip(names(model.graph.input), (X, flag), strict=True))
        for stage in stages:
            results = evaluate(stage, *(values[name] for name in names(stage.graph.input)))
            values.update(zip(names(stage.graph.output), results, strict=True))
        assert_near(values[model.graph.output[0].name], like(model)(flag))
    assert_computes(linked, like(model))


def number(path):
    return int(path.stem.removeprefix("stage_"))


@examples
@given(models(), st.data())
def test_what_leads_to_a_value_and_what_follows_it_keep_the_outputs(model, data):
    name = data.draw(st.sampled_from(computed(model)))
    before = onnxlink.extract(model, outputs=f"cut={name}").to_proto()
    after = onnxlink.extract(model, inputs=f"cut={name}").to_proto()
    for flag in map(np.array, (True, False)):
        values = dict(zip(names(model.graph.input), (X, flag), strict=True))
        [values["cut"]] = evaluate(before, *(values[n] for n in names(before.graph.input)))
        [got] = evaluate(after, *(values[n] for n in names(after.graph.input)))
        assert_near(got, like(model)(flag))
