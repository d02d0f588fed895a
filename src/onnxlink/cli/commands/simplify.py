"""`simplify`."""

from dataclasses import replace

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_at_opset


@with_delivery
def simplify(delivery: Delivery, source: options.In, opset: options.Opset = None) -> None:
    """Compute the same values with fewer nodes."""
    run(replace(delivery, simplify=None), lambda: onnxlink.simplify(model_at_opset(source, opset)))
