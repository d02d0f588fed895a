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
