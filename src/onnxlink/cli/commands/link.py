"""`link`, and `chain`, which takes the same flags and finds the wires itself."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from onnxlink._text import split_pair
from onnxlink.cli import options, terminal
from onnxlink.cli.options import with_flags
from onnxlink.cli.running import run
from onnxlink.cli.settings import Choices, Delivery
from onnxlink.cli.sources import is_recipe, model_of

if TYPE_CHECKING:
    from onnxlink.api.model import Model

Strings = dict[str, list[str]]  # a Blueprint's, by its fields


def _linking(
    wire: Annotated[
        list[str] | None,
        Option(metavar="PART.OUT=PART.IN", help="A wire. Both sides may have a *."),
    ] = None,
    share: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="One input for all parts that have this name."),
    ] = None,
    input_: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=PART.IN", help="Feed a part from the input NAME."),
    ] = None,
    output: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]PART.VALUE",
            help="An output or inner value to keep. Default: all unread outputs.",
        ),
    ] = None,
    cast: Annotated[
        list[str] | None,
        Option(metavar="PART.IN", help="Cast what feeds this input to its element type."),
    ] = None,
    each: Annotated[
        list[str] | None, Option(metavar="PART", help="Run this part on every row of its inputs.")
    ] = None,
    opset: options.Opset = None,
    dedupe: options.Dedupe = None,
    merge_common: Annotated[
        bool | None, Option("--merge-common", help="Compute once what several parts compute alike.")
    ] = None,
) -> tuple[Strings, Choices]:
    wiring = {"wires": wire, "share": share, "inputs": input_, "casts": cast, "each": each}
    strings = {key: items or [] for key, items in wiring.items()}
    return strings, Choices(output or None, opset, dedupe, merge_common)


@with_flags(_linking, options.delivery)
def chain(
    linking: tuple[Strings, Choices],
    delivery: Delivery,
    models: Annotated[
        list[str], Argument(metavar="[NAME=]MODEL...", help="The parts: files, recipes or op:NAME.")
    ],
) -> None:
    """Link models in a row, finding the wires by name or else by type."""
    run(delivery, lambda: _link(models, *linking, is_chain=True))


@with_flags(_linking, options.delivery)
def link(
    linking: tuple[Strings, Choices],
    delivery: Delivery,
    models: Annotated[
        list[str], Argument(metavar="[NAME=]MODEL... | RECIPE.toml", help="The parts, or a recipe.")
    ],
) -> None:
    """Link models by the wires given, or as a recipe says."""
    wiring, choices = linking
    name, path = _split_model(models[0])
    if len(models) > 1 or name is not None or not is_recipe(path):
        run(delivery, lambda: _link(models, wiring, choices, is_chain=False))
        return
    if any(wiring.values()):
        raise typer.BadParameter(
            "a recipe has its own parts and wires. Add to them there, or make it a part: NAME=FILE."
        )
    with terminal.plain_errors():
        from onnxlink.cli.recipe import Recipe

        recipe = Recipe(Path(path))
    run(delivery.over(recipe.delivery), lambda: recipe.build(choices))


def _link(models: list[str], wiring: Strings, choices: Choices, *, is_chain: bool) -> Model:
    from onnxlink.api.blueprint import Blueprint, name_parts
    from onnxlink.api.model import part_of
    from onnxlink.cli.recipe import built

    named = [(name, part_of(model_of(path))) for name, path in map(_split_model, models)]
    return built(Blueprint(name_parts(named), is_chain, **wiring), choices)


def _split_model(text: str) -> tuple[str | None, str]:
    """`[NAME=]MODEL`. A file whose name has a `=` in it is still a file."""

    def is_named(name: str, path: str) -> bool:
        return name.isidentifier() or Path(path).exists()

    pair = split_pair(text, is_named)
    return pair if pair and is_named(*pair) and not Path(text).exists() else (None, text)
