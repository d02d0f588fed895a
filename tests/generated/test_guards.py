"""Whatever the sizes, a link, a switch or a loop answers as its parts do, or refuses as they do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RUN_FAILURES, assert_close, parse, run, weights

import onnxlink
from generated.test_properties import examples
from onnxlink import compose

pytestmark = pytest.mark.filterwarnings("ignore:.*checker rejects")

CONSTANTS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}"
# Each takes any shape of rank 1 or 2, so that only the declaration of the input refuses.
BODIES = [
    "{y} = Neg({x})",
    "{y} = Concat<axis=0>({x}, {x})",
    "{y} = Slice({x}, zero, two)",
    "{y} = Transpose({x})",
    "{y} = Reshape({x}, rest)",
    "{y} = Flatten<axis=0>({x})",
    "s = Squeeze({x})  {y} = Expand(s, one)",
    "n = Size({x})  f = Cast<to=1>(n)  {y} = Div({x}, f)",
    "n = Shape({x})  {y} = Cast<to=1>(n)",
    "f = Reshape({x}, rest)  z = Sub(f, f)  keep = Greater(f, z)  {y} = Compress(f, keep)",
]
DECLARED = st.lists(st.sampled_from(["1", "2", "4", "N", "N", "M", "?"]), min_size=1, max_size=2)
PARTS = st.tuples(DECLARED, st.sampled_from(BODIES), DECLARED, st.sampled_from([13, 18]))
SHAPES = st.lists(
    st.lists(st.sampled_from([1, 2, 2, 3, 4]), min_size=1, max_size=2), min_size=6, max_size=6
)


def part(drawn, x, y):
    """What it declares of its output is often wrong, as in real files."""
    taken, body, made, opset = drawn
    ports = f"(float[{','.join(taken)}] {x}) => (float[{','.join(made)}] {y})"
    return parse(f"{y} {ports} <{CONSTANTS}> {{ {body.format(x=x, y=y)} }}", opset)


def answer(models, value):
    """None if a part refuses."""
    for model in models:
        feeds = {model.graph.input[0].name: value}
        try:
            (value,) = run(model, feeds, optimize=False).values()
        except RUN_FAILURES:
            return None
    return value


def check(link, models, shapes, **more):
    try:
        linked = link()
    except onnxlink.LinkError:
        return
    for shape in shapes:
        x = weights(len(shape), *shape)
        wanted = answer(models, x)
        for optimize in (True, False):
            if wanted is None:
                with pytest.raises(RUN_FAILURES):
                    run(linked, x=x, optimize=optimize, **more)
            else:
                assert_close(*run(linked, x=x, optimize=optimize, **more).values(), wanted)


@examples
@given(st.lists(PARTS, min_size=2, max_size=3), SHAPES)
def test_a_link(drawn, shapes):
    models = [part(each, x, y) for each, x, y in zip(drawn, "xab", "abc", strict=False)]
    check(lambda: onnxlink.chain(*models), models, shapes)
    check(
        lambda: compose.merge_models(*models[:2], [("a", "a")], reconcile=True), models[:2], shapes
    )


@examples
@given(PARTS, PARTS, st.booleans(), SHAPES)
def test_a_switch(then, otherwise, condition, shapes):
    then, otherwise = part(then, "x", "y"), part(otherwise, "x", "y")
    taken = [then if condition else otherwise]
    check(
        lambda: onnxlink.switch("c", then=then, otherwise=otherwise),
        taken,
        shapes,
        c=np.array(condition),
    )


@examples
@given(PARTS, st.integers(1, 3), SHAPES)
def test_a_loop(step, count, shapes):
    step = part(step, "x", "y")
    check(lambda: onnxlink.loop(step, carry={"y": "x"}, count=count), [step] * count, shapes)


@pytest.mark.parametrize(
    "tail", ["{y} = Reshape({x}, rest)", "r = Reshape({x}, rest) {y} = Identity(r)"]
)
def test_reshapes_across_a_wire_are_not_joined_by_a_stale_declaration(tail):
    first = part((["N"], "{y} = Reshape({x}, rest)", ["N"], 13), "x", "a")
    second = part((["N"], tail, ["1"], 13), "a", "b")
    x = weights(0, 6)
    merged = compose.merge_models(first, second, [("a", "a")], reconcile=True)
    for linked in onnxlink.chain(first, second), merged:
        assert_close(run(linked, x=x, optimize=True)["b"], x)


@pytest.mark.parametrize("is_simplified", [False, True])
def test_the_guard_of_a_rank_is_not_joined_to_a_later_reshape(is_simplified):
    first = part((["N", "M"], "{y} = Squeeze({x})", ["N", "M"], 13), "x", "a")
    second = part((["N", "M"], "{y} = Reshape({x}, two)", ["2"], 13), "a", "b")
    linked = onnxlink.chain(first, second)
    with pytest.raises(RUN_FAILURES, match="rank 2"):
        run(
            onnxlink.simplify(linked) if is_simplified else linked,
            x=weights(0, 1, 2),
            optimize=True,
        )


def test_the_guard_of_a_rank_goes_whole_once_it_is_proved():
    first = part((["N", "M"], "{y} = Squeeze({x})", ["N", "M"], 13), "x", "a")
    linked = onnxlink.chain(first, part((["N", "M"], "{y} = Neg({x})", ["N", "M"], 13), "a", "b"))
    fixed = onnxlink.edit(linked, shapes={"x": [2, 3]})
    assert [node.op_type for node in fixed.to_proto().graph.node] == ["Squeeze", "Neg"]
    assert "1 guard, now proved" in str(fixed.report)


def test_a_rank_that_is_proved_wrong_is_refused():
    first = part((["1", "1"], "{y} = Neg({x})", ["1"], 13), "x", "a")
    second = part((["1"], "n = Shape({x})  {y} = Cast<to=1>(n)", ["1"], 13), "a", "b")
    with pytest.raises(onnxlink.LinkError, match=r"takes rank 1, and 'a\.a' has rank 2"):
        onnxlink.chain(first, second)
