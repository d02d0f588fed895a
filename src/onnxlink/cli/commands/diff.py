"""`diff`."""

from __future__ import annotations

import json as json_format
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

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
        from onnxlink.api.model import artifact_of
        from onnxlink.cli.verify import read_inputs
        from onnxlink.verifying.diff import compare_models
        from onnxlink.verifying.request import Request

        request = Request.of(read_inputs(inputs), dict(dims or ()), rtol, atol, custom_ops or ())
        first, second = (artifact_of(model_of(path)) for path in (a, b))
        with terminal.activity("comparing", quiet=False) as progress:
            found = compare_models(first, second, replace(request, progress=progress))
        terminal.say(json_format.dumps(found.as_data(), indent=2) if json else str(found))
    if not found.matches:
        raise typer.Exit(1)
