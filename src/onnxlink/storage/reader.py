"""Reading a model's graph and leaving its large tensors on disk."""

from __future__ import annotations

from io import FileIO
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxlink._errors import LinkError, about
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import tensors
from onnxlink.storage import damage, text, tokens, wrong_files
from onnxlink.storage.encoding import BYTE_FIELDS, replace_payloads
from onnxlink.storage.files import SourceFile, find_data_file
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import (
    LARGE,
    VALUE_FIELDS,
    DiskWeight,
    MemoryWeight,
    Weight,
    external_entries,
    is_external,
    make_stub,
    nominal_size,
    placement_of,
    raw_size,
    require_fit,
)

_WINDOW = 16 * 1024


def read(path: Path) -> Skeleton:
    with about(path):
        file, proto, encoded = _open(path)
        damage.admit(proto, str(path), encoded)
        skeleton = _Loader(file, proto).run()
        if encoded and tokens.MARK in encoded and tokens.MARK in proto.SerializeToString():
            raise LinkError("an attribute holds a tensor that its type does not announce.")
        return skeleton


def data_locations(path: Path) -> set[str]:
    """The data files that a model names, whether or not they are there."""
    stored = filter(is_external, tensors(_open(path)[1]))
    named = (external_entries(tensor).get("location") for tensor in stored)
    return {location for location in named if isinstance(location, str)}


def _open(path: Path) -> tuple[SourceFile, ModelProto, bytes | None]:
    if "\0" in str(path):
        raise LinkError("it is not a file name.")
    try:
        file = SourceFile.at(path.absolute(), path.absolute())
        with file.open() as stream:
            return file, *_parse(file, stream)
    except FileNotFoundError:
        raise LinkError("no such file.") from None
    except OSError as error:
        raise LinkError(f"cannot be read: {error.strerror}.") from error


class _Window:
    """Reads at any offset, with a buffer for the many short reads of tags and lengths."""

    def __init__(self, file: SourceFile, stream: FileIO) -> None:
        self._file, self._stream = file, stream
        self._start, self._data = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self._start
        if at < 0 or at + size > len(self._data):
            wanted = min(max(size, _WINDOW), self._file.size - offset)
            self._data = self._file.read_from(self._stream, offset, wanted)
            self._start, at = offset, 0
        return self._data[at : at + size]


def _parse(file: SourceFile, stream: FileIO) -> tuple[ModelProto, bytes | None]:
    """The model, with tokens for large embedded data, and its encoding unless the file is text.

    The tokens stand in the fields that they replace, so protobuf itself settles what repeated and
    reordered fields mean.
    """
    window = _Window(file, stream)
    head = window.read(0, min(file.size, 64))
    if format_ := text.text_format(file.path):
        if known := wrong_files.other_format(head):
            raise LinkError(known)
        proto, encoded = text.parse(window.read(0, file.size), format_), None
    else:
        try:
            chunks = replace_payloads(
                window.read,
                file.size,
                "ModelProto",
                matters=lambda start, end: end - start >= LARGE,
                replace=lambda start, end: tokens.make(start, end - start),
                length=len,
                skips_lists=True,
            )
            encoded = b"".join(chunks)
            proto = ModelProto.FromString(encoded)
        except DecodeError as error:
            raise LinkError(wrong_files.explain(error, head)) from None
        except UnicodeDecodeError as error:  # only protobuf's pure Python parser looks
            raise damage.not_utf8("the text", error.object) from None
    if not proto.HasField("graph"):
        problem = "it has no graph, so it is truncated or not an ONNX model."
        raise LinkError(wrong_files.other_format(head) or problem)
    if proto.ir_version >= 3 and not proto.opset_import:
        raise LinkError("it imports no opset, so it is truncated or not a whole ONNX model.")
    return proto, encoded


class _Loader:
    """Turns the tokens and external tensors of a parsed model into stubs."""

    def __init__(self, file: SourceFile, proto: ModelProto) -> None:
        self._file = file
        self._skeleton = Skeleton(proto, files=[file])
        self._data_files: dict[str, SourceFile] = {}

    def run(self) -> Skeleton:
        for tensor in list(tensors(self._skeleton.proto)):
            damage.require_possible_shape(tensor)
            weight: Weight | None
            if is_external(tensor):
                with about(f"tensor {tensor.name!r}"):
                    weight = self._external(tensor)
                require_fit(tensor, weight.size)
            elif (weight := self._embedded(tensor)) is None:
                continue
            stub = TensorProto()
            key = make_stub(stub, tensor)
            if isinstance(weight, DiskWeight) and weight.size < LARGE:
                weight.restore(stub)
            else:
                self._skeleton.weights[key] = weight
            tensor.CopyFrom(stub)
        self._skeleton.files += self._data_files.values()
        self._skeleton.had_external_data = bool(self._data_files)
        return self._skeleton

    def _embedded(self, tensor: TensorProto) -> Weight | None:
        data = tensor.SerializeToString()
        if (at := data.find(tokens.MARK)) >= 0:
            filled = [name for name in VALUE_FIELDS if len(getattr(tensor, name))]
            if len(filled) == 1 and _byte_count(tensor, filled[0]) == tokens.SIZE:
                offset, size = tokens.numbers(data, at)
                require_fit(tensor, size)
                return DiskWeight(placement_of(tensor), filled[0], self._file, offset, size)
            tensor.ParseFromString(self._with_tokens_read(data))
        damage.require_fitting_values(tensor)
        if nominal_size(tensor) < LARGE:
            return None
        # Varints and strings are not a range of values on disk, so these stay in memory.
        return MemoryWeight(copy_of(tensor))

    def _with_tokens_read(self, data: bytes) -> bytes:
        """A serialized tensor whose values lie in several runs, with all of them in place."""

        def fill(start: int, end: int) -> bytes:
            first, *runs = data[start:end].split(tokens.MARK)
            tail = tokens.SIZE - len(tokens.MARK)
            read = [self._file.read(*tokens.numbers(tokens.MARK + r)) + r[tail:] for r in runs]
            return b"".join([first, *read])

        chunks: list[bytes] = replace_payloads(
            lambda offset, size: data[offset : offset + size],
            len(data),
            "TensorProto",
            matters=lambda start, end: True,
            replace=fill,
            length=len,
        )
        return b"".join(chunks)

    def _external(self, tensor: TensorProto) -> DiskWeight:
        entries = external_entries(tensor)
        location = entries.get("location", "")
        if location not in self._data_files:
            self._data_files[location] = find_data_file(self._file.path, location)
        file = self._data_files[location]
        if tensor.data_type == TensorProto.STRING:
            raise LinkError("strings cannot be stored as external data.")
        offset = _whole_number(entries, "offset") or 0
        size = _whole_number(entries, "length")
        if not size:  # as in onnx and onnxruntime, a length of zero is no length
            size = raw_size(tensor)
            size = max(file.size - offset, 0) if size is None else size
        if file.size < LARGE and file.read(0, file.size).startswith(wrong_files.LFS_POINTER):
            raise LinkError(f"its data file {location!r} is {wrong_files.LFS_ADVICE}")
        if offset + size > file.size:
            raise LinkError(
                f"its data file {location!r} is too short: it has {file.size:,} bytes, and the "
                f"tensor ends at {offset + size:,}. Copy it again."
            )
        return DiskWeight(
            TensorProto(data_location=TensorProto.DEFAULT), "raw_data", file, offset, size
        )


def _byte_count(tensor: TensorProto, field: str) -> int:
    return len(getattr(tensor, field)) * BYTE_FIELDS.get(field, 0)


def _whole_number(entries: dict[str, str], key: str) -> int | None:
    value = entries.get(key)
    if not value:
        return None
    if isinstance(value, str) and value.isascii() and value.strip().isdigit() and len(value) < 30:
        return int(value)
    raise LinkError(f"its data {key} {value!r} is not a whole number.")
