"""`convert`."""

from __future__ import annotations

from typing import Annotated

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import flag
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of
from onnxlink.graph.imports import ML


@with_delivery
def convert(
    delivery: Delivery,
    source: options.In,
    opset: options.Opset = None,
    ml_opset: Annotated[int | None, flag("N", "The version of ai.onnx.ml.")] = None,
) -> None:
    """Move a model to another opset, exactly or not at all. With none, just write it again."""
    asked = {domain: v for domain, v in (("", opset), (ML, ml_opset)) if v is not None}
    run(delivery, lambda: onnxlink.convert(model_of(source), asked))
