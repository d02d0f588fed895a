"""Source files, which must stay as they were until their weights have been copied."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from pathlib import Path, PureWindowsPath

from onnxlink._errors import LinkError
from onnxlink.storage.links import hops

_STORE_MARKER = ".huggingface-shared-blobs"


def _signature(status: os.stat_result) -> tuple[int, ...]:
    # The change time also catches a rewrite that restores the modification time. On Windows it
    # means something else.
    changed = status.st_ctime_ns if os.name == "posix" else 0
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed


@dataclass(frozen=True)
class SourceFile:
    path: Path
    size: int
    signature: tuple[int, ...]
    model_path: Path  # the model that this file is, or holds data for
    named: Path  # the path that led here, perhaps through links

    @classmethod
    def at(cls, path: Path, model_path: Path, named: Path | None = None) -> SourceFile:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise OSError(0, f"it is {kind}")
        return cls(path, status.st_size, _signature(status), model_path, named or path)

    @property
    def is_model(self) -> bool:
        return self.named == self.model_path

    @contextmanager
    def open(self) -> Iterator[FileIO]:
        """The file, checked before and after use."""
        try:
            stream = FileIO(self.path)
        except FileNotFoundError:
            raise self.changed() from None
        except OSError as error:
            raise LinkError(f"Cannot read {self.path}: {error.strerror}.") from error
        with stream:
            self._require_same(os.fstat(stream.fileno()))
            yield stream
            self._require_same(os.fstat(stream.fileno()))

    def read(self, offset: int, size: int) -> bytes:
        with self.open() as stream:
            return self.read_from(stream, offset, size)

    def read_from(self, stream: FileIO, offset: int, size: int) -> bytes:
        stream.seek(offset)
        parts = []
        while size and (part := stream.read(size)):
            parts.append(part)
            size -= len(part)
        if size:
            raise self.changed()
        return b"".join(parts)

    def require_unchanged(self) -> None:
        self.read(0, 0)

    def changed(self) -> LinkError:
        return LinkError(f"{self.path} changed or was removed after it was loaded. Load it again.")

    def _require_same(self, status: os.stat_result) -> None:
        if _signature(status) != self.signature:
            raise self.changed()


def find_data_file(model_path: Path, location: str) -> SourceFile:
    """The file that `location` names, if it is one that the model may name.

    That is a file in the model's folder or, as in a Hugging Face cache, in the folder of a file
    that the model links to. Otherwise a downloaded model could copy a private file into a result.
    """
    if not isinstance(location, str) or not location or "\0" in location:
        raise LinkError(f"its data location {location!r} is not a file name.")
    model, *targets = hops(model_path)
    # The shared store holds the files of all repositories, private ones too.
    folders = [model.parent, *(target.parent for target in targets if not _cache_of(target))]
    beside = next((f for f in folders if os.path.lexists(f / location)), folders[0])
    path = Path(os.path.realpath(beside / location))
    is_inside = any(map(path.is_relative_to, folders))
    if PureWindowsPath(location).root or not (
        is_inside or _is_own_blob(beside / location, folders)
    ):
        raise LinkError(
            f"its data location {location!r} is outside the model's folder, so it is not read. "
            "Keep the data beside the model, under a relative name."
        )
    try:
        if path.is_file() and path.stat().st_nlink > model_path.stat().st_nlink:
            raise LinkError(
                f"its data file {location!r} has more hard links than the model, so it may be a "
                "file from elsewhere. If it is the model's own, put a plain copy in its place."
            )
        return SourceFile.at(path, model_path, beside / location)
    except FileNotFoundError:
        raise LinkError(f"its data file {location!r} is missing from {beside}.") from None
    except OSError as error:
        raise LinkError(f"its data file {location!r} cannot be read: {error.strerror}.") from error


def _cache_of(path: Path) -> Path | None:
    """The Hugging Face cache in whose shared store, `CACHE/blobs/XX/HASH`, the file lies."""
    store = path.parent.parent
    is_stored = store.name == "blobs" and path.parent.name == path.name[:2]
    return store.parent if is_stored and os.path.isfile(store / _STORE_MARKER) else None


def _is_own_blob(path: Path, folders: list[Path]) -> bool:
    """True if `path` leads into the shared store through the blobs of the model's repository."""
    *links, blob = hops(path)
    if not links:
        return False
    blobs = links[-1].parent  # CACHE/REPOSITORY/blobs
    return blobs in folders and blobs.name == "blobs" and _cache_of(blob) == blobs.parent.parent
