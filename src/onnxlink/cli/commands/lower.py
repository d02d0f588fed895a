"""`lower`."""

from dataclasses import replace

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of, operator_names


@with_delivery
def lower(
    delivery: Delivery,
    source: options.In,
    allow: options.Allow = None,
    forbid: options.Forbid = None,
    opset: options.Opset = None,
) -> None:
    """Leave only standard operators, or only those that a device has."""

    def lowered() -> onnxlink.Model:
        allowed, forbidden = operator_names(allow), operator_names(forbid) or ()
        return onnxlink.lower(model_of(source), allow=allowed, forbid=forbidden, opset=opset)

    # It is simplified already, and simplifying without the list could leave the list.
    run(replace(delivery, simplify=None), lowered)
