"""`diff`."""

from __future__ import annotations

import json as json_format
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import onnxlink
from onnxlink.cli import options, terminal
from onnxlink.cli.sources import model_of


def diff(
    a: Annotated[Path, Argument(metavar="A", help="The model to compare with.")],
    b: Annotated[Path, Argument(metavar="B", help="The model that should match it.")],
    inputs: options.Inputs = None,
    dims: options.Dims = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    custom_ops: options.CustomOps = None,
    json: options.Json = False,
) -> None:
    """Compare two models, and find the first value that differs. Exits 0 only if they match."""
    with terminal.plain_errors():
        from onnxlink.cli.verify import read_inputs

        given, libraries = read_inputs(inputs), custom_ops or ()
        found = onnxlink.diff(
            model_of(a),
            model_of(b),
            inputs=given,
            dims=dict(dims or ()),
            rtol=rtol,
            atol=atol,
            custom_ops=libraries,
        )
        terminal.say(json_format.dumps(found.as_data(), indent=2) if json else str(found))
    if not found.matches:
        raise typer.Exit(1)
