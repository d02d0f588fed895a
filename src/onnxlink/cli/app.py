"""The `onnxlink` program and its list of commands."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Option

import onnxlink
from onnxlink.cli import terminal
from onnxlink.cli.commands import comparing, editing, inspecting, linking, transforming

app = typer.Typer(
    help="A linker for ONNX models: inline functions, convert opsets and join models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


for command in (
    transforming.inline,
    transforming.convert,
    linking.chain,
    linking.link,
    linking.switch,
    editing.edit,
    comparing.diff,
    inspecting.inspect,
):
    app.command()(command)


def main() -> None:
    with terminal.usable_streams():
        app(prog_name="onnxlink")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        terminal.say(f"onnxlink {onnxlink.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
