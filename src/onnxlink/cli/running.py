"""The frame of every command that writes one model."""

from __future__ import annotations

from collections.abc import Callable

import typer

import onnxlink
from onnxlink._text import names_a_folder
from onnxlink.cli import terminal
from onnxlink.cli.settings import Delivery


def run(delivery: Delivery, build: Callable[[], onnxlink.Model]) -> None:
    if delivery.out is None and not delivery.dry_run:
        raise typer.BadParameter("say where to write, or pass --dry-run.", param_hint="-o / --out")
    if delivery.out is not None and names_a_folder(delivery.out):
        raise typer.BadParameter("it names a folder. Add a file name.", param_hint="-o / --out")
    with terminal.plain_errors():
        from onnxlink.cli.deliver import deliver

        deliver(as_asked(build(), delivery), delivery)


def as_asked(model: onnxlink.Model, delivery: Delivery) -> onnxlink.Model:
    """The last steps that any result may be asked to take."""
    if delivery.simplify:
        from onnxlink.api.simplify import with_simplified

        model = with_simplified(model)
    if delivery.ir_version is not None:
        from onnxlink.api.convert import with_ir_version

        model = with_ir_version(model, delivery.ir_version)
    return model
