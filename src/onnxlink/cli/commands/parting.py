"""`extract` and `split`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from onnxlink.cli import options, terminal
from onnxlink.cli.options import with_delivery
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery
from onnxlink.cli.sources import is_recipe, model_of

if TYPE_CHECKING:
    from onnxlink.api.model import Model
    from onnxlink.origins.artifact import Artifact


@with_delivery
def extract(
    delivery: Delivery,
    source: options.In,
    from_: Annotated[
        list[str] | None,
        Option("--from", metavar="[NAME=]VALUE", help="A value to make an input. Takes globs."),
    ] = None,
    to: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]VALUE", help="A value to make an output. Default: the model's."),
    ] = None,
    opset: options.Opset = None,
) -> None:
    """Keep the part of a model between some values. `inspect --values` lists them."""

    def build() -> Model:
        from onnxlink.api.parting import extracted

        return extracted(_read(source), from_ or (), to or None, opset=opset)

    run(_sparing(source, delivery), build)


@with_delivery
def split(
    delivery: Delivery,
    source: options.In,
    more: Annotated[list[str] | None, Argument(metavar="", hidden=True)] = None,
    after: Annotated[
        list[str] | None,
        Option(metavar="SCOPE_OR_VALUE...", help="End a stage after each. Takes globs."),
    ] = None,
    stages: Annotated[
        int | None, Option(metavar="N", min=1, help="Make N stages of about equal weight.")
    ] = None,
    max_size: Annotated[
        int | None,
        Option(
            metavar="SIZE",
            parser=options.size_in_bytes,
            help="The most weights that a stage may have, such as 200MB or 1.5GiB.",
        ),
    ] = None,
    opset: options.Opset = None,
) -> None:
    """Divide a model into stages, and write them and link.toml into the folder OUT."""
    if [after or None, stages, max_size].count(None) != 2:
        raise typer.BadParameter("give exactly one.", param_hint="--after, --stages, --max-size")
    if more and len(after or ()) != 1:
        raise typer.BadParameter(
            f"{more[0]!r} follows no flag. Give one --after for all the cuts, or one for each."
        )
    if delivery.out is None and not delivery.dry_run:
        raise typer.BadParameter("name a folder, or pass --dry-run.", param_hint="-o / --out")
    with terminal.plain_errors():
        from onnxlink.api.parting import stages_of
        from onnxlink.api.transforms import with_ir_version
        from onnxlink.cli.stages import deliver_stages
        from onnxlink.passes.split import Cuts

        artifact, cuts = _read(source), Cuts([*(after or ()), *(more or ())], stages, max_size)
        models = [
            with_ir_version(m, delivery.ir_version) for m in stages_of(artifact, cuts, opset=opset)
        ]
        deliver_stages(artifact, models, _sparing(source, delivery))


def _read(source: Path) -> Artifact:
    from onnxlink.api.model import artifact_of

    return artifact_of(model_of(source))


def _sparing(source: Path, delivery: Delivery) -> Delivery:
    """A recipe that is read must not be written over."""
    return replace(delivery, recipe=source) if is_recipe(source) else delivery
