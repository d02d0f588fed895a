"""Files that are made in a hidden folder, and take their names together or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from io import BufferedWriter, FileIO
from pathlib import Path

from onnxlink._errors import LinkError, about

_LOCK_PATIENCE, _LOCK_POLL = 60.0, 0.01  # seconds


@dataclass(frozen=True)
class Move:
    source: Path
    target: Path


def commit(
    additions: Sequence[Move], switches: Sequence[Move], obsolete: Sequence[Path] = ()
) -> None:
    """Make all the moves and remove what is `obsolete`, or do nothing, even if interrupted.

    `additions` go to names that nothing has, and can be taken back. The first of the `switches`
    cannot, so once it is made the rest follows.
    """
    moves = [*additions, *switches]
    targets = {move.target for move in moves}
    if not all(os.path.lexists(move.source) for move in moves):
        raise LinkError("its temporary files were removed before they took their names.")

    def is_made(move: Move) -> bool:
        """Judged by the files, since an interrupt can come just after a rename."""
        if move.source in targets:  # a file that is moved aside, for another to take its name
            return os.path.lexists(move.target)
        return not os.path.lexists(move.source)

    def finish() -> None:
        for move in moves:
            if not is_made(move):
                os.replace(move.source, move.target)
        for path in obsolete:
            with suppress(OSError):
                path.unlink()

    try:
        finish()
    except BaseException:
        if is_made(switches[0]):
            finish()
        else:
            for move in filter(is_made, additions):
                move.target.unlink(missing_ok=True)
        raise


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the file system of `path`, which is removed with all that stays in it."""
    folder = path.parent / f".onnxlink-{secrets.token_hex(6)}.tmp"
    try:
        with writing(path):
            folder.mkdir()
        yield folder
        shutil.rmtree(folder, ignore_errors=True)  # if this is interrupted, the next is not
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged_file(path: Path, content: bytes) -> Iterator[None]:
    """Write a small file that goes with a model. It appears only if the block succeeds."""
    with scratch_beside(path) as scratch:
        with writing(path):
            require_replaceable(path)
            with BufferedWriter(create(scratch / path.name, shared_mode([path]))) as stream:
                stream.write(content)
        yield
        with writing(path):
            os.replace(scratch / path.name, path)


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


def shared_mode(paths: Sequence[Path]) -> int | None:
    """The permissions that all these files give, or None if none of them exists."""
    mode = None
    for path in paths:
        with suppress(OSError):
            own = stat.S_IMODE(path.stat().st_mode)
            mode = own if mode is None else mode & own
    return mode


def create(path: Path, mode: int | None) -> FileIO:
    """A new file that is at no time more open than `mode`."""
    if mode is None:
        return FileIO(path, "x")
    stream = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, mode))
    with suppress(OSError):  # this only undoes the umask, and some mounts refuse it
        os.chmod(path, mode)
    return stream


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
