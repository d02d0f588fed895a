"""Deciding which bytes go where in a written model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from onnx import ModelProto, TensorProto

from onnxlink.graph.binding import body_graph
from onnxlink.graph.constants import held_tensors
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import all_graphs, all_nodes, model_nodes
from onnxlink.storage import tokens
from onnxlink.storage.encoding import MAX_MESSAGE_SIZE, replace_payloads
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import MemoryWeight, Weight, nominal_size, set_bytes, stub_key, unstub

Chunk = bytes | Weight
FileNames = Callable[[int], list[str]]  # the names for so many data files

# A runtime can map a tensor that starts on a page. Windows maps in steps of 64 KiB, which is
# worth the padding only for tensors that dwarf it.
_PAGE, _WINDOWS_PAGE, _WORTH_WINDOWS_PAGE = 4096, 65536, 2**20

_FIRST_ONE_HOT_WITH_NEGATIVE_INDICES = 11
_SPLITS = ("Split", "SplitToSequence")
_LONGEST_SIZES = 2**20  # bytes


def length(chunk: Chunk) -> int:
    return len(chunk) if isinstance(chunk, bytes) else chunk.size


@dataclass
class Layout:
    model: list[Chunk]
    data: dict[str, list[Chunk]] = field(default_factory=dict)  # by file name

    @property
    def fits(self) -> bool:
        return sum(map(length, self.model)) <= MAX_MESSAGE_SIZE

    @property
    def size(self) -> int:
        return sum(length(c) for chunks in (self.model, *self.data.values()) for c in chunks)


def embedded(skeleton: Skeleton) -> Layout:
    return _lay_out(skeleton, set(), lambda count: [], None)


def external(skeleton: Skeleton, names: FileNames, limit: int | None = None) -> Layout:
    """`limit` is the most bytes in a data file that holds more than one tensor."""
    moved = _loadable_anywhere(skeleton.proto) - _read_by_inference(skeleton)
    layout = _lay_out(skeleton, moved, names, limit)
    return layout if layout.fits else _lay_out(skeleton, set(skeleton.weights), names, limit)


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


def _read_by_inference(skeleton: Skeleton) -> set[str | None]:
    """The tensors that shape inference may read, which opens no data file.

    Those are the sizes of a split and, before opset 11, the indices of a OneHot. They go by their
    type, since they may arrive through calls and subgraphs. All other tensors that inference reads
    have an entry or two for each axis, and so are small.
    """
    integers = [
        stub
        for stub, _ in skeleton.stubs()
        if stub.data_type in (TensorProto.INT64, TensorProto.INT32)
    ]
    is_old = versions_of(skeleton.proto).get("", 0) < _FIRST_ONE_HOT_WITH_NEGATIVE_INDICES
    nodes = list(model_nodes(skeleton.proto)) if integers or is_old else []
    kept = []
    if any(node.op_type in _SPLITS for node in nodes):
        kept += [t for t in integers if len(t.dims) == 1 and nominal_size(t) <= _LONGEST_SIZES]
    if is_old and (
        indices := {n for node in nodes if node.op_type == "OneHot" for n in node.input[:1]}
    ):
        graphs = all_graphs(skeleton.proto.graph)
        held = [pair for graph in graphs for pair in held_tensors(graph).items()]
        kept += integers + [t for name, t in held if name in indices and isinstance(t, TensorProto)]
    return set(map(stub_key, kept))


class _DataFiles:
    """Fills data files in the order of the tensors."""

    def __init__(self, limit: int | None) -> None:
        self.contents: list[list[Chunk]] = []
        self._limit = limit
        self._open: int | None = None  # the file being filled
        self._end = 0

    def add(self, weight: Weight) -> tuple[int, int]:
        """Returns the number of the file, and the offset in it."""
        if self._exceeds(weight.size):
            self.contents.append([weight])
            return len(self.contents) - 1, 0
        step = _WINDOWS_PAGE if weight.size >= _WORTH_WINDOWS_PAGE else _PAGE
        offset = self._end + -self._end % step
        if self._open is None or self._exceeds(offset + weight.size):
            self._open, self._end, offset = len(self.contents), 0, 0
            self.contents.append([])
        self.contents[self._open] += [bytes(offset - self._end), weight]
        self._end = offset + weight.size
        return self._open, offset

    def _exceeds(self, size: int) -> bool:
        return self._limit is not None and size > self._limit


def _lay_out(
    skeleton: Skeleton, moved: set[str | None], names: FileNames, limit: int | None
) -> Layout:
    skeleton = skeleton.copy()
    inside: list[Weight] = []
    outside: list[tuple[TensorProto, int, int, int]] = []
    files = _DataFiles(limit)
    places: dict[str | None, tuple[int, int]] = {}  # a body inlined twice has one weight twice
    for stub, weight in skeleton.stubs():
        key = stub_key(stub)
        is_raw = not isinstance(weight, MemoryWeight) or weight.tensor.HasField("raw_data")
        has_raw_form = not isinstance(weight, MemoryWeight) or weight.has_raw_form
        if key in moved and has_raw_form:
            if key not in places:
                places[key] = files.add(weight)
            unstub(stub, weight)
            outside.append((stub, *places[key], weight.size))
        elif is_raw and has_raw_form:
            unstub(stub, weight)
            set_bytes(stub, weight.field, tokens.make(len(inside)))
            inside.append(weight)
        else:
            weight.restore(stub)
    locations = names(len(files.contents))
    for tensor, number, offset, size in outside:
        _point_at(tensor, locations[number], offset, size)
    data = dict(zip(locations, files.contents, strict=True))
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
        len(data),
        "ModelProto",
        matters=lambda start, end: data.find(tokens.MARK, start, end) >= 0,
        replace=lambda start, end: weights[tokens.numbers(data, start)[0]],
        length=length,
    )
