"""`replace`."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Argument

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.pairs import parse_pair, some_text
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_at_opset, model_of


@with_delivery
def replace(
    delivery: Delivery,
    source: options.In,
    pairs: Annotated[
        list[str],
        Argument(
            metavar="TARGET=PART...",
            help="An operator, a function or a scope glob, and a model file or op:NAME.",
        ),
    ],
    opset: options.Opset = None,
) -> None:
    """Put a part in place of an operator, a function or a module."""
    replacements: dict[str, str] = {}
    for text in pairs:
        target, part = parse_pair(text, "TARGET=PART", some_text)
        if replacements.setdefault(target, part) != part:
            raise typer.BadParameter(f"{target!r} is given two parts.")

    def build() -> onnxlink.Model:
        parts = {target: model_of(part) for target, part in replacements.items()}
        return onnxlink.replace(model_at_opset(source, opset), parts)

    run(delivery, build)
