"""What every command does with its result: stage, verify, commit, report."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from onnxlink._report import fold_runs
from onnxlink._text import counted, printable, readable_size
from onnxlink.api.model import Model, artifact_of
from onnxlink.cli import terminal, verifying
from onnxlink.cli.settings import Delivery
from onnxlink.graph.walk import node_count
from onnxlink.origins.artifact import Artifact
from onnxlink.showing import drawing, summary
from onnxlink.storage import destination, staging, writer

_MOST_LINES_OF_A_KIND = 8


def deliver(model: Model, settings: Delivery) -> None:
    """Whatever can fail comes before any file takes its name."""
    artifact = artifact_of(model)
    skeleton = artifact.skeleton
    outcome = None
    with _staged(artifact, settings) as staged:
        if settings.verifies:
            outcome = verifying.verify_result(model, settings, staged.path if staged else None)
    written = [] if staged is None else staged.targets

    nodes = node_count(skeleton.proto)
    if settings.json:
        data: dict[str, Any] = model.report.as_data() | summary.interface(skeleton)
        data |= {
            "nodes": nodes,
            "weight_bytes": skeleton.weight_bytes(),
            "written": list(map(str, written)),
        }
        data["verification"] = None if outcome is None else verifying.as_data(outcome)
        print(json.dumps(data, indent=2))
    elif not settings.quiet:
        lines = list(model.report.lines(None if settings.dry_run else _MOST_LINES_OF_A_KIND))
        if settings.dry_run:
            ends = summary.interface(skeleton)
            lines += fold_runs(
                f"{side[:-1]:<10}{printable(v['name'])}: {printable(v['type'])}"
                for side in ("inputs", "outputs")
                for v in ends[side]
            )
            weights = readable_size(skeleton.weight_bytes())
            lines.append(
                f"dry run   {counted(nodes, 'node')} and {weights} of weights; no model written"
            )
        else:
            lines.append(f"wrote     {_describe_files(written)}, {counted(nodes, 'node')}")
        terminal.say("\n".join(lines))


@contextmanager
def _staged(artifact: Artifact, settings: Delivery) -> Iterator[writer.Staged | None]:
    """Write the diagram and the model. They take their names only if the block succeeds."""
    keep = [path for path in (settings.inputs, settings.recipe) if path is not None]
    with ExitStack() as stack:
        if settings.diagram is not None:
            picture = drawing.render(artifact.picture(), settings.diagram)
            destination.require_unused(settings.diagram, artifact.skeleton, keep)
            stack.enter_context(staging.staged_file(settings.diagram, picture))
            keep.append(settings.diagram)
        staged = None
        if settings.out is not None and not settings.dry_run:
            with terminal.progress_bar(quiet=settings.quiet) as progress:
                files = writer.staged(
                    artifact.skeleton,
                    settings.out,
                    external_data=settings.data_files,
                    max_data_bytes=settings.max_data_bytes,
                    keep=keep,
                    progress=progress,
                )
                staged = stack.enter_context(files)
        yield staged


def _describe_files(written: list[Path]) -> str:
    """Such as `m.onnx (2.0 kB) and m.onnx.data to m.onnx.data_7 (1.5 GB)`."""
    described = []
    for group in filter(None, (written[:1], written[1:])):
        ends = " to ".join(map(str, dict.fromkeys([group[0], group[-1]])))
        size = sum(path.stat().st_size for path in group)
        described.append(f"{printable(ends)} ({readable_size(size)})")
    return " and ".join(described)
