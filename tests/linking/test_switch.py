import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    cli,
    dense,
    dims,
    function,
    names,
    operators,
    opset_of,
    parse,
    refused,
    run,
    unary,
    weights,
)

import onnxlink
from onnxlink import switch

YES, NO = np.array(True), np.array(False)
EXTRA = parse(
    "extra (float[N] x, float[M, 2] past) => (float[N] y, float[M, 2] more) "
    "{ y = Abs(x) more = Neg(past) }"
)


def test_the_merged_t5_decoder(here):
    with_past, plain = MODELS / "t5_decoder_with_past.onnx", MODELS / "t5_decoder.onnx"
    cli(
        "switch",
        "use_cache",
        with_past,
        plain,
        "--optional",
        "past_key_values.*",
        "-o",
        "m.onnx",
        "--verify",
    )
    onnx.checker.check_model("m.onnx", full_check=True)
    feeds = {
        "input_ids": np.array([[0, 4], [0, 9]]),
        "encoder_hidden_states": weights(0, 2, 5, 32),
        "encoder_attention_mask": np.ones((2, 5), np.int64),
    }
    first = run("m.onnx", feeds, use_cache=NO)
    assert_close(first, run(plain, feeds))

    feeds |= {
        name.replace("present", "past_key_values"): v
        for name, v in first.items()
        if name != "logits"
    }
    feeds["input_ids"] = np.array([[7], [8]])
    second, wanted = run("m.onnx", feeds, use_cache=YES), run(with_past, feeds)
    assert_close({name: second.pop(name) for name in wanted}, wanted)
    assert [value.size for value in second.values()] == [0] * 4
    written = onnx.load("m.onnx")
    weights_ = {t.raw_data for p in (with_past, plain) for t in onnx.load(p).graph.initializer}
    graphs = [written.graph, *(attribute.g for attribute in written.graph.node[0].attribute)]
    stored = [t.raw_data for graph in graphs for t in graph.initializer if t.raw_data in weights_]
    assert sorted(stored) == sorted(weights_)


def test_weights_stay_in_their_branches_and_opsets_are_reconciled():
    constant = dense(1)
    constant.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["w"], value=constant.graph.initializer.pop())
    )
    constant.opset_import[0].version = 9
    result = checked(switch("c", then=constant, otherwise=dense(0), verify=True))
    branches = {a.name: names(a.g.initializer) for a in result.graph.node[0].attribute}
    assert branches == {"then_branch": [], "else_branch": ["otherwise/w"]}
    assert (names(result.graph.initializer), opset_of(result)) == ([], 11)
    assert sorted(operators(result)) == ["Constant", "If", "MatMul", "MatMul"]


def test_a_weight_that_both_branches_read_is_in_the_main_graph():
    result = checked(switch("c", then=dense(0), otherwise=dense(0), verify=True))
    assert len(result.graph.initializer) == 1
    assert not any(attribute.g.initializer for attribute in result.graph.node[0].attribute)


@pytest.mark.filterwarnings("ignore:The input 'x' is float.B,.,.. to suit both")
@pytest.mark.parametrize(
    ("first", "second", "inputs", "outputs"),
    [
        ("A, A, 3", "B, C, 3", ["A", "C", 3], ["A", "C", 3]),
        ("1, 2, ?", "B, 5, C", ["B", None, None], ["B", None, None]),
    ],
)
def test_the_result_declares_only_what_holds_for_both(first, second, inputs, outputs):
    branches = {
        "then": unary("Neg", type_=f"float[{first}]"),
        "otherwise": unary("Abs", type_=f"float[{second}]"),
    }
    result = checked(switch("c", **branches))
    assert (dims(result.graph.input[1]), dims(result.graph.output[0])) == (inputs, outputs)
    assert_close(run(result, c=NO, x=weights(0, 2, 5, 3))["y"], abs(weights(0, 2, 5, 3)))


def test_different_ranks_leave_the_rank_open_with_a_warning():
    total = parse("s (float[N] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }")
    with pytest.warns(onnxlink.LinkWarning, match="shape"):
        result = switch("c", then=total, otherwise=unary("Neg"))
    assert_close([run(result, c=c, x=X)["y"] for c in (YES, NO)], [np.float32(2), -X])


def test_only_optional_inputs_get_a_default():
    with pytest.raises(ValueError, match="past"):
        run(switch("c", then=EXTRA, otherwise=unary("Neg")), c=NO, x=X)
    result = checked(switch("c", then=EXTRA, otherwise=unary("Neg"), optional="pa*", verify=True))
    assert_close(run(result, c=NO, x=X), {"y": -X, "more": np.zeros((0, 2), np.float32)})


def test_sequences_fixed_shapes_and_passed_on_weights_as_outputs_of_one_branch():
    text = "g (float[N] x) => (float[N] y, seq(float[N]) s, float[2] w) <float[2] w = {1, 2}> { y = Abs(x) s = SequenceConstruct(x) }"
    result = checked(switch("c", then=parse(text), otherwise=unary("Neg"), verify=True))
    assert_close(run(result, c=NO, x=X), {"y": -X, "s": [], "w": np.zeros(0, np.float32)})
    assert_close(run(result, c=YES, x=X), run(parse(text), x=X))


def test_a_switch_inside_a_switch_with_functions_of_one_name():
    def part(op_type):
        text = "g (float[N] x) => (float[N] y) { y = local.F(x) }"
        return parse(text + function(f"F (p) => (q) {{ q = {op_type}(p) }}"))

    inner = switch("b", then=part("Neg"), otherwise=part("Abs"))
    result = checked(switch("a", then=inner, otherwise=part("Relu"), verify=True))
    got = [run(result, a=a, b=b, x=X)["y"] for a, b in [(YES, YES), (YES, NO), (NO, YES)]]
    assert_close(got, [-X, abs(X), X.clip(0)])


@pytest.mark.parametrize(
    ("condition", "otherwise", "optional", "words"),
    [
        ("x", unary("Neg"), (), ["'x'", "taken by an input of then"]),
        (
            "c",
            unary("Neg", type_="int64[N]"),
            (),
            ["'x'", "float[N] in then", "int64[N] in otherwise"],
        ),
        ("c", unary("Neg"), "x", ["'x'", "both then and otherwise read it"]),
        ("c", unary("Neg"), "pats", ["Did you mean 'past'"]),
        ("c", unary("Neg", "k", "z", "float[3]"), "k", ["'k' (float[3])", "free dimension"]),
        ("c", unary("Neg", "y", "z"), (), ["'y'", "input of otherwise", "output of then"]),
    ],
)
def test_bad_input(condition, otherwise, optional, words):
    with refused(*words):
        switch(condition, then=EXTRA, otherwise=otherwise, optional=optional)
