"""Work that is reused from node to node must not hide a difference between them."""

import numpy as np
from support import assert_close, checked, names, parse, refused, run, weights

import onnxlink
from onnxlink.opsets.node_converter import Converter


def test_a_type_is_refused_after_another_has_passed():
    ports = "(float[2] x, int8[2] i) => (float[2] y, int8[2] j)"
    with refused("'j'", "int8"):
        onnxlink.convert(parse(f"g {ports} {{ y = Add(x, x) j = Add(i, i) }}", 14), 13)


def test_types_that_become_tied_are_refused_after_equal_ones_have_passed():
    ports = "(float[2] x, double[2] d) => (float[2] y, float[2] z)"
    with refused("'z'", "cannot mix"):
        onnxlink.convert(parse(f"g {ports} {{ y = Pow(x, x) z = Pow(x, d) }}", 12), 11)


def test_a_replacement_is_checked_again_for_another_type():
    ports = "(float[2,3] x, bfloat16[2,3] b) => (float[2,3] y, bfloat16[2,3] z)"
    nodes = "y = Softmax <axis = 0> (x) z = Softmax <axis = 0> (b)"
    with refused("'z'", "bfloat16"):
        onnxlink.convert(parse(f"g {ports} {{ {nodes} }}", 13), 12)


def test_a_body_is_written_again_for_another_rank():
    ports = "(float[2,3] a, float[2,4,3] b, float[3] s) => (float[2,3] y, float[2,4,3] z)"
    nodes = "y = LayerNormalization <axis = 1> (a, s) z = LayerNormalization <axis = 1> (b, s)"
    model = parse(f"g {ports} {{ {nodes} }}")
    feeds = {"a": weights(0, 2, 3), "b": weights(1, 2, 4, 3), "s": np.ones(3, "f")}
    assert_close(run(checked(onnxlink.convert(model, 13)), feeds), run(model, feeds))


def test_a_constant_goes_only_when_its_last_reader_does():
    ports = "(float[1,1] x) => (float[1] y, float[1] z, int64[1] c)"
    constants = "int64[1] a = {0}, int64[1] b = {1}, int64[1] c = {0}"
    nodes = "u = Squeeze(x, a) y = Add(u, u) v = Squeeze(x, b) w = Squeeze(x, c) z = Reshape(v, b)"
    result = checked(onnxlink.convert(parse(f"g {ports} <{constants}> {{ {nodes} }}", 13), 11))
    assert names(result.graph.initializer) == ["b", "c"]


def test_a_refusal_converts_the_model_again_only_where_the_refused_nodes_can_go(monkeypatch):
    targets, run_once = [], Converter.run

    def counted(converter):
        targets.append(converter.targets[""])
        run_once(converter)

    monkeypatch.setattr(Converter, "run", counted)
    ports = "(float[2] x, string[2] t) => (float[2] y, bool[2] z)"
    nodes = 'y = Round(x) z = RegexFullMatch <pattern = "a"> (t)'
    with refused("Round", "nearest that works is opset 20"):
        onnxlink.convert(parse(f"g {ports} {{ {nodes} }}", 21), 7)
    assert targets == [7, 11, 20]
