"""The `onnxlink` program and its list of commands."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup

import onnxlink
from onnxlink.cli import terminal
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


# By group: each command, and the arguments of an example.
_COMMANDS = {
    "Join": {
        "chain": "pre.onnx net.onnx op:Softmax -o all.onnx",
        "link": "a.onnx b.onnx --wire a.y=b.x -o all.onnx",
        "switch": "cached past.onnx first.onnx -o one.onnx",
    },
    "Flatten and convert": {
        "inline": "net.onnx -o flat.onnx",
        "simplify": "net.onnx -o lean.onnx",
        "lower": "llm.onnx --forbid Einsum -o plain.onnx",
        "convert": "net.onnx --opset 13 -o old.onnx",
        "outline": "vit.onnx --scope ViTLayer -o folded.onnx",
    },
    "Take apart and change": {
        "extract": "net.onnx --to pooled -o backbone.onnx",
        "split": "llm.onnx --stages 3 -o stages",
        "edit": "net.onnx --fix batch=1 -o static.onnx",
        "replace": "net.onnx Gelu=gelu.onnx -o new.onnx",
    },
    "Look and compare": {"inspect": "net.onnx --scopes", "diff": "net.onnx quantized.onnx"},
}


def application(wanted: str = "") -> typer.Typer:
    """With only the command `wanted`, if that is one, since building them all takes a while."""
    app = typer.Typer(
        cls=_Group,
        help="A linker for ONNX models: inline functions, join models, and fit them to a runtime.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    rows = [(group, *row) for group, commands in _COMMANDS.items() for row in commands.items()]
    for group, name, arguments in [row for row in rows if row[1] == wanted] or rows:
        module = import_module(f"onnxlink.cli.commands.{'link' if name == 'chain' else name}")
        example = f"Example: onnxlink {name} {arguments}"
        app.command(cls=_Command, rich_help_panel=group, epilog=example)(getattr(module, name))
    return app


def main() -> None:
    with terminal.usable_streams():
        # On Windows, globs and `%NAME%` would be expanded against files and variables.
        application(*sys.argv[1:2])(prog_name="onnxlink", windows_expand_args=False)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        terminal.say(f"onnxlink {onnxlink.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    files_read.clear()
