"""`insert`."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    dense,
    opset_of,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from editing.comparing import free_sizes, llama_feeds, shapes
from editing.test_control_flow import TWO_IFS
from onnxlink.passes.host import Graft

LLAMA = MODELS / "llama_cached.onnx"
STEPS = "m (float[N] x) => (float[N] y, float[N] t) <float[N] u> { t = Abs(x) u = Neg(t) y = Add(u, t) }"
DOUBLE = parse("double (float[K] a) => (float[K] b) <float two = {2}> { b = Mul(a, two) }")
TWICE = parse("twice (float[K] a) => (float[L] b) { b = Concat<axis=0>(a, a) }")


def last_position(keeps_axis):
    index, shape = ("int64[1]", "B, 1, H") if keeps_axis else ("int64", "B, H")
    return parse(
        f"last (float[B, S, H] h) => (float[{shape}] row) <{index} at = {{-1}}>"
        "{ row = Gather<axis=1>(h, at) }"
    )


@pytest.mark.parametrize("fix", [None, {"batch": 2, "seq": 4, "past_seq": 6}])
@pytest.mark.parametrize("keeps_axis", [True, False])
def test_a_gather_before_the_head_gives_the_last_row_of_the_logits(keeps_axis, fix):
    source = onnx.load(LLAMA)
    hidden = next(node.input[0] for node in source.graph.node if "logits" in node.output)
    part = last_position(keeps_axis)
    result = checked(onnxlink.edit(LLAMA, insert={hidden: part}, fix=fix, verify=True))
    wanted = run(LLAMA, feeds := llama_feeds(batch=2))
    wanted["logits"] = wanted["logits"][:, -1:] if keeps_axis else wanted["logits"][:, -1]
    for optimize in (False, True):
        assert_close(run(result, feeds, optimize=optimize), wanted)
    batch = 2 if fix else "batch"
    assert shapes(result.graph.output)["logits"] == (
        (batch, 1, 300) if keeps_axis else (batch, 300)
    )
    assert free_sizes(result) == [] if fix else result.graph.output[1:] == source.graph.output[1:]
    assert opset_of(result) == opset_of(source)


@pytest.mark.parametrize(
    ("value", "y", "t"), [("x", 0, 2), ("t", 0, 2), ("u", -1, 1), ("y", 0, 1), ("*", -8, 4)]
)
def test_all_that_read_a_value_read_the_part(value, y, t):
    result = checked(
        onnxlink.edit(parse(STEPS), insert={value: DOUBLE}, verify=y != 0)
    )  # zeros show nothing
    assert_close(run(result, x=X), {"y": y * abs(X), "t": t * abs(X)})
    assert shapes(result.graph.output) == {"y": ("N",), "t": ("N",)}
    assert len(result.graph.initializer) == 1


def test_subgraphs_read_the_part_and_their_claims_are_withdrawn():
    model = parse(TWO_IFS.replace("[N]", "[3]"))
    result = checked(onnxlink.edit(model, insert={"x": TWICE}, verify=True))
    flags = {"c": np.array(True), "d": np.array(False)}
    assert_close(run(result, flags, x=X)["y"], np.tile(run(model, flags, x=X)["y"], 2))
    assert shapes(result.graph.output) == {"y": (6,)}


def test_parts_that_change_sizes_given_at_run_time_withdraw_the_claims_after_each():
    model = parse("""m (float[1] x, int64[1] n, int64[1] m) => (int64[1] p, int64[1] q)
        <float[2] a, float[3] b> { a = Expand(x, n) b = Expand(x, m) p = Shape(a) q = Shape(b) }""")
    more = parse("more (int64[1] k) => (int64[1] twice) { twice = Add(k, k) }")
    got = run(
        onnxlink.edit(model, insert={"n": more, "m": more}),
        x=X[:1],
        n=np.array([2]),
        m=np.array([3]),
    )
    assert (got["p"].tolist(), got["q"].tolist()) == ([4], [6])


def test_shapes_are_folded_after_the_insertion():
    model = parse("m (float[N] x) => (int64[1] n) <float[N] t> { t = Neg(x)  n = Shape(t) }")
    for fix in (None, {"N": 3}):
        result = onnxlink.edit(model, fix=fix, insert={"x": TWICE, "t": TWICE}, verify=True)
        assert run(result, x=X)["n"].tolist() == [12]


def test_a_part_may_change_the_element_type():
    cast = parse("cast (float[N] a) => (double[N] b) { b = Cast<to=11>(a) }")
    result = checked(onnxlink.edit(parse(STEPS), insert={"t": cast}))
    assert_close(run(result, x=X)["t"], abs(X).astype(np.float64))
    with refused("not a valid model", "Add"):
        onnxlink.edit(parse(STEPS), insert={"u": cast})


def test_a_part_with_weights_on_disk_and_a_weight_as_the_value(here):
    host, part = (save(dense(n), here / str(n) / "m.onnx", "m.data") for n in (0, 1))
    onnxlink.edit(host, insert={"w": part}, verify=True).save("out.onnx")
    x = weights(2, 3, 32)
    assert_close(run("out.onnx", x=x)["y"], x @ weights(0, 32, 32) @ weights(1, 32, 32), 1e-3)


def test_around_custom_operators():
    unknown = parse(
        "g (float[N] x) => (float[N] y) { y = com.microsoft.SampleOp(x) }", com_microsoft=1
    )
    result = checked(onnxlink.edit(unary("Neg"), insert={"x": unknown}, verify=True))
    assert shapes(result.graph.output) == {"y": ("N",)}
    result = checked(onnxlink.edit(unknown, fix={"N": 3}, insert={"x": TWICE}, verify=True))
    assert shapes(result.graph.output) == {"y": (None,)}


def test_a_free_size_that_feeds_a_fixed_one_is_guarded():
    insert = {"t": unary("Neg", type_="float[3]")}
    assert onnxlink.edit(parse(STEPS), insert=insert).report.guards == [
        "t -> neg.x: size 3 on axis 0"
    ]
    assert not onnxlink.edit(parse(STEPS), fix={"N": 3}, insert=insert).report.guards


def test_verification_notices_a_wrong_insertion(monkeypatch):
    place = Graft.place

    def wrongly(self, inputs, *more):
        return place(self, ["x"], *more)

    monkeypatch.setattr(Graft, "place", wrongly)
    with refused("Verification failed", error=onnxlink.VerificationError):
        onnxlink.edit(parse(STEPS), insert={"u": DOUBLE}, verify=True)


@pytest.mark.parametrize(
    ("insert", "words"),
    [
        ({"tt": DOUBLE}, ["Did you mean 't'", "--values"]),
        ({"t": unary("Neg", type_="int64[N]")}, ["Cannot wire 't'", "element types differ"]),
        ({"t": unary("Neg", type_="float[N, M]")}, ["ranks differ"]),
        ({"t": parse(STEPS)}, ["2 outputs", "extract --to"]),
        ({"t": parse(TWO_IFS)}, ["3 inputs", "--bind"]),
        ({"t": DOUBLE, "*": TWICE}, ["Two parts", "'t'"]),
        ({"u": TWICE}, ["contradicts", "Add"]),
    ],
)
def test_bad_insertions(insert, words):
    with refused(*words):
        onnxlink.edit(parse(STEPS), fix={"N": 3}, insert=insert)


def test_a_value_inside_a_branch():
    with refused("inside a subgraph", "edit --bind c=VALUE"):
        onnxlink.edit(parse(TWO_IFS), insert={"t": DOUBLE})
