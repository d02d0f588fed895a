"""`inspect`."""

from __future__ import annotations

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from onnxlink._text import printable
from onnxlink.cli import options, terminal
from onnxlink.cli.options import flag, toggle
from onnxlink.cli.sources import is_recipe, model_of, operator_list

if TYPE_CHECKING:
    from onnxlink.storage.skeleton import Skeleton


def inspect(
    model: Annotated[Path, Argument(metavar="MODEL")],
    values: Annotated[
        str | None, flag("GLOB", "List the values that match, with their types.")
    ] = None,
    scopes: Annotated[
        bool, toggle("--scopes", "Show the tree of modules, with nodes and weights.")
    ] = False,
    allow: options.Allow = None,
    forbid: options.Forbid = None,
    json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, opsets, operators, weights and functions."""
    with terminal.plain_errors():
        from onnxlink._errors import about
        from onnxlink.api.model import artifact_of
        from onnxlink.showing import summary
        from onnxlink.storage import reader

        # A file is shown as it is written, without the repairs that loading makes.
        skeleton = artifact_of(model_of(model)).skeleton if is_recipe(model) else reader.read(model)
        with about(model.name):
            data, texts = _names(skeleton, values, scopes)
        if (operators := operator_list(allow, forbid, skeleton.proto)) is not None:
            data["outside_the_list"] = dict(operators.lacking(skeleton.proto).most_common())
            texts.append(_lacking_as_text(data["outside_the_list"]))
        if json:
            terminal.say(json_format.dumps(summary.summarize(skeleton) | data, indent=2))
        else:
            terminal.say("\n\n".join(texts) or summary.as_text(summary.summarize(skeleton)))
    if data.get("outside_the_list"):
        raise typer.Exit(1)


def _lacking_as_text(counts: dict[str, int]) -> str:
    if not counts:
        return "All operators are in the list."
    lines = [f"  {count:>6,}  {printable(name)}" for name, count in counts.items()]
    advice = "With the same list, `lower` rewrites them, and `split` gives them stages."
    return "\n".join(["Not in the list:", *lines, advice])


def _names(skeleton: Skeleton, glob: str | None, scopes: bool) -> tuple[dict[str, Any], list[str]]:
    """The scopes and values that were asked for, as data and as text."""
    if glob is None and not scopes:
        return {}, []
    from onnxlink.analysis.regions import Regions
    from onnxlink.showing import scope_tree, values

    regions = Regions.of_main_graph(skeleton)
    data, texts = {}, []
    if scopes:
        data["scopes"] = scope_tree.scope_rows(regions)
        texts.append(scope_tree.as_text(data["scopes"]))
    if glob is not None:
        data["values"] = values.matching_values(regions, glob)
        texts.append(values.as_text(data["values"]))
    return data, texts
