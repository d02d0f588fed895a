"""`extract`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from onnxlink.cli import options
from onnxlink.cli.options import with_delivery
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery
from onnxlink.cli.sources import model_of, sparing

if TYPE_CHECKING:
    from onnxlink.api.model import Model


@with_delivery
def extract(
    delivery: Delivery,
    source: options.In,
    from_: Annotated[
        list[str] | None,
        Option("--from", metavar="[NAME=]VALUE", help="A value to make an input. Takes globs."),
    ] = None,
    to: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]VALUE", help="A value to make an output. Default: the model's."),
    ] = None,
    opset: options.Opset = None,
) -> None:
    """Keep the part of a model between some values. `inspect --values` lists them."""

    def build() -> Model:
        from onnxlink.api.extract import extracted
        from onnxlink.api.model import artifact_of

        return extracted(artifact_of(model_of(source)), from_ or (), to or None, opset=opset)

    run(sparing(source, delivery), build)
