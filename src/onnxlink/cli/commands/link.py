"""`link`, and `chain`, which takes the same flags and finds the wires itself."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import onnxlink
from onnxlink._text import split_pair
from onnxlink.cli import terminal
from onnxlink.cli.options import Texts, flag, with_flags
from onnxlink.cli.running import run
from onnxlink.cli.settings import Choices, Delivery
from onnxlink.cli.sources import is_recipe, model_of

_WIRE = "A wire. Both sides may have a *."
_INPUT = "Feed a part from the input NAME."
_CAST = "Cast what feeds this input to its element type."


@dataclass
class Wires:
    """The fields of a Blueprint."""

    wires: Annotated[Texts, flag("PART.OUT=PART.IN", _WIRE, "--wire")] = None
    share: Annotated[Texts, flag("INPUT", "One input for all parts that have this name.")] = None
    inputs: Annotated[Texts, flag("NAME=PART.IN", _INPUT, "--input")] = None
    casts: Annotated[Texts, flag("PART.IN", _CAST, "--cast")] = None
    each: Annotated[Texts, flag("PART", "Run this part on every row of its inputs.")] = None


@with_flags(Wires, Choices, Delivery)
def chain(
    wires: Wires,
    choices: Choices,
    delivery: Delivery,
    models: Annotated[
        list[str], Argument(metavar="[NAME=]MODEL...", help="The parts: files, recipes or op:NAME.")
    ],
) -> None:
    """Link models in a row, finding the wires by name or else by type."""
    run(delivery, lambda: _link(models, wires, choices, is_chain=True))


@with_flags(Wires, Choices, Delivery)
def link(
    wires: Wires,
    choices: Choices,
    delivery: Delivery,
    models: Annotated[
        list[str], Argument(metavar="[NAME=]MODEL... | RECIPE.toml", help="The parts, or a recipe.")
    ],
) -> None:
    """Link models by the wires given, or as a recipe says."""
    name, path = _split_model(models[0])
    if len(models) > 1 or name is not None or not is_recipe(path):
        run(delivery, lambda: _link(models, wires, choices, is_chain=False))
        return
    if any(vars(wires).values()):
        raise typer.BadParameter(
            "a recipe has its own parts and wires. Add to them there, or make it a part: NAME=FILE."
        )
    with terminal.plain_errors():
        from onnxlink.cli.recipe import Recipe

        recipe = Recipe(Path(path))
    run(delivery.over(recipe.delivery), lambda: recipe.build(choices))


def _link(models: list[str], wires: Wires, choices: Choices, *, is_chain: bool) -> onnxlink.Model:
    from onnxlink.api.blueprint import Blueprint, name_parts
    from onnxlink.api.model import part_of

    named = [(name, part_of(model_of(path))) for name, path in map(_split_model, models)]
    given = {key: texts or [] for key, texts in vars(wires).items()}
    return choices.built(Blueprint(name_parts(named), is_chain, **given))


def _split_model(text: str) -> tuple[str | None, str]:
    """`[NAME=]MODEL`. A file whose name has a `=` in it is still a file."""

    def is_named(name: str, path: str) -> bool:
        return name.isidentifier() or Path(path).exists()

    pair = split_pair(text, is_named)
    return pair if pair and is_named(*pair) and not Path(text).exists() else (None, text)
