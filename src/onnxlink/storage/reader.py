"""Reading a model's graph and leaving its large tensors on disk."""

from __future__ import annotations

from io import FileIO
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxlink._errors import LinkError, about
from onnxlink.graph.walk import tensors
from onnxlink.storage import diagnose, text, tokens
from onnxlink.storage.encoding import BYTE_FIELDS, copy_without, replace_payloads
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
    raw_size,
)

_WINDOW = 16 * 1024


def read(path: Path) -> Skeleton:
    with about(path):
        try:
            file = SourceFile.at(path.absolute(), path.absolute())
            with file.open() as stream:
                proto = _parse(file, stream)
        except FileNotFoundError:
            raise LinkError("no such file.") from None
        except OSError as error:
            raise LinkError(f"cannot be read: {error.strerror}.") from error
        return _Loader(file, proto).run()


class _Window:
    """Reads at any offset, with a buffer for the many short reads of tags and lengths."""

    def __init__(self, file: SourceFile, stream: FileIO) -> None:
        self._file, self._stream = file, stream
        self._start, self._data = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self._start
        if at < 0 or at + size > len(self._data):
            wanted = min(max(size, _WINDOW), self._file.size - offset)
            self._start, self._data, at = (
                offset,
                self._file.read_from(self._stream, offset, wanted),
                0,
            )
        return self._data[at : at + size]


def _parse(file: SourceFile, stream: FileIO) -> ModelProto:
    """The model, with tokens for large embedded data.

    The tokens stand in the fields that they replace, so protobuf itself settles what repeated and
    reordered fields mean.
    """
    window = _Window(file, stream)
    head = window.read(0, min(file.size, 64))
    if format_ := text.text_format(file.path):
        if known := diagnose.other_format(head):
            raise LinkError(known)
        proto = text.parse(window.read(0, file.size), format_)
        _require_readable_depth(proto)
    else:
        try:
            chunks = replace_payloads(
                window.read,
                0,
                file.size,
                message="ModelProto",
                matters=lambda start, end: end - start >= LARGE,
                replace=lambda start, end: tokens.make(start, end - start),
                length=len,
            )
            proto = ModelProto.FromString(b"".join(chunks))
        except DecodeError as error:
            raise LinkError(diagnose.explain(error, head)) from None
    if not proto.HasField("graph"):
        problem = "it has no graph, so it is truncated or not an ONNX model."
        raise LinkError(diagnose.other_format(head) or problem)
    if proto.ir_version >= 3 and not proto.opset_import:
        raise LinkError("it imports no opset, so it is truncated or not a whole ONNX model.")
    return proto


def _require_readable_depth(proto: ModelProto) -> None:
    try:
        ModelProto.FromString(proto.SerializeToString())
    except (DecodeError, ValueError):
        raise LinkError(diagnose.TOO_DEEP) from None


class _Loader:
    """Turns the tokens and external tensors of a parsed model into stubs."""

    def __init__(self, file: SourceFile, proto: ModelProto) -> None:
        self._file = file
        self._skeleton = Skeleton(proto, files=[file])
        self._data_files: dict[str, SourceFile] = {}

    def run(self) -> Skeleton:
        for tensor in list(tensors(self._skeleton.proto)):
            with about(f"tensor {tensor.name!r}"):
                weight = self._external(tensor) if is_external(tensor) else self._embedded(tensor)
                if weight is None:
                    continue
                if isinstance(weight, DiskWeight) and weight.size < LARGE:
                    weight.restore(tensor)
                    continue
                stub = TensorProto()
                self._skeleton.weights[make_stub(stub, tensor)] = weight
                tensor.CopyFrom(stub)
        if tokens.MARK in self._skeleton.proto.SerializeToString():
            raise LinkError("an attribute holds a tensor that its type does not announce.")
        self._skeleton.files += self._data_files.values()
        self._skeleton.had_external_data = bool(self._data_files)
        return self._skeleton

    def _embedded(self, tensor: TensorProto) -> Weight | None:
        data = tensor.SerializeToString()
        if (at := data.find(tokens.MARK)) >= 0:
            filled = [name for name in VALUE_FIELDS if len(getattr(tensor, name))]
            if len(filled) == 1 and _byte_count(tensor, filled[0]) == tokens.SIZE:
                offset, size = tokens.numbers(data, at)
                _require_fit(tensor, size)
                header = TensorProto()
                copy_without(tensor, header, filled)
                return DiskWeight(header, filled[0], self._file, offset, size)
            tensor.ParseFromString(self._with_tokens_read(data))
        if tensor.HasField("raw_data"):
            _require_fit(tensor, len(tensor.raw_data))
        elif tensor.float_data or tensor.double_data:
            _require_fit(tensor, 4 * len(tensor.float_data) + 8 * len(tensor.double_data))
        if nominal_size(tensor) < LARGE:
            return None
        # Varints and strings are not a range of values on disk, so these stay in memory.
        whole = TensorProto()
        whole.CopyFrom(tensor)
        return MemoryWeight(whole)

    def _with_tokens_read(self, data: bytes) -> bytes:
        """A serialized tensor whose values lie in several runs, with all of them in place."""

        def fill(start: int, end: int) -> bytes:
            first, *runs = data[start:end].split(tokens.MARK)
            tail = tokens.SIZE - len(tokens.MARK)
            read = [self._file.read(*tokens.numbers(tokens.MARK + r)) + r[tail:] for r in runs]
            return b"".join([first, *read])

        chunks: list[bytes] = replace_payloads(
            lambda offset, size: data[offset : offset + size],
            0,
            len(data),
            message="TensorProto",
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
        _require_fit(tensor, size)
        if file.size < LARGE and file.read(0, file.size).startswith(diagnose.LFS_POINTER):
            raise LinkError(f"its data file {location!r} is {diagnose.LFS_ADVICE}")
        if offset + size > file.size:
            raise LinkError(
                f"its data file {location!r} is too short: it has {file.size:,} bytes, and the "
                f"tensor ends at {offset + size:,}. Copy it again."
            )
        header = TensorProto()
        copy_without(tensor, header, [*VALUE_FIELDS, "external_data"])
        header.data_location = TensorProto.DEFAULT
        return DiskWeight(header, "raw_data", file, offset, size)


def _byte_count(tensor: TensorProto, field: str) -> int:
    return len(getattr(tensor, field)) * BYTE_FIELDS.get(field, 0)


def _whole_number(entries: dict[str, str], key: str) -> int | None:
    value = entries.get(key)
    if not value:
        return None
    if isinstance(value, str) and value.isascii() and value.strip().isdigit() and len(value) < 30:
        return int(value)
    raise LinkError(f"its data {key} {value!r} is not a whole number.")


def _require_fit(tensor: TensorProto, size: int) -> None:
    shape = tensor.dims[:]
    if any(not 0 <= extent < 2**62 for extent in shape) or len(shape) > 200:
        raise LinkError(f"its shape {shape[:8]} is not possible.")
    expected = raw_size(tensor)
    if expected is not None and expected != size and not tensor.HasField("segment"):
        raise LinkError(
            f"its data length of {size:,} bytes does not fit its shape {shape}, "
            f"which needs {expected:,}."
        )
