"""Small models and checks that several fault files use. A warning excuses no wrong result."""

import resource
import subprocess
import sys
import warnings
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array
from onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    RuntimeException,
)

import onnxlink
from faults.helpers import COMMAND, assert_same, normal, parse, proto, run

MICROSOFT = ', "com.microsoft": 1'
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


MEAN_OF_FOUR = """mean (float[4] s) => (float[1] o) <float[4] r> {
    r = Relu(s)  h = Shape(r)  n = Cast<to=1>(h)  t = ReduceSum(r)  o = Div(t, n) }"""


SOFTMAX = "soft (float[N] s) => (float[N] o) { o = Softmax<axis=0>(s) }"


def check_guarded(model, good, bad):
    """It takes what its sources take and refuses what they refuse, with and without optimizations."""
    for optimize in (True, False):
        run(model, good, optimize)
        with pytest.raises(REFUSED):
            run(model, bad, optimize)


NOISE = "noise (float[2] x) => (float[2] y) { a = Relu(x)  r = RandomUniformLike<high=1e-6>(x)  y = Add(a, r) }"


TWICE = "g (float[N] x) => (float[N] y, float[N] y, float[N] z) { y = Relu(x)  z = Neg(x) }"


X = {"x": normal(1, 32)}


def attention(opset, mask):
    return parse(
        f"""g (float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v, {mask} mask)
            => (float[1,2,3,4] y) {{ y = Attention(q, k, v, mask) }}""",
        opset,
        ir=11,
    )


def heads():
    return {name: normal(1, 2, 3, 4, seed=seed) for seed, name in enumerate("qkv")}


def holds(model, text):
    return text in proto(model).SerializeToString()


AS_ON_WINDOWS = """
import os, sys, typer.core
class Windows:
    name = "nt"
    def __getattr__(self, key):
        return getattr(os, key)
for name in ("typer.core", "click.core"):
    if name in sys.modules:
        sys.modules[name].os = Windows()
from onnxlink.cli import main
main()
"""


def on_windows(*args, cwd):
    command = [sys.executable, "-c", AS_ON_WINDOWS, *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)


def save_with_data(model, path):
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path.with_name(f"{path.name}.data")


def save_linked_to_another_file(folder):
    """As an archive with a hard link unpacks. onnx 1.24 refuses to read that."""
    (folder / "download").mkdir()
    (folder / "private").write_bytes(b"private!" * 512)
    data = save_with_data(layer(), folder / "download/m.onnx")
    data.unlink()
    data.hardlink_to(folder / "private")
    return folder / "download/m.onnx"


def trained():
    model = layer()
    info = model.training_info.add()
    info.algorithm.CopyFrom(
        onnx.parser.parse_graph("step () => (float[32, 32] new) { new = Neg(w) }")
    )
    info.update_binding.add(key="w", value="new")
    return model


def two_layers():
    model = parse(
        "g (float[2] x) => (float[2] y) { a = Neg(x)  b = Abs(a)  c = Neg(b)  y = Abs(c) }"
    )
    for node, name in zip(model.graph.node, ["/l.0/Neg", "/l.0/Abs", "/l.1/Neg", "/l.1/Abs"]):
        node.name = name
    return model


def with_two_sparse_weights():
    source = parse("g (float[4] x) => (float[4] y) { a = Mul(x, first)  y = Mul(a, second) }")
    for name in ("first", "second"):
        values = onnx.numpy_helper.from_array(np.array([2], np.float32), name)
        places = onnx.numpy_helper.from_array(np.array([1]))
        source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [4]))
    for node in source.graph.node:
        node.name = f"make_{node.output[0]}"
    return source


@pytest.fixture
def folder(tmp_path):
    text = "g (float[N] x) => (float[N] y) { a = Neg(x)  y = Abs(a) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    return tmp_path


def detector(last, half):
    """One output holds four rows of pixels and two of scores, as that of many detectors does."""
    start, end = ("Cast<to=10>", "Cast<to=1>") if half else ("Identity", "Identity")
    model = parse(f"""g (float[1,4,50] where, float[1,2,50] what) => (float[1,6,50] found) {{
        w = {start}(where)  c = {start}(what)  u = Sigmoid(w)  boxes = Mul(u, side)
        l = {last}(c)  scores = Sigmoid(l)  both = Concat<axis=1>(boxes, scores)  found = {end}(both) }}""")
    return with_weights(model, side=np.array(640, np.float16 if half else np.float32))


def masked_cache(total):
    """The mask is as long as the cache and the new rows together, and has a name of its own."""
    return parse(f"""g (float[batch, sequence_length] x, float[batch, {total}] mask,
            float[batch, past_sequence_length] past) => (float[rows, {total}] y) {{
        present = Concat<axis=1>(past, x)  y = Concat<axis=0>(present, mask) }}""")


def two_normed_layers(norm, opset):
    model = parse(
        f"g (float[N, 8] x) => (float[N, 8] y) {{ a = {norm}(x, g0) b = Relu(a) c = {norm}(b, g1) y = Relu(c) }}",
        opset=opset,
    )
    for number, node in enumerate(model.graph.node):
        node.name = f"/layers.{number // 2}/{node.op_type}"
    return with_weights(model, g0=normal(8), g1=normal(8, seed=1))


def between_quantized_operators(node):
    model = parse(
        f"""g (float[1,1,4,4] x) => (float[1,1,H,W] y) {{
        q = QuantizeLinear(x, s, z)  a = com.microsoft.QLinearSigmoid(q, s, z, s, z)  b = {node}
        c = com.microsoft.QLinearSigmoid(b, s, z, s, z)  y = DequantizeLinear(c, s, z) }}""",
        imports=MICROSOFT,
    )
    return with_weights(model, s=np.float32(0.02), z=np.uint8(128))


def qdq(layers):
    """`layers` maps a scope to its operator and the scopes that it reads. Weights are int8."""
    nodes, weights = [], {"s": np.float32(0.05), "z": np.int8(0)}
    make = onnx.helper.make_node

    def pair(value, name):
        nodes.append(make("QuantizeLinear", [value, "s", "z"], [f"{name}_q"], f"{name}_quantize"))
        nodes.append(
            make("DequantizeLinear", [f"{name}_q", "s", "z"], [name], f"{name}_dequantize")
        )

    pair("x", "/in/out")
    for scope, (op, reads) in layers.items():
        inputs = [f"/{each}/out" for each in reads]
        if op == "Conv":
            weights[f"{scope}_w"] = (normal(16, 16, 1, 1, seed=len(nodes)) * 5).astype(np.int8)
            nodes.append(make("DequantizeLinear", [f"{scope}_w", "s", "z"], [f"{scope}_wf"]))
            inputs.append(f"{scope}_wf")
        nodes.append(make(op, inputs, [f"/{scope}/raw"], f"/{scope}/{op}"))
        pair(f"/{scope}/raw", f"/{scope}/out")
    ends = [
        onnx.helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 16, 4, 4])
        for n in ("x", nodes[-1].output[0])
    ]
    graph = onnx.helper.make_graph(nodes, "g", ends[:1], ends[1:])
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)]
    )
    return with_weights(model, **weights)


def assert_still_quantized(stages):
    """A runtime makes an int8 operator only of one whose inputs all come from DequantizeLinear."""
    for stage in stages or ():
        nodes = proto(stage).graph.node
        dequantized = {n.output[0] for n in nodes if n.op_type == "DequantizeLinear"}
        for node in nodes:
            if node.op_type in ("Conv", "Add"):
                assert set(node.input) <= dequantized, f"{node.name} now runs in float"


def four_bit(name, rows, columns, seed=0):
    packed = np.random.default_rng(seed).integers(0, 256, (columns, rows // 32, 16), np.uint8)
    return {name: packed, f"{name}s": np.full((columns, rows // 32), 0.25 / rows**0.5, np.float32)}


def layers_that_round_activations(count=12, width=256):
    """With accuracy_level=4, MatMulNBits rounds its first input to 8 bits."""
    lines = ["h0 = Gather(table, ids)"]
    weights = {"g": np.ones(width, np.float32), "table": normal(200, width)}
    for i in range(count):
        lines.append(
            f"n{i} = LayerNormalization(h{i}, g)  h{i + 1} = com.microsoft.MatMulNBits"
            f"<K={width}, N={width}, bits=4, block_size=32, accuracy_level=4>(n{i}, w{i}, w{i}s)"
        )
        weights |= four_bit(f"w{i}", width, width, seed=i)
    text = f"g (int64[32] ids) => (float[32, {width}] h{count}) {{ {' '.join(lines)} }}"
    return with_weights(parse(text, imports=MICROSOFT), **weights)
