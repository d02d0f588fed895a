import json
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper
from support import (
    X,
    assert_close,
    checked,
    cli,
    dims,
    function,
    names,
    opset_of,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink import extract
from onnxlink.passes.extract.extractor import Extractor
from splitting.helpers import BRANCHING, HIDDEN, LLAMA, feeds_for, made, stack, with_weights

ROW = "g (float[N] x) => (float[N] y) { a = Neg(x)  b = Exp(a)  y = Add(b, b) }"


def test_two_halves_of_a_decoder_give_its_logits():
    mask, cos, sin = "*model/Where_1_output_0", *(f"*.0/self_attn/Unsqueeze_{n}_*" for n in (6, 7))
    cut = [f"hidden={HIDDEN}", f"mask={mask}", f"cos={cos}", f"sin={sin}"]
    first = checked(extract(LLAMA, outputs=cut, verify=True))
    second = extract(LLAMA, inputs=cut, outputs="logits", verify=True)
    assert "had to stay" not in str(second.report)
    caches = [f"past_key_values.{n}.{kind}" for n in (2, 3) for kind in ("key", "value")]
    assert names(checked(second).graph.input) == ["hidden", "mask", "cos", "sin", *caches]
    assert dims(first.graph.output[0]) == ["batch", "seq", 32]
    feeds = feeds_for(LLAMA)
    middle = run(first, {name: feeds[name] for name in names(first.graph.input)})
    got = run(second, middle | {name: feeds[name] for name in caches})
    assert_close(got["logits"], run(LLAMA, feeds)["logits"])


def test_the_report_names_the_values_through_which_earlier_nodes_stay():
    report = str(extract(LLAMA, inputs=HIDDEN).report)
    assert "from before the cut had to stay, through '/lm/model/layers.0/self_attn/" in report
    assert "'/lm/model/Where_1_output_0' (name them with --from" in report
    assert "for the outputs 'present.0.key'" in report


def test_a_branch_keeps_the_outer_values_that_it_reads():
    piece = checked(extract(parse(BRANCHING), inputs="b", outputs="chosen", verify=True))
    assert names(piece.graph.input) == ["b", "x", "flag"]
    for flag, wanted in [(True, abs(-X + 5)), (False, 5 * X)]:
        assert_close(run(piece, b=X * 0 + 5, x=X, flag=np.array(flag))["chosen"], wanted)


def test_a_node_that_stays_for_another_output_does_not_overwrite_the_input():
    model = parse(
        "g (float[4] x) => (float[2] y) { a, b = Split<num_outputs = 2>(x)  y = Sub(a, b) }"
    )
    piece = checked(extract(model, inputs="a"))
    got = run(piece, a=np.float32([10, 20]), x=np.float32([1, 2, 3, 4]))
    assert got["y"].tolist() == [7, 16]


def test_a_new_input_does_not_clash_with_a_name_inside_a_branch():
    model = parse(
        """g (float[N] x, bool flag) => (float[N] y) {
            chosen = If(flag) <
                then_branch = yes () => (float[N] r) { t = Neg(x)  r = Add(t, t) },
                else_branch = no () => (float[N] e) { e = Abs(x) }
            >
            t = Exp(x)
            y = Add(chosen, t)
        }"""
    )
    piece = checked(extract(model, inputs="t"))
    assert_close(run(piece, t=X * 0 + 1, x=X, flag=np.array(True))["y"], 1 - 2 * X)


def test_only_the_functions_and_overloads_that_are_called_stay():
    model = parse(
        "g (float[N] x) => (float[N] y) { a = local.F(x)  y = local.F(a) }"
        + function("F (p) => (q) { q = Neg(p) }")
        + function("F (p) => (q) { q = local.G(p) }")
        + function("G (p) => (q) { q = Abs(p) }")
    )
    model.graph.node[1].overload = model.functions[1].overload = "v2"
    piece = checked(extract(model, inputs="a"))
    assert [(f.name, f.overload) for f in piece.functions] == [("F", "v2"), ("G", "")]
    assert_close(run(piece, a=X)["y"], abs(X))


def test_a_custom_operator_needs_a_type_for_what_it_makes():
    text = "g (float[N] x) => (int64[1] y) { a = acme.Op(x)  y = Shape(a) }"
    model = parse(text, acme=1)
    with refused("The type of 'a'", "Op node", "value_info"):
        extract(model, inputs="a")
    model.graph.value_info.append(helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, ["N"]))
    assert run(checked(extract(model, inputs="a")), a=X)["y"].tolist() == [3]


def test_names_on_the_boundary():
    piece = checked(extract(parse(ROW), inputs="b=a", outputs=["x=b", "again=b", "a"], verify=True))
    assert (names(piece.graph.input), names(piece.graph.output)) == (["b"], ["x", "again", "a"])
    assert_close(run(piece, b=X), {"x": np.exp(X), "again": np.exp(X), "a": X})


def test_stars_in_a_name_and_signs_in_a_value():
    piece = extract(LLAMA, outputs="k*=present.*.key").to_proto()
    assert names(piece.graph.output) == ["k0", "k1", "k2", "k3"]
    model = parse(ROW)
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "a=[0]"
    assert names(extract(model, outputs=["a=[0]", "n=a=[0]"]).to_proto().graph.output) == [
        "a=[0]",
        "n",
    ]


@pytest.mark.parametrize("ir", [3, 10])
def test_a_weight_becomes_a_plain_input_and_listed_weights_stay_listed(ir):
    model = stack(32, 32, 32)
    model.ir_version, model.opset_import[0].version = ir, 8 if ir == 3 else 18
    listed = ["w1", "w2"] if ir == 3 else ["w2"]
    model.graph.input.extend(helper.make_tensor_value_info(name, 1, [32, 32]) for name in listed)
    piece = checked(extract(model, inputs="w1", verify=True))
    assert (names(piece.graph.input), names(piece.graph.initializer)) == (
        ["w1", "h0", "w2"],
        ["w2"],
    )
    assert not run(piece, w1=np.zeros((32, 32), np.float32), h0=weights(0, 2, 32))["h2"].any()


def test_nothing_is_lost_from_what_stays():
    model = with_weights(parse(ROW, acme=1), scale=[1], unread=[1])
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    helper.set_model_props(model, {"licence": "MIT"})
    model.graph.value_info.append(helper.make_tensor_value_info("b", 1, ["N"], "the exponential"))
    note = model.graph.quantization_annotation.add(tensor_name="b")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    model.graph.node.extend(helper.make_node("Log", [v], [], domain="acme") for v in "xby")
    piece = extract(model, inputs="a", outputs="b").to_proto()
    assert [(node.op_type, *node.input) for node in piece.graph.node] == [
        ("Exp", "a"),
        ("Log", "b"),
    ]
    assert piece.graph.output[0].doc_string == "the exponential"
    assert (piece.graph.quantization_annotation[:], names(piece.graph.initializer)) == (
        [note],
        ["scale"],
    )
    assert piece.graph.doc_string == "about the graph"
    for each in (piece, model):
        each.ClearField("graph")
    assert piece == model


def test_unsorted_nodes_and_a_sparse_weight():
    model = parse("g (float[3] x) => (float[3] y) { y = Add(a, s)  a = Neg(b)  b = Abs(x) }")
    values = helper.make_tensor("s", 1, [1], [10])
    indices = helper.make_tensor("", onnx.TensorProto.INT64, [1], [1])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    with mock.patch("onnxlink.check.faults.warn"):  # onnx's inference takes no sparse input
        piece = extract(model, inputs="b")
    assert made(piece) == ["a", "y"]
    assert run(piece, b=X)["y"].tolist() == [2, 9, -3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": "choosen"}, ["No value matches", "Did you mean 'chosen'", "--values"]),
        ({"outputs": "inner"}, ["inside a subgraph", "If", "edit --bind flag=VALUE", "'chosen'"]),
        ({"outputs": "second"}, ["is a node", "'b'"]),
        ({"outputs": []}, ["outputs is empty"]),
        ({"outputs": "=a"}, ["name for 'a' is empty"]),
        ({"outputs": "x=b"}, ["Cannot name 'b' 'x'"]),
        ({"outputs": "inner=y"}, ["Cannot name 'y' 'inner'"]),
        ({"inputs": "y=b"}, ["Cannot name 'b' 'y'"]),
        ({"outputs": ["n=a", "n=b"]}, ["given to both 'a' and 'b'"]),
        ({"inputs": ["m=a", "n=a"]}, ["more than one input: 'm', 'n'"]),
        ({"outputs": "n=[ab]"}, ["matches 2 values", "as many *"]),
    ],
)
def test_bad_requests(options, words):
    model = parse(BRANCHING)
    model.graph.node[1].name = "second"
    with refused("g: ", *words):
        extract(model, **options)


def test_activations_are_offered_before_weights_and_functions_are_named():
    model = parse(
        "g (float[3] x) => (float[3] y) { layer_one = Mul(x, layer_1w)  y = local.F(layer_one) }"
        + function("F (p) => (q) { deep = Neg(p)  q = Abs(deep) }")
    )
    with_weights(model, layer_1w=[3])
    with refused("Did you mean 'layer_one' or 'layer_1w'"):
        extract(model, outputs="layer_1")
    with refused("inside the function 'local.F'", "onnxlink inline"):
        extract(model, outputs="deep")
    assert names(extract(model, outputs="layer*").to_proto().graph.output) == ["layer_one"]


def test_verifying_catches_a_wrong_piece():
    carve = Extractor.extract

    def spoilt(*arguments, **options):
        skeleton = carve(*arguments, **options)
        skeleton.proto.graph.node[-1].op_type = "Mul"
        return skeleton

    with mock.patch.object(Extractor, "extract", spoilt):
        piece, head = extract(parse(ROW), inputs="a"), extract(parse(ROW), outputs="y")
    with refused("'y'", error=onnxlink.VerificationError):
        onnxlink.verify(piece)
    with refused(error=onnxlink.VerificationError):
        onnxlink.chain(head, unary("Neg", "y", "z"), verify=True)


def test_the_command_takes_a_recipe_and_converts_only_the_piece(here):
    text = "g (float[N] x) => (float[N] y) { a = Neg(x)  y = Gelu(a) }"
    save(parse(text, opset=20), here / "m.onnx")
    (here / "r.toml").write_text('[parts]\nm = "m.onnx"\n')
    done = cli(
        "extract", "m.onnx", "--to", "out=a", "--opset", 9, "-o", "p.onnx", "--verify", "--json"
    )
    assert json.loads(done.stdout)["verification"]["verified"]
    assert opset_of(onnx.load("p.onnx")) == 9
    assert_close(run("p.onnx", x=X), {"out": -X})
    cli("extract", "r.toml", "--from", "a=*a", "-o", "q.onnx")
    assert_close(run("q.onnx", a=-X), run("m.onnx", x=X))
    assert "r.toml" in cli("extract", "r.toml", "-o", "r.toml", code=1).output
