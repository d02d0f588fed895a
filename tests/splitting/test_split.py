from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import onnx
import pytest
from onnx import helper
from support import MODELS, X, dims, function, names, operators, parse, refused, weights

from onnxlink import split
from splitting.helpers import (
    BRANCHING,
    HIDDEN,
    LLAMA,
    VIT,
    assert_stages_match,
    feeds_for,
    made,
    stack,
    with_weights,
)


def weight_bytes(stage):
    return sum(len(tensor.raw_data) for tensor in stage.to_proto().graph.initializer)


def inputs(stage):
    return names(stage.to_proto().graph.input)


@pytest.mark.parametrize(
    ("path", "options", "count"),
    [
        (LLAMA, {"stages": 3}, 3),
        (LLAMA, {"after": ["*layers.0", "*layers.2"]}, 3),
        (LLAMA, {"after": HIDDEN}, 2),
        (LLAMA, {"max_bytes": 100_000}, 3),
        (VIT, {"stages": 3}, 3),
        (VIT, {"after": "ViTLayer"}, 5),
        (MODELS / "t5_decoder.onnx", {"after": "*block.0"}, 2),
        (MODELS / "bert_topic.onnx", {"stages": 4}, 4),
    ],
)
def test_real_models(path, options, count):
    stages = split(path, **options, verify=True)
    assert len(stages) == count
    for batch in (1, 2):
        assert_stages_match(stages, path, feeds_for(path, batch))
    before = Counter(operators(onnx.load(path)))
    after = Counter(op for stage in stages for op in operators(stage.to_proto()))
    assert set(after - before) <= {"Constant", "Identity"}


def test_a_cut_by_weight_falls_between_blocks():
    for stage in split(VIT, stages=3)[1:]:
        assert sorted(map(dims, stage.to_proto().graph.input), key=len) == [
            ["batch", 17, 32],
            ["batch", 1, 17, 17],
        ]


def test_a_narrow_place_near_the_middle_wins_and_a_far_one_does_not():
    near = stack(64, 64, 64, 64, 64, 64, 60, 64, 64, 64, 64, 64)
    assert inputs(split(near, stages=2)[1]) in (["m6"], ["h6"])
    far = stack(64, 60, 64, 64, 64, 64, 64, 64, 64)
    assert inputs(split(far, stages=2)[1]) in (["m4"], ["h4"])


def test_one_huge_weight_leaves_the_other_stages_even():
    sizes = list(map(weight_bytes, split(stack(*[32] * 7, 1024), stages=4)))
    assert sizes == [2 * 4096, 2 * 4096, 2 * 4096, 32 * 4096]


@pytest.mark.parametrize("limit", [8192, 9000, 12_288, 20_000, 10**6])
def test_a_size_limit_takes_as_few_stages_as_can_be(limit):
    widths = [32, 32, 64, 16, 16, 64, 32, 32]
    sizes = [4 * a * b for a, b in pairwise(widths)]
    fewest = next(
        count + 1
        for count in range(len(sizes))
        for cuts in combinations(range(1, len(sizes)), count)
        if all(sum(sizes[a:b]) <= limit for a, b in pairwise([0, *cuts, len(sizes)]))
    )
    stages = split(stack(*widths), max_bytes=limit)
    assert len(stages) == fewest
    assert max(map(weight_bytes, stages)) <= limit


def test_a_weight_goes_to_each_stage_that_reads_it_and_counts_there():
    model = parse(
        """g (float[N, 32] x) => (float[N, 32] y) {
            turned = Transpose(tied)
            a = MatMul(x, tied)  b = MatMul(a, w)  y = MatMul(b, turned)
        }"""
    )
    stages = split(with_weights(model, tied=[32, 32], w=[32, 32]), max_bytes=4096)
    assert [names(s.to_proto().graph.initializer) for s in stages] == [["tied"], ["w"], ["tied"]]
    assert list(map(inputs, stages)) == [["x"], ["a"], ["b"]]
    assert_stages_match(stages, model, {"x": weights(0, 2, 32)})
    assert len(split(model, max_bytes=8192)) == 1


def test_weights_in_functions_and_branches_count():
    model = parse(
        "g (float[300] x) => (float[300] y) { a = local.F(x)  y = local.G(a) }"
        + "".join(function(f"{name} (p) => (q) {{ q = Add(p, w) }}") for name in "FG")
    )
    for seed, body in enumerate(model.functions):
        value = onnx.numpy_helper.from_array(weights(seed, 300))
        body.node.insert(0, helper.make_node("Constant", [], ["w"], value=value))
    stages = split(model, max_bytes=2000)
    assert [names(stage.to_proto().functions) for stage in stages] == [["F"], ["G"]]
    with refused("F node", "1.2 kB", "--max-size 1200", "onnxlink inline"):
        split(model, max_bytes=1000)


def test_what_a_branch_reads_crosses():
    stages = split(parse(BRANCHING), after=["a", "b"], verify=True)
    assert [sorted(inputs(stage)) for stage in stages] == [["x"], ["a"], ["a", "b", "flag", "x"]]
    for flag in (True, False):
        assert_stages_match(stages, parse(BRANCHING), {"x": X, "flag": np.array(flag)})


@pytest.mark.parametrize("options", [{"after": "h1"}, {"stages": 2}])
def test_light_nodes_stay_with_the_layer_that_they_serve(options):
    model = parse(
        """g (float[N, 32] x, float[N, 32] extra) => (float[N, 32] y, double[N, 32] side) {
            prepared = Neg(extra)
            m1 = MatMul(x, w1)  h1 = Relu(m1)
            m2 = MatMul(h1, w2)  y = Add(m2, prepared)
            side = Cast<to = 11>(m1)
        }"""
    )
    _, second = split(with_weights(model, w1=[32, 32], w2=[32, 32]), **options)
    assert "prepared" in made(second)
    assert len(inputs(second)) == 2


def test_a_second_head_comes_after_the_first():
    model = parse("g (float[N] x) => (float[N] p, float[N] q) { a = Neg(x) q = Exp(a) p = Abs(a) }")
    assert list(map(made, split(model, after="p"))) == [["a", "p"], ["q"]]


def test_no_cut_is_made_where_a_type_is_missing():
    text = (
        "g (float[N] x) => (int64[1] y) { a = Neg(x) b = acme.Op(a) c = acme.Op(b) y = Shape(c) }"
    )
    model = parse(text, acme=1)
    assert list(map(made, split(model, stages=2))) == [["a"], ["b", "c", "y"]]
    with refused("Cannot make 3 stages", "1 place"):
        split(model, stages=3)
    with refused("The type of 'b'", "value_info"):
        split(model, after="b")


def test_dead_nodes_go_and_nodes_without_outputs_stay():
    text = "g (float[N] x) => (float[N] y) { a = Neg(x)  dead = Exp(a)  y = Abs(a) }"
    model = parse(text, acme=1)
    model.graph.node.append(helper.make_node("Log", ["y"], [], domain="acme"))
    stages = split(model, stages=2)
    assert [operators(stage.to_proto()) for stage in stages] == [["Neg"], ["Abs", "Log"]]
    assert "1 node and 0 weights that no output needs" in str(stages[0].report)
    with refused("Cannot cut after 'dead'", "no output depends"):
        split(model, after="dead")


def test_a_glob_may_match_the_very_end():
    assert list(map(made, split(stack(8, 8, 8), after="h*"))) == [["m1", "h1"], ["m2", "h2"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, ["exactly one of"]),
        ({"after": "m.vit", "stages": 2}, ["exactly one of"]),
        ({"stages": 0}, ["1 or more"]),
        ({"stages": 1000}, ["Cannot make 1,000 stages"]),
        ({"after": ["*layers.2", "*layers.0"]}, ["out of order", "'m.vit.layers.0' first"]),
        ({"after": ["*layers.1", "m.vit.layers.1"]}, ["given twice"]),
        ({"after": "layers.1"}, ["No scope or value", "'m.vit.layers.1'", "--scopes", "--values"]),
        ({"after": "logits"}, ["Nothing is computed after 'logits'"]),
        ({"after": "pixel_values"}, ["it is an input"]),
        ({"max_bytes": 5000}, ["projection.weight' takes 24.6 kB", "5.0 kB", "--max-size 24704"]),
    ],
)
def test_bad_requests(options, words):
    with refused(*words):
        split(VIT, **options)


def test_the_size_that_an_error_offers_works():
    assert max(map(weight_bytes, split(VIT, max_bytes=24704))) <= 24704


def test_wrong_types_and_a_value_in_a_branch():
    for options in ({"stages": 2.0}, {"max_bytes": "1MB"}, {"stages": True}, {"after": [1]}):
        with pytest.raises(TypeError):
            split(VIT, **options)
    with refused("inside a subgraph", "--bind flag"):
        split(parse(BRANCHING), after="inner")


def test_a_stale_claim_is_not_written_into_the_boundary():
    """The batch was freed by hand, and the exporter's sizes stayed."""
    model = parse(
        "g (float[N] x) => (float[1] a, float[N] y) <float[1] b> { a = Neg(x) b = Exp(a) y = Abs(b) }"
    )
    stages = split(model, after=["a", "b"])
    assert [dims(stage.to_proto().graph.input[0]) for stage in stages] == [["N"]] * 3
    assert_stages_match(stages, model, {"x": X})


def test_ranks_are_found_past_a_computed_reshape_in_an_old_opset():
    model = parse(
        """g (float[N, 6] x) => (float[N, 2, 3] y) <int64[1] first = {0}, int64[2] rest = {0, -1}> {
            shape = Shape(x)  rows = Gather(shape, first)  wanted = Concat<axis = 0>(rows, rest)
            a = Reshape(x, wanted)  b = Neg(a)  y = Reshape(b, final)
        }""",
        opset=11,
    )
    model.graph.initializer.append(helper.make_tensor("final", 7, [3], [-1, 2, 3]))
    stages = split(model, after="b")
    assert len(dims(stages[1].to_proto().graph.input[0])) == 3
    assert_stages_match(stages, model, {"x": weights(0, 4, 6)})
