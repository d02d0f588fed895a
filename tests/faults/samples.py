"""Small models and checks that several fault files use. A warning excuses no wrong result."""

import resource
import subprocess
import warnings
from contextlib import suppress

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array
from onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    RuntimeException,
)

import onnxlink
from faults.helpers import COMMAND, assert_same, normal, parse, run

SHRINK = "Resize(x, , scales)"  # 10 * 0.7 is 7 in onnxruntime, and 6 for onnx's inference


SCALES = "<float[3] scales = {1, 1, 0.7}>"


POOL = "MaxPool<ceil_mode=1, kernel_shape=[2], strides=[2], pads=[1, 1]>(x)"  # 7 gives 4, not 5


def mean_after(layer):
    """Divides a sum by the length of the last axis, as read from Shape."""
    return parse(f"""g (float[1, 1, N] x) => (float[1, 1, 1] mean) {SCALES} {{
        y = {layer}  length = Shape<start=2>(y)  n = Cast<to=1>(length)
        total = ReduceSum(y)  mean = Div(total, n) }}""")


MICROSOFT = ', "com.microsoft": 1'


def with_weights(model, **arrays):
    model.graph.initializer.extend(from_array(np.asarray(a), name) for name, a in arrays.items())
    return model


def spectrogram():
    """A signal of rank 2, as PyTorch exports it. onnxruntime runs it."""
    return parse("""g (float[B,T] audio, float[1] gain) => (float[B,F,5,2] y) <int64 step = {4}, int64 n = {8}> {
        s = Mul(audio, gain)  y = STFT(s, step, "", n) }""")


# The last window starts in the padding, so onnxruntime gives 2 windows.
ROUNDING_POOL = "p = MaxPool<kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1>(x)"


def sizes(value):
    return [d.dim_param or d.dim_value or None for d in value.type.tensor_type.shape.dim]


BOUNDS = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}"


def cached(total):
    """`total` names the mask's axis. The parser of onnx 1.18 takes no formula there."""
    model = parse("""step (float[seq] new, float[past] old, float[total] mask) => (float[T] z) {
        all = Concat<axis=0>(old, new)  z = Mul(all, mask) }""")
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = total
    return model


def input_sizes(model):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in model.to_proto().graph.input
    }


def two_target_tree():
    """Its output is declared with one column, as skl2onnx declares that of any regressor."""
    tree = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=2,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_treeids=[0, 0, 0, 0],
        target_nodeids=[1, 1, 2, 2],
        target_ids=[0, 1, 0, 1],
        target_weights=[1.0, 2.0, 3.0, 4.0],
    )
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, 1]) for n in "xy")
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph([tree], "g", [x], [y])
    return helper.make_model(graph, opset_imports=imports, ir_version=8)


MEAN_OF_V = "s = Shape(v)  n = Cast<to=1>(s)  t = ReduceSum(v)  y = Div(t, n)"


SIX = np.arange(6, dtype=np.float32)


def check_fix_keeps_the_answer(source, feeds, **sizes):
    want = run(source, feeds)
    assert_same(run(source, feeds, optimize=False), want)
    assert_same(run(onnxlink.edit(source, fix=sizes), feeds), want)


REFUSED = (Fail, InvalidArgument, RuntimeException)


def ones(*shape):
    return np.ones(shape, np.float32)


def made(make):
    """The result, or None if it was refused."""
    try:
        return make()
    except onnxlink.LinkError:
        return None


def layer(seed=0):
    model = parse("g (float[N, 32] x) => (float[N, 32] y) { a = Neg(x)  y = MatMul(a, w) }")
    model.graph.initializer.append(from_array(normal(32, 32, seed=seed), "w"))
    return model


def check_converted(source, opset, feeds):
    """The conversion is refused or runs as the source does. One that does not load must say so."""
    want = run(source, feeds)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        converted = made(lambda: onnxlink.convert(source, opset))
    if converted is None:
        return
    try:
        ort.InferenceSession(converted.to_proto().SerializeToString())
    except Exception:
        assert any("onnxruntime" in str(warning.message) for warning in caught)
    else:
        assert_same(run(converted, feeds), want)


def check_refused_or_right(make, feeds, want):
    """The call refuses, or the runtime refuses the feeds, or the answer is right."""
    if (model := made(make)) is not None:
        with suppress(*REFUSED):
            assert_same(run(model, feeds), want)


def ends_within_caps(*args, cwd):
    """The command gives a result or a plain refusal within 2 GB and 15 seconds of CPU time."""

    def caps():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 16))

    done = subprocess.run(
        [COMMAND, *args], cwd=cwd, preexec_fn=caps, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), f"ended by signal {-done.returncode}"
    assert "Out of memory" not in done.stderr and "Traceback" not in done.stderr, done.stderr


def doubling_calls(depth):
    """A file of a few kB whose calls come to 2**depth nodes."""
    head = '<domain: "l", opset_import: ["": 17, "l": 1]>'
    text = f"g (float[N] x) => (float[N] y) {{ a = l.F{depth}(x) y = Relu(a) }}"
    text += f"{head} F0 (x) => (y) {{ y = Neg(x) }}"
    for i in range(depth):
        text += f"{head} F{i + 1} (x) => (y) {{ a = l.F{i}(x) y = l.F{i}(a) }}"
    return parse(text, imports=', "l": 1')
