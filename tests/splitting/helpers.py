"""Running stages by name, and inputs for the bundled exports."""

import numpy as np
import onnx
from onnx import numpy_helper
from support import MODELS, assert_close, checked, names, parse, run, weights

LLAMA, VIT = MODELS / "llama_cached.onnx", MODELS / "vit_dynamo.onnx"
HIDDEN = "/lm/model/layers.1/Add_1_output_0"

BRANCHING = """g (float[N] x, bool flag) => (float[N] y) {
    a = Neg(x)
    b = Exp(a)
    chosen = If(flag) <
        then_branch = yes () => (float[N] t) { inner = Add(a, b)  t = Abs(inner) },
        else_branch = no () => (float[N] e) { e = Mul(b, x) }
    >
    y = Add(chosen, b)
}"""


def feeds_for(path, batch=2):
    """Every free size but the batch is 3, and an integer input is all ones."""
    sizes = {"batch": batch, "past_seq + seq": 6}
    feeds = {}
    for seed, value in enumerate(onnx.load(path).graph.input):
        tensor = value.type.tensor_type
        shape = [d.dim_value or sizes.get(d.dim_param, 3) for d in tensor.shape.dim]
        is_float = tensor.elem_type == onnx.TensorProto.FLOAT
        feeds[value.name] = weights(seed, *shape) if is_float else np.ones(shape, np.int64)
    return feeds


def run_stages(stages, feeds, *, optimize=True):
    """All the values that there are once each stage has taken its inputs by name."""
    values = dict(feeds)
    for stage in map(checked, stages):
        own = {name: values[name] for name in names(stage.graph.input) if name in values}
        values |= run(stage, own, optimize=optimize)
    return values


def assert_stages_match(stages, source, feeds):
    wanted = run(source, feeds)
    for optimize in (True, False):
        got = run_stages(stages, feeds, optimize=optimize)
        assert_close({name: got[name] for name in wanted}, wanted)


def with_weights(model, **shapes):
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(numpy_helper.from_array(weights(seed, *shape) / 4, name))
    return model


def stack(*widths):
    """`h1 = Relu(h0 @ w1)` and so on, with `m1` for the product."""
    last = len(widths) - 1
    body = " ".join(f"m{n} = MatMul(h{n - 1}, w{n}) h{n} = Relu(m{n})" for n in range(1, last + 1))
    model = parse(f"g (float[N, {widths[0]}] h0) => (float[N, {widths[-1]}] h{last}) {{ {body} }}")
    return with_weights(model, **{f"w{n}": widths[n - 1 : n + 1] for n in range(1, last + 1)})


def made(model):
    return [name for node in model.to_proto().graph.node for name in node.output]
