"""Nothing that a faulty result says of itself gets it a pass, and a pass says what it showed."""

import json

import numpy as np
import pytest
from support import cli, dense, parse, refused, save, unary

import onnxlink
from onnxlink.storage import layout
from onnxlink.verifying import runtime
from verifying.kit import NEG, SIN, normal, posing_as, with_weight

SCALE = "g (float[3] x, float[1] w = {2}) => (float[3] y) { y = Mul(x, w) }"
COUNT = "s (float[3] x) => (float[3] y, bool done) <bool yes = {1}> { y = Sin(x)  done = Identity(yes) }"


def fails(*words):
    return refused(*words, error=onnxlink.VerificationError)


@pytest.mark.parametrize(
    "link",
    [
        lambda part: onnxlink.switch("c", then=part, otherwise=unary("Neg", type_="float[3]")),
        lambda part: onnxlink.loop(part, carry={"y": "x"}, count=2),
        onnxlink.chain,
        onnxlink.inline,
    ],
    ids=["switch", "loop", "chain", "inline"],
)
def test_a_wrong_default_in_the_result_is_found(link):
    sound = link(parse(SCALE))
    assert onnxlink.verify(sound)
    with fails("differs"):
        onnxlink.verify(posing_as(sound, link(parse(SCALE.replace("{2}", "{3}")))))


def test_the_sources_of_a_tapped_part_are_still_run():
    text = "g (float[N] x) => (float[N] y) { inner = Sin(x)  y = Neg(inner) }"
    faulty = posing_as(onnxlink.inline(parse(text)), parse(text.replace("Sin", "Cos")))
    p = onnxlink.Pipeline()
    with fails("the part 'a'", "'inner'"):
        p.build(outputs=[p.add("a", faulty)["inner"]], verify=True)


@pytest.mark.parametrize(
    "body",
    ["r = RandomNormalLike(x)  y = Sub(r, x)", "h = Cast<to=16>(x)  f = Cast<to=1>(h)  y = Neg(f)"],
    ids=["random", "bfloat16"],
)
def test_a_result_cannot_excuse_itself(body):
    with fails("differs"):
        onnxlink.verify(
            posing_as(onnxlink.chain(parse(NEG)), parse(NEG.replace("y = Neg(x)", body)))
        )


def test_a_result_that_cut_a_table_short_fails():
    text, w = "g (int64[N] ids) => (float[N,2] y) { y = Gather(w, ids) }", normal(100, 2)
    with fails("the sources run"):
        onnxlink.verify(posing_as(onnxlink.chain(with_weight(text, w)), with_weight(text, w[:50])))


def test_the_written_file_is_what_runs(here, monkeypatch):
    def faulty(skeleton):
        skeleton = skeleton.copy()
        skeleton.proto.graph.node[0].op_type = "Abs"
        return embedded(skeleton)

    embedded = layout.embedded
    monkeypatch.setattr(layout, "embedded", faulty)
    save(parse(NEG), here / "m.onnx")
    assert "differs" in cli("inline", "m.onnx", "-o", "o.onnx", "--verify", code=1).stderr
    assert [path.name for path in here.iterdir()] == ["m.onnx"]


def test_a_model_that_gives_only_labels_is_judged_by_its_wires_and_scores():
    scores = "a (float[B,4] x) => (float[B,4] s) <float k = {2}> { s = Mul(x, k) }"
    label = parse("b (float[B,4] s) => (int64[B,1] y) { y = ArgMax<axis=1>(s) }")
    sound, faulty = (
        onnxlink.chain(parse(t), label) for t in (scores, scores.replace("{2}", "{3}"))
    )
    assert "1 inner value" in str(onnxlink.verify(sound))
    with fails("the part 'a', at its value 's'"):
        onnxlink.verify(posing_as(sound, faulty))
    assert onnxlink.diff(sound, faulty).first == "a/s"
    with fails("'a/s'"):
        onnxlink.verify(posing_as(onnxlink.inline(sound), faulty))


def test_a_result_that_does_not_load_fails_even_if_nothing_can_be_compared():
    for body in ("RandomNormalLike(x)", "Reshape(x, w)"):
        source = with_weight(
            NEG.replace("Neg(x)", body).replace("[N] y", "[M] y"), np.array([1001])
        )
        with fails("cannot load it", "Sofmax"):
            onnxlink.verify(posing_as(onnxlink.chain(source), parse(NEG.replace("Neg", "Sofmax"))))


@pytest.mark.parametrize("versions", [{"opset": 999}, {"ir": 99}])
def test_a_runtime_that_is_too_old_is_not_verified(versions):
    with pytest.warns(onnxlink.LinkWarning, match="not verified.*too old"):
        assert not onnxlink.verify(posing_as(onnxlink.chain(parse(NEG)), parse(NEG, **versions)))


def test_an_unknown_custom_operator_points_to_its_flag():
    source = parse(NEG.replace("Neg", "com.example.Mystery"), com_example=1)
    with refused("not verified", "--custom-ops", error=onnxlink.VerificationError):
        onnxlink.chain(source, verify=True)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("<float k = {1e30}> { y = Max(x, k) }", "the same on every draw"),
        ("<float k = {1e30}> { c = Greater(x, k)  y = Compress(x, c) }", "empty"),
        ("<float k = {1000}> { e = Exp(k)  y = Add(e, x) }", "infinite"),
    ],
)
def test_an_output_that_shows_nothing_is_not_verified(body, words):
    with pytest.warns(onnxlink.LinkWarning, match=f"'y' is {words}"):
        assert not onnxlink.verify(onnxlink.chain(parse(f"g (float[N] x) => (float[K] y) {body}")))


def test_a_branch_that_gives_only_nan_is_not_covered_by_the_other():
    nan = parse("g (float[N] x) => (float[N] y) { z = Sub(x, x)  y = Div(z, z) }")
    with refused("not verified", "only NaN", error=onnxlink.VerificationError):
        onnxlink.switch("c", then=parse(NEG), otherwise=nan, verify=True)


def test_a_loop_that_ran_once_has_not_shown_its_carries():
    with refused("not verified", "never ran twice", error=onnxlink.VerificationError):
        onnxlink.loop(parse(COUNT), carry={"y": "x"}, until="done", verify=True)
    assert onnxlink.verify(onnxlink.loop(parse(COUNT), carry={"y": "x"}, count=1))


def test_the_branches_and_steps_are_reported(here):
    either = onnxlink.switch("c", then=parse(NEG), otherwise=parse(SIN))
    shown = onnxlink.verify(onnxlink.loop(either, carry={"y": "x"}, count=3)).shown
    assert "the switch on 'c' took then and otherwise" in shown
    assert "the loop over 'switch' ran 3 steps" in shown
    assert "took then, never otherwise" in str(onnxlink.verify(either, inputs={"c": True}))

    onnxlink.loop(either, carry={"y": "x"}, count=3).save("m.onnx")
    data = json.loads(cli("inline", "m.onnx", "--dry-run", "--verify", "--json").stdout)
    shown = " ".join(data["verification"]["shown"])
    assert "(Loop) in the source ran 3 steps" in shown
    assert "took else and then" in shown


def test_a_difference_under_the_default_optimizations_fails_float32(monkeypatch):
    def run(self, model, label, feeds, inner=(), *, optimized=False):
        values = original(self, model, label, feeds, inner, optimized=optimized)
        return {n: v * 2 for n, v in values.items()} if optimized and "result" in label else values

    original = runtime.Runtime.run
    monkeypatch.setattr(runtime.Runtime, "run", run)
    with fails("default optimizations"):
        onnxlink.chain(dense(0), dense(1), verify=True)


def test_values_that_outgrow_memory_end_a_replay(monkeypatch):
    monkeypatch.setattr("onnxlink.origins.loop._MOST_BYTES", 10**5)
    step = parse("s (float[N] x) => (float[M] y) { y = Concat<axis=0>(x, x) }")
    with refused("not verified", "outgrow", error=onnxlink.VerificationError):
        onnxlink.loop(step, carry={"y": "x"}, count=100, verify=True)


def test_a_result_that_never_ends_fails(monkeypatch):
    monkeypatch.setattr(runtime, "LOOP_SECONDS", 0.3)
    sound, endless = (onnxlink.loop(parse(NEG), carry={"y": "x"}, count=n) for n in (2, 10**12))
    with fails("does not end"):
        onnxlink.verify(posing_as(sound, endless))
    assert "does not end" in onnxlink.diff(endless, endless).reason


def test_the_help_of_dim_points_to_edit():
    assert "--fix" in cli("inline", "--help").stdout
