"""A fault is the source's only if the source has one of its kind at the same place."""

import pytest
from support import function, parse, refused, unary

import onnxlink
from onnxlink.check.faults import check_against
from onnxlink.storage.skeleton import Skeleton

# A sound and a faulty way to make the value {v}.
FAULTS = {
    "an unknown attribute": ("{v} = Relu(x)", "{v} = Relu <slope = 1> (x)"),
    "an unknown operator": ("{v} = Relu(x)", "{v} = Rectify(x)"),
    "an undefined value": ("{v} = Relu(x)", "{v} = Relu(nothing)"),
    "a wrong element type": ("{v} = Sin(x)", "{v} = Sin(i)"),
    "shapes that do not fit": ("{v} = Add(x, x)", "{v} = Add(x, wide)"),
    "a wrong declared shape": ("{v} = Neg(x)", "{v} = Neg(wide)"),
    "in a branch": tuple(
        "{v} = If(c) <then_branch = t () => (float[3] {v}1) {{ {v}1 = Add(x, OTHER) }}, else_branch = e () => (float[3] {v}2) {{ {v}2 = Neg(x) }}>".replace(
            "OTHER", other
        )
        for other in ("x", "wide")
    ),
}
NOT_LINKED = ("an undefined value", "a wrong declared shape")  # a link corrects its outputs


def skeleton(first, second):
    nodes = f"{first.format(v='a')} {second.format(v='b')}"
    text = f"g (float[3] x, float[5] wide, int32[3] i, bool c) => (float[3] a, float[3] b) {{ {nodes} }}"
    return Skeleton.borrowing(parse(text))


def inherited():
    return pytest.warns(onnxlink.LinkWarning, match="as it does a source")


@pytest.mark.parametrize("new", FAULTS)
@pytest.mark.parametrize("old", FAULTS)
def test_an_inherited_fault_hides_no_new_one(old, new):
    source = skeleton(FAULTS[old][1], FAULTS[new][0])
    with inherited():
        check_against(source, [source])
    with refused("not a valid model", error=onnxlink.InvalidModelError):
        check_against(skeleton(FAULTS[old][1], FAULTS[new][1]), [source])


@pytest.mark.parametrize(("sound", "faulty"), FAULTS.values(), ids=FAULTS)
def test_the_same_fault_at_another_place_is_new(sound, faulty):
    with refused("not a valid model", error=onnxlink.InvalidModelError):
        check_against(skeleton(sound, faulty), [skeleton(faulty, sound)])


@pytest.mark.parametrize("fault", [name for name in FAULTS if name not in NOT_LINKED])
def test_a_fault_stays_the_sources_under_new_names(fault):
    model = skeleton(FAULTS[fault][1], "{v} = Neg(a)").proto
    p = onnxlink.Pipeline()
    first = p.add("first", model)
    second = p.add("second", model, dict(first.inputs))
    with inherited():
        p.build(outputs={"renamed": first["a"], "other": second["b"]})
    with inherited():
        onnxlink.switch("which", then=model, otherwise=model)


def test_a_fault_in_a_function_stays_the_sources_in_every_copy():
    text = "g (float[3] x) => (float[3] y) { a = local.F(x) y = local.F(a) }"
    with inherited():
        onnxlink.inline(parse(text + function("F (p) => (q) { q = Relu <slope = 1> (p) }")))


def test_a_table_of_strings_hides_no_fault():
    labels = ", ".join(f'"{i}"' for i in range(128))
    text = f"g (int64[N] j) => (string[N] s) <string[128] t = {{{labels}}}> {{ s = Gather <odd = 1> (t, j) }}"
    with refused("odd", error=onnxlink.InvalidModelError):
        onnxlink.compose.merge_models(unary("Neg", "k", "i", "int64[N]"), parse(text), [("i", "j")])
