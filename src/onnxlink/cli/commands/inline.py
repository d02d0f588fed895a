"""`inline`."""

from __future__ import annotations

from typing import Annotated

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import Texts, flag
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of


@with_delivery
def inline(
    delivery: Delivery,
    source: options.In,
    only: Annotated[Texts, flag("GLOB", "Inline only these functions.")] = None,
    keep: Annotated[Texts, flag("GLOB", "Keep these functions.")] = None,
    expand: Annotated[
        Texts, flag("GLOB", "Replace these operators by their schema bodies.")
    ] = None,
    opset: options.Opset = None,
    max_nodes: Annotated[int, flag("N", "Refuse to make more nodes.", min=0)] = 20_000_000,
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
