"""A published speech model with dynamic quantization."""

import numpy as np
import onnx
import pytest
from support import run, weights

import onnxlink

VOCODER_INPUT = "/decoder/decoder/decode.3/Div_4_output_0"
FEEDS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
    "style": weights(0, 1, 256) / 9,
    "speed": np.ones(1, np.float32),
}


def up_to_the_vocoder(model):
    return onnxlink.extract(model, outputs=VOCODER_INPUT).to_proto()


def returning(model, names):
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in names if name != VOCODER_INPUT
    )
    return model


@pytest.mark.download
@pytest.mark.exhaustive
def test_the_values_up_to_the_vocoder_match(download):
    """The last bit of one weight changes how long Kokoro speaks, since its quantizers amplify it.

    So both sides get the same integers from each quantizer, and the floats are compared closely.
    """
    path = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    with pytest.warns(onnxlink.LinkWarning, match="as it does a source.*STFT"):
        lowered = onnxlink.lower(path)
    assert [entry.domain for entry in lowered.to_proto().opset_import] == [""]
    assert run(lowered, FEEDS)["waveform"].std() > 0.01

    source, result = up_to_the_vocoder(path), up_to_the_vocoder(lowered)
    kept = {name for node in result.graph.node for name in node.output}
    common = [name for node in source.graph.node for name in node.output if name in kept]
    wanted, integers = run(returning(source, common), FEEDS, optimize=False), {}
    for node in result.graph.node:
        if node.op_type == "DynamicQuantizeLinear" and (name := node.output[0]) in wanted:
            result.graph.input.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None)
            )
            integers[name], node.output[0] = wanted[name], f"{name}/own"
    floats = [name for name in common if wanted[name].dtype.kind == "f"]
    got = run(returning(result, floats), FEEDS | integers, optimize=False)
    assert len(floats) > 1000 and VOCODER_INPUT in floats
    for name in floats:
        scale = np.abs(wanted[name]).max(initial=0)
        np.testing.assert_allclose(got[name], wanted[name], rtol=0, atol=1e-3 * scale, err_msg=name)
