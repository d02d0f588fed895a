"""Each rule has a model in which it runs, and one in which it must not."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import assert_close, parse, run, weights

import onnxlink
from onnxlink.passes.simplify import table

# Every name that a case may read. Those that it does not read are left out.
INPUTS = {
    "x": "float[B,4,S]",
    "z": "float[B,4,S]",
    "fix": "float[2,1,6]",
    "rows": "float[B,4]",
    "image": "float[B,4,5,5]",
    "square": "float[4,4,4]",
    "cube": "float[2,3,4,5]",
    "ids": "int32[B]",
    "flag": "bool",
    "some": "bool[B,4,S]",
}
CONSTANTS = {
    **{name: np.float32(value) for name, value in [("zero", 0), ("one", 1), ("two", 2)]},
    **{f"at{n}": np.array([n]) for n in range(5)},
    **{f"i{n}": np.array(n) for n in range(3)},
    "rest": np.array([-1]),
    "yes": np.array(True),
    "no": np.array(False),
    "ones": np.ones((2, 1, 1, 1), np.float32),
    "to34": np.array([3, 4]),
    "to12": np.array([12]),
    "to216": np.array([2, 1, 6]),
    **{f"to{n}": np.array([*map(int, n)]) for n in ("645", "2354", "3254")},
    "to00": np.array([0, 0, -1]),
    "nopads": np.zeros(8, np.int64),
    "pads": np.array([0, 0, 1, 2, 0, 0, 1, 0]),
    "kernel": weights(1, 4, 4, 3, 3),
    "matrix": weights(2, 4, 4),
    "bias": weights(3, 4),
    "variance": abs(weights(4, 4)),
    "channels": weights(5, 4, 1, 1),
    "columns": weights(6, 3),
}
BRANCHES = "<then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }>"
NORM = "y = BatchNormalization(c, bias, bias, bias, variance)"
# By rule: the nodes in which it runs, and those in which it must not.
CASES = {
    "single_input": ("a = Sum(x)  y = Sin(a)", "a = Sum(x, z)  y = Sin(a)"),
    "same_shape": ("a = Reshape(fix, to216)  y = Sin(a)", "a = Reshape(fix, to34)  y = Sin(a)"),
    "whole_slice": (
        "a = Slice(x, at0, at4, at1)  y = Sin(a)",
        "e = Neg(to12)  a = Slice(x, at3, e, at1, rest)  y = Sin(a)",
    ),
    "scale_into_product": (
        "t = Transpose<perm=[0,2,1]>(x)  p = MatMul(t, matrix)  a = Add(bias, p)  y = Div(a, bias)",
        "p = MatMul(square, matrix)  a = Add(bias, p)  y = Mul(a, channels)",
    ),
    "transpose_between_reshapes": (
        "a = Reshape(cube, to645)  t = Transpose<perm=[0,2,1]>(a)  y = Reshape(t, to2354)",
        "a = Reshape(cube, to645)  t = Transpose<perm=[0,2,1]>(a)  y = Reshape(t, to3254)",
    ),
    "no_padding": ("a = Pad(image, nopads)  y = Sin(a)", "a = Pad(image, pads)  y = Sin(a)"),
    "same_order": (
        "a = Transpose<perm=[0,1,2]>(x)  y = Sin(a)",
        "a = Transpose<perm=[0,1,3,2]>(image)  y = Sin(a)",
    ),
    "inference_dropout": ("a = Dropout(x)  y = Sin(a)", "a, m = Dropout(x)  y = Where(m, a, z)"),
    "same_type": ("a = Cast<to=1>(x)  y = Sin(a)", "y = Cast<to=11>(x)"),
    "known_branch": (f"y = If(yes) {BRANCHES}", f"y = If(flag) {BRANCHES}"),
    "constant_to_initializer": (
        "k = Constant<value_float=3.0>()  y = Mul(x, k)",
        "y = Constant<value_float=3.0>()",
    ),
    "known_integers": (
        "s = Shape<start=1, end=2>(x)  y = Expand(two, s)",
        "s = Shape<start=2>(x)  y = Expand(two, s)",
    ),
    "constant_expression": (
        "w = Exp(matrix)  y = MatMul(rows, w)",
        "w = RandomUniformLike<seed=1.0>(matrix)  y = MatMul(rows, w)",
    ),
    "equal_sizes": (
        "n = Neg(x)  a = Shape(x)  b = Shape(n)  y = Add(a, b)",
        "a = Shape(x)  b = Shape(z)  y = Add(a, b)",
    ),
    "cast_like_a_known_type": (
        "y = CastLike(ids, x)",
        "s = Cast<to=8>(flag)  y = CastLike(ids, s)",
    ),
    "cast_after_widening": (
        "a = Cast<to=7>(ids)  y = Cast<to=1>(a)",
        "a = Cast<to=10>(x)  y = Cast<to=1>(a)",
    ),
    "neutral_operand": (
        "a = Mul(one, x)  y = Sin(a)",
        "a = Mul(x, ones)  b = Sub(zero, a)  y = Sin(b)",
    ),
    "done_twice": ("a = Relu(x)  b = Relu(a)  y = Sin(b)", "a = Abs(x)  b = Floor(a)  y = Sin(b)"),
    "undone": ("a = Neg(x)  b = Neg(a)  y = Sin(b)", "a = Abs(x)  b = Neg(a)  y = Sin(b)"),
    "known_choice": ("a = Where(no, two, x)  y = Sin(a)", "a = Where(yes, two, x)  y = Sin(a)"),
    "negated_choice": (
        "n = Not(some)  y = Where(n, x, z)",
        "n = Not(some)  a = Where(n, x, z)  y = Where(n, z, a)",
    ),
    "needless_expansion": (
        "s = Shape(x)  m = ReduceSum(x)  e = Expand(m, s)  y = Add(x, e)",
        "s = Shape(x)  m = ReduceSum(x)  e = Expand(m, s)  y = Add(m, e)",
    ),
    "sizes_of_a_shape": (
        "s = Shape(x)  b = Gather(s, i0)  u = Unsqueeze(b, at0)  y = Concat<axis=0>(s, u, u, to34)",
        "s = Shape(x)  b = Gather(s, i0)  y = Add(b, i1)",
    ),
    "part_of_a_shape": (
        "s = Shape(x)  y = Gather(s, at2)",
        "s = Shape(x)  k = Concat<axis=0>(at2, at0)  y = Gather(s, k)",
    ),
    "constant_target": (
        "b = Shape<end=1>(x)  t = Concat<axis=0>(b, at2, at2, rest)  y = Reshape(x, t)",
        "b = Shape<end=1>(x)  s = Shape<start=2>(x)  t = Concat<axis=0>(b, s, at4)  y = Reshape<allowzero=1>(x, t)",
    ),
    "constant_expansion": (
        "u = Unsqueeze(rows, at2)  s = Shape(rows)  t = Concat<axis=0>(s, at3)  y = Expand(u, t)",
        "u = Unsqueeze(rows, at2)  t = Shape(x)  y = Expand(u, t)",
    ),
    "axis_put_back": (
        "g = Gather<axis=1>(x, i2)  y = Unsqueeze(g, at1)",
        "g = ReduceSum<keepdims=0>(x, at1)  y = Unsqueeze(g, at0)",
    ),
    "run_of_reshapes": (
        "a = Unsqueeze(x, at0)  y = Unsqueeze(a, at2)",
        "a = Transpose(fix)  y = Reshape(a, to34)",
    ),
    "reshape_of_a_reshape": (
        "a = Unsqueeze(x, at0)  t = Shape(z)  y = Reshape<allowzero=1>(a, t)",
        "a = Unsqueeze(x, at0)  y = Reshape(a, to00)",
    ),
    "run_of_transposes": (
        "a = Transpose<perm=[1,2,0]>(x)  y = Transpose(a)",
        "a = Transpose(x)  b = Sin(a)  y = Transpose(b)",
    ),
    "run_of_slices": (
        "a = Slice(x, at1, at4, at2)  y = Slice(a, at1, at2, at2)",
        "a = Slice(x, at1, at4, at2)  y = Slice(a, rest, at4, at2)",
    ),
    "run_of_concats": (
        "a = Concat<axis=1>(x, z)  y = Concat<axis=-2>(a, x)",
        "a = Concat<axis=1>(x, z)  y = Concat<axis=0>(a, a)",
    ),
    "joined_split": (
        "a, b = Split<axis=1, num_outputs=2>(x)  c = Concat<axis=1>(a, b)  y = Sin(c)",
        "a, b = Split<axis=1, num_outputs=2>(x)  c = Concat<axis=1>(b, a)  y = Sin(c)",
    ),
    "element_of_a_list": (
        "l = SequenceConstruct(x, z)  a = SequenceAt(l, i1)  y = Sin(a)",
        "l = SequenceConstruct(x, z)  k = Cast<to=7>(flag)  y = SequenceAt(l, k)",
    ),
    "normalization_into_layer": (
        f"c = ConvTranspose(image, kernel)  {NORM}",
        f"c = Conv(image, kernel)  {NORM.replace('y', 'n', 1)}  y = Add(n, c)",
    ),
    "scale_or_bias_into_layer": (
        "c = MatMul(rows, matrix)  d = Sub(c, bias)  y = Div(d, variance)",
        "c = Conv(image, kernel)  d = Mul(c, columns)  e = Conv(image, kernel, bias)  f = Sub(channels, e)  y = Add(d, f)",
    ),
    "scale_into_next_conv": (
        "m = Div(image, channels)  y = Conv<pads=[1,1,1,1]>(m, kernel)",
        "m = Div(channels, image)  y = Conv(m, kernel)",
    ),
    "padding_into_conv": (
        "p = Pad(image, pads)  y = Conv<pads=[1,0,0,1]>(p, kernel)",
        "p = Pad(image, pads, two)  y = Conv(p, kernel)",
    ),
    "transpose_into_gemm": (
        "t = Transpose(rows)  y = MatMul(t, rows)",
        "t = Transpose<perm=[0,2,1]>(x)  y = MatMul(t, z)",
    ),
    "equal_node": (
        "a = Sin(x)  b = Sin(x)  y = Mul(a, b)",
        "a = RandomNormalLike<seed=1.0>(x)  b = RandomNormalLike<seed=1.0>(x)  y = Sub(a, b)",
    ),
}


def model_of(nodes):
    model = parse(f"g () => (y) {{ {nodes} }}")
    read = {word.strip(",)") for part in nodes.split("(")[1:] for word in part.split()}
    inputs = ", ".join(f"{type_} {name}" for name, type_ in INPUTS.items() if name in read)
    model.graph.input.extend(parse(f"g ({inputs}) => () {{}}").graph.input)
    model.graph.initializer.extend(from_array(a, n) for n, a in CONSTANTS.items() if n in read)
    return model


def feeds_for(model, batch, length):
    feeds = {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        shape = [{"B": batch, "S": length}.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
        values = weights(seed, *shape) * 3
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(values > 0 if dtype.kind == "b" else values, dtype)
    return feeds


def rules_run_on(nodes, monkeypatch):
    """The result is also held to the source, on every size that this takes."""
    ran = set()

    def noted(rule):
        return lambda node: (rule(node), ran.add(rule.__name__))

    monkeypatch.setattr(table, "ALL", [(names, noted(rule)) for names, rule in table.ALL])
    source = model_of(nodes)
    result = onnxlink.simplify(source).to_proto()
    for sizes in [
        (2, 5),
        (1, 1),
        *[(0, 3), (3, 0)] * ("Reshape(" not in nodes and "Conv" not in nodes),
    ]:
        feeds = feeds_for(source, *sizes)
        assert_close(run(result, feeds, optimize=False), run(source, feeds, optimize=False), 1e-4)
    return ran


@pytest.mark.filterwarnings("ignore:.*checker rejects")  # the output declares no type
@pytest.mark.parametrize("rule", CASES)
@pytest.mark.parametrize("applies", [True, False])
def test_a_rule_runs_only_where_it_is_exact(rule, applies, monkeypatch):
    assert (rule in rules_run_on(CASES[rule][not applies], monkeypatch)) == applies


def test_every_rule_has_its_cases():
    assert {rule.__name__ for _, rule in table.ALL} == {*CASES, "note_sizes"}
