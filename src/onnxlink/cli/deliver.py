"""What every command does with its result: stage, verify, commit, report."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnxlink._report import fold_runs
from onnxlink._text import counted, printable, readable_size
from onnxlink.api.model import Model, artifact_of
from onnxlink.cli import terminal
from onnxlink.cli.settings import Delivery
from onnxlink.cli.sources import files_read
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import node_count
from onnxlink.showing import summary
from onnxlink.showing.diagram import Diagram
from onnxlink.storage import destination, staging, writer
from onnxlink.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from onnxlink.verifying.verify import Verification

MOST_LINES_OF_A_KIND = 8

Files = TypeVar("Files")


def deliver(model: Model, settings: Delivery) -> None:
    """Whatever can fail comes before any file takes its name."""
    artifact = artifact_of(model)
    skeleton = artifact.skeleton
    with staged_files(
        partial(writer.staged, skeleton), artifact.picture, skeleton, settings
    ) as staged:
        outcome = verified_if_asked(model, staged, settings)
    written = [] if staged is None else staged.targets

    if settings.json:
        print(json.dumps(result_data(model, staged, outcome), indent=2))
    elif not settings.quiet:
        nodes = counted(node_count(skeleton.proto), "node")
        if model.report.total().converted and (opset := versions_of(skeleton.proto).get("")):
            nodes += f" at opset {opset}"
        lines = list(model.report.lines(None if settings.dry_run else MOST_LINES_OF_A_KIND))
        if settings.dry_run:
            ends = summary.interface(skeleton)
            lines += fold_runs(
                f"{side[:-1]:<10}{printable(v['name'])}: {printable(v['type'])}"
                for side in ("inputs", "outputs")
                for v in ends[side]
            )
            weights = readable_size(skeleton.weight_bytes())
            lines.append(f"dry run   {nodes} and {weights} of weights; no model written")
        else:
            lines.append(f"wrote     {_describe_files(written)}, {nodes}")
        terminal.say("\n".join(lines))


def verified_if_asked(
    model: Model, staged: writer.Staged | None, settings: Delivery
) -> Verification | None:
    if not settings.verifies:
        return None
    from onnxlink.cli.verify import verify_result

    return verify_result(model, settings, staged.path if staged else None)


def result_data(
    model: Model, staged: writer.Staged | None, outcome: Verification | None
) -> dict[str, Any]:
    """A result as `--json` shows it."""
    skeleton = artifact_of(model).skeleton
    return {
        **model.report.as_data(),
        **summary.interface(skeleton),
        "nodes": node_count(skeleton.proto),
        "weight_bytes": skeleton.weight_bytes(),
        "written": [] if staged is None else list(map(str, staged.targets)),
        "verification": None if outcome is None else _as_data(outcome),
    }


def _as_data(outcome: Verification) -> dict[str, Any]:
    return {
        "verified": outcome.verified,
        "reason": outcome.reason,
        "differences": dict(outcome.differences),
        "shown": list(outcome.shown),
    }


@contextmanager
def staged_files(
    write: Callable[[Path, writer.Options], AbstractContextManager[Files]],
    draw: Callable[[], Diagram],
    source: Skeleton,
    settings: Delivery,
) -> Iterator[Files | None]:
    """Write the diagram and the models. They take their names only if the block succeeds."""
    keep = [*files_read, *filter(None, [settings.inputs_file]), *(settings.custom_ops or ())]
    with ExitStack() as stack:
        if settings.diagram is not None:
            from onnxlink.showing.drawing import render

            picture = render(draw(), settings.diagram)
            destination.require_unused(settings.diagram, source, keep)
            stack.enter_context(
                staging.staged_file(
                    settings.diagram, picture, [*files_read, *(f.path for f in source.files)]
                )
            )
            keep.append(settings.diagram)
        files = None
        if settings.out is not None and not settings.dry_run:
            data = settings.external_data if settings.data_file is None else settings.data_file
            with terminal.progress_bar(quiet=settings.quiet) as progress:
                options = writer.Options(data, settings.max_data_size, keep, progress, files_read)
                files = stack.enter_context(write(Path(settings.out), options))
        yield files


def _describe_files(written: list[Path]) -> str:
    """Such as `m.onnx (2.0 kB) and m.onnx.data to m.onnx.data_7 (1.5 GB)`."""
    described = []
    for group in filter(None, (written[:1], written[1:])):
        ends = " to ".join(map(str, dict.fromkeys([group[0], group[-1]])))
        size = sum(path.stat().st_size for path in group)
        described.append(f"{printable(ends)} ({readable_size(size)})")
    return " and ".join(described)
