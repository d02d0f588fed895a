"""`switch`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import Texts, flag
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of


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
    optional: Annotated[Texts, flag("GLOB", "Inputs that are empty unless they are fed.")] = None,
    opset: options.Opset = None,
    dedupe: options.Dedupe = None,
) -> None:
    """Link two models as the branches of an If."""
    run(
        delivery,
        lambda: onnxlink.switch(
            condition,
            then=model_of(then),
            otherwise=model_of(otherwise),
            optional=optional or (),
            opset=opset,
            dedupe=dedupe is not False,
        ),
    )
