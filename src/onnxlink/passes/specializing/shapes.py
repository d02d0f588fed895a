"""The types of one node's outputs: onnx's inference, and our rules where it falls short."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, numpy_helper, shape_inference
from onnx.defs import OpSchema

from onnxlink.analysis.arithmetic import Arguments, runtimes_differ_on_slice
from onnxlink.analysis.inference import ONNX_FAILURES, Inferred
from onnxlink.graph import types
from onnxlink.graph.imports import as_imports
from onnxlink.graph.types import Size
from onnxlink.passes.specializing.known import Known


class CannotFit(Exception):  # noqa: N818
    """A node cannot run on inputs of these sizes. The message is the reason, as a clause."""


def inferred(
    node: NodeProto, inputs: Sequence[Known | None], schema: OpSchema, version: int
) -> list[Known]:
    pairs = zip(node.input, inputs, strict=True)
    given = {name: known for name, known in pairs if known is not None}
    if not all(types.is_known(known.type) for known in given.values()):
        return [Known() for _ in node.output]
    try:
        outputs = _by_onnx(node, given, schema, version)
    except ONNX_FAILURES as error:
        if _fails_on_any_sizes(node, given, schema, version):
            return [Known() for _ in node.output]
        raise CannotFit(str(error).splitlines()[0].rpartition("Error] ")[2].rstrip(". ")) from None
    if any(d.dim_value < 0 for type_ in outputs for d in types.dimensions(type_)):
        raise CannotFit("its output would have a negative size")
    rule = None if node.domain else _RULES.get(node.op_type)
    if rule is not None and outputs and outputs[0].HasField("tensor_type"):
        shape = types.shape_of(outputs[0])
        if (
            better := rule(_Node(node, inputs), None if shape is None else list(shape))
        ) is not None:
            return [Known.of_shape(t.tensor_type.elem_type, tuple(better)) for t in outputs]
    return list(map(Known, outputs))


def _by_onnx(
    node: NodeProto, given: dict[str, Known], schema: OpSchema, version: int
) -> list[TypeProto]:
    input_types = {name: known.type for name, known in given.items()}
    constants = {
        name: numpy_helper.from_array(known.constant, name)
        for name, known in given.items()
        if known.constant is not None and known.constant.ndim <= 1
    }
    if schema.has_type_and_shape_inference_function:
        found = shape_inference.infer_node_outputs(schema, node, input_types, constants)
    else:  # the inference of a whole model looks into an operator's body
        model = ModelProto(ir_version=8, opset_import=as_imports({node.domain: version}))
        model.graph.node.append(node)
        for name, type_ in input_types.items():
            model.graph.input.add(name=name, type=type_)
        whole = Inferred(model, follow_values=False)
        found = {name: whole.type_of(name) or TypeProto() for name in node.output}
    return [found.get(name, TypeProto()) for name in node.output]


def _fails_on_any_sizes(
    node: NodeProto, given: dict[str, Known], schema: OpSchema, version: int
) -> bool:
    """Whether the fault lies in the node or in its element types."""
    unsized = {name: Known(types.covering(k.type, TypeProto())) for name, k in given.items()}
    try:
        _by_onnx(node, unsized, schema, version)
    except ONNX_FAILURES:
        return True
    return False


class _Node(Arguments):
    """Its lists of numbers may hold symbols, and None for what is not known."""

    def __init__(self, node: NodeProto, inputs: Sequence[Known | None]) -> None:
        super().__init__(node, [None if known is None else known.values for known in inputs])
        self.shape = None if not inputs or inputs[0] is None else inputs[0].shape

    def has_input(self, position: int) -> bool:
        return position < len(self.node.input) and bool(self.node.input[position])


Found = list[Size] | None


def _reshape(node: _Node, _: Found) -> Found:
    if (target := node.numbers("shape", 1)) is None:
        return None
    source = node.shape
    if not node.attributes.get("allowzero"):
        own = dict(enumerate(source or ()))
        target = [own.get(axis) if size == 0 else size for axis, size in enumerate(target)]
    stated = [size for size in target if size != -1]
    rest: Size = None
    if source is not None and None not in (*source, *stated):
        (count, symbols), (divisor, cancelled) = _product(source), _product(stated)
        if symbols == cancelled and -1 in target and divisor and not count % divisor:
            rest = count // divisor
        elif not symbols and not cancelled and (-1 in target or count != divisor):
            raise CannotFit(f"{count} values do not make the shape {target}")
        elif count == divisor and symbols.total() == cancelled.total() + 1 and cancelled <= symbols:
            (rest,) = symbols - cancelled
    return [rest if size == -1 else size for size in target]


def _product(sizes: Sequence[Size]) -> tuple[int, Counter[str]]:
    number = math.prod(size for size in sizes if isinstance(size, int))
    return number, Counter(size for size in sizes if isinstance(size, str))


def _expand(node: _Node, _: Found) -> Found:
    if node.shape is None or (target := node.numbers("shape", 1)) is None:
        return None
    rank = max(len(node.shape), len(target))
    own, wanted = ([1] * (rank - len(each)) + list(each) for each in (node.shape, target))
    return list(map(_broadcast, own, wanted))


def _broadcast(first: Size, second: Size) -> Size:
    if first == 1 or second in (1, first):
        return second if first == 1 else first
    return next((size for size in (first, second) if isinstance(size, int)), None)


def _range(node: _Node, _: Found) -> Found:
    if any(value is None or value.size != 1 for value in node.inputs):
        return None
    start, limit, step = (value.item() for value in node.inputs)
    if any(isinstance(each, float) and not each.is_integer() for each in (start, limit, step)):
        return [None]  # the count depends on rounding
    return [limit] if isinstance(limit, str) and (start, step) == (0, 1) else None


def _slice(node: _Node, sizes: Found) -> Found:
    """The axes that are not sliced keep their sizes, whatever the bounds are."""
    starts, ends = node.numbers("starts", 1), node.numbers("ends", 2)
    axes = node.numbers("axes", 3) if node.has_input(3) or "axes" in node.attributes else None
    if axes is None and starts is not None and not node.has_input(3):
        axes = range(len(starts))
    if node.shape is None or axes is None or not all(isinstance(axis, int) for axis in axes):
        return None
    if not all(-len(node.shape) <= axis < len(node.shape) for axis in axes):
        return None
    result = list(node.shape)
    for axis in axes:
        result[axis] = sizes[axis] if sizes else None
    for axis, *bounds in zip(axes, starts or (), ends or (), node.numbers("steps", 4) or ()):  # noqa: B905
        numbers: list[Any] = [node.shape[axis], *bounds]
        if all(isinstance(n, int) for n in numbers) and runtimes_differ_on_slice(*numbers):
            result[axis] = None
    return result


def _gather(node: _Node, _: Found) -> Found:
    indices, axis = node.inputs[1], node.attributes.get("axis", 0)
    if node.shape and indices is not None and -len(node.shape) <= axis < len(node.shape):
        size = node.shape[axis]
        for index in indices.ravel().tolist() if isinstance(size, int) else ():
            if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
                raise CannotFit(f"the index {index} is out of range for an axis of size {size}")
    return None


def _resize(node: _Node, sizes: Found) -> Found:
    """A runtime multiplies by the scales in single precision, and onnx may not."""
    if node.shape is None or sizes is None:
        return None
    axes = node.attributes.get("axes", range(len(sizes)))
    wanted = node.numbers("sizes", 3)
    if wanted and node.attributes.get("keep_aspect_ratio_policy", b"stretch") == b"stretch":
        for axis, size in zip(axes, wanted, strict=False):
            sizes[axis] = size
    scales = node.numbers("scales", 1 if len(node.inputs) == 2 else 2)
    for axis, scale in zip(axes, scales or (), strict=False):
        size = node.shape[axis]
        if isinstance(size, int) and int(np.float32(size) * np.float32(scale)) != sizes[axis]:
            sizes[axis] = None
    return sizes


def _pool(node: _Node, sizes: Found) -> Found:
    """Runtimes drop a last window that starts in the padding, and onnx long counted it."""
    if node.shape is None or sizes is None:
        return None
    rank, attributes = len(sizes) - 2, node.attributes
    rounds_up, is_dilated = attributes.get("ceil_mode"), max(attributes.get("dilations", [1])) > 1
    if attributes.get("auto_pad", b"NOTSET") != b"NOTSET" and (rounds_up or is_dilated):
        return [*sizes[:2], *[None] * rank]
    strides, pads = attributes.get("strides", [1] * rank), attributes.get("pads", [0] * rank)
    for axis, stride, pad in zip(range(2, len(sizes)), strides, pads, strict=False):
        size, count = node.shape[axis], sizes[axis]
        if rounds_up and isinstance(size, int) and isinstance(count, int):
            sizes[axis] = count if (count - 1) * stride < size + pad else None
    return sizes


def _stft(node: _Node, sizes: Found) -> Found:
    """Some releases of onnx infer with the wrong default for `onesided`."""
    if sizes is None or "onesided" in node.attributes:
        return None
    return [*sizes[:2], None, *sizes[3:]]


# Each gets the sizes that onnx found, and returns better ones or None.
_RULES: dict[str, Callable[[_Node, Found], Found]] = {
    "AveragePool": _pool,
    "ConstantOfShape": lambda node, _: node.numbers("shape", 0),
    "Expand": _expand,
    "Gather": _gather,
    "LpPool": _pool,
    "MaxPool": _pool,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "STFT": _stft,
    "Slice": _slice,
    "Upsample": _resize,
}
