"""The flags that several commands have."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from onnxlink.cli.settings import Delivery

_WRITING, _VERIFYING = "Writing", "Verifying"

In = Annotated[Path, Argument(metavar="IN", help="The model to read.")]
Json = Annotated[bool, Option("--json", help="Print as JSON.", rich_help_panel=_WRITING)]
Opset = Annotated[int | None, Option(metavar="N", help="The opset of the result.")]
Dedupe = Annotated[
    bool | None,
    Option(
        "--dedupe/--no-dedupe", help="Store equal weights once (the default).", show_default=False
    ),
]
Share = Annotated[
    list[str] | None, Option(metavar="INPUT", help="One input for all parts that have this name.")
]
Input = Annotated[
    list[str] | None,
    Option("--input", metavar="NAME=PART.IN", help="Feed a part from the input NAME."),
]
Output = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]PART.VALUE",
        help="An output or inner value to keep. Default: all unread outputs.",
    ),
]
Cast = Annotated[
    list[str] | None,
    Option(metavar="PART.IN", help="Cast what feeds this input to its element type."),
]


def _delivery(
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="OUT", help="The file to write.", rich_help_panel=_WRITING),
    ] = None,
    external_data: Annotated[
        bool | None,
        Option(
            "--external-data/--no-external-data",
            help="Weights in OUT.data. Default: if over 2 GB, or if an input has them so.",
            show_default=False,
            rich_help_panel=_WRITING,
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Show the plan and write no model.", rich_help_panel=_WRITING),
    ] = False,
    diagram: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Draw the parts: .mmd, .dot, .svg or .png.",
            rich_help_panel=_WRITING,
        ),
    ] = None,
    json: Json = False,
    quiet: Annotated[
        bool,
        Option("--quiet", "-q", help="No report and no progress bar.", rich_help_panel=_WRITING),
    ] = False,
    verify: Annotated[
        bool | None,
        Option(
            "--verify/--no-verify",
            help="Compare the result with its sources in onnxruntime.",
            show_default=False,
            rich_help_panel=_VERIFYING,
        ),
    ] = None,
    inputs: Annotated[
        Path | None,
        Option(metavar="FILE.npz", help="Inputs to verify with.", rich_help_panel=_VERIFYING),
    ] = None,
    dim: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=SIZE",
            help="The size of a symbolic dimension.",
            rich_help_panel=_VERIFYING,
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        Option(min=0, metavar="X", help="Relative tolerance.", rich_help_panel=_VERIFYING),
    ] = None,
    atol: Annotated[
        float | None,
        Option(min=0, metavar="X", help="Absolute tolerance.", rich_help_panel=_VERIFYING),
    ] = None,
) -> Delivery:
    dims = {}
    for text in dim or ():
        name, _, size = text.rpartition("=")
        if not name or not size.isdecimal():
            raise typer.BadParameter(f"{text!r} is not of the form NAME=SIZE.", param_hint="--dim")
        dims[name] = int(size)
    return Delivery(
        out, external_data, verify, inputs, dims, rtol, atol, diagram, dry_run, json, quiet
    )


def with_delivery(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `_delivery`, which reach it as its first argument."""
    shared = inspect.signature(_delivery, eval_str=True).parameters
    own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]

    @wraps(command)
    def wrapper(**values: Any) -> None:
        command(_delivery(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
