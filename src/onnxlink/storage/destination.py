"""The names that a model and its data files take, and what may be replaced or removed for them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink.storage import neighbours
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
        """`OUT.data`, unless a file of that name is another's. Then `OUT.1.data`, and so on."""
        if self.data_name:
            return _numbered(self.data_name, count)
        own = self.own_data()
        return self._first_names(count, lambda path: path in own or not os.path.lexists(path))

    def unused_names(self, taken: Collection[str]) -> list[str]:
        """As many other names, which nothing has."""
        return self._first_names(
            len(taken), lambda path: path.name not in taken and not os.path.lexists(path)
        )

    def _first_names(self, count: int, is_free: Callable[[Path], bool]) -> list[str]:
        numbers = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
        candidates = (_numbered(f"{self._stem}{number}.data", count) for number in numbers)
        return next(names for names in candidates if all(map(is_free, self.beside(names))))

    def beside(self, names: Iterable[str]) -> list[Path]:
        return [self.path.parent / name for name in names]

    def require_free(self, data_names: Iterable[str]) -> None:
        """Refuse to replace what is still needed. Only the model may replace a source model."""
        require_replaceable(self.path)
        _require_unused(
            self.path, [file for file in self._sources if not file.is_model], self._keep
        )
        paths = self.beside(data_names)
        existing = list(filter(os.path.lexists, paths))
        needed = self._still_needed() if existing else _uses([], self._keep)
        needed[entry(self.path)] = "the model itself"
        own = self.own_data() if existing and self.data_name is None else []
        for path in paths:
            called = f"its data file {path.name!r}"
            if self.data_name is None and path in existing and path not in own:
                raise LinkError(f"another writer made {path.name!r} meanwhile. Run this again.")
            if use := needed.get(entry(path)):
                raise LinkError(f"{called} would replace {use}. Choose another name.")
            require_replaceable(path, called)

    def own_data(self) -> list[Path]:
        """The data files of the model that is at the path now, if they are its alone."""
        bases = [re.escape(self._stem) + r"(\.\d+)?\.data"]
        bases += [re.escape(self.data_name)] if self.data_name else []
        own_name = re.compile(f"({'|'.join(bases)})(_\\d+)?")
        named = [path for path in sole_data_of(self.path) if own_name.fullmatch(path.name)]
        needed = self._still_needed() if named else {}
        return [path for path in named if entry(path) not in needed]

    def _still_needed(self) -> dict[Hashable, str]:
        """The files in use once the model at the path is replaced."""
        own = entry(self.path)
        models = {file.model_path for file in self._sources}
        replaced = {model for model in models if own in entries(model)}
        needed = _uses([f for f in self._sources if f.model_path not in replaced], self._keep)
        for file in self._sources:
            if file.model_path in replaced and self._outlives(file):
                needed[entry(hops(file.named)[-1])] = _describe(file)
        return neighbours.data_in_use(self.path.parent, [self.path]) | needed

    def _outlives(self, file: SourceFile) -> bool:
        """True if the replaced model lives on under another name, and reads this very file."""
        return self.path.is_symlink() or self.path.stat().st_nlink > file.path.stat().st_nlink


def sole_data_of(model: Path) -> list[Path]:
    """The files beside a model that it names, unless a link lets it or them live on elsewhere."""
    if not model.is_file() or model.is_symlink() or model.stat().st_nlink > 1:
        return []
    beside = [path for path in neighbours.data_of(model) if path.parent == model.parent]
    return [path for path in beside if path != model and not path.is_symlink()]


def require_unused(
    path: Path, skeleton: Skeleton, keep: Sequence[Path] = (), leaving: Sequence[Path] = ()
) -> None:
    """Refuse to write over a source, over one of `keep`, or over the data of a model that stays."""
    with writing(path):
        _require_unused(path, skeleton.files, keep, leaving)


def _require_unused(
    path: Path, sources: Iterable[SourceFile], keep: Iterable[Path], leaving: Sequence[Path] = ()
) -> None:
    use = _uses(sources, keep).get(entry(path))
    if use is None and path.is_file() and path.suffix.lower() not in (".onnx", ".toml"):
        use = neighbours.data_in_use(path.parent, [path, *leaving]).get(entry(path))
    if use:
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
