"""Finding inputs that the sources take, until their outputs can show a fault."""

from __future__ import annotations

import hashlib
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxlink._stack import lazy
from onnxlink.graph.imports import feedable_inputs
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.origins.artifact import Artifact, CannotRun, Endless, Origin, Values
from onnxlink.origins.replaying import size_in_bytes
from onnxlink.storage.weights import is_external
from onnxlink.verifying.branch_flags import Case, cases_for
from onnxlink.verifying.coverage import Coverage
from onnxlink.verifying.evidence import Evidence
from onnxlink.verifying.flat import flat
from onnxlink.verifying.free_dimensions import SIZINGS, Sizing
from onnxlink.verifying.inputs import (
    FURTHER_STYLES,
    MOST_CAUTION,
    STYLES,
    CannotDraw,
    Generator,
    Style,
    require_affordable,
)
from onnxlink.verifying.invariance import is_empty
from onnxlink.verifying.replayer import Replay, Replayer
from onnxlink.verifying.request import Request
from onnxlink.verifying.roles import usage_of
from onnxlink.verifying.runtime import CannotLoad, Runtime
from onnxlink.verifying.traits import NARROW, NONE, Trait, traits_in

_FULLY_DRAWN_CASES = 4  # the later ones get three draws each
_MOST_BYTES = 5 * 10**8  # of kept values, after which only the draws that are needed follow
_MOST_WASTED_SECONDS = 3  # of processor time, on loops that do not end


@dataclass(frozen=True, eq=False)
class Trial:
    drawn: Values
    replay: Replay
    style: Style

    @property
    def is_hard(self) -> bool:
        return self.style.is_hard


class Trials:
    def __init__(
        self, result: Artifact, origin: Origin, runtime: Runtime, request: Request
    ) -> None:
        self._result, self._model = result, origin.drawn_for(result)
        self._request = request
        self.replayer = Replayer(result, origin, runtime)
        self._usage = usage_of(self._model, [result])
        self._inputs, self._outputs = Evidence(), Evidence()
        self._outcomes: dict[bytes, bool] = {}  # by the digest of a draw: whether the sources ran
        self._found: dict[int, tuple[Sizing, bool]] = {}  # by case: what its sources take
        self._by_case: dict[int, Evidence] = {}
        self._flags: set[str] = set()
        self._errors: list[CannotRun] = []
        self._bytes, self._wasted = 0, 0.0
        self.done: list[Trial] = []
        self.coverage = Coverage()
        self.failure: CannotRun | None = None  # why a case that is needed did not run
        self.longest_seconds = 0.0

    def collect(self) -> None:
        cases = cases_for(self._model, self._usage.paths, self._request.inputs)
        self._flags = {name for case in cases if case.is_required for name in case.values}
        try:
            require_affordable(self._model, self._request.dims)
            for number, case in enumerate(cases):
                self._draw_case(number, case)
            for seed, style in enumerate(FURTHER_STYLES, len(STYLES)):
                for number in list(self._found)[:_FULLY_DRAWN_CASES]:
                    if self._bytes < _MOST_BYTES and self._wants_more():
                        self._draw(number, cases[number], style, seed)
        except (CannotLoad, CannotDraw) as error:
            self.failure = error
        self.replayer.stop_tracing()

    def gaps(self) -> dict[str, str]:
        """The outputs that have shown nothing, and what they are."""
        # A flag has had all its values, so what only flags decide has been shown in full.
        varied = self._inputs.varied - self._flags
        traits = [traits_in(model, varied) for model in (self._result, self._model)]
        gaps = {}
        for name in dict.fromkeys(name for trial in self.done for name in trial.replay.outputs):
            varies = any(Trait.VARIES in each.get(name, NONE) for each in traits)
            if (gap := self._outputs.gap(name, should_vary=varies)) and not self._is_constant(
                name, gap
            ):
                gaps[name] = gap
        for evidence in self._by_case.values():  # another branch must not cover for this one
            gaps = evidence.not_finite() | gaps
        return gaps

    def again(self, drawn: Values, style: Style) -> Trial | None:
        """A further trial on these values, unless the sources then fail or give no number."""
        try:
            replay = self.replayer.replay(drawn, traced=True)
        except CannotRun:
            return None
        evidence, outputs = Evidence(), {name: replay.values[name] for name in replay.outputs}
        evidence.add(outputs)
        if evidence.not_finite():
            return None
        self._outputs.add(outputs)
        return Trial(drawn, replay, style)

    def _is_constant(self, name: str, gap: str) -> bool:
        """True if an output is provably empty or infinite, so that there is no more to show."""
        is_fixed = fixed(self._facts.shape_of(name)) is not None and "NaN" not in gap
        varies = any(
            Trait.VARIES in traits_in(m).get(name, NONE) for m in (self._result, self._model)
        )
        return is_empty(self._facts, name) or (is_fixed and not varies)

    @lazy
    def _is_narrow(self) -> bool:
        models = self._result, self._model
        return any(each & NARROW for model in models for each in traits_in(model).values())

    @lazy
    def _facts(self) -> Facts:
        return Facts.of_model(flat(self._result))

    def _wants_more(self) -> bool:
        forks = self.coverage.forks.values()
        return bool(self.gaps()) or any(fork.gap and fork.is_linked for fork in forks)

    def _draw_case(self, number: int, case: Case) -> None:
        seeds = list(range(len(STYLES)))
        if number >= _FULLY_DRAWN_CASES:
            seeds = [0, 1 + number % 3, 4 + number % 4]
        self._errors = []
        for position, seed in enumerate(seeds):
            if position < 2 or self._bytes < _MOST_BYTES:
                self._draw(number, case, STYLES[seed], seed)
            if number not in self._found and not isinstance(self._last_error, Endless):
                break
        if number not in self._found and case.is_required and self.failure is None:
            endless = [error for error in self._errors if isinstance(error, Endless)]
            self.failure = next(iter(endless or self._errors), Endless("the loop does not end"))

    @property
    def _last_error(self) -> CannotRun | None:
        return self._errors[-1] if self._errors else None

    def _draw(self, number: int, case: Case, style: Style, seed: int) -> None:
        if self._wasted > _MOST_WASTED_SECONDS:
            return
        evidence = self._by_case.setdefault(number, Evidence()) if case.is_required else Evidence()
        for sizing, careful, usual in self._attempts(number, style):
            started = time.process_time()
            try:
                if self._try(self._made_up(case, careful, sizing, seed), style, evidence):
                    self._found.setdefault(number, (usual, careful.omits_empty))
                    return
            except CannotLoad:
                raise
            except CannotRun as error:
                self._errors.append(error)
                if isinstance(error, Endless):  # other values may end it, and other sizes will not
                    self._wasted += time.process_time() - started
                    return
                if isinstance(error, CannotDraw) and sizing == SIZINGS[1] and not self._found:
                    return

    def _attempts(self, number: int, style: Style) -> Iterator[tuple[Sizing, Style, Sizing]]:
        """The sizing and style to try, and the case's usual sizing if that works."""
        if number not in self._found:
            for sizing in dict.fromkeys([*(each for each, _ in self._found.values()), *SIZINGS]):
                for omits_empty in (False, True):
                    for caution in (0, 2, MOST_CAUTION):
                        careful = replace(style, caution=caution, omits_empty=omits_empty)
                        yield sizing, careful, sizing
            return
        usual, omits_empty = self._found[number]
        sized = {"smaller": usual.smaller(), "larger": usual.larger()}.get(style.size, usual)
        for caution in range(MOST_CAUTION + 1):
            omits = omits_empty or (style.omits_empty and not caution)
            for sizing in dict.fromkeys([sized, usual]):
                yield sizing, replace(style, caution=caution, omits_empty=omits), usual

    def _made_up(self, case: Case, style: Style, sizing: Sizing, seed: int) -> Values:
        graph, request = self._model.graph, self._request
        if self._is_narrow:  # it would overflow, or lose the spread
            style = replace(style, scale=min(style.scale, 10), offset=min(style.offset, 10))
        generator = Generator(style, sizing, request.dims, self._usage.roles, seed)
        drawn = generator.complete(graph, case.values | request.inputs)
        if style.overrides and not style.caution:
            own, other = (feedable_inputs(m.skeleton.proto) for m in (self._model, self._result))
            unfed = (own.keys() & other.keys()) - drawn.keys()
            for tensor in graph.initializer:
                if tensor.name in unfed and not is_external(tensor):  # a large one is a weight
                    default = self._model.skeleton.array_of(tensor)
                    drawn |= {} if default is None else generator.overriding(tensor.name, default)
        return drawn

    def _try(self, drawn: Values, style: Style, evidence: Evidence) -> bool:
        """Replay a draw, unless an equal one was. Says if the sources ran."""
        made_up = [item for item in drawn.items() if item[0] not in self._request.inputs]
        digest = hashlib.sha256(pickle.dumps(made_up)).digest()
        if digest not in self._outcomes:
            self._outcomes[digest], started = False, time.monotonic()
            replay = self.replayer.replay(drawn, traced=True)
            self.longest_seconds = max(self.longest_seconds, time.monotonic() - started)
            self._outcomes[digest] = True
            self.done.append(Trial(drawn, replay, style))
            self.coverage.add(replay.coverage)
            self._inputs.add(replay.feeds)
            for each in (self._outputs, evidence):
                each.add({name: replay.values[name] for name in replay.outputs})
            self._bytes += size_in_bytes([drawn, replay.values])
        return self._outcomes[digest]
