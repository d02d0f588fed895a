"""Comparing any two models."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from onnxlink._errors import listing
from onnxlink._text import printable
from onnxlink.graph.walk import by_name
from onnxlink.origins.artifact import Artifact
from onnxlink.verifying import changes
from onnxlink.verifying.comparison import Comparison
from onnxlink.verifying.diff_origin import Compared, narrowed_source
from onnxlink.verifying.findings import Findings, Mismatch
from onnxlink.verifying.locating import Location
from onnxlink.verifying.model_pair import ModelPair
from onnxlink.verifying.request import Request
from onnxlink.verifying.runtime import CannotLoad, Runtime
from onnxlink.verifying.traits import FLOAT_TYPES, NONE, Trait, traits_in

_DEEPEST_OPENING = 4  # calls and branches that are looked into
_MOST_LINES = {"interface": 3, "output": 5, "tried": 3}


@dataclass(frozen=True)
class Diff:
    """The outcome of `diff`. Print it to read it."""

    matches: bool
    """True if the interfaces agree, and every output was compared and matched."""
    first: str | None = None
    """The name, in `a`, of the first value that differs."""
    reason: str | None = None
    """Why the models could not be compared, or not in full."""
    _sections: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    _outputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return self.matches

    def as_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        data = {"matches": self.matches, "first": self.first, "reason": self.reason}
        listed = ("interface", "opsets", "operators", "weights", "tried")
        lines = {title: list(self._sections.get(title, ())) for title in listed}
        where = "; ".join(self._sections.get("first", ())) or None
        return data | lines | {"outputs": dict(self._outputs), "where": where}

    def __str__(self) -> str:
        lines = []
        for title, facts in self._sections.items():
            most = _MOST_LINES.get(title, len(facts))
            lines += [f"{title:<10}{fact}" for fact in facts[:most]]
            lines += [f"{title:<10}and {len(facts) - most:,} more"] if len(facts) > most else []
        return "\n".join(map(printable, lines))


def compare_models(a: Artifact, b: Artifact, request: Request) -> Diff:
    interfaces = changes.Interfaces.of(a, b)
    models = ModelPair(a, b, interfaces.renamed)
    origin = Compared(models, narrowed_source(models))
    request = request.fitted_to(origin.narrowed)
    with closing(Runtime(request.libraries, request.progress)) as runtime:
        findings = _compare(models, origin, runtime, request)
        first, where = _first(findings.mismatch, models, runtime, request)
    if findings.mismatch is None:
        findings.reasons += _unreached_differences(models, findings)
    reason, verdict = _verdict(findings, interfaces)
    figures = _figures(models, findings)
    sections = {
        "interface": interfaces.differences,
        "opsets": list(changes.opset_changes(a, b)),
        "operators": list(changes.operator_changes(a, b)),
        "weights": list(changes.weight_changes(a, b)),
        "tried": findings.shown,
        "output": [f"{name}: {_described(each)}" for name, each in figures.items()],
        "first": where,
        "result": [verdict],
    }
    matches = not (reason or findings.mismatch or interfaces.differences)
    return Diff(matches, first, reason, sections, figures)


def _verdict(findings: Findings, interfaces: changes.Interfaces) -> tuple[str | None, str]:
    """Why the models could not be compared, and the report's last line."""
    if (mismatch := findings.mismatch) is not None:  # what was not shown no longer matters
        because = f": A runs, but {mismatch.refusal}" if mismatch.refusal else ""
        return mismatch.refusal, f"the models differ {mismatch.circumstance}".rstrip() + because
    if (reason := findings.advised_reason) is not None:
        return reason, f"not compared{' in full' if findings.differences else ''}: {reason}"
    return None, "the interfaces differ" if interfaces.differences else "the models match"


def _compare(models: ModelPair, origin: Compared, runtime: Runtime, request: Request) -> Findings:
    a, b = models.a, models.b
    try:
        for label, model in (("A", a), ("B", b)):
            runtime.load(model, label)
    except CannotLoad as error:
        return Findings(reasons=[str(error)], advice=error.advice)
    outputs = {models.renamed.get(value.name, value.name) for value in a.graph.output}
    if outputs.isdisjoint(by_name(b.graph.output)):
        return Findings(reasons=["the models have no output in common"])
    unrelated = models.unrelated_outputs
    apart = [f"{listing(unrelated, 3)} would be computed from inputs that the models do not share"]
    if len(unrelated) == len(outputs):
        return Findings(reasons=apart)
    own, other = traits_in(a), traits_in(b)

    def traits(name: str) -> Trait:
        """A narrow float in either model rounds. Quantizing one model is a difference."""
        first, second = own.get(models.name_in_a(name), NONE), other.get(name, NONE)
        return first & second | (first | second) & (FLOAT_TYPES | Trait.PACKED)

    findings = Comparison(b, "B", origin, runtime, request, traits, models).run()
    findings.reasons += apart if unrelated else []
    return findings


def _first(
    mismatch: Mismatch | None, models: ModelPair, runtime: Runtime, request: Request
) -> tuple[str | None, list[str]]:
    """The name of the first value that differs, and lines about it."""
    if mismatch is None:
        return None, []
    if mismatch.refusal is not None:
        return models.stopped_at(mismatch.refusal), []
    name, problem = next(iter(mismatch.problems.items()))
    search = mismatch.problems, mismatch.trial, runtime, request.tolerance
    if mismatch.is_optimized:
        problem += ", but only with onnxruntime's default optimizations"
    elif location := models.locate(*search):
        inner: Location | None = location
        deepest, opened = location, models
        for _ in range(_DEEPEST_OPENING):
            if inner is None or (further := opened.opened(inner, mismatch.trial, runtime)) is None:
                break
            opened, inner = further, further.locate(*search)
            deepest = inner or deepest
        inside = [] if deepest is location else [f"inside it, {deepest}"]
        return location.value, [str(location), *inside]
    name = models.name_in_a(name)
    return name, [f"{name!r}: {problem}"]


def _unreached_differences(models: ModelPair, findings: Findings) -> Iterator[str]:
    """The branches and loops that the runs have not shown, where the two are not written alike."""
    for key, fork in findings.coverage.forks.items():
        twin = models.counterpart(key) if fork.gap else None
        if twin is not None and twin.unlike.intersection(fork.missed or [""]):
            yield f"{fork.gap}, and B is not the same there"


def _figures(models: ModelPair, findings: Findings) -> dict[str, dict[str, Any]]:
    """By output, the worst first."""
    found = sorted(
        findings.differences.items(),
        key=lambda item: (not item[1].problem, -item[1].largest / (item[1].scale or 1)),
    )
    figures = {}
    for name, each in found:
        gap = f"it is {findings.gaps[name]}" if name in findings.gaps else None
        figures[models.name_in_a(name)] = {
            "matches": not (each.problem or gap),
            "largest": each.largest if math.isfinite(each.largest) else None,
            "scale": each.scale,
            "cosine": each.cosine,
            "problem": each.problem or gap,
        }
    return figures


def _described(figures: Mapping[str, Any]) -> str:
    verdict = figures["problem"] or "matches"
    if figures["largest"] is None:
        return verdict
    if verdict.startswith("it differs by"):  # the figures follow
        verdict = "differs"
    cosine = "" if figures["cosine"] is None else f", cosine {figures['cosine']:.6f}"
    sizes = f"largest difference {figures['largest']:.3g}, scale {figures['scale']:.3g}"
    return f"{verdict}; {sizes}{cosine}"
