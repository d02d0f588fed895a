"""MatMulNBits and GatherBlockQuantized. Their weights stay packed in the file."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array
from onnxlink.graph.edit import copy_of
from onnxlink.infer.facts import Facts
from onnxlink.opsets.bodies.common import (
    DType,
    as_type,
    cast,
    known_size,
    plus,
    reshape,
    sliced,
    transpose,
    unsqueeze,
)
from onnxlink.rewrite.builder import Rewrite, require
from onnxlink.storage.weights import MemoryWeight, Weight, byte_reader

_FIRST_OPSET_WITH_BLOCKS = 21
_INT32, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)
_FOUR_BITS = (TensorProto.INT4, TensorProto.UINT4)
# By the bits of a value, and by whether there are zero points.
_ELEMENTS = {
    (4, False): TensorProto.INT4,
    (4, True): TensorProto.UINT4,
    (8, False): TensorProto.INT8,
    (8, True): TensorProto.UINT8,
}


def matmul_of_dequantized(node: Rewrite) -> None:
    """A blocked DequantizeLinear and a MatMul.

    The weight gets a leading axis of size 1. With two axes, onnxruntime would fuse the pair into a
    MatMulNBits that rounds its activations to eight bits.
    """
    require(node.target >= _FIRST_OPSET_WITH_BLOCKS, "DequantizeLinear has no blocks there")
    rows, columns, bits, block = map(node.get, ("K", "N", "bits", "block_size"))
    bits, has_zeros = bits or 4, bool(node.input(3))
    is_plain = not node.input(4) and (not has_zeros or node.dtype(3) == _BYTE)
    require(is_plain and (bits, has_zeros) in _ELEMENTS, "DequantizeLinear has no such blocks")
    require(not _is_also_a_table(node), "a Gather would need a second copy of its weight")

    def transposed(index: int, count: int) -> str:
        flip = 0 if has_zeros else 1 << (bits - 1)  # the usual zero point becomes a sign
        compute = partial(_transposed, _stored(node, index), columns, count, bits, flip)
        return node.computed(_ELEMENTS[bits, has_zeros], [1, count, columns], compute)

    zeros = transposed(3, math.ceil(rows / block)) if has_zeros else ""
    scales = transpose(node, reshape(node, node.input(2), [1, columns, -1]), [0, 2, 1])
    weight = node.before(
        "DequantizeLinear", transposed(1, rows), scales, zeros, axis=1, block_size=block
    )
    if len(node.shape(0) or ()) < 3:
        weight = reshape(node, weight, [rows, columns])
    node.replace_by(plus(node, node.before("MatMul", node.input(0), weight), 5))


def matmul_of_unpacked(node: Rewrite) -> None:
    rows, columns, dtype = node.get("K"), node.get("N"), node.known_dtype(2)
    require(0 not in (node.shape(1) or ()), "its body does not handle an empty weight")
    require(not (node.input(3) and node.input(4)), "its kernel misreads zero points with a g_idx")

    def by_column(name: str) -> str:
        return reshape(node, name, [columns, -1])

    def unpacked(index: int) -> str:
        return cast(node, by_column(_unpacked(node, node.input(index))), _INT32, dtype)

    zeros = ""
    if node.input(3):
        zeros = unpacked(3) if node.dtype(3) == _BYTE else by_column(as_type(node, 3, dtype))
    values = unpacked(1)
    if rows % node.get("block_size"):
        values = sliced(node, values, 0, rows, 1)
    blocks = _blocks(node, rows, node.get("block_size"))
    blocks = sliced(node, node.input(4), 0, rows, 0) if node.input(4) else blocks
    weight = _dequantized(node, values, by_column(node.input(2)), zeros, blocks, dtype)
    y = node.before("MatMul", node.input(0), transpose(node, weight, [1, 0]))
    node.replace_by(plus(node, y, 5))


def gather(node: Rewrite) -> None:
    """An index that is out of range gives zeros."""
    op, indices, index_type = node.before, node.input(1), node.known_dtype(1)
    rank, axis = len(node.known_shape(0)), node.from_front(node.get("gather_axis", 0))
    count = known_size(node, 0, axis)
    inside = op("Clip", indices, *(node.literal(end, index_type) for end in (-count, count - 1)))
    element, quantized = _element(node, 0), node.from_front(node.get("quantize_axis", 1))
    is_by_row = axis < quantized == rank - 1
    if element in _FOUR_BITS and not (is_by_row and _has_whole_bytes(node)):
        block = node.get("block_size", 128)
        inputs = map(node.input, (0, 2, 3))
        table = op("DequantizeLinear", *inputs, axis=quantized, block_size=block)
        y = op("Gather", table, inside, axis=axis)
    else:
        require(element in (TensorProto.UINT8, *_FOUR_BITS), "its body handles only integers")
        require(is_by_row, "its body handles only blocks along the last axis")
        y = _gathered_rows(node, lambda table: op("Gather", table, inside, axis=axis))
    is_valid = unsqueeze(node, op("Equal", inside, indices), *range(axis + 1 - rank, 0))
    node.replace_by(op("Where", is_valid, y, node.literal(0, node.known_dtype(2))))


def _gathered_rows(node: Rewrite, pick: Callable[[str], str]) -> str:
    """Only the rows that are asked for get unpacked."""
    dtype, element, width = node.known_dtype(2), _element(node, 0), known_size(node, 0, -1)
    leading = [0] * (len(node.known_shape(0)) + len(node.known_shape(1)) - 2)

    def unpacked(name: str, length: int) -> str:
        values = reshape(node, _unpacked(node, pick(name)), [*leading, length])
        return cast(node, values, _INT32, dtype)

    if element == TensorProto.UINT8:
        per_byte = 8 // node.get("bits", 4)
        width *= per_byte
        values = unpacked(node.input(0), width)
        zeros = node.input(3) and unpacked(node.input(3), known_size(node, 3, -1) * per_byte)
    else:
        node.set(bits=4)
        values = unpacked(_as_bytes(node, 0, 2), width)
        zeros = node.input(3) and cast(node, pick(_as_bytes(node, 3, 1)), _BYTE, dtype)
    blocks = _blocks(node, width, node.get("block_size", 128))
    return _dequantized(node, values, pick(node.input(2)), zeros, blocks, dtype)


def _dequantized(
    node: Rewrite, values: str, scales: str, zeros: str, blocks: str, dtype: DType
) -> str:
    """`blocks` has the block of each place along the last axis."""
    op = node.before
    if zeros:
        values = op("Sub", values, op("Gather", zeros, blocks, axis=-1))
    elif _element(node, 0) != TensorProto.UINT4:
        values = op("Sub", values, node.literal(1 << (node.get("bits", 4) - 1), dtype))
    return op("Mul", values, op("Gather", scales, blocks, axis=-1))


def _blocks(node: Rewrite, length: int, block: int) -> str:
    op, (zero, end, one, size) = node.before, map(node.literal, (0, length, 1, block))
    return op("Div", op("Range", zero, end, one), size)


def _unpacked(node: Rewrite, packed: str) -> str:
    """The values in each byte as int32, lowest first, along a new last axis."""
    op, bits = node.before, node.get("bits", 4)
    require(bits in (2, 4, 8), f"its body does not handle bits={bits}")
    wide = cast(node, packed, _BYTE, _INT32)
    if bits == 8:
        return wide
    places = node.literal([1 << shift for shift in range(0, 8, bits)], _INT32)
    return op("Mod", op("Div", unsqueeze(node, wide, -1), places), node.literal(1 << bits, _INT32))


def _element(node: Rewrite, index: int) -> int:
    return node.facts.element_type(node.input(index))


def _has_whole_bytes(node: Rewrite) -> bool:
    given = filter(None, map(node.input, (0, 3)))
    is_stored = all(isinstance(node.facts.tensor(name), TensorProto) for name in given)
    return is_stored and known_size(node, 0, -1) % 2 == 0


def _as_bytes(node: Rewrite, index: int, per_byte: int) -> str:
    """A weight of a four-bit type as uint8, which Gather takes. Signed values gain 8."""
    *leading, last = (known_size(node, index, at) for at in range(len(node.known_shape(index))))
    flip = 0x88 if _element(node, index) == TensorProto.INT4 else 0
    shape = [*leading, last // per_byte]
    compute = partial(_repacked, _stored(node, index), flip, per_byte, math.prod(shape))
    return node.computed(TensorProto.UINT8, shape, compute)


def _is_also_a_table(node: Rewrite) -> bool:
    """A language model's last layer often shares its weight with the embedding."""
    facts, name = node.facts, node.input(1)
    while not facts.defines(name) and isinstance(facts.outer, Facts):
        facts = facts.outer
    readers = (facts.index.nodes[at].op_type for at in facts.index.readers.get(name, ()))
    return any(op_type.startswith(("Reshape", "Gather")) for op_type in readers)


def _stored(node: Rewrite, index: int) -> Weight:
    tensor = node.facts.tensor(node.input(index))
    if not isinstance(tensor, TensorProto) or 0 in tensor.dims:
        raise Inexact(f"{node.input(index)!r} is not a stored weight")
    return node.facts.context.skeleton.weight_of(tensor) or MemoryWeight(copy_of(tensor))


def _bytes_of(weight: Weight) -> Array:
    return np.frombuffer(byte_reader(weight)(0, weight.size), np.uint8)


def _nibbles(packed: Array) -> Array:
    return np.stack([packed & 15, packed >> 4], -1)


def _repacked(weight: Weight, flip: int, per_byte: int, count: int) -> Array:
    packed = _bytes_of(weight) ^ np.uint8(flip)
    return packed if per_byte == 2 else _nibbles(packed).ravel()[:count]


def _transposed(weight: Weight, rows: int, count: int, bits: int, flip: int) -> Array:
    """The bytes of the transpose of the first `count` values in each of `rows` rows."""
    packed = _bytes_of(weight)
    values = (packed if bits == 8 else _nibbles(packed)).reshape(rows, -1)
    flat: Array = values[:, :count].T.flatten()
    flat ^= np.uint8(flip)
    if bits == 8:
        return flat
    flat[0:-1:2] |= flat[1::2] << 4
    return flat[::2]
