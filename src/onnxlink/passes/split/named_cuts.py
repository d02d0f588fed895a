"""Stages that end at the scopes and values that a user names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxlink._errors import LinkError
from onnxlink.analysis.lookup import Lookup
from onnxlink.analysis.scopes import Scopes, scope_advice
from onnxlink.graph.walk import reachable
from onnxlink.passes.split.work import Work


@dataclass(frozen=True)
class _Cut:
    name: str
    positions: list[int]
    is_one_of_many: bool  # a glob may match where there is nothing to cut, as at the very end


def stages_after(work: Work, globs: Sequence[str]) -> list[list[int]]:
    """Each stage has what its cut needs and no earlier stage has. The last one has the rest."""
    scopes, lookup = Scopes(work.index), Lookup(work.regions)
    stage_of: dict[int, int] = {}
    cuts: list[_Cut] = []
    for glob in globs:
        matches, count = _matches(work, scopes, lookup, glob), len(cuts)
        for cut in matches:
            needed = reachable(
                cut.positions, lambda at: () if at in stage_of else work.producers(at)
            )
            if new := [at for at in needed if at not in stage_of]:
                stage_of.update(dict.fromkeys(new, len(cuts)))
                cuts.append(cut)
        if len(cuts) == count:
            earlier = cuts[max(stage_of[at] for at in matches[0].positions)].name
            raise LinkError(_out_of_order(matches[0].name, earlier))
    if not any(at in work.useful and at not in stage_of for at in work.positions):
        if not cuts[-1].is_one_of_many or len(cuts) == 1:
            raise LinkError(f"Nothing is computed after {cuts[-1].name!r}. Cut earlier.")
        cuts.pop()
    else:
        _keep_tails_early(work, stage_of, cuts)
    stages: list[list[int]] = [[] for _ in range(len(cuts) + 1)]
    for at in work.positions:
        stages[stage_of.get(at, len(cuts))].append(at)
    return stages


def _matches(work: Work, scopes: Scopes, lookup: Lookup, glob: str) -> list[_Cut]:
    """A cut for each scope that matches, or else for each value, in the order of the graph."""
    found: list[tuple[str, Sequence[int | None]]] = []
    if glob not in work.index.defined:
        found = [(scope.name, scope.positions()) for scope in scopes.matching(glob)]
    found = found or [(name, [work.index.producers.get(name)]) for name in lookup.find(glob)]
    if not found:
        raise LinkError(lookup.elsewhere(glob) or _unknown(work, scopes, lookup, glob))
    cuts = []
    for name, positions in found:
        if computed := [at for at in positions if at in work.useful and at in work]:
            cuts.append(_Cut(name, computed, len(found) > 1))
    if not cuts:
        raise LinkError(
            f"Cannot cut after {found[0][0]!r}: it is an input or a weight, or no output depends "
            "on it. Name something that the model computes."
        )
    return sorted(cuts, key=lambda cut: cut.positions[-1])


def _keep_tails_early(work: Work, stage_of: dict[int, int], cuts: list[_Cut]) -> None:
    """Light nodes that only finish a side output, such as a cache, stay with what they read."""
    rest = {at for at in work.positions if at not in stage_of}
    after_a_cut = {reader for cut in cuts for at in cut.positions for reader in work.readers(at)}
    late = work.with_upstream(work.with_downstream(rest & (work.heavy | after_a_cut)))
    if late.isdisjoint(rest & work.useful):
        return
    last = len(cuts)
    for at in sorted(rest - late):
        stage_of[at] = max(
            (stage_of.get(other, last) for other in work.producers(at)), default=last
        )


def _out_of_order(name: str, earlier: str) -> str:
    if name == earlier:
        return f"The cut after {name!r} is given twice. Leave one out."
    return (
        f"The cuts are out of order: {name!r} is computed by the time of {earlier!r}. Give them in "
        f"the order in which the model runs, with {name!r} first."
    )


def _unknown(work: Work, scopes: Scopes, lookup: Lookup, glob: str) -> str:
    hints = [f"No scope or value matches {glob!r}."]
    if names := scopes.names():
        hints.append(f"Of the scopes: {scope_advice(glob, names)}")
    hints.append(f"Of the values: {lookup.advice(glob)}" if names else lookup.advice(glob))
    if work.scale.functions:
        hints.append("To cut inside a function, run `onnxlink inline` first.")
    return "\n  ".join(hints)
