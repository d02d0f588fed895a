"""What may stand where a command takes a model: a file, a recipe or an operator."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import onnxlink
from onnxlink._text import decoded

if TYPE_CHECKING:
    from onnx import ModelProto

    from onnxlink.analysis.operator_list import OperatorList

_LONGEST_LIST = 10**6  # bytes
_TEXT_SUFFIXES = (".txt", ".csv", ".list")
# The recipes, lists and arrays that this command has read. Models carry their own list of files.
files_read: list[Path] = []


def is_recipe(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def is_spelled_operator(text: str, folder: Path) -> bool:
    return text.startswith("op:") and not (folder / text).exists()


def model_of(argument: str | Path) -> onnxlink.Model:
    if is_spelled_operator(str(argument), Path()):
        from onnxlink.glue.operators import spelled_operator

        return onnxlink.Model(spelled_operator(str(argument)))
    if is_recipe(argument):
        from onnxlink.cli.recipe import Recipe

        return Recipe(Path(argument)).build()
    return onnxlink.load(argument)


def model_at_opset(source: Path, opset: int | None) -> onnxlink.Model:
    """Convert the model first, so that a part need not go down to its old opset."""
    model = model_of(source)
    return model if opset is None else onnxlink.convert(model, opset)


def operator_names(lists: list[str] | None) -> list[str] | None:
    """The text of each LIST, which is typed out or names a file."""
    texts = []
    for entry in lists or ():
        path = Path(entry)
        if os.path.exists(entry) or path.suffix.lower() in _TEXT_SUFFIXES or path.name != entry:
            files_read.append(path)
            entry = _text_of(path)
        texts.append(entry)
    return texts if lists else None


def operator_list(
    allow: list[str] | None, forbid: list[str] | None, model: ModelProto
) -> OperatorList | None:
    from onnxlink.analysis.operator_list import OperatorList

    return OperatorList.if_given(operator_names(allow), operator_names(forbid) or (), model)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LONGEST_LIST + 1)
        if len(data) > _LONGEST_LIST:
            raise onnxlink.LinkError(f"{path}: a list of operators may take 1 MB at most.")
        return decoded(data)
    except OSError as error:
        raise onnxlink.LinkError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise onnxlink.LinkError(f"{path}: it is not UTF-8. Save the list as UTF-8.") from None
