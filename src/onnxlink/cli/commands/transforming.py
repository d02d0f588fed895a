"""`inline` and `convert`."""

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


@with_delivery
def convert(
    delivery: Delivery,
    source: options.In,
    opset: options.Opset = None,
    ml_opset: Annotated[int | None, Option(metavar="N", help="The version of ai.onnx.ml.")] = None,
) -> None:
    """Move a model to another opset, exactly or not at all. With none, just write it again."""
    asked = {domain: v for domain, v in (("", opset), ("ai.onnx.ml", ml_opset)) if v is not None}
    run(delivery, lambda: onnxlink.convert(model_of(source), asked))
