"""A model against the replay of an origin: the engine of `verify` and `diff`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxlink._errors import listing
from onnxlink.graph.index import Index
from onnxlink.graph.walk import all_nodes
from onnxlink.origins.artifact import Artifact, CannotRun, Endless, Origin, Values
from onnxlink.verifying.arrays import is_floats
from onnxlink.verifying.coverage import Fork
from onnxlink.verifying.distance import QUANTIZED, Difference
from onnxlink.verifying.evidence import has_nan
from onnxlink.verifying.findings import Findings, Mismatch
from onnxlink.verifying.flat import flat
from onnxlink.verifying.forcing import Forcing
from onnxlink.verifying.inputs import without_holes
from onnxlink.verifying.judging import Judge
from onnxlink.verifying.model_pair import ModelPair
from onnxlink.verifying.replayer import Replay
from onnxlink.verifying.request import Request
from onnxlink.verifying.runtime import CannotLoad, Runtime
from onnxlink.verifying.traits import NARROW, Trait, quantizes
from onnxlink.verifying.trials import Trial, Trials

_OTHER_INPUTS = "Other inputs may help: --inputs or --dim (inputs=, dims=)."
_SLOWER = 20  # how much longer than its sources a result may take before it counts as endless
_MOST_FORCED, _FORCED_DRAWS = 32, 3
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
        self._traits: dict[str, Trait] = {}
        self._judge = Judge(request.tolerance, self._traits, self._replayed_values)
        self._clear: set[str] = set()  # the outputs that matched somewhere with no excuse
        self._is_hopeless = False  # no other draw will run either

    def run(self) -> Findings:
        findings, trials = self._findings, self._trials
        trials.collect()
        findings.draws, findings.coverage = len(trials.done), trials.coverage
        self._runtime.extra_seconds = _SLOWER * trials.longest_seconds
        self._compare(trials.done)
        if findings.mismatch is not None:
            self._try_without_holes(findings.mismatch)
        elif not self._request.inputs:  # a branch that the user's inputs rule out is not missed
            self._force_branches()
        self._note_gaps()
        return findings

    def _compare(self, trials: Sequence[Trial]) -> None:
        names = {name for trial in trials for name in trial.replay.values}
        if self._models is not None and trials:
            names.update(self._models.scores.values())
        self._traits.update({name: self._traits_of(name) for name in names - self._traits.keys()})
        for step in (self._compare_outputs, self._compare_wires, self._compare_optimized):
            if trials and (self._findings.mismatch is None or step == self._compare_wires):
                step(trials)
                self._runtime.release(self._model)

    def _force_branches(self) -> None:
        """After a mismatch the runtime stays forced, so that its place can be found."""
        findings, runtime = self._findings, self._runtime
        rounds = [(Forcing(), self._trials.done)]
        for outer, trials in rounds:  # grows as it is read, since a branch may hold others
            for key, fork in list(findings.coverage.forks.items()):
                reaching = [
                    t for t in trials if (own := t.replay.coverage.forks.get(key)) and own.taken
                ]
                if not (reaching and fork.missed) or len(rounds) > _MOST_FORCED:
                    continue
                if (forcing := self._forcing_for(key, fork)) is None:
                    continue
                runtime.release()
                runtime.forcing, missed = outer | forcing, set(fork.missed)
                again = (self._trials.again(t.drawn, t.style) for t in reaching[:_FORCED_DRAWS])
                rounds.append((runtime.forcing, forced := list(filter(None, again))))
                for trial in forced:
                    findings.coverage.add(trial.replay.coverage)
                fork.forced = missed & fork.taken
                self._compare(forced)
                if findings.mismatch is not None:
                    findings.mismatch.circumstance = (
                        f"when {fork.title} is forced to {min(missed)!r}"
                    )
                    return
        runtime.forcing = Forcing()

    def _forcing_for(self, key: Hashable, fork: Fork) -> Forcing | None:
        if fork.condition:
            forcing = Forcing(switches=frozenset([fork.condition]))
            if any(map(forcing.selects, all_nodes(flat(self._model).proto.graph))):
                return forcing
            fork.is_linked = False  # its condition was bound, and the other branch is gone
        elif self._models is not None and (twin := self._models.counterpart(key)) is not None:
            return twin.forcing if twin.unlike.intersection(fork.missed) else None
        return None

    def _try_without_holes(self, mismatch: Mismatch) -> None:
        """A fused attention reads a mask as a length, which is right for padded batches only."""
        drawn = mismatch.trial.drawn
        made_up = {n: value for n, value in drawn.items() if n not in self._request.inputs}
        if mismatch.refusal or mismatch.is_optimized or not (padded := without_holes(made_up)):
            return
        with suppress(CannotRun):
            replay = self.replayer.replay(drawn | padded)
            got = self._runtime.run(self._model, self._label, replay.feeds)
            if not any(self._judge.compare(n, got, replay.values).problem for n in replay.outputs):
                mismatch.circumstance = (
                    f"with holes in the mask {listing(padded)}, and not if it is only padded"
                )

    def _compare_outputs(self, trials: Sequence[Trial]) -> None:
        findings, judge = self._findings, self._judge
        rough: tuple[Trial, str] | None = None
        for trial in trials:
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
                    self._clear.add(name)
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

    def _compare_wires(self, trials: Sequence[Trial]) -> None:
        """After a mismatch, this only finds the wire where it starts."""
        findings, judge = self._findings, self._judge
        mismatch, defined = findings.mismatch, Index(self._model.graph).defined
        if mismatch is None and self._request.tolerance.atol is not None:
            return  # it is in the units of the outputs
        if mismatch is not None and (mismatch.refusal or self._models is not None):
            return
        for trial in trials if mismatch is None else [mismatch.trial]:
            replay = trial.replay
            with suppress(CannotRun):  # the model itself has run, and a probe is no part of it
                self._add_scores(replay, trial.drawn)
                wires = [n for n in replay.places if n in defined and n not in replay.outputs]
                findings.wires = max(findings.wires, len(wires))
                if not wires:
                    continue
                got = self._runtime.run(self._model, self._label, replay.feeds, wires)
                problems = {}
                for name in (name for name in wires if name not in judge.random):
                    found = judge.excused(name, judge.compare(name, got, replay.values), trial)
                    if found.problem and not judge.is_random(name, trial):
                        problems[name] = found.problem
                if problems:
                    findings.mismatch = mismatch or Mismatch(trial)
                    findings.mismatch.problems |= problems
                    return

    def _compare_optimized(self, trials: Sequence[Trial]) -> None:
        """Users run with the default optimizations, which may treat the model otherwise."""
        judge = self._judge
        for trial in (trial for trial in trials if not trial.is_hard):
            wanted, problems = trial.replay.values, dict[str, str]()
            if (got := self._run(trial, optimized=True)) is None:
                return
            names = [n for n in trial.replay.outputs if n not in judge.random]
            names = [n for n in names if not self._is_spoilt(n, wanted)]
            found = {n: judge.compare(n, got, wanted) for n in names}
            for name in self._own_faults(found, got, trial):
                if not self._traits[name] & (Trait.QUANTIZED | Trait.PACKED):
                    problems[name] = str(found[name].problem)
                elif self._request.tolerance.compare(got[name], wanted[name], QUANTIZED).problem:
                    # Fused kernels round otherwise, so this is neither a fault nor a match.
                    gap = f"different with the default optimizations ({found[name].problem})"
                    self._findings.gaps.setdefault(name, gap)
            if problems:
                self._findings.mismatch = Mismatch(trial, problems, is_optimized=True)
                return

    def _is_spoilt(self, name: str, wanted: Values) -> bool:
        """Optimizations may avoid a NaN, and compute in float what overflowed in a narrow type."""
        if not self._traits[name] & NARROW:
            return has_nan(wanted[name])
        return any(is_floats(value) and not np.isfinite(value).all() for value in wanted.values())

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
        for name, found in findings.differences.items():
            if name not in self._clear and not found.problem:
                findings.gaps[name] = "too sensitive to rounding"
        unshown = trials.gaps()
        outputs = {name: None for trial in trials.done for name in trial.replay.outputs}
        random = {name: "random" for name in outputs if name in self._judge.random}
        findings.gaps = findings.gaps | unshown | random
        for name in random:
            findings.differences.pop(name, None)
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
