"""What `split` does with its stages: draw, write, verify, report."""

from __future__ import annotations

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from onnxlink._report import titled_lines
from onnxlink._text import counted, printable, readable_size
from onnxlink.api.model import Model, artifact_of
from onnxlink.cli import terminal
from onnxlink.cli.deliver import MOST_LINES_OF_A_KIND, result_data, staged_files, verified_if_asked
from onnxlink.cli.settings import Delivery
from onnxlink.graph import types
from onnxlink.origins.artifact import Artifact
from onnxlink.showing.diagram import Diagram, typed
from onnxlink.showing.stages import RECIPE_HEADING, Stages, file_name
from onnxlink.storage import folder
from onnxlink.storage.writer import Staged

_RECIPE = "link.toml"
_SCREEN, _MOST_STAGES = 40, 16  # lines


def deliver_stages(source: Artifact, models: list[Model], settings: Delivery) -> None:
    """Whatever can fail comes before any file takes its name."""
    artifacts = {artifact.name: artifact for artifact in map(artifact_of, models)}
    stages = Stages(source.skeleton.proto, {n: a.skeleton.proto for n, a in artifacts.items()})
    skeletons = {file_name(name): artifact.skeleton for name, artifact in artifacts.items()}
    write = partial(
        folder.staged, folder.Contents(skeletons, _RECIPE, stages.recipe(), _stage_files)
    )
    with staged_files(
        write, partial(_picture, source, stages, artifacts), source.skeleton, settings
    ) as files:
        entries = [
            _verified_entry(model, files[number] if files else None, settings)
            for number, model in enumerate(models)
        ]

    recipe = Path(settings.out, _RECIPE) if settings.out is not None and files else None
    if settings.json:
        print(json.dumps(_data(stages, entries, recipe), indent=2))
    elif not settings.quiet:
        terminal.say("\n".join(_lines(stages, models, entries, recipe)))


def _verified_entry(model: Model, file: Staged | None, settings: Delivery) -> dict[str, Any]:
    """A stage as `--json` shows any result. It is verified first, if that is asked."""
    outcome = verified_if_asked(model, file, settings)
    return {"name": artifact_of(model).name, **result_data(model, file, outcome)}


def _data(stages: Stages, entries: list[dict[str, Any]], recipe: Path | None) -> dict[str, Any]:
    crossings = [
        {"value": c.value, "type": types.describe(c.type), "source": c.source, "target": c.target}
        for c in stages.crossings
    ]
    written = [path for entry in entries for path in entry["written"]]
    written += [] if recipe is None else [str(recipe)]
    return {"stages": entries, "crossings": crossings, "written": written}


def _lines(
    stages: Stages, models: list[Model], entries: list[dict[str, Any]], recipe: Path | None
) -> list[str]:
    most = None if recipe is None else MOST_LINES_OF_A_KIND
    received: dict[str, list[str]] = {name: [] for name in stages.names}
    for c in stages.crossings:
        received[c.target].append(f"{typed(c.value, c.type)} from {c.source}")
    lines = []
    for model, entry in zip(models, entries, strict=True):
        takes = titled_lines("takes", received[entry["name"]], most)
        lines += [_heading(entry), *(f"  {line}" for line in (*takes, *model.report.lines(most)))]
    count = counted(len(models), "stage")
    if recipe is None:
        return [*lines, f"dry run   {count}; nothing written"]
    if len(lines) > _SCREEN:
        lines = _overview(entries)
    size = sum(Path(path).stat().st_size for entry in entries for path in entry["written"])
    return [*lines, f"wrote     {count} ({readable_size(size)}) and {printable(str(recipe))}"]


def _heading(entry: dict[str, Any]) -> str:
    weights = readable_size(entry["weight_bytes"])
    return f"{entry['name']:<9} {counted(entry['nodes'], 'node')} and {weights} of weights"


def _overview(entries: list[dict[str, Any]]) -> list[str]:
    lines = list(map(_heading, entries[:_MOST_STAGES]))
    lines.append("note      --dry-run shows every stage, and what it takes from the others")
    if outcomes := [entry["verification"] for entry in entries if entry["verification"]]:
        verified = sum(each["verified"] for each in outcomes)
        lines.append(f"verified  {verified} of {len(entries)} stages")
    return lines


def _picture(source: Artifact, stages: Stages, artifacts: dict[str, Artifact]) -> Diagram:
    diagram = Diagram()
    boxes = {name: artifact.add_box(diagram, name) for name, artifact in artifacts.items()}
    for c in stages.crossings:
        diagram.arrow(boxes[c.source], boxes[c.target], typed(c.value, c.type))
    source.add_ends(diagram, {boxes[name]: stage for name, stage in artifacts.items()}, {})
    return diagram


def _stage_files(recipe: str) -> list[str]:
    """The files of an earlier split, which may have had more stages."""
    is_ours = recipe.startswith(RECIPE_HEADING)
    return (
        re.findall(r'^stage_\d+ = "(stage_\d+\.onnx)"\r?$', recipe, re.MULTILINE) if is_ours else []
    )
