"""An interpreter for the generated models, written from the specification.

It shares no code with onnxlink and renames nothing: scopes are dictionaries, a call is a new one,
and a graph attribute is a closure.
"""

from dataclasses import dataclass, replace

import numpy as np
from onnx import AttributeProto, helper, numpy_helper


@dataclass(frozen=True)
class Frame:
    functions: dict
    opset: int
    values: dict
    attributes: dict


def evaluate(model, *inputs):
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    return closure(model.graph, Frame(functions, default_opset(model), {}, {}))(*inputs)


def default_opset(owner):
    return next(entry.version for entry in owner.opset_import if entry.domain == "")


def closure(graph, outer):
    def run(*inputs):
        values = outer.values | {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        values |= {value.name: given for value, given in zip(graph.input, inputs, strict=True)}
        execute(graph.node, replace(outer, values=values))
        return [values[value.name] for value in graph.output]

    return run


def attribute_value(attribute, frame):
    if attribute.ref_attr_name:
        return frame.attributes.get(attribute.ref_attr_name)
    if attribute.type == AttributeProto.GRAPH:
        return closure(attribute.g, frame)
    return helper.get_attribute_value(attribute)


def execute(nodes, frame):
    for node in nodes:
        inputs = [frame.values[name] if name else None for name in node.input]
        given = {a.name: attribute_value(a, frame) for a in node.attribute}
        given = {name: value for name, value in given.items() if value is not None}
        if node.domain:
            outputs = call(
                frame.functions[node.domain, node.op_type, node.overload], inputs, given, frame
            )
        else:
            outputs = operate(node.op_type, [*inputs, None, None], given, frame.opset)
        frame.values.update(zip(node.output, outputs, strict=False))


def call(function, inputs, given, caller):
    values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    frame = Frame(caller.functions, default_opset(function), values, {})
    frame.attributes.update(
        {d.name: attribute_value(d, frame) for d in function.attribute_proto} | given
    )
    execute(function.node, frame)
    return [values[name] for name in function.output]


def softmax(x, axes):
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


SIMPLE = {
    "Abs": np.abs, "Identity": np.asarray, "Neg": np.negative, "Sign": np.sign, "Tanh": np.tanh,
    "Exp": np.exp, "Shape": lambda x: np.array(x.shape),
}  # fmt: skip
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Div": np.divide,
    "CastLike": lambda x, like: x.astype(like.dtype),
    "Max": np.maximum,
    "Expand": lambda x, s: x * np.ones(s, x.dtype),
}


def operate(op_type, inputs, given, opset):
    x, y = inputs[:2]
    match op_type:
        case "If":
            return given["then_branch" if x else "else_branch"]()
        case "Loop":
            state = inputs[2]
            for number in range(x):
                _, state = given["body"](np.array(number), np.array(True), state)
            return [state]
        case "Scan":
            for item in y:
                [x] = given["body"](x, item)
            return [x]
        case "Constant":
            return [numpy_helper.to_array(given["value"])]
        case "LeakyRelu":
            return [np.where(x < 0, x * np.float32(given.get("alpha", 0.01)), x)]
        case "Softmax" if opset < 13:
            return [softmax(x, tuple(range(x.ndim))[given.get("axis", 1) :])]
        case "Softmax":
            return [softmax(x, given.get("axis", -1))]
        case "Clip":
            low, high = (given.get("min"), given.get("max")) if opset < 11 else inputs[1:3]
            return [np.clip(x, -np.inf if low is None else low, np.inf if high is None else high)]
        case "ReduceMean" | "ReduceMax" | "ReduceSum":
            axes = given.get("axes") if y is None else y
            reduce = getattr(x, op_type.removeprefix("Reduce").lower())
            return [reduce(None if axes is None else tuple(axes), keepdims=True)]
        case "Concat":
            return [np.concatenate([x, y])]
        case "Flatten":
            return [x.reshape(int(np.prod(x.shape[: given["axis"]])), -1)]
        case "Reshape":
            return [x.reshape([size or x.shape[axis] for axis, size in enumerate(y)])]
        case "Split":  # a guard
            assert [x.shape[given["axis"]]] == list(given.get("split", y))
            return [x]
        case "Transpose":
            return [x.transpose(given["perm"])]
    return [SIMPLE[op_type](x) if op_type in SIMPLE else BINARY[op_type](x, y)]
