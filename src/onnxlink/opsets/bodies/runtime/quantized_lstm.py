"""DynamicQuantizeLSTM."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper

from onnxlink.opsets.bodies.common import attributes, size_of, sliced, transpose, unsqueeze
from onnxlink.opsets.bodies.runtime.integer_products import integer_product
from onnxlink.rewrite.builder import Rewrite, require

X, W, R, B, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES, W_SCALE, W_ZERO, R_SCALE, R_ZERO = range(12)
ATTRIBUTES = "activation_alpha activation_beta activations clip direction hidden_size input_forget"
_IS_REVERSED = {"forward": [0], "reverse": [1], "bidirectional": [0, 1]}
_FIRST_OPSET_WITH_DYNAMIC_QUANTIZATION, _FIRST_OPSET_WITH_SCALES_BY_AXIS = 11, 13


def as_scan(node: Rewrite) -> None:
    """It rounds the input and each hidden state to eight bits, as the kernel does."""
    op, reversals = node.before, _IS_REVERSED[node.get("direction", "forward")]
    usual = [b"sigmoid", b"tanh", b"tanh"] * len(reversals)
    is_usual = [name.lower() for name in node.get("activations", usual)] == usual
    has_more = any(map(node.input, (LENGTHS, PEEPHOLES))) or node.get("input_forget")
    require(is_usual and not has_more and node.get("clip") is None, "it is not a plain LSTM")
    require(node.target >= _FIRST_OPSET_WITH_DYNAMIC_QUANTIZATION, "it cannot quantize there")
    quantized = node.before_all(3, "DynamicQuantizeLinear", node.input(X))
    runs = [_direction(node, quantized, *pair) for pair in enumerate(reversals)]
    h, c, y = zip(*runs, strict=True)

    def stacked(names: tuple[str, ...], axis: int) -> str:
        return op("Concat", *(unsqueeze(node, name, axis) for name in names), axis=axis)

    node.replace_by(stacked(y, 1), stacked(h, 0), stacked(c, 0))


def _direction(node: Rewrite, quantized: list[str], number: int, is_reversed: int) -> list[str]:
    """The last hidden state, the last cell, and all the hidden states."""
    op, (x, scale, zero), size = node.before, quantized, node.get("hidden_size")

    def own(index: int) -> str:
        return op("Gather", node.input(index), node.literal(number))

    gates = integer_product(node, [x, own(W), zero, own(W_ZERO)], [scale, own(W_SCALE)])
    if node.input(B):
        halves = (sliced(node, own(B), at, at + 4 * size, 0) for at in (0, 4 * size))
        gates = op("Add", gates, op("Add", *halves))
    batch = unsqueeze(node, size_of(node, node.input(X), 1), 0)
    sizes = op("Concat", batch, node.literal([size]), axis=0)
    zeros = op("Expand", node.literal(0, np.float32), sizes)
    states = [own(index) if node.input(index) else zeros for index in (FIRST_H, FIRST_C)]
    step, order = _step(node, *map(own, (R, R_ZERO, R_SCALE))), [is_reversed]
    directions = {"scan_input_directions": order, "scan_output_directions": order}
    return node.before_all(3, "Scan", *states, gates, body=step, num_scan_inputs=1, **directions)


def _step(node: Rewrite, weight: str, zero: str, scale: str) -> GraphProto:
    """Its operators are the same in all the opsets that have them, so it is never converted."""
    graph, size = GraphProto(name="step"), node.get("hidden_size")

    def op(op_type: str, *inputs: str, count: int = 1, **settings: Any) -> str:
        outputs = [node.fresh(op_type) for _ in range(count)]
        graph.node.append(helper.make_node(op_type, inputs, outputs, outputs[0], **settings))
        return outputs[0]

    h, c, gates = ports = [node.fresh(role) for role in ("h", "c", "gates")]
    op("DynamicQuantizeLinear", h, count=3)
    rounded, h_scale, h_zero = graph.node[-1].output
    product = op("Cast", op("MatMulInteger", rounded, weight, h_zero, zero), to=TensorProto.FLOAT)
    gates = op("Add", gates, op("Mul", product, op("Mul", h_scale, scale)))
    admit, show, keep, candidate = (
        op(curve, op("Slice", gates, *map(node.literal, ([at * size], [at * size + size], [1]))))
        for at, curve in enumerate(("Sigmoid", "Sigmoid", "Sigmoid", "Tanh"))
    )
    c = op("Add", op("Mul", keep, c), op("Mul", admit, candidate))
    h = op("Mul", show, op("Tanh", c))
    for values, names in ((graph.input, ports), (graph.output, (h, c, op("Identity", h)))):
        values.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names)
    return graph


def as_lstm(node: Rewrite) -> None:
    """In floats, with no rounding of the activations."""
    weights = [_in_floats(node, index, scale) for index, scale in ((W, W_SCALE), (R, R_SCALE))]
    inputs = [node.input(X), *weights, *map(node.input, range(B, W_SCALE))]
    node.replace_by(*node.before_all(3, "LSTM", *inputs, **attributes(node, ATTRIBUTES)))


def _in_floats(node: Rewrite, index: int, scale: int) -> str:
    """A weight as LSTM has it. A scale is for one direction, or for a column of one."""
    op, weight = node.before, transpose(node, node.input(index), [0, 2, 1])
    if len(node.known_shape(scale)) == 1 and node.target >= _FIRST_OPSET_WITH_SCALES_BY_AXIS:
        return op("DequantizeLinear", weight, node.input(scale), node.input(scale + 1), axis=0)
    axes = range(len(node.known_shape(scale)), 3)
    factor, zero = (unsqueeze(node, node.input(at), *axes) for at in (scale, scale + 1))
    values, zero = (op("Cast", each, to=TensorProto.FLOAT) for each in (weight, zero))
    return op("Mul", op("Sub", values, zero), factor)
