"""Writing several models and their recipe into one folder, all of them or none.

A new folder appears by one rename. In one that exists, the earlier set of files is moved aside
before the new one moves in, and the recipe is the first to go and the last to come. So old and new
never mix, and where there is a recipe the set is whole.
"""

from __future__ import annotations

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink._text import decoded
from onnxlink.storage import destination, neighbours, permissions, staging, writer
from onnxlink.storage.links import entry
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.staging import Move
from onnxlink.storage.writer import Options, Staged

_CHECKSUM = re.compile(r"^# checksum of (.+): (\w+)\r?$", re.MULTILINE)
_SAMPLE = 2**16  # bytes at each end of a model


@dataclass(frozen=True)
class Contents:
    models: Mapping[str, Skeleton]  # by file name
    recipe_name: str
    recipe: str
    models_in: Callable[[str], list[str]]  # the file names in a recipe, if it is of this kind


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
        with staging.writing(folder):
            withheld = permissions.withheld([*(f.path for f in sources.files), *options.read], new)
            with BufferedWriter(permissions.create(recipe, [], withheld)) as stream:
                stream.write(_with_checksums(contents, new).encode())
        yield models
        sources.require_unchanged()
        if is_new:
            with staging.writing(folder):
                staging.commit([Move(new, folder)], scratch)
            return
        names = [path.name for model in models for path in model.targets] + [recipe.name]
        with staging.locked(folder):
            earlier = _earlier_files(contents, folder, sources, options.keep)
            departures = [Move(path, scratch / path.name) for path in earlier]
            arrivals = [Move(new / name, folder / name) for name in names]
            with staging.writing(folder):
                _require_room(arrivals, earlier)
                staging.commit(departures + arrivals, scratch)


def _keep_private(files: list[Path], old_model: Path) -> None:
    """New files are no more open than those that they replace."""
    for old in filter(os.path.exists, [old_model, *neighbours.data_of(old_model)]):
        for file in files:
            with suppress(OSError):  # some mounts refuse it
                file.chmod(stat.S_IMODE(file.stat().st_mode & old.stat().st_mode))


def _earlier_files(
    contents: Contents, folder: Path, sources: Skeleton, keep: Sequence[Path]
) -> list[Path]:
    """What the new set replaces, with the recipe first. All of it must be an earlier set's."""
    recipe, text = folder / contents.recipe_name, ""
    with suppress(OSError, ValueError):
        text = decoded(recipe.read_bytes()) if recipe.is_file() else ""
    listed, recorded = contents.models_in(text), dict(_CHECKSUM.findall(text))
    models = sorted(folder / name for name in {*contents.models, *listed})
    files = list(filter(os.path.lexists, [recipe, *models]))
    for path in files:
        destination.require_unused(path, sources, keep)
        with staging.writing(path):
            staging.require_replaceable(path)
            if not listed or (path != recipe and path.name not in listed):
                raise LinkError("no split wrote it. Remove it, or choose another folder.")
            found = _text_checksum(text) if path == recipe else _checksum(path)
            if recorded.get(path.name, found) != found:
                raise LinkError(
                    "it was changed after the split. Remove it, or choose another folder."
                )
    named = [(model, path) for model in models for path in destination.sole_data_of(model)]
    data = [
        path for model, path in named if path.name.startswith(f"{model.stem}.") and path.is_file()
    ]
    in_use = neighbours.data_in_use(folder, models) if data else {}
    data = [path for path in data if entry(path) not in in_use]
    for path in data:
        destination.require_unused(path, sources, keep, leaving=models)
    return files + data


def _with_checksums(contents: Contents, folder: Path) -> str:
    """The recipe, with comments by which a later split tells its own files from the user's."""
    sums = {name: _checksum(folder / name) for name in contents.models}
    sums[contents.recipe_name] = _text_checksum(contents.recipe)
    return contents.recipe + "\n" + "".join(f"# checksum of {n}: {s}\n" for n, s in sums.items())


def _checksum(model: Path) -> str:
    """Of the size and both ends only, so that no weights are read again."""
    size = model.stat().st_size
    with model.open("rb") as stream:
        head = stream.read(_SAMPLE)
        stream.seek(max(size - _SAMPLE, 0))
        return f"{zlib.crc32(head + stream.read() + str(size).encode()):08x}"


def _text_checksum(recipe: str) -> str:
    return f"{zlib.crc32(' '.join(_CHECKSUM.sub('', recipe).split()).encode()):08x}"


def _require_room(arrivals: list[Move], earlier: list[Path]) -> None:
    for move in arrivals:
        if os.path.lexists(move.target) and move.target not in earlier:
            raise LinkError(
                f"{move.target.name!r} is in the way, and may hold another model's weights. Remove "
                "it, or choose another folder."
            )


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
        yield name, skeleton, Options(own_data, options.max_data_bytes, (), progress, options.read)
        before += size


@contextmanager
def _naming(folder: Path, hidden: Path) -> Iterator[None]:
    """An error names the folder that the user gave, not the hidden one."""
    try:
        yield
    except LinkError as error:
        raise type(error)(str(error).replace(str(hidden), str(folder))) from error.__cause__
