"""Weights, names, functions, guards and odd nodes on their way through `simplify`."""

import json
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import (
    MODELS,
    X,
    assert_close,
    assert_refuses,
    checked,
    cli,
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


def with_weights(text, **arrays):
    model = parse(text)
    model.graph.initializer.extend(from_array(array, name) for name, array in arrays.items())
    return model


def simple(source):
    result = checked(onnxlink.simplify(source))
    assert onnxlink.simplify(result).to_proto() == result
    return result


def test_folded_weights_are_computed_one_at_a_time_as_they_are_written(here):
    layers = "  ".join(f"t{k} = Transpose(w{k})  h{k + 1} = MatMul(h{k}, t{k})" for k in range(40))
    arrays = {f"w{k}": weights(k, 512, 512) / 23 for k in range(40)}  # 1 MiB each
    path = save(
        with_weights(f"g (float[N,1,512] h0) => (float[N,1,512] h40) {{ {layers} }}", **arrays),
        here / "m.onnx",
    )
    onnxlink.simplify(unary("Neg"))  # so that imports are not counted
    tracemalloc.start()
    pickle.loads(pickle.dumps(onnxlink.simplify(path))).save("out.onnx", external_data=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * 2**20
    assert set(operators(onnx.load("out.onnx"))) == {"MatMul"}
    assert_close(
        run("out.onnx", h0=weights(0, 2, 1, 512)), run(path, h0=weights(0, 2, 1, 512)), 1e-3
    )


@pytest.mark.parametrize(("rows", "last"), [("B,S", "Transpose"), ("S", "Gemm")])
def test_a_weight_that_is_the_transpose_of_another_is_stored_once(rows, last):
    table, ids = weights(0, 300, 16), np.array([[1, 299]] if "B" in rows else [1, 299])
    text = f"g (int64[{rows}] ids) => (float[{rows},300] y) {{ h = Gather(table, ids)  y = MatMul(h, head) }}"
    source = with_weights(text, table=table, head=table.T.copy())
    result = simple(source)
    assert (names(result.graph.initializer), last in operators(result)) == (["table"], True)
    assert_close(run(result, ids=ids), run(source, ids=ids))
    with refused("stored once"):
        onnxlink.edit(result, bind={"table": 0})
    table[150, 8] += 1
    assert (
        len(
            simple(
                with_weights(text, table=table, head=weights(0, 300, 16).T.copy())
            ).graph.initializer
        )
        == 2
    )


def test_small_constants_that_would_swell_the_file_together_stay():
    sums = "  ".join(
        f"c{k} = ConstantOfShape<value=float[1] {{{k + 2}}}>(size)  h{k + 1} = Pow(h{k}, c{k})"
        for k in range(9)
    )
    source = parse(
        f"g (float[64,64] h0) => (float[64,64] h9) <int64[2] size = {{64, 64}}> {{ {sums} }}"
    )
    assert simple(source).ByteSize() <= 1.1 * source.ByteSize()


def test_a_large_constant_is_folded_where_it_ends_small():
    text = """g (float[2] x) => (float[2] y) <int64[2] size = {512, 512}> {
        c = ConstantOfShape<value=float[1] {2}>(size)  s = ReduceSum<keepdims=0>(c)  y = Mul(x, s) }"""
    result = simple(parse(text))
    assert operators(result) == ["Mul"]
    assert run(result, x=X[:2])["y"].tolist() == [-(2**20), 2**19]


@pytest.mark.parametrize("failing", ["Div(one, zero)", "Mod(one, zero)", "Gather(one, far)"])
def test_a_constant_expression_that_would_fail_stays(failing):
    source = parse(f"""g (bool c) => (int64[1] y) <int64[1] one = {{1}}, int64[1] zero = {{0}}, int64[1] far = {{5}}> {{
        y = If(c) <then_branch = t () => (int64[1] a) {{ a = {failing} }},
                   else_branch = e () => (int64[1] b) {{ b = Neg(one) }}> }}""")
    result = simple(source)
    assert operators(result) == ["If", failing.partition("(")[0], "Constant"]


def test_custom_operators_and_their_graphs_pass_through():
    source = parse(
        """g (float[3] x) => (float[3] y) <float[3] a, float[3] b> {
        i = Identity(x)  a = acme.Twice(i)  b = acme.Twice(i)
        y = acme.Run<body = r () => (float[3] o) <float[1] p = {1}, float[1] q = {1}> { n = Identity(i)  m = Mul(n, p)  o = Mul(m, q) }>(a, b) }""",
        acme=1,
    )
    assert simple(source).graph.node == source.graph.node


def test_functions_are_simplified_for_all_their_calls():
    body = function(
        "F (a) => (b) { i = Identity(a)  s = Size(i)  n = Cast<to=1>(s)  b = Div(i, n) }"
    )
    text = (
        "g (float[2] x, float[3] z) => (float[2] y, float[3] w) { y = local.F(x)  w = local.F(z) }"
    )
    source, feeds = parse(text + body), {"x": X[:2], "z": X}
    result = simple(source)
    assert operators(result) == ["F", "F", "Size", "Cast", "Div"]
    assert_close(run(result, feeds), run(source, feeds))


def test_a_guard_stays_even_if_only_its_size_was_read():
    twice = parse("a (float[N] x) => (float[M] s) { s = Concat<axis=0>(x, x) }")
    size = parse("b (float[4] s) => (int64[1] n) { n = Shape(s) }")
    result = simple(onnxlink.chain(twice, size))
    assert run(result, x=X[:2])["n"].tolist() == [4]
    assert_refuses(result, {"x": X}, "size 4")


def test_names_survive_where_their_values_do():
    source = onnx.load(MODELS / "detector_static.onnx")
    result = simple(source)
    made = [{name for node in each.graph.node for name in node.output} for each in (result, source)]
    assert made[0] <= made[1]
    assert set(names(result.graph.node)) <= set(names(source.graph.node))


def test_an_old_model_and_an_annotated_value():
    source = parse(
        "g (float[3] x, float[1] w = {2}) => (float[3] y) { k = Neg(w)  i = Identity(x)  y = Mul(i, k) }",
        8,
        3,
    )
    assert operators(simple(source)) == ["Mul"]
    source.ir_version = 8  # `w` is now an input with a default
    source.graph.quantization_annotation.add(tensor_name="i")
    assert operators(simple(source)) == ["Neg", "Identity", "Mul"]


def test_the_report_fits_a_screen_and_unused_imports_go(here):
    report = str(onnxlink.simplify(MODELS / "llama_cached.onnx").report)
    assert "nodes     1,019 -> " in report
    assert "Constant 350 -> 0" in report
    assert len(report.splitlines()) < 10
    source = parse(
        "g (float[3] x) => (float[3] y) { y = local.F(x) }"
        + function("F (a) => (b) { b = Neg(a) }"),
        spare=1,
    )
    assert len(onnxlink.inline(source).to_proto().opset_import) == 1
    assert [each.domain for each in simple(source).opset_import] == ["", "local"]


def test_a_recipe_and_a_split_simplify(here):
    save(
        parse(
            "g (float[3] x) => (float[3] y) { i = Identity(x)  a = Sin(i)  j = Identity(a)  y = Cos(j) }"
        ),
        here / "m.onnx",
    )
    (here / "r.toml").write_text('simplify = true\n[parts]\nm = "m.onnx"')
    assert json.loads(cli("link", "r.toml", "--dry-run", "--verify", "--json").stdout)["nodes"] == 2
    stages = json.loads(
        cli(
            "split", "m.onnx", "--after", "a", "--simplify", "--dry-run", "--verify", "--json"
        ).stdout
    )
    assert [stage["nodes"] for stage in stages["stages"]] == [1, 1]
