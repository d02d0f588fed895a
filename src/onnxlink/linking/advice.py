"""What to type to mend a wire whose types do not fit."""

from __future__ import annotations

from itertools import combinations, islice

from onnx import TypeProto

from onnxlink.check.ports import differ_only_in_element
from onnxlink.graph import types
from onnxlink.graph.index import Index
from onnxlink.linking.parts import End, WiredPart

_MOST_TRIES = 1000


def how_to_mend(
    producer: WiredPart | None, name: str, given: TypeProto, target: End, wanted: TypeProto
) -> str:
    """For the value `name` of `producer`, or of the inputs. Empty if nothing simple would do."""
    if differ_only_in_element(given, wanted):
        element = types.element_name(wanted.tensor_type.elem_type)
        spelt = {"float": "float32", "double": "float64"}.get(element, element)
        return f"To convert it, use value.cast({spelt!r}) or --cast {target}."
    if not wanted.HasField("tensor_type"):
        return ""
    if producer is not None and (advice := behind_zipmap(producer, name)):
        return advice
    if spelling := _rank_changer(given, wanted):
        return f"To change its rank, put the part '{spelling}' between them."
    return ""


def behind_zipmap(producer: WiredPart, name: str) -> str:
    node = Index(producer.graph).producer(name)
    if node is None or node.op_type != "ZipMap":
        return ""
    return f"A ZipMap makes {name!r}. Wire the tensor behind it: {producer.name}.{node.input[0]}."


def _rank_changer(given: TypeProto, wanted: TypeProto) -> str:
    shape, needed = types.shape_of(given), types.shape_of(wanted)
    if not given.HasField("tensor_type") or shape is None or needed is None:
        return ""
    if len(shape) == len(needed):
        return ""
    op_type = "Unsqueeze" if len(shape) < len(needed) else "Squeeze"
    short, long = sorted((shape, needed), key=len)
    axes = _extra_axes(short, long)
    has_only_ones = axes is not None and all(long[axis] == 1 for axis in axes)
    if len(needed) == 2 and len(shape) > 2 and not has_only_ones:
        is_pooling = shape[-1] == needed[-1] and isinstance(shape[-1], int)
        if is_pooling:
            return f"op:ReduceMean<axes={list(range(1, len(shape) - 1))}, keepdims=0, opset=13>"
        return "op:Flatten"
    # Up to opset 12 the axes are an attribute, and the part is converted like any other.
    return "" if axes is None else f"op:{op_type}<axes={list(axes)}, opset=11>"


def _extra_axes(short: types.Shape, long: types.Shape) -> tuple[int, ...] | None:
    """The axes of `long` that may have size 1 and leave `short`. Sure ones are preferred."""

    def can_go(axes: tuple[int, ...]) -> bool:
        rest = [size for axis, size in enumerate(long) if axis not in axes]
        pairs = [*zip(rest, short, strict=True), *((long[axis], 1) for axis in axes)]
        return all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in pairs)

    tries = islice(combinations(range(len(long)), len(long) - len(short)), _MOST_TRIES)
    return max(
        filter(can_go, tries), key=lambda axes: sum(long[a] == 1 for a in axes), default=None
    )
