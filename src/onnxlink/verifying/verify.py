"""Verifying a result against its sources."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from onnxlink._errors import LinkError, VerificationError
from onnxlink._text import printable
from onnxlink.origins.artifact import Artifact, Values
from onnxlink.origins.single import Transformed
from onnxlink.verifying.comparison import Comparison
from onnxlink.verifying.findings import Findings, Mismatch
from onnxlink.verifying.flat import given_sources
from onnxlink.verifying.model_pair import ModelPair
from onnxlink.verifying.request import Request
from onnxlink.verifying.runtime import CannotLoad, Runtime
from onnxlink.verifying.traits import COARSE, NONE, Trait, joined, traits_in

_MOST_PROBLEMS = 3


@dataclass(frozen=True)
class Verification:
    """The outcome of `verify`. It is true only if every output was compared and matched."""

    differences: Mapping[str, float] = field(default_factory=dict)
    """The largest absolute difference of each output that has shown something."""
    reason: str | None = None
    """Why the model could not be verified."""
    shown: Sequence[str] = ()
    """The inputs that were tried, the branches taken and the steps run."""

    @property
    def verified(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.verified

    def __str__(self) -> str:
        lines = [f"tried     {line}" for line in self.shown]
        title = "verified" if self.verified else "matched"
        lines += [
            f"{title:<10}{name}: largest difference {difference:.3g}"
            for name, difference in self.differences.items()
        ]
        lines += [] if self.verified else [f"not verified: {self.reason}"]
        return "\n".join(map(printable, lines))


def verify_against_sources(
    model: Artifact, request: Request, written: Path | None = None
) -> Verification:
    """`written` is the file to run for the model."""
    if not model.origin.sources:
        raise LinkError(
            f"{model.name} was only loaded, so there are no sources to verify it against. "
            "To compare two models, use diff."
        )
    request = request.fitted_to(model.origin.drawn_for(model))
    with closing(Runtime(request.libraries, request.progress, is_exact=True)) as runtime:
        if written is not None:
            runtime.files[model] = written
        findings, tapped = _compare(model, "the result", runtime, request)
        _verify_tapped(tapped, runtime, request)
    shown = {n: d.largest for n, d in findings.differences.items() if n not in findings.gaps}
    return Verification(shown, findings.advised_reason, tuple(findings.shown))


Tapped = dict[Artifact, tuple[str, Values]]


def _compare(
    model: Artifact, label: str, runtime: Runtime, request: Request
) -> tuple[Findings, Tapped]:
    origin = model.origin
    refusal = _refusal(model, label, runtime)
    if refusal is not None and runtime.is_too_old_for(model):
        return Findings(reasons=[str(refusal)], advice=refusal.advice), {}
    models = ModelPair(origin.source, model) if isinstance(origin, Transformed) else None
    comparison = Comparison(model, label, origin, runtime, request, _traits(model), models)
    findings = comparison.run()
    if (mismatch := findings.mismatch) is not None:
        failed = f"Verification failed {mismatch.circumstance}".rstrip()
        if mismatch.refusal is not None:
            raise VerificationError(f"{failed}: the sources run, but {mismatch.refusal}.")
        place = _place(model, mismatch, models, runtime, request)
        raise VerificationError(f"{failed}, first in {place}. In {label}, {_problems(mismatch)}.")
    if not findings.draws:
        for optimized in (False, True):
            _require_loading(model, label, runtime, optimized=optimized)
    if refusal is not None and not findings.reasons:
        return Findings(reasons=[str(refusal)], advice=refusal.advice), {}
    return findings, comparison.replayer.tapped


def _verify_tapped(tapped: Tapped, runtime: Runtime, request: Request) -> None:
    """No source has the inner value of a result, so that result is verified in its turn."""
    pending, seen = list(tapped.items()), set(tapped)
    while pending:
        model, (name, feeds) = pending.pop()
        runtime.release()
        label, free = f"the part {name!r}", replace(request, inputs={}, dims={})
        findings, more = _compare(model, label, runtime, free)
        if not findings.draws and model.origin.drawn_for(model).graph.input == model.graph.input:
            _, more = _compare(model, label, runtime, replace(free, inputs=feeds))
        pending += [item for item in more.items() if item[0] not in seen]
        seen.update(more)


def _require_loading(model: Artifact, label: str, runtime: Runtime, *, optimized: bool) -> None:
    if (refusal := _refusal(model, label, runtime, optimized=optimized)) is not None:
        sources = given_sources(model)
        if not any(_refusal(each, each.name, runtime, optimized=optimized) for each in sources):
            raise VerificationError(f"Verification failed: the sources load, but {refusal}.")


def _refusal(
    model: Artifact, label: str, runtime: Runtime, *, optimized: bool = False
) -> CannotLoad | None:
    try:
        runtime.load(model, label, optimized=optimized)
    except CannotLoad as error:
        return error
    return None


def _traits(model: Artifact) -> Callable[[str], Trait]:
    """The result says what lies on the way to a value, but only its sources can excuse it."""

    @cache
    def allowed() -> Trait:
        found = (t for source in given_sources(model) for t in traits_in(source).values())
        return joined(found) | ~COARSE

    def traits(name: str) -> Trait:
        found = traits_in(model).get(name, NONE)
        return found & allowed() if found & COARSE else found

    return traits


def _place(
    model: Artifact,
    mismatch: Mismatch,
    models: ModelPair | None,
    runtime: Runtime,
    request: Request,
) -> str:
    replay = mismatch.trial.replay
    if mismatch.is_optimized:
        return "onnxruntime's default optimizations, without which it matches"
    if models is not None:
        location = models.locate(mismatch.problems, mismatch.trial, runtime, request.tolerance)
        if location is not None:
            return f"{model.name!r}, at {location}"
    if wire := next((name for name in replay.places if name in mismatch.problems), None):
        return replay.places[wire]
    return model.origin.culprit(model, replay.feeds, next(iter(mismatch.problems)))


def _problems(mismatch: Mismatch) -> str:
    outputs = mismatch.trial.replay.outputs
    found = [
        f"{'output' if name in outputs else 'inner value'} {name!r}: {problem}"
        for name, problem in mismatch.problems.items()
    ]
    more = f"; and {len(found) - _MOST_PROBLEMS} more" if len(found) > _MOST_PROBLEMS else ""
    return "; ".join(found[:_MOST_PROBLEMS]) + more
