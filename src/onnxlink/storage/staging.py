"""Files that are made in a hidden folder, and take their names together or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path

from onnxlink._errors import LinkError, about
from onnxlink.storage import permissions

_LOCK_PATIENCE, _LOCK_POLL = 60.0, 0.01  # seconds


@dataclass(frozen=True)
class Move:
    source: Path
    target: Path


class _NotUndoneError(LinkError):
    """The hidden folder has the only copy of an old file."""


def commit(moves: Sequence[Move], scratch: Path, obsolete: Sequence[Path] = ()) -> None:
    """Make the moves in order and remove what is `obsolete`, or do nothing, even if interrupted.

    Until the last move is made, each file that was replaced waits in `scratch` to be put back.
    """
    if not all(os.path.lexists(move.source) for move in moves):
        raise LinkError("its temporary files were removed before they took their names.")
    # New files alone need no sync: a power cut then takes nothing that was there before.
    is_synced = any(os.path.lexists(m.target) or m.target.parent == scratch for m in moves)
    for move in moves if is_synced else ():
        _sync(move.source)
    kept = [unused_in(scratch) for _ in moves]

    def remove_obsolete() -> None:
        for path in obsolete:
            with suppress(OSError):
                path.unlink()

    try:
        for move, old in zip(moves, kept, strict=True):
            if move is not moves[-1] and os.path.lexists(move.target):
                _keep(move.target, old)
            os.replace(move.source, move.target)
            if is_synced:
                with suppress(OSError):  # not every system can sync a folder
                    _sync(move.target.parent)
        remove_obsolete()
    except BaseException:
        # Judged by the files, since an interrupt can come just after a rename.
        if os.path.lexists(moves[-1].source):
            _undo(moves, kept, scratch)
        else:
            remove_obsolete()
        raise


def unused_in(scratch: Path) -> Path:
    return scratch / secrets.token_hex(6)


def _keep(path: Path, old: Path) -> None:
    """By a hard link where there are any, so that `path` is never empty."""
    try:
        os.link(path, old, follow_symlinks=False)
    except (OSError, NotImplementedError):
        os.replace(path, old)


def _undo(moves: Sequence[Move], kept: Sequence[Path], scratch: Path) -> None:
    try:
        for move, old in zip(moves[::-1], kept[::-1], strict=True):
            if os.path.lexists(old):
                if os.path.lexists(move.source) and os.path.lexists(move.target):
                    continue  # the move itself failed
                os.replace(old, move.target)
            elif not os.path.lexists(move.source):
                os.replace(move.target, move.source)
    except OSError as error:
        raise _NotUndoneError(f"{error.strerror}. The old files are in {scratch}.") from error


def _sync(path: Path) -> None:
    if path.is_symlink():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the file system of `path`, which is removed with all that stays in it."""
    folder = path.parent / f".onnxlink-{secrets.token_hex(6)}.tmp"
    try:
        with writing(path):
            folder.mkdir()
        yield folder
        shutil.rmtree(folder, ignore_errors=True)  # if this is interrupted, the next is not
    except _NotUndoneError:
        raise
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


@contextmanager
def staged_file(path: Path, content: bytes, sources: Iterable[Path]) -> Iterator[None]:
    """Write a small file that goes with a model. It appears only if the block succeeds."""
    with scratch_beside(path) as scratch:
        with writing(path):
            require_replaceable(path)
            withheld = permissions.withheld(sources, scratch)
            file = permissions.create(scratch / path.name, [path], withheld)
            with BufferedWriter(file) as stream:
                stream.write(content)
        yield
        with writing(path):
            commit([Move(scratch / path.name, path)], scratch)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in any error, and make those of the system plain."""
    with about(f"Cannot write {path}"):
        if "\0" in str(path):
            raise LinkError("it is not a file name.")
        try:
            yield
        except FileNotFoundError as error:
            raise LinkError(f"the folder {path.parent} does not exist.") from error
        except OSError as error:
            raise LinkError(f"{error.strerror or error}.") from error


def require_replaceable(path: Path, called: str = "it") -> None:
    if path.exists() and not path.is_file():
        raise LinkError(f"{called} is {'a folder' if path.is_dir() else 'not a regular file'}.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with other writers in `folder`, where the system can lock a folder.

    The lock leaves no file behind, and ends with its process.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                _lock(descriptor, stack)
        yield


def _lock(descriptor: int, stack: ExitStack) -> None:
    import fcntl

    deadline = time.monotonic() + _LOCK_PATIENCE
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Closing is not enough if another thread has forked meanwhile.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            return
        time.sleep(_LOCK_POLL)
    raise LinkError("another program keeps its folder locked.")
