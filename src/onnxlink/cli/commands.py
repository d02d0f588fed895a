"""The commands. Each imports what it needs when it runs."""

from __future__ import annotations

import json as json_format
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import onnxlink
from onnxlink.cli import options, terminal
from onnxlink.cli.options import with_delivery
from onnxlink.cli.settings import Delivery

if TYPE_CHECKING:
    from onnxlink.api.model import Model

app = typer.Typer(
    help="A linker for ONNX models: inline functions, convert opsets and join models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

In = Annotated[Path, Argument(metavar="IN", help="The model to read.")]
Models = Annotated[list[str], Argument(metavar="[NAME=]MODEL...", help="The parts.")]


def main() -> None:
    app(prog_name="onnxlink")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        terminal.say(f"onnxlink {onnxlink.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_delivery
def inline(
    delivery: Delivery,
    source: In,
    only: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Inline only these functions.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="GLOB", help="Keep these functions.")] = None,
    expand: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Replace these operators by their schema bodies."),
    ] = None,
    opset: options.Opset = None,
    max_nodes: Annotated[
        int, Option(metavar="N", min=0, help="Refuse to make more nodes.")
    ] = 20_000_000,
) -> None:
    """Replace calls of functions by their bodies."""
    _run(
        delivery,
        lambda: onnxlink.inline(
            source,
            only=only or (),
            keep=keep or (),
            expand=expand or (),
            opset=opset,
            max_nodes=max_nodes,
        ),
    )


@app.command()
@with_delivery
def convert(
    delivery: Delivery,
    source: In,
    opset: options.Opset = None,
    ml_opset: Annotated[int | None, Option(metavar="N", help="The version of ai.onnx.ml.")] = None,
) -> None:
    """Move a model to another opset, exactly or not at all."""
    asked = {domain: v for domain, v in (("", opset), ("ai.onnx.ml", ml_opset)) if v is not None}
    if not asked:
        raise typer.BadParameter("say which opset to convert to.", param_hint="--opset")
    _run(delivery, lambda: onnxlink.convert(source, asked))


@app.command()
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
    _run(delivery, lambda: _link(models, wiring, output, opset, dedupe, is_chain=True))


@app.command()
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
        _run(delivery, lambda: _link(models, wiring, output, opset, dedupe, is_chain=False))
        return
    if len(models) > 1 or output or any(wiring.values()):
        raise typer.BadParameter(
            "a recipe has its own parts, wires and outputs. Add to them there."
        )
    with terminal.plain_errors():
        from onnxlink.cli.recipe import Recipe

        recipe = Recipe(Path(models[0]))
    _run(delivery.over(recipe.delivery), lambda: recipe.build(opset, dedupe))


@app.command()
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
    _run(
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


@app.command()
def inspect(model: Annotated[Path, Argument(metavar="MODEL")], json: options.Json = False) -> None:
    """Show a model's inputs, outputs, opsets, operators, weights and functions."""
    with terminal.plain_errors():
        from onnxlink.showing import summary
        from onnxlink.storage import reader

        found = summary.summarize(reader.read(model))
        terminal.say(json_format.dumps(found, indent=2) if json else summary.as_text(found))


def _run(delivery: Delivery, build: Callable[[], Model]) -> None:
    if delivery.out is None and not delivery.dry_run:
        raise typer.BadParameter("say where to write, or pass --dry-run.", param_hint="-o / --out")
    with terminal.plain_errors():
        from onnxlink.cli.deliver import deliver

        deliver(build(), delivery)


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
    return blueprint.pipeline().build(
        outputs=outputs or None, opset=opset, dedupe=dedupe is not False
    )


def _split_model(text: str) -> tuple[str | None, str]:
    """`[NAME=]MODEL`. A file whose name has a `=` in it is still a file."""
    name, equals, path = text.partition("=")
    is_named = equals and not Path(text).exists() and (name.isidentifier() or Path(path).exists())
    return (name, path) if is_named else (None, text)
