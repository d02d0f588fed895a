"""The Cast at a port: where none is needed, and the guard that keeps integers from wrapping."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnxlink.graph import types
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.index import Index
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.infer.known import INTEGERS, is_lossless
from onnxlink.opsets.rules.common import zeros_unless
from onnxlink.rewrite.builder import Rewrite

_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
_TAKE_INDICES = f"Gather GatherElements ScatterElements {MICROSOFT}.GatherBlockQuantized".split()
_PASS_ON = "Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze".split()


def takes_as_it_is(name: str, old: int, new: int, index: Index) -> set[str]:
    """If no reader of an input can tell the new type from the old: the values that then have it."""
    may_be_indices = old in _INDEX_TYPES and new in _INDEX_TYPES
    found, pending = {name}, [name]
    while pending:
        if (value := pending.pop()) in index.outputs:
            return set()
        for node in (index.nodes[at] for at in index.readers.get(value, ())):
            places = {at for at, each in enumerate(node.input) if each == value}
            kind = display_name(callee_id(node))
            if kind in _PASS_ON and places == {0} and may_be_indices:
                found.add(node.output[0])
                pending.append(node.output[0])
            elif not (
                kind in ("Shape", "Size")
                or (kind == "Cast" and is_lossless(new, old))
                or (kind in _TAKE_INDICES and places == {1} and may_be_indices)
            ):
                return set()
    return found


def may_wrap(source: int, target: int) -> bool:
    """True if the target is an integer that lacks some of the source's values."""
    is_integer = target in INTEGERS and target != TensorProto.BOOL
    return is_integer and source != TensorProto.STRING and not is_lossless(source, target)


def convert(node: Rewrite, x: str, source: int, target: int, port: str) -> tuple[str, bool]:
    """`x` in the type `target`, and whether it is guarded."""
    if source == target:
        return x, False
    is_guarded = may_wrap(source, target) and not _is_in_range(node, target)
    if is_guarded:
        x = _guarded(node, x, source, target, port)
    return node.before("Cast", x, to=target), is_guarded


def _guarded(node: Rewrite, x: str, source: int, target: int, port: str) -> str:
    """The same values. A Gather that is named for the port fails on one that is out of range."""
    op, limits = node.before, np.iinfo(helper.tensor_dtype_to_np_dtype(target))
    double = op("Cast", x, to=TensorProto.DOUBLE)
    is_above = op("Greater", double, node.literal(limits.min - 1.0, np.float64))
    fits = op("And", is_above, op("Less", double, node.literal(limits.max + 1.0, np.float64)))
    zeros = zeros_unless(node, op("Cast", op("Not", fits), to=TensorProto.INT64))
    node.name_last(f"guard {port.replace('/', '_')}: its values fit {types.element_name(target)}")
    if source in INTEGERS:
        return op("Add", op("Cast", x, to=TensorProto.INT64), zeros)
    return op("Add", double, op("Cast", zeros, to=TensorProto.DOUBLE))


def _is_in_range(node: Rewrite, target: int) -> bool:
    """Positions along an axis fit if its size does. A free size is taken to fit an int32."""
    name = node.original.input[0]
    maker: NodeProto | None = node.facts.producer(name)
    op_type = "" if maker is None or callee_id(maker)[0] else maker.op_type
    if maker is None or (view := node.facts.view(maker)) is None:
        return False
    if op_type == "Cast":
        return is_lossless(view.input(0).element, target)
    if op_type not in ("ArgMax", "ArgMin", "TopK") or name != maker.output[-1]:
        return False
    shape, axis = view.input(0).shape, view.get("axis", -1 if op_type == "TopK" else 0)
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    largest = size - 1 if isinstance(size, int) else 2**31 - 1
    return bool(largest <= np.iinfo(helper.tensor_dtype_to_np_dtype(target)).max)
