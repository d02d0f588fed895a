"""`switch` and `loop` on parts with fixed, free and unnamed sizes, and weights listed as inputs."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_refuses, parse, run, weights

import onnxlink
from generated.test_properties import examples

ROWS = 2
X = weights(0, ROWS, 3)
sizes = st.sampled_from([str(ROWS), "N", "M", "?", "-1"])


@st.composite
def parts(draw):
    """A model that reads its own input's shape, and the same as a Python function."""
    size, factor, grows = draw(sizes), draw(st.integers(1, 3)), draw(st.booleans())
    claim = draw(st.sampled_from(["?", "K", size]))  # the last is stale if the value grows
    weight = f"float[1] w = {{{factor}}}"
    is_listed = draw(st.booleans())
    model = parse(f"""g (float[{size},3] x{f", {weight}" * is_listed}) => (float[{claim},3] y)
        <float[{size},3] scaled{f", {weight}" * (not is_listed)}> {{
        scaled = Mul(x, w)  shape = Shape<end=1>(scaled)  rows = Cast<to=1>(shape)
        moved = Add(scaled, rows)  y = {"Concat<axis=0>(moved, x)" if grows else "Neg(moved)"} }}""")

    def compute(x):
        moved = x * np.float32(factor) + np.float32(len(x))
        return np.concatenate([moved, x]) if grows else -moved

    return model, compute, size.isdigit()


def assert_gives(model, feeds, wanted):
    for optimize in (True, False):
        assert_close(run(model, feeds, optimize=optimize)["y"], wanted, 1e-4)


@examples
@given(parts(), st.integers(0, 3))
def test_a_loop_computes_what_its_steps_do(part, count):
    step, compute, is_fixed = part
    model = onnxlink.loop(step, carry={"y": "x"}, count=count)
    wanted = X
    for _ in range(count):
        if is_fixed and len(wanted) != ROWS:
            assert_refuses(model, {"x": X}, "y -> step.x")
            return
        wanted = compute(wanted)
    assert_gives(model, {"x": X}, wanted)


@examples
@given(parts(), parts())
def test_a_switch_computes_what_its_branches_do(first, second):
    model = onnxlink.switch("c", then=first[0], otherwise=second[0])
    assert len(model.report.guards) == (first[2] != second[2])
    for flag, (_, compute, is_fixed) in ((True, first), (False, second)):
        x = X if is_fixed else weights(1, 5, 3)
        assert_gives(model, {"c": np.array(flag), "x": x}, compute(x))
