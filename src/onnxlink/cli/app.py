"""The `onnxlink` program and its list of commands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

import onnxlink
from onnxlink.cli import terminal
from onnxlink.cli.commands import (
    convert,
    diff,
    edit,
    extract,
    inline,
    inspect,
    link,
    lower,
    outline,
    replace,
    simplify,
    split,
    switch,
)
from onnxlink.cli.sources import files_read


class _BareSwitches:
    """Typer would print `<bool>` after a flag that takes no value."""

    def get_params(self, context: Any) -> Any:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(_BareSwitches, TyperGroup):
    pass


class _Command(_BareSwitches, TyperCommand):
    pass


app = typer.Typer(
    cls=_Group,
    help="A linker for ONNX models: join them, take them apart, convert and compare them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# By group: each command, and the arguments of an example.
_COMMANDS: dict[str, dict[Callable[..., None], str]] = {
    "Join": {
        link.chain: "pre.onnx net.onnx op:Softmax -o all.onnx",
        link.link: "a.onnx b.onnx --wire a.y=b.x -o all.onnx",
        switch.switch: "cached past.onnx first.onnx -o one.onnx",
    },
    "Take apart and change": {
        extract.extract: "net.onnx --to pooled -o backbone.onnx",
        split.split: "llm.onnx --stages 3 -o stages",
        edit.edit: "net.onnx --fix batch=1 -o static.onnx",
        replace.replace: "net.onnx Gelu=gelu.onnx -o new.onnx",
    },
    "Convert": {
        convert.convert: "net.onnx --opset 13 -o old.onnx",
        inline.inline: "net.onnx -o flat.onnx",
        simplify.simplify: "net.onnx -o lean.onnx",
        lower.lower: "llm.onnx --forbid Einsum -o plain.onnx",
        outline.outline: "vit.onnx --scope ViTLayer -o folded.onnx",
    },
    "Look and compare": {
        inspect.inspect: "net.onnx --scopes",
        diff.diff: "net.onnx quantized.onnx",
    },
}

for group, commands in _COMMANDS.items():
    for command, arguments in commands.items():
        example = f"onnxlink {command.__name__} {arguments}"
        register = app.command(
            cls=_Command,
            rich_help_panel=group,
            short_help=f"{command.__doc__} Example: {example}",
            epilog=f"Example: {example}",
        )
        register(command)


def main() -> None:
    with terminal.usable_streams():
        # On Windows, globs and `%NAME%` would be expanded against files and variables.
        app(prog_name="onnxlink", windows_expand_args=False)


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
    files_read.clear()
