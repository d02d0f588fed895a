"""Moving bytes into a file, by the kernel where it can."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable
from io import FileIO

from onnxlink.storage.layout import Chunk
from onnxlink.storage.weights import DiskWeight

_KERNEL_STEP = 64 * 2**20  # short enough for a lively progress bar and a prompt Ctrl-C
_BUFFER = 4 * 2**20


class Copier:
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance
        self._kernel_copies = hasattr(os, "copy_file_range")

    def write(self, chunks: Iterable[Chunk], target: FileIO) -> None:
        for chunk in chunks:
            if isinstance(chunk, DiskWeight):
                self._copy(chunk, target)
            else:
                self._write_bytes(chunk if isinstance(chunk, bytes) else chunk.raw(), target)

    def _write_bytes(self, data: bytes, target: FileIO) -> None:
        rest = memoryview(data)
        while rest:
            written = target.write(rest[:_KERNEL_STEP]) or 0
            rest = rest[written:]
            self._advance(written)

    def _copy(self, weight: DiskWeight, target: FileIO) -> None:
        offset, end = weight.offset, weight.offset + weight.size
        with weight.file.open() as source:
            while offset < end:
                if not (copied := self._kernel_copy(source, target, offset, end - offset)):
                    copied = min(end - offset, _BUFFER)
                    self._write_bytes(weight.file.read_from(source, offset, copied), target)
                offset += copied

    def _kernel_copy(self, source: FileIO, target: FileIO, offset: int, size: int) -> int:
        """Copy some of the range. Zero means that the caller has to."""
        copied = 0
        if self._kernel_copies:
            try:
                step = min(size, _KERNEL_STEP)
                copied = os.copy_file_range(source.fileno(), target.fileno(), step, offset)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
            self._kernel_copies = copied > 0
            self._advance(copied)
        return copied
