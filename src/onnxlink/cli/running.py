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
        from onnxlink.api.convert import with_ir_version
        from onnxlink.cli.deliver import deliver

        deliver(with_ir_version(build(), delivery.ir_version), delivery)
