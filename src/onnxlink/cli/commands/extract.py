"""`extract`."""

from __future__ import annotations

from typing import Annotated

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import Texts, flag
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of


@with_delivery
def extract(
    delivery: Delivery,
    source: options.In,
    from_: Annotated[
        Texts, flag("[NAME=]VALUE", "A value to make an input. Takes globs.", "--from")
    ] = None,
    to: Annotated[
        Texts, flag("[NAME=]VALUE", "A value to make an output. Default: the model's.")
    ] = None,
    opset: options.Opset = None,
) -> None:
    """Keep the part of a model between some values. `inspect --values` lists them."""

    def build() -> onnxlink.Model:
        from onnxlink.api.extract import extracted
        from onnxlink.api.model import artifact_of

        return extracted(artifact_of(model_of(source)), from_ or (), to or None, opset=opset)

    run(delivery, build)
