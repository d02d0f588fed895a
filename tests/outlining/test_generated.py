"""Outlining random scopes, inlining again, and replacing like by like keep the outputs."""

from collections import Counter

import onnx
import pytest
from generated.strategies import models
from generated.test_properties import assert_computes, examples, like
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import X, assert_close, checked, nodes_of, operators, parse, run

import onnxlink

FOLDERS = ["", "a.0/", "a.1/", "a.0/b/", "a.1/b/", "a.1/b/c/", "b/", "a.0/c/"]
GLOBS = ["*", "a.*", "a.0", "*b", "*c"]
ARITIES = {"Sin": 1, "Identity": 1, "Sub": 2, "Max": 2, "Constant": 0}


def outlined(model, globs):
    """None if a glob finds nothing to outline."""
    try:
        return onnxlink.outline(model, scopes=globs)
    except onnxlink.LinkError as error:
        if not any(words in str(error) for words in ("No scope", "no scopes", "nothing but")):
            raise
        return None


@st.composite
def twin_layers(draw):
    """Copies of one block that are wired at random, with some nodes moved to other scopes."""
    block = draw(st.lists(st.sampled_from(sorted(ARITIES)), min_size=1, max_size=5))
    model = parse("g (float[3] x) => () <float k = {2}, float l = {-1}> {}")
    model.graph.initializer.append(numpy_helper.from_array(X / 7, "w"))
    values = ["k", "l", "w", "x"]
    backs = [
        draw(st.lists(st.integers(1, 4), min_size=ARITIES[n], max_size=ARITIES[n])) for n in block
    ]
    for layer in range(draw(st.integers(2, 4))):
        for op_type, back in zip(block, backs, strict=True):
            is_odd = draw(st.integers(0, 5)) == 5
            inputs = [draw(st.sampled_from(values)) if is_odd else values[-n] for n in back]
            folder = (
                draw(st.sampled_from(FOLDERS)) if draw(st.integers(0, 3)) == 3 else f"a.{layer}/"
            )
            value = {"value_float": 3.0 + is_odd} if op_type == "Constant" else {}
            values.append(name := f"{folder}v{len(values)}")
            model.graph.node.append(helper.make_node(op_type, inputs, [name], name, **value))
    shown = sorted({values[-1], *draw(st.lists(st.sampled_from(values[4:]), max_size=3))})
    for number, name in enumerate(shown):
        model.graph.node.add(op_type="Mul", input=[name, "x"], output=[f"y{number}"])
        model.graph.output.append(helper.make_tensor_value_info(f"y{number}", 1, [3]))
    return model


@examples
@given(twin_layers(), st.lists(st.sampled_from(GLOBS), max_size=2))
def test_layers_that_are_nearly_equal(model, globs):
    if (result := outlined(model, globs)) is not None:
        flat, wanted = checked(onnxlink.inline(result)), run(model, x=X, optimize=False)
        assert_close(run(checked(result), x=X, optimize=False), wanted)
        assert_close(run(flat, x=X), wanted)
        before, after = (Counter(operators(each)) for each in (model, flat))
        del before["Constant"], after["Constant"]
        assert after == before


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
@examples
@given(models(), st.data())
def test_graphs_with_subgraphs_and_functions(model, data):
    nodes = [node for owner in (model.graph, *model.functions) for node in nodes_of(owner)]
    for number, node in enumerate(nodes):
        node.name = f"{data.draw(st.sampled_from(FOLDERS))}n{number}"
    globs = data.draw(st.lists(st.sampled_from(GLOBS), min_size=1, max_size=2))
    if (result := outlined(model, globs)) is not None:
        assert_computes(result, like(model))


EQUIVALENTS = {
    "Neg": onnxlink.parse("(x) => (y) <float[2] k = {-1, -1}> { y = Div(x, k) }"),
    "Add": onnxlink.parse("(a, b) => (c) <float k = {-1}> { n = Div(b, k)  c = Sub(a, n) }"),
    "LeakyRelu": onnx.parser.parse_function(
        '<domain: "local", opset_import: ["": 16]> F0 <alpha> (x) => (y) { n = Neg(x)  m = Neg(n)  y = LeakyRelu<alpha: float = @alpha>(m) }'
    ),
}


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
@examples
@given(models())
def test_replacing_operators_by_their_equivalents(model):
    used = set(operators(onnxlink.inline(model).to_proto()))
    if parts := {name: part for name, part in EQUIVALENTS.items() if name in used}:
        assert_computes(onnxlink.replace(model, parts), like(model))
