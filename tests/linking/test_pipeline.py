import numpy as np
import onnx
import pytest
from support import (
    X,
    assert_close,
    checked,
    dense,
    dims,
    function,
    names,
    operators,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink import Pipeline, chain

ADD = parse("add (float[N] a, float[N] b) => (float[N] sum) { sum = Add(a, b) }")
GAIN = parse("gain (float[N] x, float[N] gain) => (float[N] y) { y = Mul(x, gain) }")


def test_three_models_on_one_input_averaged_by_a_fourth():
    rows = "float[N, 32]"
    mean = parse(f"mean ({rows} a, {rows} b, {rows} c) => ({rows} y) {{ y = Mean(a, b, c) }}", 13)
    p = Pipeline()
    votes = {
        name: p.add(name, dense(seed), {"x": p.input("features")})["y"]
        for seed, name in enumerate("abc")
    }
    p.add("mean", mean, votes)
    x = weights(9, 2, 32)
    wanted = np.mean([run(dense(seed), x=x)["y"] for seed in range(3)], axis=0)
    assert_close(run(checked(p.build(verify=True)), features=x), {"y": wanted})


def test_inner_names_say_which_part_they_came_from():
    first = parse(
        "g (float[N] x) => (float[N] y) <float k = {2}> { [scale] t = Mul(x, k) y = Neg(t) }"
    )
    graph = chain(first, unary("Abs", "y", "z")).to_proto().graph
    assert names(graph.node) == ["g/scale", "g/Neg", "abs/Abs"]
    assert [node.output[0] for node in graph.node] == ["g/t", "g/y", "z"]
    assert names(graph.initializer) == ["g/k"]


def test_cutting_before_the_head_drops_its_nodes_weights_and_inputs():
    model = dense(0)
    model.graph.node.insert(0, onnx.helper.make_node("Relu", ["image"], ["features"]))
    model.graph.node.insert(1, onnx.helper.make_node("Add", ["features", "bias"], ["x"]))
    model.graph.input[0].name = "image"
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [32]))
    p = Pipeline()
    backbone = p.add("net", model)
    p.add("neg", unary("Neg", type_="float[B, 32]"), {"x": backbone["features"]})
    result = p.build(outputs=["neg.y"], verify=True)
    graph = checked(result).graph
    assert (names(graph.input), names(graph.initializer), dims(graph.output[0])) == (
        ["image"],
        [],
        ["N", 32],
    )
    assert "2 nodes and 1 weight of net" in str(result.report)
    assert_close(run(result, image=weights(1, 2, 32))["y"], -np.maximum(weights(1, 2, 32), 0))


def test_a_part_that_no_output_needs_is_dropped_whole_even_if_it_could_not_be_converted():
    p = Pipeline()
    first = p.add("neg", unary("Neg"))
    p.add("round", unary("Round"), {"x": first["y"]})
    assert operators(checked(p.build(outputs=first["y"], opset=9))) == ["Neg"]


def test_outputs_may_be_inputs_repeats_or_casts():
    p = Pipeline()
    y = p.add("neg", unary("Neg"))["y"]
    result = checked(
        p.build(
            outputs={"a": y, "b": y, "echo": p.input("x"), "whole": y.cast(np.int64)}, verify=True
        )
    )
    assert_close(run(result, x=X), {"a": -X, "b": -X, "echo": X, "whole": -X.astype(np.int64)})


def test_clashing_output_names_get_their_parts_name():
    p = Pipeline()
    p.add("neg", unary("Neg"))
    p.add("abs", unary("Abs"), {"x": p.input("x")})
    p.add("relu", unary("Relu", "u", "x"), {"u": p.input("x")})
    result = p.build()
    assert names(checked(result).graph.output) == ["neg.y", "abs.y", "relu.x"]
    assert "output y of neg to neg.y" in str(result.report)
    with refused("'x'", "taken by an input"):
        p.build(outputs={"x": "neg.y"})


def test_stars_pair_outputs_with_inputs():
    ends = lambda stem: ", ".join(f'float[N] "{stem}.{key}"' for key in "kv")  # noqa: E731
    first = parse(
        f'a (float[N] x) => ({ends("present")}) {{ "present.k" = Neg(x) "present.v" = Abs(x) }}'
    )
    second = parse(f'b ({ends("past")}) => (float[N] y) {{ y = Sub("past.k", "past.v") }}')
    p = Pipeline()
    cache = p.add("a", first)["present.*"]
    with refused("pairs nothing", "a.present.k"):
        p.add("b", second, {"pas*": cache})
    with refused("same number of *"):
        p.add("b", second, {"past.k": cache})
    p.add("b", second, {"past.*": cache})
    got = run(p.build(outputs=["b.y", "cache_*=a.present.*"]), x=X)
    assert_close(got, {"y": -X - abs(X), "cache_k": -X, "cache_v": abs(X)})


@pytest.mark.parametrize(
    ("type_", "words"),
    [
        (
            "int64[N]",
            ["'neg.y' (float[3])", "'next.x' (int64[N])", "value.cast('int64')", "--cast next.x"],
        ),
        ("float[4]", ["float[3]", "float[4]", "axis 0"]),
        ("float[N, 3]", ["ranks differ"]),
        ("seq(float[3])", ["seq(float[3])", "kinds"]),
    ],
)
def test_a_bad_wire_fails_on_its_line_and_leaves_the_pipeline_as_it_was(type_, words):
    p = Pipeline()
    y = p.add("neg", unary("Neg", type_="float[3]"))["y"]
    with refused(*words):
        p.add("next", unary("Identity", type_=type_), {"x": y})
    assert operators(p.build().to_proto()) == ["Neg"]


@pytest.mark.parametrize("dtype", ["int64", np.int64, np.dtype("int64"), onnx.TensorProto.INT64])
def test_an_explicit_cast(dtype):
    p = Pipeline()
    y = p.add("neg", unary("Neg"))["y"]
    p.add("abs", unary("Abs", type_="int64[M]"), {"x": y.cast(dtype)})
    result = checked(p.build(verify=True))
    assert (operators(result), dims(result.graph.output[0])) == (["Neg", "Cast", "Abs"], ["N"])


def test_mistakes_get_clear_errors():
    p, other = Pipeline(), Pipeline()
    part = p.add("gain", GAIN)
    for mistake, words in [
        (lambda: part["yy"], ["no value 'yy'", "Did you mean 'y'"]),
        (lambda: part.inputs["gian"], ["Did you mean 'gain'"]),
        (lambda: p.add("add", ADD, {"aa": part["y"]}), ["No input of add", "'a'"]),
        (lambda: p.add("add", ADD, {"a": part["y"], "*": p.input("z")}), ["fed twice"]),
        (lambda: p.add("gain", ADD), ["already a part"]),
        (lambda: p.add("a.b", ADD), ["identifier"]),
        (
            lambda: p.add("again", GAIN, {"x": part["y"]}),
            ["unbound input 'gain'", "--share gain", "p.input("],
        ),
        (
            lambda: p.add("int", unary("Neg", type_="int64[N]"), {"x": p.input("x")}),
            ["'gain.x'", "'int.x'"],
        ),
        (lambda: other.add("add", ADD, {"a": part["y"]}), ["another pipeline"]),
        (lambda: part["y"].cast("flaot"), ["Did you mean 'float'"]),
        (lambda: p.build(outputs={"y": p.input("nowhere")}), ["feeds no part"]),
        (lambda: p.build(outputs=[]), ["empty"]),
        (other.build, ["no parts"]),
    ]:
        with refused(*words):
            mistake()
    with pytest.raises(TypeError, match="needs a Value"):
        p.add("add", ADD, {"a": "gain.y"})


def test_joined_dimensions_take_the_earlier_name_and_others_stay_apart():
    first = parse("first (float[B, seq] x) => (float[B, seq] y) { y = Neg(x) }")
    second = parse(
        "second (float[N, enc] y, float[N, seq] ids) => (float[N, seq] z) { z = Neg(ids) }"
    )
    graph = chain(first, second).to_proto().graph
    assert [dims(v) for v in (*graph.input, *graph.output)] == [
        ["B", "seq"],
        *[["B", "second_seq"]] * 2,
    ]


def test_a_fixed_size_further_on_fixes_the_input_so_that_the_runtime_still_refuses_others():
    result = chain(unary("Neg"), unary("Abs", "y", "z", "float[3]"))
    assert dims(result.to_proto().graph.input[0]) == [3]


def test_one_symbol_cannot_be_two_sizes():
    first = parse(
        "first (float[3] x, float[4] u) => (float[3] a, float[4] b) { a = Neg(x) b = Neg(u) }"
    )
    with refused("'N'", "both 3 and 4"):
        chain(first, ADD)


@pytest.mark.parametrize(("second", "kept"), [("{2, 2, 2}", True), ("{3, 3, 3}", False)])
def test_a_shared_input_keeps_a_default_only_if_all_agree(second, kept):
    def scale(default):
        return parse(f"s (float[3] x, float[3] k = {default}) => (float[3] y) {{ y = Mul(x, k) }}")

    result = checked(chain(scale("{2, 2, 2}"), scale(second), share="k"))
    assert names(result.graph.initializer) == ["k"] * kept
    assert_close(run(result, x=X, k=X)["y"], X**3)


def test_weights_that_are_listed_as_inputs_do_not_clash():
    for ir_version, inputs in [(3, ["x"]), (4, ["x", "w", "s_2.w"])]:
        scale = parse(
            "s (float[3] x, float[3] w = {2, 2, 2}) => (float[3] y) { y = Mul(x, w) }",
            8,
            ir=ir_version,
        )
        result = checked(chain(scale, scale, verify=True))
        assert names(result.graph.input) == inputs


def test_chain_pairs_by_name_then_by_the_one_type_that_fits():
    two = parse("two (float[N] x) => (float[N] y, int64[1] size) { y = Neg(x) size = Shape(x) }")
    assert names(chain(two, unary("Abs", "u", "z")).to_proto().graph.output) == ["size", "z"]
    assert_close(run(chain(GAIN, GAIN, share="gain"), x=X, gain=X)["y"], X**3)
    with refused("2 pairings fit", "--wire two.y=add.a", "--wire two.y=add.b", "onnxlink link"):
        chain(two, ADD)
    with refused("no pairing", "--wire neg.y=abs.u", "--cast abs.u"):
        chain(unary("Neg"), unary("Abs", "u", "z", "int64[N]"))
    with refused("'gian'", "Did you mean 'gain'"):
        chain(GAIN, GAIN, share="gian")


def test_parts_are_named_after_their_files(tmp_path):
    paths = [save(unary("Neg"), tmp_path / folder / "2nd-model.v1.onnx") for folder in "ab"]
    result = chain(*paths, outputs=["first=_2nd_model_v1.y", "_2nd_model_v1_2.y"])
    assert_close(run(result, x=X), {"first": -X, "y": X})


def test_equal_functions_are_kept_once_and_unequal_ones_renamed():
    def part(op_type):
        text = "g (float[N] x) => (float[N] y) { y = local.F(x) }"
        return parse(text + function(f"F (p) => (q) {{ q = {op_type}(p, p) }}"))

    result = checked(chain(part("Add"), part("Mul"), part("Add"), part("Mul")))
    assert names(result.functions) == ["F", "g_2_F"]
    assert_close(run(result, x=X)["y"], (2 * (2 * X) ** 2) ** 2)


def test_a_result_is_a_source_and_sources_never_change():
    first = dense(0)
    before = first.SerializeToString()
    inner = chain(first, dense(1))
    snapshot = inner.to_proto()
    assert operators(chain(inner, inner, verify=True).to_proto()) == ["MatMul"] * 4
    assert (inner.to_proto(), first.SerializeToString()) == (snapshot, before)
    assert repr(inner) == "<onnxlink.Model ('x') -> ('y'), 2 nodes, 8.2 kB>"
    with pytest.raises(TypeError, match="A source is"):
        onnxlink.chain(first.graph)


def test_descriptions_of_all_parts_survive():
    parts = unary("Neg"), unary("Abs", "y", "z")
    for part in parts:
        name = part.graph.name
        part.doc_string, part.graph.doc_string = f"model {name}", f"graph {name}"
        part.metadata_props.add(key="stage", value=name)
    result = chain(*parts).to_proto()
    assert {entry.key: entry.value for entry in result.metadata_props} == {
        "stage": "neg",
        "abs.stage": "abs",
    }
    assert all(
        f"{level} {name}" in str(result) for level in ("model", "graph") for name in ("neg", "abs")
    )
