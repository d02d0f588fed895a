"""What may stand where a command takes a model: a file, a recipe or an operator."""

from __future__ import annotations

from pathlib import Path

import onnxlink

# The recipes and arrays that this command has read. Models carry their own list of files.
files_read: list[Path] = []


def is_recipe(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def model_of(argument: str | Path) -> onnxlink.Model:
    from onnxlink.api.model import Model, load
    from onnxlink.cli.recipe import Recipe
    from onnxlink.glue.operators import is_spelled_operator, spelled_operator

    if is_spelled_operator(str(argument)) and not Path(argument).exists():
        return Model(spelled_operator(str(argument)))
    return Recipe(Path(argument)).build() if is_recipe(argument) else load(argument)


def model_at_opset(source: Path, opset: int | None) -> onnxlink.Model:
    """Convert the model first, so that a part need not go down to its old opset."""
    model = model_of(source)
    return model if opset is None else onnxlink.convert(model, opset)
