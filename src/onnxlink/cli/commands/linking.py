"""`chain`, `link` and `switch`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import onnxlink
from onnxlink.cli import options, terminal
from onnxlink.cli.options import with_delivery
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery

if TYPE_CHECKING:
    from onnxlink.api.model import Model

Models = Annotated[list[str], Argument(metavar="[NAME=]MODEL...", help="The parts.")]


@with_delivery
def chain(
    delivery: Delivery,
    models: Models,
    share: options.Share = None,
    input_: options.Input = None,
    output: options.Output = None,
    cast: options.Cast = None,
    opset: options.Opset = None,
    dedupe: options.Dedupe = None,
) -> None:
    """Link models in a row, finding the wires by name or else by type."""
    wiring = {"share": share, "inputs": input_, "casts": cast}
    run(delivery, lambda: _link(models, wiring, output, opset, dedupe, is_chain=True))


@with_delivery
def link(
    delivery: Delivery,
    models: Annotated[
        list[str], Argument(metavar="[NAME=]MODEL... | RECIPE.toml", help="The parts, or a recipe.")
    ],
    wire: Annotated[
        list[str] | None,
        Option(metavar="PART.OUT=PART.IN", help="A wire. Both sides may have a *."),
    ] = None,
    share: options.Share = None,
    input_: options.Input = None,
    output: options.Output = None,
    cast: options.Cast = None,
    opset: options.Opset = None,
    dedupe: options.Dedupe = None,
) -> None:
    """Link models by the wires given, or as a recipe says."""
    wiring = {"wires": wire, "share": share, "inputs": input_, "casts": cast}
    if not any(model.lower().endswith(".toml") for model in models):
        run(delivery, lambda: _link(models, wiring, output, opset, dedupe, is_chain=False))
        return
    if len(models) > 1 or output or any(wiring.values()):
        raise typer.BadParameter(
            "a recipe has its own parts, wires and outputs. Add to them there."
        )
    with terminal.plain_errors():
        from onnxlink.cli.recipe import Recipe

        recipe = Recipe(Path(models[0]))
    run(delivery.over(recipe.delivery), lambda: recipe.build(opset, dedupe))


@with_delivery
def switch(
    delivery: Delivery,
    condition: Annotated[
        str, Argument(metavar="CONDITION", help="The name of a new boolean input.")
    ],
    then: Annotated[Path, Argument(metavar="THEN", help="The model to run if it is true.")],
    otherwise: Annotated[
        Path, Argument(metavar="OTHERWISE", help="The model to run if it is false.")
    ],
    optional: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Inputs that are empty unless they are fed.")
    ] = None,
    opset: options.Opset = None,
    dedupe: options.Dedupe = None,
) -> None:
    """Link two models as the branches of an If."""
    run(
        delivery,
        lambda: onnxlink.switch(
            condition,
            then=then,
            otherwise=otherwise,
            optional=optional or (),
            opset=opset,
            dedupe=dedupe is not False,
        ),
    )


def _link(
    models: list[str],
    wiring: dict[str, list[str] | None],
    outputs: list[str] | None,
    opset: int | None,
    dedupe: bool | None,
    *,
    is_chain: bool,
) -> Model:
    from onnxlink.api.blueprint import Blueprint, name_parts
    from onnxlink.api.model import artifact_of

    parts = name_parts([(name, artifact_of(path)) for name, path in map(_split_model, models)])
    blueprint = Blueprint(parts, is_chain, **{key: items or [] for key, items in wiring.items()})
    return blueprint.wired().build(outputs or None, opset=opset, dedupe=dedupe is not False)


def _split_model(text: str) -> tuple[str | None, str]:
    """`[NAME=]MODEL`. A file whose name has a `=` in it is still a file."""
    name, equals, path = text.partition("=")
    is_named = equals and not Path(text).exists() and (name.isidentifier() or Path(path).exists())
    return (name, path) if is_named else (None, text)
