"""`split`."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Argument

from onnxlink.cli import options, terminal
from onnxlink.cli.options import Texts, flag, size_flag
from onnxlink.cli.running import as_asked
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import model_of, operator_list


@with_delivery
def split(
    delivery: Delivery,
    source: options.In,
    more: Annotated[Texts, Argument(metavar="", hidden=True)] = None,
    after: Annotated[
        Texts, flag("SCOPE_OR_VALUE...", "End a stage after each. Takes globs.")
    ] = None,
    stages: Annotated[int | None, flag("N", "Make N stages of about equal weight.", min=1)] = None,
    max_size: Annotated[
        int | None, size_flag("The most weights that a stage may have, such as 200MB or 1.5GiB.")
    ] = None,
    allow: options.Allow = None,
    forbid: options.Forbid = None,
    opset: options.Opset = None,
) -> None:
    """Divide a model into stages, and write them and link.toml into the folder OUT."""
    if [after or None, stages, max_size, allow or forbid or None].count(None) != 3:
        ways = "--after, --stages, --max-size, --allow/--forbid"
        raise typer.BadParameter("give exactly one.", param_hint=ways)
    if more and len(after or ()) != 1:
        raise typer.BadParameter(
            f"{more[0]!r} follows no flag. Give one --after for all the cuts, or one for each."
        )
    if delivery.out is None and not delivery.dry_run:
        raise typer.BadParameter("name a folder, or pass --dry-run.", param_hint="-o / --out")
    with terminal.plain_errors():
        from onnxlink.api.model import artifact_of
        from onnxlink.api.split import stages_of
        from onnxlink.cli.stages import deliver_stages
        from onnxlink.passes.split import Cuts

        artifact = artifact_of(model_of(source))
        operators = operator_list(allow, forbid, artifact.skeleton.proto)
        cuts = Cuts([*(after or ()), *(more or ())], stages, max_size, operators)
        models = stages_of(artifact, cuts, opset=opset)
        models = [as_asked(model, delivery) for model in models]
        deliver_stages(artifact, models, delivery)
