"""Converted models run in onnxruntime 1.15.1. `make test-old-runtime` installs it and runs these."""

import os
import subprocess

import numpy as np
import pytest
from support import MODELS, assert_close, cli, run, session, weights

OLD_PYTHON = os.environ.get("ONNXLINK_OLD_PYTHON")
VIT = MODELS / "vit_dynamo.onnx"
RUN = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__ == "1.15.1"
model, feeds, results = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
names = [output.name for output in session.get_outputs()]
numpy.savez(results, **dict(zip(names, session.run(None, dict(numpy.load(feeds))))))
"""

pytestmark = pytest.mark.skipif(not OLD_PYTHON, reason="runs with `make test-old-runtime`")


def run_in_old_runtime(model, feeds, folder):
    np.savez(folder / "feeds.npz", **feeds)
    command = [OLD_PYTHON, "-c", RUN, model, folder / "feeds.npz", folder / "results.npz"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return dict(np.load(folder / "results.npz"))


@pytest.fixture(scope="module")
def feeds():
    (image,) = session(VIT).get_inputs()
    return {image.name: weights(0, *(size if isinstance(size, int) else 2 for size in image.shape))}


def test_the_export_itself_is_too_new(feeds, tmp_path):
    with pytest.raises(RuntimeError, match="Unsupported model IR version"):
        run_in_old_runtime(VIT, feeds, tmp_path)


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_the_opset_alone_is_enough(opset, feeds, tmp_path):
    cli("convert", VIT, "--opset", opset, "-o", tmp_path / "vit.onnx")
    assert_close(run_in_old_runtime(tmp_path / "vit.onnx", feeds, tmp_path), run(VIT, feeds))
