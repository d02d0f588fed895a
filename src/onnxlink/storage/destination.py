"""The names that a model and its data files take, and what may be replaced or removed for them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink.storage import reader
from onnxlink.storage.files import SourceFile
from onnxlink.storage.links import entries, entry, hops
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.staging import require_replaceable, writing

# What some reader refuses in a data location, or takes for something else: a folder, data in
# memory, a way up, or bytes that are not UTF-8.
_UNFIT = re.compile(r"[/\\\0\ud800-\udfff]|^#|\.(?=\.)|^\.?$")


class Destination:
    """Where one model goes. `keep` are files other than its sources that it must not replace."""

    def __init__(
        self, skeleton: Skeleton, path: Path, data_name: str | None, keep: Sequence[Path]
    ) -> None:
        if data_name is not None and _UNFIT.search(data_name):
            raise LinkError(
                f"{data_name!r} cannot name a data file. Give a plain file name, with no folder: "
                "the file goes beside the model."
            )
        self.path, self.data_name = path, data_name
        self._sources, self._keep = list(dict.fromkeys(skeleton.files)), keep
        self._stem = _UNFIT.sub("_", path.name.rstrip("."))

    def data_names(self, count: int) -> list[str]:
        return _numbered(self.data_name, count) if self.data_name else self.unused_names(count)

    def unused_names(self, count: int, taken: Iterable[str] = ()) -> list[str]:
        """`OUT.data`, or `OUT.1.data` and so on. A file that exists may be some model's weights."""
        avoided = {*taken, self.path.name}
        numbers = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
        candidates = (_numbered(f"{self._stem}{number}.data", count) for number in numbers)
        return next(
            names
            for names in candidates
            if avoided.isdisjoint(names) and not any(map(os.path.lexists, self.beside(names)))
        )

    def beside(self, names: Iterable[str]) -> list[Path]:
        return [self.path.parent / name for name in names]

    def require_free(self, data_names: Iterable[str]) -> None:
        """Refuse to replace what is still needed. Only the model may replace a source model."""
        require_replaceable(self.path)
        own = entry(self.path)
        data = [file for file in self._sources if not file.is_model]
        if use := _uses(data, self._keep).get(own):
            raise LinkError(f"it is {use}. Choose another name.")
        needed = self._still_needed() | {own: "the model itself"}
        for path in self.beside(data_names):
            called = f"its data file {path.name!r}"
            if self.data_name is None and os.path.lexists(path):
                raise LinkError(f"another writer made {path.name!r} meanwhile. Run this again.")
            if use := needed.get(entry(path)):
                raise LinkError(f"{called} would replace {use}. Choose another name.")
            require_replaceable(path, called)

    def old_data(self) -> list[Path]:
        """The data files of the model that is at the path now."""
        try:
            names = reader.data_locations(self.path) if self.path.is_file() else set()
        except LinkError:
            return []
        return self.beside(sorted(name for name in names if not _UNFIT.search(name)))

    def superseded(self, old_data: Sequence[Path], new_names: Iterable[str]) -> list[Path]:
        """The old data files that belong to the old model alone, going by their names."""
        if not old_data or self.path.is_symlink() or self.path.stat().st_nlink > 1:
            return []
        bases = [re.escape(self._stem) + r"(\.\d+)?\.data"]
        bases += [re.escape(self.data_name)] if self.data_name else []
        own_name = re.compile(f"({'|'.join(bases)})(_\\d+)?")
        needed = {*self._still_needed(), entry(self.path), *map(entry, self.beside(new_names))}
        return [
            path
            for path in old_data
            if own_name.fullmatch(path.name) and not path.is_symlink() and entry(path) not in needed
        ]

    def _still_needed(self) -> dict[Hashable, str]:
        """The files in use once the model at the path is replaced."""
        own = entry(self.path)
        models = {file.model_path for file in self._sources}
        replaced = {model for model in models if own in entries(model)}
        needed = _uses([f for f in self._sources if f.model_path not in replaced], self._keep)
        for file in self._sources:
            if file.model_path in replaced and self._outlives(file):
                needed[entry(hops(file.named)[-1])] = _describe(file)
        return needed

    def _outlives(self, file: SourceFile) -> bool:
        """True if the replaced model lives on under another name, and reads this very file."""
        return self.path.is_symlink() or self.path.stat().st_nlink > file.path.stat().st_nlink


def require_unused(path: Path, skeleton: Skeleton, keep: Sequence[Path] = ()) -> None:
    """Refuse to write a file that is no model over a source, or over one of `keep`."""
    with writing(path):
        if use := _uses(skeleton.files, keep).get(entry(path)):
            raise LinkError(f"it is {use}. Choose another name.")


def _uses(sources: Iterable[SourceFile], keep: Iterable[Path]) -> dict[Hashable, str]:
    """What each entry is needed as."""
    uses = [(path, f"{path}, which this command also reads or writes") for path in keep]
    uses += [(file.named, _describe(file)) for file in sources]
    return {each: use for path, use in uses for each in entries(path)}


def _describe(file: SourceFile) -> str:
    return f"the {'source' if file.is_model else 'data of the source'} {file.model_path.name}"


def _numbered(first: str, count: int) -> list[str]:
    """`NAME`, `NAME_1`, `NAME_2`: the names that loaders of split weights for the web expect."""
    return [f"{first}_{number}" if number else first for number in range(count)]
