import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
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
    nodes_of,
    operators,
    opset_of,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink import op
from onnxlink.graph.walk import tensors
from outlining.test_outline import LLAMA, VIT, feeds_for, layers

GELU = """gelu (float[B,S,W] x) => (float[B,S,W] y) <float half = {0.5}, float one = {1}, float root = {1.4142135}> {
    a = Div(x, root)  e = Erf(a)  b = Add(e, one)  c = Mul(x, b)  y = Mul(c, half) }"""
LEAKY = onnx.parser.parse_function(
    '<domain: "my", opset_import: ["": 13]> Leaky <alpha> (x) => (y) { k = Constant<value_float: float = @alpha>()  s = Mul(x, k)  y = Max(x, s) }'
)


def replaced(source, replacements, wanted, **feeds):
    result = checked(onnxlink.replace(source, replacements))
    for optimize in (True, False):
        assert_close(run(result, feeds or {"x": X}, optimize=optimize)["y"], wanted, 1e-4)
    return result


def graph(body, *functions, **options):
    return parse(
        f"g (float[3] x) => (float[3] y) {body}" + "".join(map(function, functions)), **options
    )


def test_gelu_is_replaced_by_an_older_model_and_not_by_relu():
    result = checked(onnxlink.replace(VIT, {"Gelu": parse(GELU, 11)}, verify=True))
    assert ([operators(result).count(name) for name in ("Gelu", "Erf")], opset_of(result)) == (
        [0, 4],
        20,
    )
    assert_close(run(result, feeds_for(VIT)), run(VIT, feeds_for(VIT)))
    assert result.producer_name == onnx.load(VIT).producer_name
    assert names(onnxlink.outline(result).to_proto().functions) == ["ViTLayer"]
    with refused("node_gelu", error=onnxlink.VerificationError):
        onnxlink.replace(VIT, {"Gelu": op("Relu")}, verify=True)


def test_a_part_keeps_the_meaning_of_its_opset():
    x = weights(0, 2, 3, 4)
    wanted = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    for part in (unary("Softmax", type_="float[A,B,C]", opset=11), op("Softmax", opset=11)):
        replaced(unary("Relu", type_="float[2,3,4]"), {"Relu": part}, wanted, x=x)


def test_targets_are_replaced_at_once():
    replaced(
        graph("{ a = Sin(x)  y = Cos(a) }"), {"Sin": op("Cos"), "Cos": op("Sin")}, np.sin(np.cos(X))
    )


def test_a_weight_is_stored_once_for_graphs_and_functions():
    wide = "float[2,32]"
    text = f"""g ({wide} x, bool c) => ({wide} y) {{ a = Relu(x)  b = local.Outer(a)
        y = If(c) <then_branch = t () => ({wide} u) {{ u = Relu(b) }}, else_branch = e () => ({wide} v) {{ v = local.Inner(b) }}> }}"""
    source = parse(
        text
        + function("Outer (p) => (q) { r = local.Inner(p)  q = Relu(r) }")
        + function("Inner (p, unused) => (q) { q = Relu(p) }")
    )
    x, w = weights(1, 2, 32) / 1000, weights(0, 32, 32)
    in_node = dense(0)
    in_node.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=in_node.graph.initializer.pop())
    )
    for part in (dense(0), in_node):
        for flag in (True, False):
            result = replaced(source, {"Relu": part}, x @ w @ w @ w @ w, x=x, c=np.array(flag))
        assert (len(list(tensors(result))), sorted(names(result.functions))) == (
            1,
            ["Inner", "Outer"],
        )


def test_a_weight_that_one_branch_reads_lives_there():
    relu, negate = (unary(name, type_="float[2,32]") for name in ("Relu", "Neg"))
    x, source = weights(1, 2, 32), onnxlink.switch("c", then=relu, otherwise=negate)
    result = replaced(source, {"Relu": dense(0)}, x @ weights(0, 32, 32), x=x, c=np.array(True))
    assert [32, 32] not in [tensor.dims for tensor in result.graph.initializer]


def test_a_function_is_replaced_and_the_parts_own_are_kept_apart():
    source = graph(
        "{ a = local.F(x)  y = local.G(a) }",
        "F (p) => (q) { q = local.H(p) }",
        "G (p) => (q) { q = Neg(p) }",
        "H (p) => (q) { q = Sin(p) }",
    )
    part = graph("{ y = local.G(x) }", "G (p) => (q) { q = Exp(p) }")
    assert sorted(names(replaced(source, {"local.F": part}, -np.exp(X)).functions)) == ["G", "g_G"]


def test_an_input_that_a_function_no_longer_reads_goes_with_its_type():
    source = graph(
        "<float[3] w = {1, 2, 3}> { y = local.F(x, w) }",
        'F (p, v) => (q) { ["fc/Add"] q = Add(p, v) }',
    )
    source.functions[0].value_info.append(helper.make_tensor_value_info("v", 1, [3]))
    result = replaced(source, {"fc": op("Neg")}, -X)
    [changed] = result.functions
    assert (changed.input, names(changed.value_info), names(result.graph.initializer)) == (
        ["p"],
        [],
        [],
    )


def test_an_unknown_operator_is_given_a_definition():
    source = graph("{ a = my.Own(x)  b = my.Own(a)  y = my.Own(b) }", my=1)
    namesake = onnx.parser.parse_function(
        '<domain: "my", opset_import: ["": 13]> Own (v) => (w) { w = Sin(v) }'
    )
    for part in (unary("Sin"), op("Sin"), namesake, onnxlink.parse("(v) => (w) { w = Sin(v) }")):
        result = replaced(source, {"my.Own": part}, np.sin(np.sin(np.sin(X))))
        assert ([entry.domain for entry in result.opset_import], list(result.functions)) == (
            [""],
            [],
        )
    with refused("'a' does not suit", "axis 0"):
        twice = parse("g (float[3] x) => (float[N] y) { y = Concat<axis=0>(x, x) }")
        onnxlink.replace(source, {"Own": twice})


def test_a_runtimes_operator_is_verified_against_the_runtime():
    source = graph(
        "{ a = com.microsoft.QuickGelu(x)  b = com.microsoft.Gelu(a)  y = Neg(b) }", com_microsoft=1
    )
    result = onnxlink.replace(source, {"com.microsoft.Gelu": op("Gelu", opset=20)}, verify=True)
    assert "Erf" in operators(result.to_proto())


def test_attributes_go_to_the_parameters_of_a_function():
    source = graph(
        "{ a = LeakyRelu(x)  b = local.F<k=0.5>(a)  y = local.F<k=0.25>(b) }",
        "F <k> (p) => (q) { q = LeakyRelu<alpha: float = @k>(p) }",
    )
    result = replaced(source, {"LeakyRelu": LEAKY}, np.where(X < 0, X * 0.01 * 0.5 * 0.25, X))
    assert "LeakyRelu" not in operators(result)
    replaced(
        graph("{ y = LeakyRelu<alpha=2.0>(x) }"),
        {"LeakyRelu": op("Elu")},
        np.where(X < 0, 2 * np.expm1(X), X),
    )


def test_an_attribute_is_dropped_only_at_its_default():
    replaced(graph("{ y = LeakyRelu<alpha=0.01>(x) }"), {"LeakyRelu": op("Neg")}, -X)
    for part in (op("Relu"), unary("Relu"), op("Own", domain="my")):
        with refused("'alpha' (0.3) would be dropped"):
            onnxlink.replace(graph("{ y = LeakyRelu<alpha=0.3>(x) }"), {"LeakyRelu": part})
    with refused("'k' (2) would be dropped"):
        onnxlink.replace(
            graph("{ y = local.F<k=2>(x) }", "F <k: int = 1> (p) => (q) { q = Neg(p) }"),
            {"F": op("Neg")},
        )


def test_optional_ports():
    source = graph('<float top = {2}> { c = Clip(x, "", top)  y, mask = Dropout(c) }')
    clip = onnxlink.parse("(v, float low = {0}, high) => (w) { a = Max(v, low)  w = Min(a, high) }")
    replaced(source, {"Clip": clip, "Dropout": op("Neg")}, -np.clip(X, 0, 2))
    with refused("inputs do not pair"):
        onnxlink.replace(
            source, {"Clip": onnxlink.parse("(v, low, high) => (w) { w = Sum(v, low, high) }")}
        )


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (
            unary("Neg"),
            [
                "inputs do not pair",
                "(x: float[3], w: float[3]) -> (y: float[3])",
                "(x: float[N]) -> (y: float[N])",
            ],
        ),
        (
            onnxlink.parse("(a, b, c) => (d) { d = Sum(a, b, c) }"),
            ["inputs do not pair", "(a, b, c) -> (d)"],
        ),
        (onnxlink.parse("(a, b) => (c, d) { c = Neg(a)  d = Neg(b) }"), ["outputs do not pair"]),
        (
            onnxlink.parse("(double[3] a, double[3] b) => (c) { c = Add(a, b) }"),
            ["element types differ"],
        ),
        (onnxlink.parse("(a, b) => (c) { c = Concat<axis=0>(a, b) }"), ["axis 0", "float[6]"]),
        (op("Less"), ["element types differ", "bool[3]"]),
        (op("Neg"), ["inputs of Neg are (X)", "(x: float[3], w: float[3])"]),
    ],
)
def test_ports_must_pair(part, words):
    with refused("Cannot replace the Add node", *words):
        onnxlink.replace(graph("<float[3] w = {1, 2, 3}> { y = Add(x, w) }"), {"Add": part})


def test_types_are_checked_at_each_call():
    source = graph(
        "{ a = local.F(x)  d = Cast<to=11>(a)  e = local.F(d)  y = Cast<to=1>(e) }",
        "F (p) => (q) { q = Neg(p) }",
    )
    assert names(replaced(source, {"Neg": op("Abs")}, np.abs(X)).functions) == ["F"]
    with refused("in 'local.F'", "double[3]"):
        onnxlink.replace(source, {"Neg": unary("Abs")})


def test_a_free_size_that_feeds_a_fixed_one_is_guarded():
    replaced = onnxlink.replace(unary("Neg"), {"Neg": unary("Abs", type_="float[3]")})
    assert replaced.report.guards == ["x -> abs.x: size 3 on axis 0"]


@pytest.mark.parametrize("outlined", [(), ("ViTLayer",), ("ViTLayer", "ViTMLP")], ids=str)
def test_a_scope_takes_its_weights_or_leaves_them(outlined):
    source = onnxlink.outline(VIT, scopes=outlined) if outlined else VIT
    mlp = "(x, w1, b1, w2, b2) => (y) { a = MatMul(x, w1)  b = Add(a, b1)  c = Gelu(b)  d = MatMul(c, w2)  y = Add(d, b2) }"
    assert onnxlink.verify(onnxlink.replace(source, {"*mlp": onnxlink.parse(mlp)}))
    result = checked(onnxlink.replace(source, {"ViTMLP": op("Identity")}))
    assert not [tensor.name for tensor in result.graph.initializer if 64 in tensor.dims]
    by_hand, normalized = onnx.load(VIT), None
    for node in by_hand.graph.node:
        if node.op_type == "Add" and "fc2.bias" in node.input[1]:
            node.CopyFrom(helper.make_node("Identity", [normalized], node.output))
        elif node.op_type == "LayerNormalization":
            normalized = node.output[0]
    assert_close(run(result, feeds_for(VIT)), run(by_hand, feeds_for(VIT)))


def test_constants_are_no_ports_unless_the_places_disagree():
    start = "<float two = {2}, float a = {3}, float b = {5}, float[3] w = {1, 2, 3}>"
    block = "$u = Identity(w); $v = Identity(w); $p = Mul($i, two); $q = Mul($p, {}); $r = Add($q, $u); $o = Sub($r, $v)"
    part = onnxlink.parse("(x, k, u, v) => (y) { s = Sum(x, u, v)  y = Mul(s, k) }")
    w = np.float32([1, 2, 3])
    result = replaced(
        layers(block.format("a"), block.format("b"), start=start),
        {"*layer.*": part},
        np.abs(((2 * w - X) * 3 + 2 * w) * 5),
    )
    assert sorted(names(result.graph.initializer)) == ["a", "b", "w"]


def test_weights_listed_as_inputs_go_and_a_parts_own_stay():
    source = parse(
        'g (float[2,32] x, float[32,32] v) => (float[2,32] y) { ["fc/MatMul"] y = MatMul(x, v) }'
    )
    source.graph.initializer.append(numpy_helper.from_array(weights(5, 32, 32), "v"))
    part = dense(0)
    part.graph.input.append(helper.make_tensor_value_info("w", 1, [32, 32]))
    x = weights(1, 2, 32)
    result = replaced(source, {"fc": part}, x @ weights(0, 32, 32), x=x)
    assert (names(result.graph.input), len(result.graph.initializer)) == (["x"], 1)


def test_a_scope_in_pieces_is_refused_and_a_module_that_runs_twice_is_not():
    body = '{{ ["act/a"] p = Sin(x)  q = Neg(p)  ["act/b"] y = {}(q) }}'
    replaced(graph(body.format("Sin")), {"act": op("Exp")}, np.exp(-np.exp(X)))
    with refused("'act' is left, and entered again"):
        onnxlink.replace(graph(body.format("Cos")), {"act": op("Exp")})


def test_each_attention_becomes_one_custom_node(here):
    said = cli("replace", LLAMA, "*self_attn=op:trt.plugins.MyAttention", "-o", "out.onnx").output
    assert "10 -> 3 or 10 -> 5" in said
    result = checked(onnx.load("out.onnx"))
    custom = [node for node in result.graph.node if node.domain == "trt.plugins"]
    assert [(len(node.input), len(node.output)) for node in custom] == [(10, 5)] + [(10, 3)] * 3
    declared = {value.name: value for value in (*result.graph.value_info, *result.graph.output)}
    assert {
        declared[name].type.tensor_type.elem_type for node in custom for name in node.output
    } == {1}
    assert ("Softmax" not in operators(result), opset_of(result, "trt.plugins")) == (True, 1)


def test_a_custom_node_in_a_function_has_its_types():
    result = checked(
        onnxlink.replace(
            onnxlink.outline(VIT), {"Gelu": op("Gelu", domain="com.microsoft")}, verify=True
        )
    )
    [layer] = result.functions
    assert [dims(value) for value in layer.value_info] == [[None, 17, 64]]


def test_the_calls_of_an_outlined_model_go_by_their_scopes():
    result = checked(
        onnxlink.replace(
            onnxlink.outline(VIT), {"*layers.[12]": onnxlink.parse("(x, mask) => (x) {}")}
        )
    )
    assert [node.name for node in nodes_of(result.graph) if node.domain] == [
        "m.vit.layers.0",
        "m.vit.layers.3",
    ]


def test_functions_as_exporters_write_them():
    source = MODELS / "bert_functions.onnx"
    erf = onnxlink.parse("(x) => (y) { n = Neg(x)  e = Erf(n)  y = Neg(e) }")
    result = onnxlink.replace(source, {"Erf": erf}, verify=True).to_proto()
    assert (names(result.functions), "Neg" in operators(result)) == (
        names(onnx.load(source).functions),
        True,
    )


def test_bad_requests_write_nothing(here):
    save(parse(GELU, 11), here / "gelu.onnx")
    for pairs, words in [
        (["Gelo=gelu.onnx"], "Did you mean 'Gelu'"),
        (["*mpl=gelu.onnx"], "inspect --scopes"),
        (["MatMul=gelu.onnx"], "do not pair"),
        (["Gelu=gelu.onnx", "*mlp=op:Identity"], "inside another target"),
        (["ViTMLP=gelu.onnx", "*mlp=op:Identity"], "Both"),
        (["Gelu=op:Relu", "--verify"], "Verification failed"),
    ]:
        assert words in cli("replace", VIT, *pairs, "-o", "out.onnx", code=1).output
    assert "TARGET=PART" in cli("replace", VIT, "Gelu", "-o", "out.onnx", code=2).output
    assert [path.name for path in here.iterdir()] == ["gelu.onnx"]
    with refused("has no scopes"):
        onnxlink.replace(unary("Neg"), {"*attn": op("Abs")})
