"""What `split` does with its stages: draw, write, verify, report."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from onnxlink._report import fold_runs
from onnxlink._text import counted, printable, readable_size
from onnxlink.api.model import Model, artifact_of
from onnxlink.cli import terminal, verifying
from onnxlink.cli.settings import Delivery
from onnxlink.graph import types
from onnxlink.graph.walk import node_count
from onnxlink.origins.artifact import Artifact
from onnxlink.showing import drawing, summary
from onnxlink.showing.diagram import Diagram, typed
from onnxlink.showing.stages import RECIPE_HEADING, Stages, file_name
from onnxlink.storage import destination, folder, staging
from onnxlink.storage.writer import Staged

_RECIPE = "link.toml"
_MOST_LINES_OF_A_KIND = 8


def deliver_stages(source: Artifact, models: list[Model], settings: Delivery) -> None:
    """Whatever can fail comes before any file takes its name."""
    artifacts = {artifact.name: artifact for artifact in map(artifact_of, models)}
    stages = Stages(source.skeleton.proto, {n: a.skeleton.proto for n, a in artifacts.items()})
    others = [path for path in (settings.inputs, settings.recipe) if path is not None]
    files: list[Staged] = []
    with ExitStack() as stack:
        if settings.diagram is not None:
            picture = drawing.render(_picture(stages, artifacts), settings.diagram)
            destination.require_unused(settings.diagram, source.skeleton, others)
            stack.enter_context(staging.staged_file(settings.diagram, picture))
            others.append(settings.diagram)
        if settings.out is not None and not settings.dry_run:
            skeletons = {file_name(name): artifact.skeleton for name, artifact in artifacts.items()}
            with terminal.progress_bar(quiet=settings.quiet) as progress:
                writing = folder.staged(
                    folder.Contents(skeletons, _RECIPE, stages.recipe(), _stage_files),
                    settings.out,
                    external_data=settings.data_files,
                    max_data_bytes=settings.max_data_bytes,
                    keep=others,
                    progress=progress,
                )
                files = stack.enter_context(writing)
        entries = [
            _verified_entry(model, files[number] if files else None, settings)
            for number, model in enumerate(models)
        ]

    recipe = settings.out / _RECIPE if settings.out is not None and files else None
    if settings.json:
        print(json.dumps(_data(stages, entries, recipe), indent=2))
    elif not settings.quiet:
        terminal.say("\n".join(_lines(stages, models, entries, recipe)))


def _verified_entry(model: Model, file: Staged | None, settings: Delivery) -> dict[str, Any]:
    """A stage as `--json` shows any result. It is verified first, if that is asked."""
    artifact, verification = artifact_of(model), None
    if settings.verifies:
        outcome = verifying.verify_result(model, settings, staged=file.path if file else None)
        verification = verifying.as_data(outcome)
    return {
        "name": artifact.name,
        **model.report.as_data(),
        **summary.interface(artifact.skeleton),
        "nodes": node_count(artifact.skeleton.proto),
        "weight_bytes": artifact.skeleton.weight_bytes(),
        "written": [] if file is None else list(map(str, file.targets)),
        "verification": verification,
    }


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
) -> Iterator[str]:
    most = None if recipe is None else _MOST_LINES_OF_A_KIND
    received: dict[str, list[str]] = {name: [] for name in stages.names}
    for c in stages.crossings:
        received[c.target].append(f"{printable(typed(c.value, c.type))} from {c.source}")
    for model, entry in zip(models, entries, strict=True):
        weights, values = readable_size(entry["weight_bytes"]), fold_runs(received[entry["name"]])
        yield f"{entry['name']:<9} {counted(entry['nodes'], 'node')} and {weights} of weights"
        yield from (f"  takes     {value}" for value in values[:most])
        if most is not None and len(values) > most:
            yield f"  takes     and {len(values) - most} more"
        yield from (f"  {line}" for line in model.report.lines(most))
    count = counted(len(models), "stage")
    if recipe is None:
        yield f"dry run   {count}; nothing written"
    else:
        size = sum(Path(path).stat().st_size for entry in entries for path in entry["written"])
        yield f"wrote     {count} ({readable_size(size)}) and {printable(str(recipe))}"


def _picture(stages: Stages, artifacts: dict[str, Artifact]) -> Diagram:
    diagram = Diagram()
    boxes = {name: artifact.add_box(diagram, name) for name, artifact in artifacts.items()}
    for c in stages.crossings:
        diagram.arrow(boxes[c.source], boxes[c.target], typed(c.value, c.type))
    inputs = [
        (typed(name, value.type), [(boxes[stage], "") for stage in stages.readers[name]])
        for name, value in stages.inputs.items()
    ]
    outputs = [
        (typed(name, value.type), [(boxes[stages.makers[name]], "")])
        for name, value in stages.outputs.items()
    ]
    diagram.ends("input", inputs)
    diagram.ends("output", outputs)
    return diagram


def _stage_files(recipe: Path) -> list[str]:
    """Those of an earlier split, which may have had more stages."""
    text = recipe.read_text(encoding="utf-8", errors="replace") if recipe.is_file() else ""
    is_ours = text.startswith(RECIPE_HEADING)
    return re.findall(r'^stage_\d+ = "(stage_\d+\.onnx)"$', text, re.MULTILINE) if is_ours else []
