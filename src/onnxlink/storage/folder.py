"""Writing several models and their recipe into one folder, all of them or none.

A new folder appears by one rename. In one that exists, the earlier set of files is moved aside
before the new one moves in, and the recipe is the first to go and the last to come. So old and new
never mix, and where there is a recipe the set is whole.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink.storage import destination, reader, staging, writer
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.staging import Move
from onnxlink.storage.writer import Options, Staged


@dataclass(frozen=True)
class Contents:
    models: Mapping[str, Skeleton]  # by file name
    recipe_name: str
    recipe: str
    models_in: Callable[[Path], list[str]]  # the file names in an earlier recipe of this kind


@contextmanager
def staged(contents: Contents, folder: Path, options: Options) -> Iterator[list[Staged]]:
    """Write the models where the block can load them. They move to `folder` if it succeeds."""
    sources = Skeleton(files=[file for model in contents.models.values() for file in model.files])
    with staging.writing(folder):
        if os.path.lexists(folder) and not folder.is_dir():
            raise LinkError("it is not a folder.")
    is_new = not folder.is_dir()
    if not is_new:
        _earlier_files(contents, folder, sources, options.keep)  # fail before the long copy
    with staging.scratch_beside(folder if is_new else folder / contents.recipe_name) as scratch:
        new = scratch / "new"
        with staging.writing(folder):
            new.mkdir(0o777 if is_new else 0o700)
        models = []
        for name, skeleton, own in _with_options(contents.models, options):
            with _naming(folder, new):
                written = writer.write(skeleton, new / name, own)
            _keep_private(written, folder / name)
            models.append(Staged(new / name, [folder / path.name for path in written]))
        recipe = new / contents.recipe_name
        with staging.writing(folder), BufferedWriter(staging.create(recipe, None)) as stream:
            stream.write(contents.recipe.encode())
        yield models
        sources.require_unchanged()
        if is_new:
            with staging.writing(folder):
                os.rename(new, folder)
            return
        names = [path.name for model in models for path in model.targets] + [recipe.name]
        with staging.locked(folder):
            earlier = _earlier_files(contents, folder, sources, options.keep)
            with staging.writing(folder):
                _swap(earlier, [Move(new / name, folder / name) for name in names], scratch)


def _keep_private(files: list[Path], old_model: Path) -> None:
    """New files are no more open than those that they replace."""
    if (mode := staging.shared_mode([old_model, *_data_of(old_model)])) is not None:
        for file in files:
            with suppress(OSError):  # some mounts refuse it
                file.chmod(mode)


def _earlier_files(
    contents: Contents, folder: Path, sources: Skeleton, keep: Sequence[Path]
) -> list[Path]:
    """What the new set replaces, with the recipe first. None of it may be a source."""
    recipe = folder / contents.recipe_name
    models = [folder / name for name in {*contents.models, *contents.models_in(recipe)}]
    files = [recipe, *sorted(models), *(data for model in models for data in _data_of(model))]
    files = list(filter(os.path.lexists, files))
    for path in files:
        with staging.writing(path):
            staging.require_replaceable(path)
        destination.require_unused(path, sources, keep)
    return files


def _data_of(model: Path) -> list[Path]:
    """The data files that belong to a model alone, going by their names."""
    try:
        is_alone = model.is_file() and not model.is_symlink() and model.stat().st_nlink == 1
        names = reader.data_locations(model) if is_alone else set()
    except LinkError:
        return []
    own = (name for name in names if name.startswith(f"{model.stem}.") and name != model.name)
    return [model.parent / name for name in sorted(own) if os.path.basename(name) == name]


def _swap(earlier: list[Path], arrivals: list[Move], scratch: Path) -> None:
    """Any failure or interrupt takes back the moves that were made."""
    for move in arrivals:
        if os.path.lexists(move.target) and move.target not in earlier:
            raise LinkError(
                f"{move.target.name!r} is in the way, and may hold another model's weights. Remove "
                "it, or choose another folder."
            )
    moves = [Move(path, scratch / path.name) for path in earlier] + arrivals
    begun = []
    try:
        for move in moves:
            begun.append(move)
            os.replace(move.source, move.target)
    except BaseException:
        for move in reversed(begun):
            if not os.path.lexists(move.source):
                os.replace(move.target, move.source)
        raise


def _with_options(
    models: Mapping[str, Skeleton], options: Options
) -> Iterator[tuple[str, Skeleton, Options]]:
    """Each model reports its share of the progress, and has its name before a data file's."""
    sizes = [skeleton.weight_bytes() for skeleton in models.values()]
    before, total, data = 0, sum(sizes), options.external_data
    for (name, skeleton), size in zip(models.items(), sizes, strict=True):

        def progress(done: int, of: int, before: int = before, size: int = size) -> None:
            options.progress(before + size * done // max(of, 1), total)

        own_data = f"{Path(name).stem}.{data}" if isinstance(data, str) else data
        yield name, skeleton, Options(own_data, options.max_data_bytes, (), progress)
        before += size


@contextmanager
def _naming(folder: Path, hidden: Path) -> Iterator[None]:
    """An error names the folder that the user gave, not the hidden one."""
    try:
        yield
    except LinkError as error:
        raise type(error)(str(error).replace(str(hidden), str(folder))) from error.__cause__
