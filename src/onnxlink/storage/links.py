"""What a path stands for, given symbolic and hard links."""

from __future__ import annotations

import os
from collections.abc import Hashable
from pathlib import Path

_MOST_HOPS = 64  # more than any system follows


def hops(path: Path) -> list[Path]:
    """`path` and each link target after it, all with their folders resolved."""
    found: list[Path] = []
    while len(found) < _MOST_HOPS:
        found.append(Path(os.path.realpath(path.parent), path.name))
        if not os.path.islink(found[-1]):
            break
        path = found[-1].parent / os.readlink(found[-1])
    return found


def entry(path: Path) -> Hashable:
    """What a rename onto `path` replaces. Equal for all spellings, whether or not it exists."""
    try:
        folder = os.stat(path.parent)
    except OSError:
        return os.path.abspath(path)
    try:
        return folder.st_dev, folder.st_ino, os.lstat(path).st_ino or path.name.casefold()
    except OSError:
        return folder.st_dev, folder.st_ino, path.name.casefold()


def entries(path: Path) -> set[Hashable]:
    """The entries that cannot be replaced without changing what is read at `path`."""
    return set(map(entry, hops(path)))
