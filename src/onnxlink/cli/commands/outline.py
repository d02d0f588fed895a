"""`outline`."""

from __future__ import annotations

from typing import Annotated

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import Texts, flag
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_at_opset


@with_delivery
def outline(
    delivery: Delivery,
    source: options.In,
    scope: Annotated[
        Texts, flag("GLOB", "Scopes or classes. Default: the outermost that repeat.")
    ] = None,
    opset: options.Opset = None,
) -> None:
    """Fold modules into functions, one for all that are equal."""
    run(delivery, lambda: onnxlink.outline(model_at_opset(source, opset), scopes=scope or ()))
