"""`inspect`."""

from __future__ import annotations

import json as json_format
from pathlib import Path
from typing import Annotated

from typer import Argument

from onnxlink.cli import options, terminal


def inspect(model: Annotated[Path, Argument(metavar="MODEL")], json: options.Json = False) -> None:
    """Show a model's inputs, outputs, opsets, operators, weights and functions."""
    with terminal.plain_errors():
        from onnxlink.showing import summary
        from onnxlink.storage import reader

        found = summary.summarize(reader.read(model))
        terminal.say(json_format.dumps(found, indent=2) if json else summary.as_text(found))
