"""Glue on its own: what it becomes for given types, and what is refused."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import X, assert_close, checked, dims, names, operators, opset_of, refused, run, unary

import onnxlink
from onnxlink.api.model import part_of
from onnxlink.glue.fitting import fitted
from onnxlink.glue.functions import function_artifact
from onnxlink.glue.operators import spelled_operator
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import has_open_ports, is_glue

TOP = """
top (logits) => (scores, classes) <int64[1] k = {2}> {
    p = Softmax(logits)  # q = TopK(p)
    scores, classes = TopK(p, k)
}"""
ROWS = np.stack([X, -X])


def tensor(*shape, element=TensorProto.FLOAT):
    return helper.make_tensor_type_proto(element, shape)


def fit(glue, *input_types, **options):
    artifact = fitted(glue if isinstance(glue, Artifact) else part_of(glue), input_types, **options)
    assert is_glue(artifact)
    return checked(onnxlink.Model(artifact))


def test_text_takes_its_types_from_what_feeds_it():
    top = onnxlink.parse(TOP)
    assert port_names(part_of(top)) == (["logits"], ["scores", "classes"])
    model = fit(top, tensor("batch", 3))
    assert ([dims(value) for value in model.graph.output], opset_of(model)) == (
        [["batch", 2]] * 2,
        21,
    )
    assert run(model, logits=ROWS)["classes"].tolist() == [[2, 1], [0, 1]]
    doubles = fit(top, tensor(3, element=TensorProto.DOUBLE))
    assert run(doubles, logits=X.astype(np.float64))["scores"].dtype == np.float64


def test_typed_text_is_a_model(tmp_path):
    onnxlink.parse("(float[N] x) => (y) { y = LeakyRelu<alpha=2>(n)  n = Neg(x) }").save(
        tmp_path / "m.onnx"
    )
    assert_close(run(checked(onnx.load(tmp_path / "m.onnx")), x=X)["y"], np.float32([2, -2, -6]))


def test_a_header_and_declared_types_stay():
    model = fit(
        onnxlink.parse('<opset_import: ["": 11]> g (float[M] a, b) => (y) { y = Add(a, b) }'),
        tensor(3),
        tensor(1),
    )
    assert (opset_of(model), [dims(value) for value in model.graph.input]) == (11, [["M"], [1]])


def test_subgraphs_and_functions_need_no_types():
    text = """g (x, n) => (y, n) { y = Loop(n, , x) <body = b (i, c, v) => (c, w) { w = my.Twice(v) }> }
        <domain: "my"> Twice (a) => (b) { b = Add(a, a) }"""
    artifact = fitted(part_of(onnxlink.parse(text)), [tensor(3), tensor(element=TensorProto.INT64)])
    assert_close(run(onnxlink.Model(artifact), x=X, n=np.array(3))["y"], X * 8)


def test_no_size_comes_from_a_default_or_is_made_up():
    text = "g (x, int64[1] k = {2}) => (v, i, n) { v, i = TopK(x, k)  n = NonZero(x) }"
    model = fit(onnxlink.parse(text), tensor(-1))
    assert [dims(value) for value in model.graph.output] == [[None], [None], [1, None]]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Sofmax(a)", ["line 3", "y = Sofmax(a)", "Did you mean 'Softmax'"]),
        ("y = Add(a, xx)", ["line 3", "'xx' is not defined", "'x'"]),
        ("y = Relu(a", ["line 4", "does not parse"]),
        ("z = Relu(a)", ["No node makes the output 'y'"]),
        ("y = Relu(x)\n y = Relu(x)", ["line 4", "twice"]),
        ("y = Softmax<axes=1>(a)", ["line 3", "Did you mean 'axis'"]),
        ('y = Softmax<axis="1">(a)', ["line 3", "axis"]),
        ("y = ReduceSum<axes=[1]>(a)", ["line 3", "it is an input"]),
        ("y = Cast(a)", ["line 3", "needs the attribute 'to'"]),
        ("y = Add(a)", ["line 3", "(A, B)"]),
        ("y = Scaler(a)", ["'ai.onnx.ml.Scaler'"]),
        (
            "y = If(a) <then_branch = t () => (u) {\n u = Relu(q) }, else_branch = e () => (a) {}>",
            ["line 4", "'q'"],
        ),
    ],
)
def test_a_fault_in_text_names_its_line(body, words):
    with refused(*words):
        onnxlink.parse(f"g (x) => (y) {{\n a = Relu(x)\n {body}\n}}")


def test_types_that_do_not_infer_name_their_line():
    glue = onnxlink.parse("g (x, n) => (y) {\n y = Add(a, n)\n a = Add(x, x)\n}")
    with refused("line 2", "y = Add(a, n)", "n: int64[3]"):
        fit(glue, tensor(3), tensor(3, element=TensorProto.INT64))
    with refused("line 2", "n: float[4]"):
        fit(glue, tensor(3), tensor(4))
    with refused("'n' has no type", "float[N] n"):
        fit(glue, tensor(3))
    with refused("2 inputs", "not 3"):
        fit(glue, *[tensor(3)] * 3)
    with refused("line 2", "'y' does not infer"):
        fit(onnxlink.parse("g (x) => (y) {\n y = my.Own(x) }"), tensor(3))


@pytest.mark.parametrize("glue", [onnxlink.parse(TOP), onnxlink.op("Relu")])
def test_glue_without_types_is_not_saved(glue, tmp_path):
    with refused("has no type for", "Link it"):
        glue.save(tmp_path / "glue.onnx")
    assert not list(tmp_path.iterdir())


def test_an_operator_has_the_ports_of_its_place():
    mean = part_of(onnxlink.op("Mean"))
    assert has_open_ports(mean)
    assert port_names(part_of(onnxlink.op("TopK"))) == (["X", "K"], ["Values", "Indices"])
    assert_close(run(fit(mean, *[tensor(3)] * 3), data_0=X, data_1=X, data_2=4 * X)["mean"], 2 * X)
    clip = fit(onnxlink.op("Clip"), tensor(3), None, tensor())
    assert_close(run(clip, input=X, max=np.array(2, np.float32))["output"], np.minimum(X, 2))
    halves = fit(onnxlink.op("Split"), tensor(4), outputs=2)
    assert [(v.name, dims(v)) for v in halves.graph.output] == [
        ("outputs_0", [2]),
        ("outputs_1", [2]),
    ]
    with refused("inputs of Add are (A, B)", "has 3"):
        fit(onnxlink.op("Add"), *[tensor(3)] * 3)
    with refused("outputs of TopK are (Values, Indices)"):
        fit(onnxlink.op("TopK"), tensor(3), tensor(1, element=TensorProto.INT64), outputs=1)


def test_a_constant_tells_inference_its_values():
    model = fit(onnxlink.op("Unsqueeze"), tensor("N"), numpy_helper.from_array(np.array([0])))
    assert (names(model.graph.input), dims(model.graph.output[0])) == (["data", "axes"], [1, "N"])


def test_a_custom_operator_is_told_its_output_types():
    model = fit(onnxlink.op("Gelu", domain="com.microsoft"), tensor(3), output_types=[tensor(3)])
    assert_close(run(model, input_0=np.float32([-20, 0, 20]))["output_0"], np.float32([0, 0, 20]))
    assert (
        opset_of(fit(onnxlink.op("Own", domain="my", opset=2), output_types=[tensor()]), "my") == 2
    )


@pytest.mark.parametrize(
    ("glue", "wanted"),
    [
        (onnxlink.op("LeakyRelu", alpha=2), np.where(ROWS < 0, 2 * ROWS, ROWS)),
        (onnxlink.op("Cast", to=np.int32), ROWS.astype(np.int32)),
        (onnxlink.op("ReduceMax", opset=13, axes=np.int64(1), keepdims=False), ROWS.max(1)),
        (spelled_operator("op:Neg"), -ROWS),
        (spelled_operator("op:ArgMax<axis=1, keepdims=0>"), np.array([2, 0])),
        (spelled_operator("op:Cast<to=double>"), ROWS.astype(np.float64)),
        (spelled_operator("op:ReduceMin<axes=[0], opset=13>"), ROWS.min(0, keepdims=True)),
        (spelled_operator("op:ai.onnx.ml.Scaler<offset=1, scale=[2]>"), (ROWS - 1) * 2),
    ],
)
def test_attributes_take_the_types_of_the_schema(glue, wanted):
    artifact = fitted(glue if isinstance(glue, Artifact) else part_of(glue), [tensor(2, 3)])
    [got] = run(onnxlink.Model(artifact), {artifact.graph.input[0].name: ROWS}).values()
    assert_close(got, wanted)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("op:softmax", "Did you mean 'Softmax'"),
        ("op:", "op:NAME"),
        ("op:ArgMax<axis>", "do not parse"),
        ("op:ArgMax<axis=1,axis=2>", "twice"),
        ("op:Cast<to=real>", "cannot be"),
        ("op:RMSNormalization", "opset=23"),
        ("op:Relu<opset=1000>", "whole number"),
    ],
)
def test_a_bad_operator_is_refused(text, words):
    with refused(words):
        spelled_operator(text)


def test_a_function_is_glue():
    header = '<domain: "my", opset_import: ["": 13, "my": 1]>'
    twice = onnx.parser.parse_function(header + "Twice (a) => (b) { b = Add(a, a) }")
    leaky = onnx.parser.parse_function(
        header
        + "Leaky <slope: float = 0.5> (x) => (y, x) { t = my.Twice(x)  y = LeakyRelu<alpha: float = @slope>(t) }"
    )
    calls = SimpleNamespace(get_called_functions=lambda: {"Twice": twice})
    script = SimpleNamespace(to_function_proto=lambda: leaky, function_ir=calls)
    model = fit(function_artifact(twice), tensor(3))
    assert (operators(model), opset_of(model)) == (["Add"], 13)
    assert_close(
        run(fit(function_artifact(script), tensor(3)), x=X), {"y": np.float32([-2, 2, 6]), "x_1": X}
    )
    steep = fit(
        function_artifact(script), tensor(3), attributes=[helper.make_attribute("slope", 2.0)]
    )
    assert_close(run(steep, x=X)["y"], np.float32([-8, 2, 6]))


def test_fitted_glue_links_and_verifies():
    relu = part_of(unary("Relu"))
    assert fitted(relu, [tensor(1)]) is relu
    assert not is_glue(relu)
    negate = onnxlink.Model(fitted(part_of(onnxlink.op("Neg")), [tensor("N")]))
    assert_close(
        *run(onnxlink.chain(unary("Relu"), negate, verify=True), x=X).values(), -np.maximum(X, 0)
    )


def port_names(part):
    return [value.name for value in part.graph.input], [value.name for value in part.graph.output]
