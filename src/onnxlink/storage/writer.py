"""Writing a model so that its path always holds a whole one.

Everything is written under a temporary name first. The data file then takes a name that nothing
has, and one rename of the model switches from the old pair of files to the new.
"""

from __future__ import annotations

import itertools
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from onnxlink._errors import LinkError, about
from onnxlink._text import readable_size
from onnxlink.storage import layout, reader, text
from onnxlink.storage.copier import Copier
from onnxlink.storage.layout import Chunk, Layout
from onnxlink.storage.skeleton import Skeleton

Progress = Callable[[int, int], None]  # bytes done, bytes in all


def write(
    skeleton: Skeleton,
    path: Path,
    *,
    external_data: bool | None = None,
    progress: Progress | None = None,
) -> list[Path]:
    """Write the model, and its data file if it gets one. Returns the paths written."""
    skeleton.require_unchanged()
    with _as_link_error(path):
        _require_replaceable(path)
        data_path = _unused_data_path(path)
        plan = _plan(skeleton, path, data_path, external_data)
        superseded = _superseded_data(skeleton, path)
        _commit(skeleton, plan, path, data_path, progress)
    for old in superseded:
        with suppress(OSError):
            old.unlink()
    return [path, data_path] if plan.data else [path]


@contextmanager
def staged(path: Path | None, content: bytes | None) -> Iterator[None]:
    """Write a small file that goes with a model. It appears only if the block succeeds."""
    if path is None or content is None:
        yield
        return
    with _temporary(path) as temporary:
        with _as_link_error(path):
            _require_replaceable(path)
            temporary.write_bytes(content)
        yield
        with _as_link_error(path):
            os.replace(temporary, path)


@contextmanager
def _as_link_error(path: Path) -> Iterator[None]:
    with about(f"Cannot write {path}"):
        try:
            yield
        except FileNotFoundError as error:
            raise LinkError(f"the folder {path.parent} does not exist.") from error
        except OSError as error:
            raise LinkError(f"{error.strerror or error}.") from error


def _require_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise LinkError("it is a folder." if path.is_dir() else "it is not a regular file.")


def _plan(skeleton: Skeleton, path: Path, data_path: Path, external_data: bool | None) -> Layout:
    format_ = text.text_format(path)
    if format_ and external_data:
        raise LinkError("a text format holds its own weights. Write .onnx for external data.")
    if external_data is None and skeleton.had_external_data and not format_:
        external_data = True
    if not external_data:
        plan = layout.embedded(skeleton)
        if plan.fits:
            return (
                Layout([text.render(skeleton.copy().into_proto(), format_)], [])
                if format_
                else plan
            )
        if external_data is not None or format_:
            raise LinkError(
                f"the model takes {readable_size(plan.size)}, and one file holds at most 2 GB. "
                "Write .onnx with external data."
            )
    plan = layout.external(skeleton, data_path.name)
    if not plan.fits:
        raise LinkError("the graph alone takes more than the 2 GB that one file holds.")
    return plan


def _unused_data_path(path: Path) -> Path:
    """`OUT.data`, or `OUT.1.data` and so on. A file that exists may be some model's weights."""
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    candidates = (path.with_name(f"{path.name}{number}.data") for number in numbers)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _superseded_data(skeleton: Skeleton, path: Path) -> list[Path]:
    """The data files that belong to the model at `path` alone, going by their names."""
    if path.is_symlink() or not path.is_file() or path.stat().st_nlink > 1:
        return []
    own_name = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    folder = path.parent.resolve()
    try:
        if not any(own_name.fullmatch(name) for name in os.listdir(folder)):
            return []
        old = {file.path for file in reader.read(path).files[1:]}
    except (LinkError, OSError):
        return []
    replaced = folder / path.name
    needed = {file.path for file in skeleton.files if file.model_path.resolve() != replaced}
    return [p for p in old - needed if p.parent == folder and own_name.fullmatch(p.name)]


def _commit(
    skeleton: Skeleton, plan: Layout, path: Path, data_path: Path, progress: Progress | None
) -> None:
    done, total = 0, plan.size

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress is not None:
            progress(done, total)

    def fill(temporary: Path, chunks: list[Chunk]) -> None:
        with FileIO(temporary, "x") as stream:
            if path.exists():  # a private model stays private
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            copier.write(chunks, stream)

    copier = Copier(advance)
    with _temporary(path) as new_model, _temporary(path) as new_data:
        if plan.data:
            fill(new_data, plan.data)
        fill(new_model, plan.model)
        skeleton.require_unchanged()
        try:
            if plan.data:
                os.replace(new_data, data_path)
            os.replace(new_model, path)
        finally:
            # Judged by the files, since an interrupt can come just after a rename.
            if plan.data and new_model.exists() and not new_data.exists():
                data_path.unlink(missing_ok=True)


@contextmanager
def _temporary(beside: Path) -> Iterator[Path]:
    path = beside.with_name(f".onnxlink-{secrets.token_hex(6)}.tmp")
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()
