"""What the fault tests share. They use the public interface only."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import onnxlink

MODELS = Path(__file__).parents[2] / "examples" / "models"
COMMAND = Path(sys.executable).with_name("onnxlink")
ort.set_default_logger_severity(4)


def parse(text, opset=17, ir=8, imports=""):
    return onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: ["": {opset}{imports}]> {text}'
    )


def proto(model):
    return model.to_proto() if isinstance(model, onnxlink.Model) else model


def run(model, feeds, optimize=True):
    """The outputs by name, of a Model, a proto or a file."""
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, (str, Path)) else proto(model).SerializeToString()
    session = ort.InferenceSession(source, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def assert_same(got, want, tolerance=1e-5):
    for name, value in want.items():
        assert np.shape(got[name]) == np.shape(value), name
        np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance, err_msg=name)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def cli(*args, cwd=None, timeout=60):
    """The exit code and all that was printed. A traceback fails the test."""
    done = subprocess.run([COMMAND, *map(str, args)], capture_output=True, cwd=cwd, timeout=timeout)
    text = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
    assert "Traceback" not in text, text
    return done.returncode, text
