"""The scopes of a main graph as a tree, with repeats folded."""

from __future__ import annotations

from typing import Any

from onnxlink._text import counted, readable_size
from onnxlink.analysis.regions import Regions
from onnxlink.analysis.scopes import Scope, Scopes, scope_advice
from onnxlink.analysis.weight_bytes import Scale
from onnxlink.showing.aligned import table

Row = dict[str, Any]


def scope_rows(regions: Regions) -> list[Row]:
    """A row for each run of repeats, with their totals. Under it are the children of the first."""
    scale, rows = Scale(regions), []
    pending = [(run, 0) for run in reversed(_runs(Scopes(regions.index).root, regions))]
    while pending:
        run, depth = pending.pop()
        positions = [at for scope in run for at in scope.positions()]
        rows.append(
            {
                "name": run[0].name,
                "repeats": [scope.name for scope in run[1:]],
                "label": run[0].name + f" to {run[-1].label}" * (len(run) > 1),
                "class": run[0].class_name or None,
                "depth": depth,
                "nodes": len(positions),
                "weight_bytes": scale.weigh(positions),
            }
        )
        pending += [(inner, depth + 1) for inner in reversed(_runs(run[0], regions))]
    return rows


def as_text(rows: list[Row]) -> str:
    if not rows:
        return scope_advice("", [])
    cells = [
        (
            "  " * row["depth"] + row["label"],
            counted(row["nodes"], "node"),
            readable_size(row["weight_bytes"]),
            f"in {len(row['repeats']) + 1:,} repeats" if row["repeats"] else "",
            row["class"] or "",
        )
        for row in rows
    ]
    return "\n".join(["Scopes, with their nodes and weights", *table(cells)])


def _runs(parent: Scope, regions: Regions) -> list[list[Scope]]:
    """The children, grouped where they repeat. Numbered modules need not be alike."""
    runs: dict[tuple[int, frozenset[str]], list[Scope]] = {}
    for number, family in enumerate(parent.families()):
        for scope in family:
            parts = [child.label for child in scope.children.values()]
            if not parts and not scope.class_path:
                computed = (at for at in scope.own if not regions.makes_weights(at))
                parts = [regions.index.nodes[at].op_type for at in computed]
            runs.setdefault((number, frozenset(parts)), []).append(scope)
    ordered = [sorted(run, key=lambda s: (len(s.name), s.name)) for run in runs.values()]
    return sorted(ordered, key=lambda run: _start(run[0], regions))


def _start(scope: Scope, regions: Regions) -> int:
    """Where it begins to compute. Exporters put its weights anywhere."""
    positions = scope.positions()
    return next(
        (at for at in positions if not regions.makes_weights(at)), min(positions, default=0)
    )
