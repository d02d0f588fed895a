"""What `lower` and a split by operators must achieve on any model."""

import re
from pathlib import Path

import onnx
from faults.helpers import proto, run
from simplifying.checks import (
    MORE_TOKENS,
    NEXT_TOKEN,
    PROMPT,
    assert_close,
    assert_same_ports,
    feeds_for,
    operators,
)
from support import nodes_of

import onnxlink

PUBLISHED = Path(__file__).with_name("models")
DEVICE = """Conv MatMul Add Sub Mul Div Neg Max Min Pow Sqrt Erf Relu Sigmoid Clip Softmax MaxPool AveragePool
GlobalAveragePool ReduceMean ReduceSum Concat Reshape Transpose Slice Gather Resize""".split()


def weight_bytes(model):
    constants = [a.t for n in nodes_of(model.graph) for a in n.attribute if a.HasField("t")]
    return sum(
        tensor.ByteSize() - len(tensor.name) for tensor in [*model.graph.initializer, *constants]
    )


def without_rounded_activations(model):
    """accuracy_level lets a kernel round its activations. The operator's own meaning is level 0."""
    for attribute in (
        a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"
    ):
        attribute.i = 0
    return model


def check_lowered(path, share=1e-4, opset=None, settings=(PROMPT, NEXT_TOKEN, MORE_TOKENS)):
    source = without_rounded_activations(onnx.load(path))
    result = onnxlink.lower(path, opset=opset).to_proto()
    assert not result.functions and {entry.domain for entry in result.opset_import} == {""}
    onnx.checker.check_model(result, full_check=True)
    assert_same_ports(result, source)
    assert weight_bytes(result) <= 1.3 * weight_bytes(source) + 4096
    for setting in settings:
        feeds = feeds_for(source, *setting)
        want = run(source, feeds, optimize=False)
        for optimize in (False, True):
            assert_close(run(result, feeds, optimize), want, share)
    return result


def check_padded(path, share=1e-4):
    """A batch padded on the right gives the same values at its real tokens."""
    source = without_rounded_activations(onnx.load(path))
    feeds, first = feeds_for(source, *PROMPT, padding=2), source.graph.output[0].name
    is_real = feeds["attention_mask"] == 1
    got, want = (
        run(model, feeds, optimize=False)[first][is_real]
        for model in (onnxlink.lower(path), source)
    )
    assert_close({first: got}, {first: want}, share)


def check_fits_the_device(path):
    source, result = onnx.load(path), onnxlink.lower(path, allow=DEVICE, opset=13).to_proto()
    assert set(operators(result)) <= set(DEVICE)
    assert operators(result).total() <= 2.5 * operators(source).total()
    feeds = feeds_for(source, *PROMPT)
    assert_close(run(result, feeds), run(source, feeds), 1e-4)


def run_stages(stages, feeds):
    values = dict(feeds)
    for stage in map(proto, stages):
        values |= run(
            stage, {value.name: values[value.name] for value in stage.graph.input}, optimize=False
        )
    return values


def check_split_by_operators(path, lacking, count):
    source, stages = onnx.load(path), onnxlink.split(path, forbid=lacking)
    assert len(stages) == count
    for stage in stages:
        held = set(operators(stage)) - {"QuantizeLinear", "DequantizeLinear"}
        assert held <= set(lacking) or held.isdisjoint(lacking)
    feeds = feeds_for(source, *PROMPT)
    assert_close(run_stages(stages, feeds), run(source, feeds, optimize=False), 1e-5)
    return stages


def assert_convolutions_quantized(stages):
    for stage in map(proto, stages):
        dequantized = {
            node.output[0] for node in stage.graph.node if node.op_type == "DequantizeLinear"
        }
        assert all(
            set(node.input) <= dequantized for node in stage.graph.node if node.op_type == "Conv"
        )


def check_verified(result):
    outcome = onnxlink.verify(result, strict=True)
    assert outcome.verified, outcome.reason


def words(text):
    return set(re.findall(r"\w+", text))
