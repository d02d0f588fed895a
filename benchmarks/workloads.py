"""The models that the benchmarks work on. `scale` multiplies the size of each."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MODELS = Path(__file__).parents[1] / "examples" / "models"
DOMAIN = "bench"
WIDTH = 1024  # a square float matrix of this width takes 4 MiB
PUBLISHED = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def downloaded(name):
    import huggingface_hub

    return huggingface_hub.hf_hub_download(*PUBLISHED[name])


def minilm():
    return onnx.load(downloaded("MiniLM"))


def minilm_with_functions():
    """It is published flat, so its layers are outlined first, in a process of their own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layers.onnx")
        command = [sys.executable, "-m", "onnxlink", "outline", downloaded("MiniLM"), "-o", path]
        subprocess.run(command, check=True, capture_output=True)
        return onnx.load(path)


def pooling_head(encoder):
    """In the encoder's versions, since onnx merges no others."""
    mean = helper.make_node("ReduceMean", ["x"], ["y"], axes=[1], keepdims=0)
    ports = [value("x", ("batch", "tokens", 384))], [value("y", ("batch", 384))]
    graph = helper.make_graph([mean], "head", *ports)
    return helper.make_model(
        graph, opset_imports=encoder.opset_import, ir_version=encoder.ir_version
    )


def exported(name):
    return onnx.load(MODELS / f"{name}.onnx")


def value(name, shape=("batch", 8)):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def imports(opset=18):
    return [helper.make_opsetid("", opset), helper.make_opsetid(DOMAIN, 1)]


def model_of(nodes, first, last, *, opset=18, functions=(), shape=("batch", 8), **graph):
    graph = helper.make_graph(nodes, "bench", [value(first, shape)], [value(last, shape)], **graph)
    return helper.make_model(
        graph, opset_imports=imports(opset), functions=functions, ir_version=10
    )


def in_a_row(op_types, first, last, stem="t", domain=""):
    """Nodes that each read the one before. An Add also reads the first value."""
    names = [first, *(f"{stem}{index}" for index in range(1, len(op_types))), last]
    return [
        helper.make_node(
            op_type,
            [names[index], first] if op_type == "Add" else [names[index]],
            [names[index + 1]],
            f"{stem}_node{index}",
            domain=domain,
        )
        for index, op_type in enumerate(op_types)
    ]


def arithmetic(count):
    return [("Add", "Tanh", "Neg")[index % 3] for index in range(count)]


def function(name, nodes, opset=18):
    return helper.make_function(DOMAIN, name, ["a"], ["r"], nodes, imports(opset))


def calling(names, functions, **options):
    return model_of(
        in_a_row(names, "x", "y", domain=DOMAIN), "x", "y", functions=functions, **options
    )


def nested_calls(scale):
    """1,000 calls of a function that makes ten calls of a 10-node one."""
    inner = function("Inner", in_a_row(arithmetic(10), "a", "r"))
    outer = function("Outer", in_a_row(["Inner"] * 10, "a", "r", domain=DOMAIN))
    return calling(["Outer"] * 1000 * scale, [inner, outer])


def small_calls(scale):
    return calling(
        ["Small"] * 30_000 * scale, [function("Small", in_a_row(arithmetic(3), "a", "r"))]
    )


def distinct_functions(scale):
    names = [f"F{index}" for index in range(1000 * scale)]
    nodes = in_a_row(arithmetic(100), "a", "r")
    return calling(names, [function(name, nodes) for name in names])


def typed_everywhere(model):
    """onnx's inliner needs a value_info for every value in order to convert or expand."""
    model.graph.value_info.extend(value(node.output[0]) for node in model.graph.node[:-1])
    return model


def converted_calls(scale):
    mean = helper.make_node("ReduceMean", ["a"], ["mean"], axes=[1])
    centre = function("Centre", [mean, helper.make_node("Sub", ["a", "mean"], ["r"])], opset=13)
    return typed_everywhere(calling(["Centre"] * 500 * scale, [centre]))


def layer_norms(scale):
    nodes = in_a_row(["LayerNormalization"] * 200 * scale, "x", "y")
    for node in nodes:
        node.input.extend(["gain", "bias"])
    weights = [numpy_helper.from_array(np.ones(8, np.float32), n) for n in ("gain", "bias")]
    model = typed_everywhere(model_of(nodes, "x", "y", initializer=weights))
    model.graph.value_info.extend(value(name, [8]) for name in ("gain", "bias"))
    return model


def long_graph(scale):
    return model_of(in_a_row(arithmetic(20_000 * scale), "x", "y"), "x", "y")


def changing_operators(scale, opset):
    """100,000 nodes. Three in ten have axes, which are an attribute at 12 and an input at 18."""
    with_axes = ("Unsqueeze", "ReduceMean", "Squeeze")
    nodes = in_a_row([*with_axes, *arithmetic(7)] * 10_000 * scale, "x", "y")
    for node in (node for node in nodes if node.op_type in with_axes):
        if opset < 13:
            node.attribute.append(helper.make_attribute("axes", [0]))
        else:
            node.input.append("axes")
    axes = [] if opset < 13 else [numpy_helper.from_array(np.zeros(1, np.int64), "axes")]
    return model_of(nodes, "x", "y", opset=opset, initializer=axes)


def wasteful_layers(scale):
    """10,000 nodes. Half of them do nothing, or undo another."""
    layer = ["Identity", "Transpose", "Transpose", "Neg", "Neg", *arithmetic(5)]
    return model_of(in_a_row(layer * 1000 * scale, "x", "y"), "x", "y")


def fused_layers(scale):
    """1,000 of onnxruntime's operators, no two with the same attributes."""
    nodes = in_a_row(["QuickGelu"] * 1000 * scale, "x", "y", domain="com.microsoft")
    for index, node in enumerate(nodes):
        node.attribute.append(helper.make_attribute("alpha", 1.5 + index / 2**16))
    model = model_of(nodes, "x", "y")
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def one_row(scale):
    """2,000 nodes for a batch of 1, which every other one has in a constant."""
    nodes = in_a_row(["Reshape", "Tanh"] * 1000 * scale, "x", "y")
    targets = []
    for index, node in enumerate(nodes[::2]):
        shape = np.array([1, 8] if index % 2 else [1, 2, 4])
        targets.append(numpy_helper.from_array(shape, f"shape{index}"))
        node.input.append(targets[-1].name)
    return model_of(nodes, "x", "y", shape=(1, 8), initializer=targets)


def residual_network(seed=0):
    """The 53 convolutions of ResNet-50, with random weights."""
    random, nodes, weights = np.random.default_rng(seed), [], []

    def add(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape):
        values = random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def conv(source, before, after, size, stride=1):
        operands = source, weight(after, before, size, size), weight(after)
        return add("Conv", *operands, strides=[stride] * 2, pads=[size // 2] * 4)

    stem, channels = add("Relu", conv("x", 3, 64, 7, 2)), 64
    last = add("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            inner = add("Relu", conv(last, channels, width, 1))
            inner = add("Relu", conv(inner, width, width, 3, stride))
            shortcut = last if block else conv(last, channels, 4 * width, 1, stride)
            channels = 4 * width
            last = add("Relu", add("Add", conv(inner, width, channels, 1), shortcut))
    features = add("Flatten", add("GlobalAveragePool", last))
    nodes.append(helper.make_node("Gemm", [features, weight(1000, channels)], ["y"], transB=1))
    model = model_of(nodes, "x", "y", shape=("batch", 1000), initializer=weights)
    model.graph.input[0].CopyFrom(value("x", ("batch", 3, 224, 224)))
    return model


def layers(megabytes, first, last, domain=""):
    """The graph of a stack of 4 MiB matrices, with their values left out."""
    nodes = in_a_row(["MatMul"] * (megabytes // 4), first, last, stem=last, domain=domain)
    model = model_of(nodes, first, last, shape=("batch", WIDTH))
    for index, node in enumerate(model.graph.node):
        node.input.append(f"{last}_w{index}")
        model.graph.initializer.add(
            name=node.input[1], data_type=TensorProto.FLOAT, dims=[WIDTH] * 2
        )
    return model


def matrices(seed):
    """Endless different weights, made faster than random ones."""
    matrix = np.random.default_rng(seed).standard_normal(WIDTH * WIDTH, np.float32) / 32
    while True:
        matrix *= np.float32(1.0001)
        yield matrix.tobytes()


def heavy(megabytes, first="x", last="y", *, seed=0, domain=""):
    model = layers(megabytes, first, last, domain)
    for tensor, data in zip(model.graph.initializer, matrices(seed), strict=False):
        tensor.raw_data = data
    return model


def heavy_calls(scale):
    model = heavy(256 * scale, domain=DOMAIN)
    product = helper.make_node("MatMul", ["a", "w"], ["r"])
    model.functions.append(
        helper.make_function(DOMAIN, "MatMul", ["a", "w"], ["r"], [product], imports())
    )
    return model


def write_heavy(path, megabytes, first, last, seed):
    """One file if protobuf allows that, and otherwise a file and its data."""
    if megabytes < 2000:
        onnx.save(heavy(megabytes, first, last, seed=seed), path)
        return
    model, data_path = layers(megabytes, first, last), path.with_suffix(".data")
    with data_path.open("wb") as stream:
        for tensor, data in zip(model.graph.initializer, matrices(seed), strict=False):
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": data_path.name, "offset": stream.tell(), "length": len(data)}
            for key, entry in place.items():
                tensor.external_data.add(key=key, value=str(entry))
            stream.write(data)
    path.write_bytes(model.SerializeToString())


def small_part(seed):
    """Ten nodes and a weight of their own."""
    nodes = in_a_row(["MatMul", *arithmetic(9)], "x", "y")
    nodes[0].input.append("w")
    weight = np.random.default_rng(seed).standard_normal((8, 8), np.float32)
    return model_of(nodes, "x", "y", initializer=[numpy_helper.from_array(weight, "w")])


if __name__ == "__main__":  # workloads.py FOLDER MEGABYTES [a]: write a pair to chain, or one
    folder, megabytes = Path(sys.argv[1]), int(sys.argv[2])
    write_heavy(folder / "a.onnx", megabytes, "x", "y", seed=0)
    if sys.argv[3:] != ["a"]:
        write_heavy(folder / "b.onnx", megabytes, "y", "z", seed=1)
