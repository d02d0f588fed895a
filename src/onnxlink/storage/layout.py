"""Deciding which bytes go where in a written model."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import ModelProto, TensorProto

from onnxlink.graph.binding import body_graph
from onnxlink.graph.walk import all_graphs, all_nodes
from onnxlink.storage import tokens
from onnxlink.storage.encoding import MAX_MESSAGE_SIZE, replace_payloads
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import MemoryWeight, Weight, overwrite, set_bytes, stub_key

Chunk = bytes | Weight

# A runtime can map a tensor that starts on a page. Windows maps in steps of 64 KiB, which is
# worth the padding only for tensors that dwarf it.
_PAGE, _WINDOWS_PAGE, _WORTH_WINDOWS_PAGE = 4096, 65536, 2**20


def length(chunk: Chunk) -> int:
    return len(chunk) if isinstance(chunk, bytes) else chunk.size


@dataclass
class Layout:
    model: list[Chunk]
    data: list[Chunk]

    @property
    def fits(self) -> bool:
        return sum(map(length, self.model)) <= MAX_MESSAGE_SIZE

    @property
    def size(self) -> int:
        return sum(map(length, self.model + self.data))


def embedded(skeleton: Skeleton) -> Layout:
    return _lay_out(skeleton, "", set())


def external(skeleton: Skeleton, location: str) -> Layout:
    layout = _lay_out(skeleton, location, _loadable_anywhere(skeleton.proto))
    return layout if layout.fits else _lay_out(skeleton, location, set(skeleton.weights))


def _loadable_anywhere(model: ModelProto) -> set[str | None]:
    """The tensors that every reader looks for in a data file.

    Those are the initializers of the main graph and its subgraphs, and the Constants there and in
    function bodies. onnx.load passes over training graphs and default attributes.
    """
    found = [tensor for graph in all_graphs(model.graph) for tensor in graph.initializer]
    for owner in (model.graph, *map(body_graph, model.functions)):
        constants = (node for node in all_nodes(owner) if node.op_type == "Constant")
        found += [attribute.t for node in constants for attribute in node.attribute[:]]
    return set(map(stub_key, found))


def _lay_out(skeleton: Skeleton, location: str, moved: set[str] | set[str | None]) -> Layout:
    skeleton = skeleton.copy()
    inside: list[Weight] = []
    data: list[Chunk] = []
    offsets: dict[str | None, int] = {}  # a body inlined twice has one weight in two places
    end = 0
    for stub, weight in skeleton.stubs():
        key = stub_key(stub)
        is_raw = not isinstance(weight, MemoryWeight) or weight.tensor.HasField("raw_data")
        has_raw_form = not isinstance(weight, MemoryWeight) or weight.has_raw_form
        if key in moved and has_raw_form:
            if key not in offsets:
                step = _WINDOWS_PAGE if weight.size >= _WORTH_WINDOWS_PAGE else _PAGE
                offsets[key] = end + -end % step
                data += [bytes(offsets[key] - end), weight]
                end = offsets[key] + weight.size
            overwrite(stub, weight.header)
            _point_at(stub, location, offsets[key], weight.size)
        elif is_raw and has_raw_form:
            overwrite(stub, weight.header)
            set_bytes(stub, weight.field, tokens.make(len(inside)))
            inside.append(weight)
        else:
            weight.restore(stub)
    return Layout(_spliced(skeleton.proto, inside), data)


def _point_at(tensor: TensorProto, location: str, offset: int, size: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", size)):
        tensor.external_data.add(key=key, value=str(value))


def _spliced(proto: ModelProto, weights: list[Weight]) -> list[Chunk]:
    """The serialized model, with each token replaced by the weight it numbers."""
    data = proto.SerializeToString()
    if not weights:
        return [data]
    return replace_payloads(
        lambda offset, size: data[offset : offset + size],
        0,
        len(data),
        message="ModelProto",
        matters=lambda start, end: data.find(tokens.MARK, start, end) >= 0,
        replace=lambda start, end: weights[tokens.numbers(data, start)[0]],
        length=length,
    )
