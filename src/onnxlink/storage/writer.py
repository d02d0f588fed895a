"""Writing a model so that its path always holds a whole one, with its own weights.

Everything is written to a hidden folder first. The data files then take their names, and one rename
of the model switches from the old set of files to the new.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnxlink._errors import LinkError, is_whole_number
from onnxlink._text import names_a_folder, readable_size
from onnxlink.storage import layout, neighbours, permissions, staging, text
from onnxlink.storage.copier import Copier
from onnxlink.storage.destination import Destination
from onnxlink.storage.layout import Layout
from onnxlink.storage.links import entry
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.staging import Move

Progress = Callable[[int, int], None]  # bytes done, bytes in all


@dataclass(frozen=True)
class Staged:
    path: Path  # the whole model, with its data files beside it
    targets: list[Path]  # what the model and its data files become


@dataclass(frozen=True)
class Options:
    external_data: bool | str | None = None
    max_data_bytes: int | None = None
    keep: Sequence[Path] = ()  # files besides the sources that must not be replaced
    progress: Progress = lambda done, total: None
    read: Sequence[Path] = ()  # those of them that the model was made of

    @property
    def is_external(self) -> bool | None:
        """True if the weights go to data files, or None if the caller leaves that open."""
        asked, limit = self.external_data, self.max_data_bytes
        if asked not in (None, True, False) and not isinstance(asked, str | os.PathLike):
            raise TypeError(f"external_data must be a bool or a file name, not {asked!r}.")
        if limit is None:
            return None if asked is None else bool(asked)
        if not is_whole_number(limit):
            raise TypeError(f"max_data_bytes must be a whole number, not {limit!r}.")
        if limit < 1:
            raise LinkError(f"max_data_bytes must be 1 or more, not {limit}.")
        if asked is not None and not asked:
            raise LinkError(
                "max_data_bytes limits data files, and external_data=False allows none."
            )
        return True


def write(
    skeleton: Skeleton, path: str | os.PathLike[str], options: Options = Options()
) -> list[Path]:
    """Write the model and its data files. Returns the paths written, the model's first."""
    with staged(skeleton, path, options) as new:
        return new.targets


@contextmanager
def staged(
    skeleton: Skeleton, path: str | os.PathLike[str], options: Options = Options()
) -> Iterator[Staged]:
    """Write the model where the block can load it. It moves to `path` if the block succeeds."""
    if names_a_folder(os.fspath(path)):
        raise LinkError(f"Cannot write {os.fspath(path)!r}: it names a folder. Add a file name.")
    path, name = Path(path), options.external_data
    skeleton.require_unchanged()
    with staging.writing(path):
        data_name = os.fspath(name) if isinstance(name, str | os.PathLike) else None
        destination = Destination(skeleton, path, data_name, options.keep)
        job = _Job(skeleton, destination, options)
    with staging.scratch_beside(path) as scratch:
        with staging.writing(path):
            job.fill(scratch, options.progress)
        yield Staged(scratch / path.name, [path, *destination.beside(job.plan.data)])
        with staging.writing(path), staging.locked(path.parent):
            job.commit(scratch)


class _Job:
    """The writing of one model. Making it plans the files and checks their names."""

    def __init__(self, skeleton: Skeleton, destination: Destination, options: Options) -> None:
        self._skeleton, self._destination = skeleton, destination
        self._path, self._limit = destination.path, options.max_data_bytes
        self._sources = [*(file.path for file in skeleton.files), *options.read]
        self.plan = self._plan(options.is_external)
        destination.require_free(self.plan.data)

    def _plan(self, is_external: bool | None) -> Layout:
        skeleton, format_ = self._skeleton, text.text_format(self._path)
        if format_ and is_external:
            raise LinkError("a text format holds its own weights. Write .onnx for external data.")
        if is_external is None and skeleton.had_external_data and not format_:
            is_external = True
        if not is_external:
            plan = layout.embedded(skeleton)
            if plan.fits and format_:
                return Layout([text.render(skeleton.copy().into_proto(), format_)])
            if plan.fits:
                return plan
            if is_external is not None or format_:
                raise LinkError(
                    f"the model takes {readable_size(plan.size)}, and one file holds at most 2 GB. "
                    "Write .onnx with external data."
                )
        plan = layout.external(skeleton, self._destination.data_names, self._limit)
        if not plan.fits:
            raise LinkError("the graph alone takes more than the 2 GB that one file holds.")
        return plan

    def fill(self, scratch: Path, progress: Progress) -> None:
        done, total = 0, self.plan.size

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress(done, total)

        # What was private stays private, whichever file the weights go to.
        old = [
            self._path,
            *neighbours.data_of(self._path),
            *self._destination.beside(self.plan.data),
        ]
        withheld, copier = permissions.withheld(self._sources, scratch), Copier(advance)
        for name, chunks in self.plan.data.items():
            with permissions.create(scratch / name, old, withheld) as stream:
                copier.write(chunks, stream)
        replaced = [self._path] if self.plan.data else old
        with permissions.create(scratch / self._path.name, replaced, withheld) as stream:
            copier.write(self.plan.model, stream)

    def commit(self, scratch: Path) -> None:
        """Others may have written since the plan was made, so the names are checked again."""
        destination = self._destination
        self._skeleton.require_unchanged()
        destination.require_free(self.plan.data)
        data = [Move(scratch / path.name, path) for path in destination.beside(self.plan.data)]
        new = {entry(move.target) for move in data}
        obsolete = [path for path in destination.own_data() if entry(path) not in new]
        model = Move(scratch / self._path.name, self._path)
        first: list[Move] = []
        if os.path.lexists(self._path) and any(os.path.lexists(move.target) for move in data):
            first = self._bridge(data, model, scratch)
            obsolete += [*(move.target for move in first[:-1]), *scratch.iterdir()]
        staging.commit([*first, *data, model], scratch, obsolete)

    def _bridge(self, data: list[Move], model: Move, scratch: Path) -> list[Move]:
        """The moves that keep the old model from meeting the new data.

        The new model stands in meanwhile, reading that data through hard links with unused names.
        Where there are no hard links, the path is empty for that moment.
        """
        names = self._destination.unused_names(self.plan.data)
        links = [Move(staging.unused_in(scratch), p) for p in self._destination.beside(names)]
        bridge = staging.unused_in(scratch)
        with permissions.create(bridge, [model.source], 0) as stream:
            plan = layout.external(self._skeleton, lambda count: names, self._limit)
            Copier(lambda _: None).write(plan.model, stream)
        try:
            for move, link in zip(data, links, strict=True):
                os.link(move.source, link.source)
            for path in (bridge, model.source):  # data with more links than its model is refused
                os.link(path, staging.unused_in(scratch))
        except OSError:
            return [Move(self._path, staging.unused_in(scratch))]
        return [*links, Move(bridge, self._path)]
