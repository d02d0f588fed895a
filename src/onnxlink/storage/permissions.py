"""A new file is no more open than its sources, nor than the files that it replaces."""

from __future__ import annotations

import operator
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from io import FileIO
from pathlib import Path


def withheld(sources: Iterable[Path], folder: Path) -> int:
    """The permissions that a file made of `sources` must not have in `folder`."""
    bits, group = 0, folder.stat().st_gid
    for status in _statuses(sources):
        is_public = status.st_mode & stat.S_IROTH
        if not is_public:
            bits |= stat.S_IRWXO
        if not (status.st_mode & stat.S_IRGRP if status.st_gid == group else is_public):
            bits |= stat.S_IRWXG
    return bits


def create(path: Path, replaced: Iterable[Path], withheld: int) -> FileIO:
    """A new file, with at no time a permission that is `withheld` or that a replaced one lacks."""
    modes = [stat.S_IMODE(status.st_mode) for status in _statuses(replaced)]
    mode = reduce(operator.and_, modes or [0o666]) & ~withheld
    stream = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, mode))
    if modes:
        with suppress(OSError):  # this only undoes the umask, and some mounts refuse it
            os.chmod(path, mode)
    return stream


def _statuses(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(OSError):
            yield path.stat()
