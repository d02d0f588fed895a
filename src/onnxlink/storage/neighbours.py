"""Which data files the models in a folder name."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from pathlib import Path

from onnxlink._errors import LinkError
from onnxlink.storage import reader, text
from onnxlink.storage.links import entries, hops

_IR_VERSION_TAG = b"\x08"  # every writer puts that field first
_LONGEST_TEXT = 2**26  # bytes; a text model with its weights outside is far shorter


def data_of(model: Path) -> list[Path]:
    """The data files that a model names. Any other file has none."""
    try:
        names = reader.data_locations(model) if _may_be_model(model) else set()
    except (LinkError, OSError):
        return []
    return [model.parent / name for name in sorted(names) if "\0" not in name]


def data_in_use(folder: Path, leaving: Collection[Path]) -> dict[Hashable, str]:
    """What each entry is needed as, by the models in `folder` other than those `leaving`."""
    gone = {hops(path)[0] for path in leaving}
    uses: dict[Hashable, str] = {}
    for model in sorted(folder.iterdir()):
        if gone.isdisjoint(hops(model)):  # a link to a model that is replaced follows it
            for data in data_of(model):
                uses.update(dict.fromkeys(entries(data), f"the data of {model.name}"))
    return uses


def _may_be_model(path: Path) -> bool:
    """By its content, since a backup may have any name."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        if text.text_format(path):
            return b"location" in stream.read(_LONGEST_TEXT).replace(b"\0", b"")
        return path.suffix.lower() == ".onnx" or stream.read(1) == _IR_VERSION_TAG
