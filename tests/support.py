"""What the tests share: writing small models, and running them in onnxruntime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from typer.testing import CliRunner

import onnxlink
from onnxlink.cli.app import application

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "examples" / "models"
RUN_FAILURES = (Fail, InvalidArgument, RuntimeException)
X = np.array([-2.0, 1.0, 3.0], np.float32)

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=18, ir=10, **domains):
    """A model from onnx's text syntax. It imports `local` if its text uses that."""
    versions = {"": opset} | ({"local": 1} if "local" in text else {})
    versions |= {domain.replace("_", "."): version for domain, version in domains.items()}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in versions.items())
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")


def function(text, opset=18):
    return f' <domain: "local", opset_import: ["": {opset}, "local": 1]> {text}'


def unary(op_type, first="x", last="y", type_="float[N]", name=None, **options):
    signature = f"({type_} {first}) => ({type_} {last})"
    return parse(
        f"{name or op_type.lower()} {signature} {{ {last} = {op_type}({first}) }}", **options
    )


def weights(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def dense(seed, first="x", last="y", width=32, name="dense"):
    """`last = first @ w`, with a weight that counts as large."""
    signature = f"(float[N, {width}] {first}) => (float[N, {width}] {last})"
    model = parse(f"{name} {signature} {{ {last} = MatMul({first}, w) }}")
    model.graph.initializer.append(numpy_helper.from_array(weights(seed, width, width), "w"))
    return model


def save(model, path, location=None):
    """Write with onnx, so that our own writer has no part in a test's sources."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    path.parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "location": location, "convert_attribute": True}
    onnx.save(copy, path, **(external if location else {}))
    return path


def session(model, *, optimize=True):
    if isinstance(model, onnxlink.Model):
        model = model.to_proto()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, str | Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run(model, feeds=None, *, optimize=True, **more):
    runner = session(model, optimize=optimize)
    values = runner.run(None, {**(feeds or {}), **more})
    return {output.name: value for output, value in zip(runner.get_outputs(), values, strict=True)}


def assert_close(got, wanted, tolerance=1e-5):
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys()
        for key in wanted:
            assert_close(got[key], wanted[key], tolerance)
    elif isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair, tolerance)
    else:
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def checked(model):
    proto = model.to_proto() if isinstance(model, onnxlink.Model) else model
    onnx.checker.check_model(proto, full_check=True)
    return proto


def nodes_of(owner):
    for node in owner.node:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from nodes_of(graph)


def operators(model):
    return [node.op_type for owner in (model.graph, *model.functions) for node in nodes_of(owner)]


def names(values):
    return [value.name for value in values]


def dims(value):
    return [d.dim_param or d.dim_value or None for d in value.type.tensor_type.shape.dim]


def opset_of(model, domain=""):
    return {entry.domain: entry.version for entry in model.opset_import}[domain]


HAS_SOUND_ATTENTION = tuple(map(int, onnx.__version__.split(".")[:2])) >= (1, 23)


def needs_opset(version):
    """Skip with an onnx that is too old to know the opset."""
    return pytest.mark.skipif(onnx.defs.onnx_opset_version() < version, reason=f"opset {version}")


def refused(*words, error=onnxlink.LinkError):
    """Expect an error whose message has all these words."""
    return pytest.raises(error, check=lambda raised: all(word in str(raised) for word in words))


def cli(*arguments, code=0):
    result = CliRunner().invoke(
        application(str(arguments[0])), list(map(str, arguments)), catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def assert_refuses(model, feeds, *words):
    """onnxruntime refuses the feeds, optimized or not, with all these words in its message."""
    for optimize in (True, False):
        runner = session(model, optimize=optimize)
        with refused(*words, error=RUN_FAILURES):
            runner.run(None, feeds)
