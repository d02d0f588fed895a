"""The flags that several commands have."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from typer import Argument, Option

from onnxlink._text import parse_size
from onnxlink.cli.pairs import parse_pair, whole_number

Command = Callable[..., None]
Texts = list[str] | None  # of a flag that may be repeated


def flag(metavar: str, help_: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=help_, **settings)


def toggle(names: str, help_: str, *short: str, **settings: Any) -> Any:
    """A flag that takes no value."""
    return Option(names, *short, help=help_, show_default=False, **settings)


def size_in_bytes(text: str) -> int:
    """The parser of a flag that takes a SIZE."""
    try:
        return parse_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _dimension(text: str) -> tuple[str, int]:
    return parse_pair(text, "NAME=SIZE", whole_number, "--dim")


size_flag = partial(flag, "SIZE", parser=size_in_bytes)
WRITING = {"rich_help_panel": "Writing"}
VERIFYING = {"rich_help_panel": "Verifying"}

In = Annotated[Path, Argument(metavar="IN", help="The model to read.")]
Json = Annotated[bool, toggle("--json", "Print as JSON.")]
Opset = Annotated[int | None, flag("N", "The opset of the result.")]
_LIST = "names with commas, or a file of them"
Allow = Annotated[Texts, flag("LIST", f"The operators that the device has: {_LIST}.")]
Forbid = Annotated[Texts, flag("LIST", f"The operators that it lacks: {_LIST}.")]
Dedupe = Annotated[
    bool | None, toggle("--dedupe/--no-dedupe", "Store equal weights once (the default).")
]
Inputs = Annotated[Path | None, flag("FILE.npz", "Inputs to verify with.", "--inputs", **VERIFYING)]
_DIM = "A size to verify with. To fix it in the model, use `edit --fix`."
Dims = Annotated[list[Any] | None, flag("NAME=SIZE", _DIM, "--dim", parser=_dimension, **VERIFYING)]
Rtol = Annotated[float | None, flag("X", "Relative tolerance.", min=0, **VERIFYING)]
Atol = Annotated[float | None, flag("X", "Absolute tolerance.", min=0, **VERIFYING)]
CustomOps = Annotated[
    list[Path] | None, flag("LIBRARY", "A library of custom operators.", **VERIFYING)
]


def with_flags(*groups: type) -> Callable[[Command], Command]:
    """Give a command the flags that these classes have as fields. Its first arguments are those."""
    fields = [inspect.signature(group, eval_str=True).parameters.values() for group in groups]
    shared = [[each for each in own if get_origin(each.annotation) is Annotated] for own in fields]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**values: Any) -> None:
            given = [{each.name: values.pop(each.name) for each in flags} for flags in shared]
            command(*(group(**flags) for group, flags in zip(groups, given, strict=True)), **values)

        own = list(inspect.signature(command, eval_str=True).parameters.values())[len(groups) :]
        parameters = own + [each for flags in shared for each in flags]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate
