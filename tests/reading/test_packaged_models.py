"""Models from Paddle, torch and TensorFlow, as their wheels ship them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, cli, parse, run, save, weights

from reading.tools import imports
from reading.wheels import PACKAGED, packaged  # noqa: F401

pytestmark = pytest.mark.download

SPEECH = {"input": weights(0, 2, 576), "state": weights(1, 2, 2, 128), "sr": np.array(16000)}
FEEDS = {
    "ch_PP-OCRv4_det_infer.onnx": {"x": weights(0, 1, 3, 64, 96)},
    "ch_PP-OCRv4_rec_infer.onnx": {"x": weights(0, 2, 3, 48, 64)},
    "ch_ppocr_mobile_v2.0_cls_infer.onnx": {"x": weights(0, 2, 3, 48, 192)},
    "silero_vad.onnx": SPEECH,
    "silero_vad_16k_op15.onnx": SPEECH,
    "silero_vad_16k_sequence.onnx": {
        "input": weights(0, 3, 576),
        "h": weights(1, 1, 1, 128),
        "c": weights(2, 1, 1, 128),
    },
    "model.onnx": {"bytes": np.arange(4096, dtype=np.int32).reshape(2, 2048) % 257},
}


@pytest.fixture(params=PACKAGED)
def case(request, packaged, here):  # noqa: F811
    """A model, inputs of the kind it is made for, and what it gives for them."""
    path, feeds = packaged(request.param), FEEDS[request.param]
    np.savez("feeds.npz", **feeds)
    return path, feeds, run(path, feeds)


def verified(*arguments):
    output = cli(*arguments, "-o", "out.onnx", "--verify", "--inputs", "feeds.npz").output
    assert "verified " in output
    assert "not verified" not in output


@pytest.mark.parametrize("opset", [11, 18])
def test_convert(case, opset):
    path, feeds, wanted = case
    verified("convert", path, "--opset", opset)
    assert imports(onnx.load("out.onnx"))[""] == opset
    assert_close(run("out.onnx", feeds), wanted, 1e-4)


def test_link_with_a_newer_head(case):
    path, feeds, wanted = case
    name, value = next(iter(wanted.items()))
    shape = ",".join("?" * value.ndim)
    save(
        parse(
            f"head (float[{shape}] p) => (float[1] best) {{ f = Flatten <axis = 0> (p) k = Constant <value_ints = [1]> () best = ReduceMax <keepdims = 0> (f, k) }}",
            21,
        ),
        Path("head.onnx"),
    )
    verified("link", f"net={path}", "head=head.onnx", "--wire", f"net.{name}=head.p")
    assert_close(run("out.onnx", feeds)["best"], value.max()[None], 1e-4)
