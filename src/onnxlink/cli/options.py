"""The flags that several commands have."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from onnxlink._text import names_a_folder, parse_size
from onnxlink.cli.pairs import parse_pair, whole_number
from onnxlink.cli.settings import Delivery

_WRITING, _VERIFYING = "Writing", "Verifying"

Command = Callable[..., None]

In = Annotated[Path, Argument(metavar="IN", help="The model to read.")]
Json = Annotated[bool, Option("--json", help="Print as JSON.", rich_help_panel=_WRITING)]
Opset = Annotated[int | None, Option(metavar="N", help="The opset of the result.")]
Dedupe = Annotated[
    bool | None,
    Option(
        "--dedupe/--no-dedupe", help="Store equal weights once (the default).", show_default=False
    ),
]
Inputs = Annotated[
    Path | None,
    Option(metavar="FILE.npz", help="Inputs to verify with.", rich_help_panel=_VERIFYING),
]
Dim = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=SIZE",
        help="A size to verify with. To fix it in the model, use `edit --fix`.",
        rich_help_panel=_VERIFYING,
    ),
]
Rtol = Annotated[
    float | None,
    Option(min=0, metavar="X", help="Relative tolerance.", rich_help_panel=_VERIFYING),
]
Atol = Annotated[
    float | None,
    Option(min=0, metavar="X", help="Absolute tolerance.", rich_help_panel=_VERIFYING),
]
CustomOps = Annotated[
    list[Path] | None,
    Option(metavar="LIBRARY", help="A library of custom operators.", rich_help_panel=_VERIFYING),
]


def sizes_of(dim: list[str] | None) -> dict[str, int]:
    return dict(parse_pair(text, "NAME=SIZE", whole_number, "--dim") for text in dim or ())


def size_in_bytes(text: str) -> int:
    """The parser of a flag that takes a SIZE."""
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def delivery(
    out: Annotated[
        str | None,
        Option("--out", "-o", metavar="OUT", help="The file to write.", rich_help_panel=_WRITING),
    ] = None,
    ir_version: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The IR version of the result. Default: what its opset and features need.",
            rich_help_panel=_WRITING,
        ),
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
    data_file: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Weights in a file of this name, beside OUT.",
            rich_help_panel=_WRITING,
        ),
    ] = None,
    max_data_size: Annotated[
        int | None,
        Option(
            metavar="SIZE",
            parser=size_in_bytes,
            help="Weights in numbered files of at most this size, such as 200MB or 1.5GiB.",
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
    inputs: Inputs = None,
    dim: Dim = None,
    rtol: Rtol = None,
    atol: Atol = None,
    strict: Annotated[
        bool | None,
        Option(
            "--strict", help="Fail if the result cannot be verified.", rich_help_panel=_VERIFYING
        ),
    ] = None,
    custom_ops: CustomOps = None,
) -> Delivery:
    dims = sizes_of(dim)
    if external_data is False and (data_file is not None or max_data_size is not None):
        raise typer.BadParameter(
            "it does not go with --data-file or --max-data-size.", param_hint="--no-external-data"
        )
    return Delivery(
        out=None if out is None else Path(out),
        is_out_a_folder=out is not None and names_a_folder(out),
        ir_version=ir_version,
        external_data=external_data,
        data_file=data_file,
        max_data_bytes=max_data_size,
        verify=verify,
        inputs=inputs,
        dims=dims,
        rtol=rtol,
        atol=atol,
        diagram=diagram,
        dry_run=dry_run,
        json=json,
        quiet=quiet,
        strict=strict,
        custom_ops=custom_ops,
    )


def with_flags(*groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the flags of each group. What the groups return are its first arguments."""
    shared = [inspect.signature(group, eval_str=True).parameters for group in groups]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**values: Any) -> None:
            given = [{name: values.pop(name) for name in flags} for flags in shared]
            command(*(group(**flags) for group, flags in zip(groups, given, strict=True)), **values)

        own = list(inspect.signature(command, eval_str=True).parameters.values())[len(groups) :]
        parameters = own + [flag for flags in shared for flag in flags.values()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate


with_delivery = with_flags(delivery)
