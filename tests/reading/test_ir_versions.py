"""IR versions and imports are as low as they can be, or as they are pinned."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import (
    MODELS,
    X,
    checked,
    cli,
    dense,
    function,
    names,
    parse,
    refused,
    run,
    save,
    unary,
    weights,
)

import onnxlink
from onnxlink import version_converter
from onnxlink.api.convert import with_ir_version
from reading.tools import assert_runs_as, imports

VECTORS = "g (float[N] x) => (float[N] y) "
CALL = VECTORS + "{ y = local.F(x) }" + function("F (p) => (q) { q = Relu(p) }")


@pytest.mark.parametrize(
    ("opset", "ir", "target", "lowered"),
    [(20, 10, 11, 6), (23, 11, 17, 8), (20, 10, 13, 7), (20, 8, 19, 8), (13, 7, 8, 3)],
)
def test_going_down_lowers_the_ir_version_even_with_node_metadata(opset, ir, target, lowered):
    model = unary("Relu", opset=opset, ir=ir)
    model.graph.node[0].metadata_props.add(key="namespace", value="act")
    result = checked(onnxlink.convert(model, target))
    assert result.ir_version == lowered
    assert result.graph.node[0].metadata_props == model.graph.node[0].metadata_props
    assert_runs_as(result, {"x": X}, {"y": [0, 1, 3]})


def test_weights_functions_and_types_hold_the_ir_version_up():
    assert checked(onnxlink.convert(dense(0), 8)).ir_version == 4
    assert checked(onnxlink.convert(parse(CALL), 11)).ir_version == 8
    assert checked(onnxlink.inline(parse(CALL), opset=11)).ir_version == 6
    packed = parse(VECTORS + "{ y = com.x.Unpack(x, w) }", com_x=1)
    packed.graph.initializer.add(name="w", data_type=TensorProto.INT4, dims=[2], raw_data=b"a")
    assert checked(onnxlink.convert(packed, 13)).ir_version == 10


def test_going_down_drops_unused_imports_and_going_up_keeps_them():
    model = unary("Relu", opset=20, ir=9, ai_onnx_ml=5)
    assert imports(onnxlink.convert(model, 13)) == {"": 13}
    assert imports(onnxlink.convert(model, 21)) == {"": 21, "ai.onnx.ml": 5}
    assert imports(onnxlink.convert(parse(CALL, com_x=1), 13)) == {"": 13, "local": 1}


@pytest.mark.parametrize("version", [3, 4, 7, 10])
def test_the_ir_version_can_be_pinned_alone(version):
    model, x = dense(0), weights(1, 2, 32)
    model.ir_version = 8
    result = checked(onnxlink.convert(model, ir_version=version, verify=True))
    assert (result.ir_version, imports(result)) == (version, {"": 18})
    assert names(result.graph.input) == (["x", "w"] if version == 3 else ["x"])
    assert_runs_as(result, {"x": x}, run(model, x=x))


def test_the_ir_version_can_be_pinned_on_the_command_line(here):
    save(unary("Relu", opset=20), here / "m.onnx")
    cli("convert", "m.onnx", "--opset", 13, "--ir-version", 8, "-o", "out.onnx")
    assert onnx.load("out.onnx").ir_version == 8


def test_any_finished_model_can_be_pinned():
    linked = onnxlink.chain(unary("Relu"), unary("Neg", "y", "z"))
    pinned = with_ir_version(linked, 7)
    assert (checked(pinned).ir_version, checked(linked).ir_version) == (7, 10)
    assert "wired" in str(pinned.report)
    assert onnxlink.verify(pinned).verified


TOO_LOW = {
    "function 'local.F'": (CALL, 7),
    "attribute default": (
        VECTORS
        + "{ y = local.F(x) }"
        + function("F <a: float = 1.0> (p) => (q) { q = Elu <alpha: float = @a> (p) }"),
        8,
    ),
    "float8e4m3fn": (VECTORS + "{ a = Cast <to = 17> (x) y = Cast <to = 1> (a) }", 8),
    "optional": ("g (optional(float[N]) x) => (bool y) { y = OptionalHasElement(x) }", 7),
    "default of the input 'k'": (
        "g (float[N] x, float k = {2}) => (float[N] y) { y = Mul(x, k) }",
        3,
    ),
}


@pytest.mark.parametrize("feature", TOO_LOW)
def test_a_pinned_ir_version_that_is_too_low_names_the_feature(feature):
    text, version = TOO_LOW[feature]
    model = parse(text, 18 if "local" in text else 19)
    with refused(feature, f"needs {version + 1}"):
        onnxlink.convert(model, ir_version=version)
    assert checked(onnxlink.convert(model, ir_version=version + 1)).ir_version == version + 1


@pytest.mark.parametrize("version", [2, 99, True, "8", 7.0])
def test_an_ir_version_that_does_not_exist_is_refused(version):
    with refused("choose a whole number from 3"):
        onnxlink.convert(unary("Relu"), ir_version=version)


def test_with_no_version_a_model_is_only_written_again(here):
    cli("convert", MODELS / "vit_dynamo.onnx", "-o", "out.onnx")
    assert onnx.load("out.onnx") == onnx.load(MODELS / "vit_dynamo.onnx")


def test_a_node_made_with_onnx_defaults_does_not_lift_a_link():
    net, x = dense(0), weights(1, 2, 32)
    net.ir_version = 8
    y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 32]) for name in "yz")
    glue = helper.make_model(
        helper.make_graph([helper.make_node("Neg", ["y"], ["z"])], "glue", [y], [z])
    )
    result = checked(onnxlink.chain(net, glue))
    assert (result.ir_version, imports(result)) == (8, {"": 18})
    assert_runs_as(result, {"x": x}, {"z": -x @ weights(0, 32, 32)})


def test_such_a_node_does_not_lift_a_classical_model_either():
    text = "net (float[N,3] x) => (float[N,3] y) { y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x) }"
    y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 3]) for name in "yz")
    graph = helper.make_graph([helper.make_node("Neg", ["y"], ["z"])], "glue", [y], [z])
    result = onnxlink.chain(parse(text, 17, 8, ai_onnx_ml=1), helper.make_model(graph))
    assert_runs_as(result, {"x": X[None]}, {"z": [2 - 2 * X]})


def test_a_link_has_the_ir_version_of_its_biggest_part_its_opset_and_its_features():
    old = dense(0, "y", "z")
    old.ir_version, old.opset_import[0].version = 6, 11
    rows = "float[N, 32]"
    call, relu = parse(CALL.replace("float[N]", rows)), unary("Relu", type_=rows)
    assert checked(onnxlink.chain(relu, old)).ir_version == 6
    assert checked(onnxlink.chain(relu, old, opset=19)).ir_version == 9
    assert checked(onnxlink.chain(call, old)).ir_version == 8
    assert checked(onnxlink.chain(relu, dense(0, "y", "z"))).ir_version == 10
    assert checked(onnxlink.chain(relu, dense(0, "y", "z"), opset=13)).ir_version == 7


def test_the_drop_in_converter_keeps_functions_and_leaves_its_argument_alone():
    model = parse(
        VECTORS + "{ y = local.F(x) }" + function("F (p) => (q) { q = Clip <min = 0.0> (p) }", 10),
        10,
    )
    before = model.SerializeToString()
    result = checked(version_converter.convert_version(model, target_version=13))
    assert (imports(result)[""], len(result.functions)) == (13, 1)
    assert_runs_as(result, {"x": X}, {"y": np.maximum(X, 0)})
    assert model.SerializeToString() == before


def test_the_drop_in_converter_raises_what_callers_of_onnx_catch():
    for error in (RuntimeError, version_converter.ConvertError, onnxlink.LinkError):
        with refused("Round", "nearest that works is opset 11", error=error):
            version_converter.convert_version(unary("Round"), 9)
    with refused("onnx.ModelProto", error=TypeError):
        version_converter.convert_version("model.onnx", 13)
