"""`inline`."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import with_delivery
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery
from onnxlink.cli.sources import model_of


@with_delivery
def inline(
    delivery: Delivery,
    source: options.In,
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
    run(
        delivery,
        lambda: onnxlink.inline(
            model_of(source),
            only=only or (),
            keep=keep or (),
            expand=expand or (),
            opset=opset,
            max_nodes=max_nodes,
        ),
    )
