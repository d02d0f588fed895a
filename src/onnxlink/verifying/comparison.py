"""A model against the replay of an origin: the engine of `verify` and `diff`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from onnxlink._text import counted
from onnxlink.graph.index import Index
from onnxlink.origins.artifact import Artifact, CannotRun, Endless, Origin, Values
from onnxlink.verifying.distance import Difference
from onnxlink.verifying.evidence import has_nan
from onnxlink.verifying.findings import Findings, Mismatch
from onnxlink.verifying.judging import Judge
from onnxlink.verifying.model_pair import ModelPair
from onnxlink.verifying.replayer import Replay
from onnxlink.verifying.request import Request
from onnxlink.verifying.runtime import CannotLoad, Runtime
from onnxlink.verifying.traits import COARSE, Trait, quantizes
from onnxlink.verifying.trials import Trial, Trials

_OTHER_INPUTS = "Other inputs may help: --inputs or --dim (inputs=, dims=)."
_SLOWER = 20  # how much longer than its sources a result may take before it counts as endless
_TOO_NOISY = 0.01  # of an output's scale


class Comparison:
    def __init__(
        self,
        model: Artifact,
        label: str,
        origin: Origin,
        runtime: Runtime,
        request: Request,
        traits: Callable[[str], Trait],
        models: ModelPair | None = None,
    ) -> None:
        """`traits` are by the model's names. With `models`, its inner values have counterparts."""
        self._model, self._label, self._runtime, self._request = model, label, runtime, request
        self._traits_of, self._models = traits, models
        self._trials = Trials(model, origin, runtime, request)
        self.replayer = self._trials.replayer
        self._findings = Findings()
        self._is_hopeless = False  # no other draw will run either

    def run(self) -> Findings:
        findings, trials = self._findings, self._trials
        trials.collect()
        findings.draws, findings.coverage = len(trials.done), trials.coverage
        self._runtime.extra_seconds = _SLOWER * trials.longest_seconds
        names = {name for trial in trials.done for name in trial.replay.values}
        if self._models is not None and trials.done:
            names.update(self._models.scores.values())
        self._traits = {name: self._traits_of(name) for name in names}
        self._judge = Judge(self._request.tolerance, self._traits, self._replayed_values)
        for step in (self._compare_outputs, self._compare_wires, self._compare_optimized):
            if trials.done and (findings.mismatch is None or step == self._compare_wires):
                step()
                self._runtime.release(self._model)
        self._note_gaps()
        return findings

    def _compare_outputs(self) -> None:
        findings, judge = self._findings, self._judge
        clear: set[str] = set()  # the outputs that matched somewhere with no excuse
        rough: tuple[Trial, str] | None = None
        for trial in self._trials.done:
            if (got := self._run(trial)) is None:
                if self._is_hopeless:
                    break
                continue
            problems = {}
            for name in trial.replay.outputs:
                known = findings.differences.get(name)
                if name in judge.random or (known is not None and known.problem):
                    continue
                found = judge.compare(name, got, trial.replay.values)
                if found.problem and name in got and judge.is_random(name, trial):
                    continue
                if not found.problem or found.largest <= _TOO_NOISY * found.scale:
                    clear.add(name)
                found = judge.excused(name, found, trial)
                if found.problem:
                    problems[name] = found.problem
                elif rough is None and self._needs_quantized_margin(name, got, trial):
                    rough = trial, name
                # The figures of a hard draw say little about a model's usual outputs.
                if known is None or found.problem or (not trial.is_hard and _worse(found, known)):
                    findings.differences[name] = found
            if problems and (findings.mismatch is None or findings.mismatch.refusal):
                findings.mismatch = Mismatch(trial, problems)
        for name, found in findings.differences.items():
            if name not in clear and not found.problem:
                findings.gaps[name] = "too sensitive to rounding"
        if rough is not None and findings.mismatch is None:
            self._require_rounding(*rough)

    def _needs_quantized_margin(self, name: str, got: Values, trial: Trial) -> bool:
        tolerance = self._request.tolerance
        is_loose = Trait.QUANTIZED in self._traits[name] and tolerance.is_default
        if self._models is None or not is_loose or trial.is_hard:
            return False
        return bool(tolerance.compare(got[name], trial.replay.values[name]).problem)

    def _require_rounding(self, trial: Trial, name: str) -> None:
        """Quantized outputs get a wide margin, but only for what starts as one step's rounding."""
        assert self._models is not None
        start = self._models.locate([name], trial, self._runtime, self._request.tolerance)
        if start is None or not start.is_cause:
            return
        if not quantizes(start.node) or start.difference.largest > 1:
            found = self._findings.differences[name]
            problem = f"it differs by up to {found.largest:.3g}, and not by rounding"
            self._findings.differences[name] = replace(found, problem=problem)
            self._findings.mismatch = Mismatch(trial, {name: problem})

    def _compare_wires(self) -> None:
        """After a mismatch, this only finds the wire where it starts."""
        findings, judge = self._findings, self._judge
        mismatch, defined = findings.mismatch, Index(self._model.graph).defined
        if mismatch is None and self._request.tolerance.atol is not None:
            return  # it is in the units of the outputs
        if mismatch is not None and (mismatch.refusal or self._models is not None):
            return
        for trial in self._trials.done if mismatch is None else [mismatch.trial]:
            replay = trial.replay
            with suppress(CannotRun):  # the model itself has run, and a probe is no part of it
                self._add_scores(replay, trial.drawn)
                wires = [n for n in replay.places if n in defined and n not in replay.outputs]
                findings.wires = max(findings.wires, len(wires))
                got = (
                    self._runtime.run(self._model, self._label, replay.feeds, wires)
                    if wires
                    else {}
                )
                problems = {}
                for name in (name for name in wires if name not in judge.random):
                    found = judge.excused(name, judge.compare(name, got, replay.values), trial)
                    if found.problem and not judge.is_random(name, trial):
                        problems[name] = found.problem
                if problems:
                    findings.mismatch = mismatch or Mismatch(trial)
                    findings.mismatch.problems |= problems
                    return

    def _compare_optimized(self) -> None:
        """Users run with the default optimizations, which may treat the model otherwise."""
        judge, warned = self._judge, dict[str, str]()
        for trial in (trial for trial in self._trials.done if not trial.is_hard):
            wanted, problems = trial.replay.values, dict[str, str]()
            if (got := self._run(trial, optimized=True)) is None:
                return
            names = [n for n in trial.replay.outputs if n not in judge.random]
            found = {n: judge.compare(n, got, wanted) for n in names if not has_nan(wanted[n])}
            for name in self._own_faults(found, got, trial):
                is_coarse = self._traits[name] & COARSE
                (warned if is_coarse else problems).setdefault(name, str(found[name].problem))
            if problems:
                self._findings.mismatch = Mismatch(trial, problems, is_optimized=True)
                return
        if warned:
            name, problem = next(iter(warned.items()))
            more = f" So do {counted(len(warned) - 1, 'more output')}." if len(warned) > 1 else ""
            self._findings.warnings.append(
                f"onnxruntime's default optimizations round {self._label} otherwise, as they may "
                f"with 16-bit and quantized values. For the output {name!r}, {problem}.{more}"
            )

    def _own_faults(self, found: dict[str, Difference], got: Values, trial: Trial) -> Iterable[str]:
        """The outputs that differ, unless the optimizations do the same to the sources."""
        judge = self._judge
        names = [name for name in found if judge.excused(name, found[name], trial).problem]
        if not names or (optimized := self._optimized_sources(trial)) is None:
            return names
        return [
            name
            for name in names
            if judge.compare(name, got, optimized).problem
            and not found[name].is_like(judge.compare(name, optimized, trial.replay.values))
        ]

    def _optimized_sources(self, trial: Trial) -> Values | None:
        with suppress(CannotRun):
            return self.replayer.replay(trial.drawn, optimized=True).values
        return None

    def _run(self, trial: Trial, *, optimized: bool = False) -> Values | None:
        try:
            feeds = trial.replay.feeds
            return self._runtime.run(self._model, self._label, feeds, optimized=optimized)
        except CannotRun as error:
            self._is_hopeless = isinstance(error, CannotLoad | Endless)
            if not optimized or self._optimized_sources(trial) is not None:
                how = "with the default optimizations " if optimized else ""
                earlier = self._findings.mismatch
                self._findings.mismatch = earlier or Mismatch(trial, {}, f"{how}{error}", optimized)
            return None

    def _replayed_values(self, drawn: Values) -> Values:
        replay = self.replayer.replay(drawn)
        if self._findings.wires:
            self._add_scores(replay, drawn)
        return replay.values

    def _add_scores(self, replay: Replay, drawn: Values) -> None:
        if (models := self._models) is not None and models.scores:
            feeds = models.feeds_of_a(drawn)
            values = self._runtime.run(models.a, models.a.name, feeds, list(models.scores))
            for own, other in models.scores.items():
                replay.values.setdefault(other, values[own])
                replay.places.setdefault(other, f"the value {own!r}")

    def _note_gaps(self) -> None:
        findings, trials = self._findings, self._trials
        unshown = trials.gaps()
        outputs = {name: None for trial in trials.done for name in trial.replay.outputs}
        random = {name: "random" for name in outputs if name in self._judge.random}
        findings.gaps = findings.gaps | unshown | random
        for name in random:
            findings.differences.pop(name, None)
        # A branch that the user's own inputs rule out is not missed.
        forks = [fork for fork in trials.coverage.forks.values() if fork.is_linked]
        forks = [fork for fork in forks if not (fork.branches and self._request.inputs)]
        findings.reasons = [fork.gap for fork in forks if fork.gap]
        if trials.failure is not None:
            findings.reasons = [str(trials.failure)]
        if isinstance(trials.failure, CannotLoad):
            findings.advice = trials.failure.advice
        elif isinstance(trials.failure, Endless):
            findings.advice = "Verify with fewer steps, or with --inputs (inputs=) that end it."
        elif findings.reasons or unshown.keys() - random.keys():
            findings.advice = _OTHER_INPUTS


def _worse(found: Difference, known: Difference) -> bool:
    return (found.largest, not known.scale) > (known.largest, False)
