"""Dropping, from every part, what no output of the result needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.graph import edit
from onnxlink.graph.calls import CallGraph, remove_uncalled
from onnxlink.graph.edit import remove_where
from onnxlink.graph.index import Index
from onnxlink.linking.parts import End, WiredPart


def prune_parts(
    parts: Sequence[WiredPart], wanted: Iterable[End], report: Report, *, drop_inputs: bool
) -> None:
    """Prune the parts in place, last one first.

    Wires that lead to nothing go. With `drop_inputs`, so do inputs that only the dropped outputs
    needed.
    """
    taken: dict[str | None, set[str]] = defaultdict(set)
    for end in wanted:
        taken[end.part].add(end.name)
    dropped: list[tuple[End, End]] = []
    for part in reversed(parts):
        outputs = [value.name for value in part.graph.output]
        index = Index(part.graph)
        needed_before = index.needed(outputs) if drop_inputs else set()
        needed = prune_part(part, index, taken[part.name], report)
        unneeded = set()
        for name, feed in part.feeds.items():
            source = feed.source
            if name in needed:
                taken[source.part].add(source.name)
            elif source.part is not None:
                unneeded.add(name)
            elif name in needed_before and source.name not in taken[None]:
                unneeded.add(name)
                dropped.append((source, End(part.name, name)))
        remove_inputs(part, unneeded)
    kept = {feed.source for part in parts for feed in part.feeds.values()}
    for source, reader in dropped:
        if source not in kept:
            report.dropped.append(f"the input {reader.name} of {reader.part}")


def remove_inputs(part: WiredPart, names: Collection[str]) -> None:
    """Remove inputs, with their defaults and their wires."""
    if names:
        edit.remove_inputs(part.graph, names)
        part.feeds = {name: feed for name, feed in part.feeds.items() if name not in names}


def prune_part(part: WiredPart, index: Index, outputs: set[str], report: Report) -> set[str]:
    """Keep only these outputs of one part. Returns the values that they need."""
    model, graph = part.skeleton.proto, part.graph
    never_called = CallGraph(model).uncalled() if model.functions else ()
    cut_off = [value.name for value in graph.output if value.name not in outputs]
    remove_where(graph.output, lambda value: value.name not in outputs)
    # Dead nodes inside a subgraph go too, but that must not change the inputs of the result.
    needed = index.needed(outputs)
    removed = index.remove_dead(cut_off)
    needed.update(index.readers)
    nodes, weights = removed["nodes"], removed["initializers"]
    if nodes:
        remove_uncalled(model, never_called)
    if nodes or weights:
        what = f"{counted(nodes, 'node')} and {counted(weights, 'weight')}"
        report.dropped.append(f"{what} of {part.name} that no output needs")
    return needed
