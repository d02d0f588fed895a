"""Verifying a result, as the list of its steps."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from onnxlink._errors import LinkError, VerificationError, suggestion
from onnxlink._text import printable
from onnxlink.graph import types
from onnxlink.graph.walk import describe_node
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying.compare import Tolerance, has_nan, is_all_nan
from onnxlink.verifying.inputs import STYLES, Generator
from onnxlink.verifying.randomness import random_node
from onnxlink.verifying.runtime import Runtime

_MOST_CONDITIONS = 4


@dataclass(frozen=True)
class Verification:
    """The outcome of `verify`. It is true only if every output was compared and matched."""

    differences: Mapping[str, float] = field(default_factory=dict)
    """The largest absolute difference of each output."""
    reason: str | None = None
    """Why the model could not be verified."""

    @property
    def verified(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.verified

    def __str__(self) -> str:
        if self.reason is not None:
            return printable(f"not verified: {self.reason}")
        return "\n".join(
            f"verified  {printable(name)}: largest difference {difference:.3g}"
            for name, difference in self.differences.items()
        )


def verify(
    model: Artifact, given: Values, sizes: Mapping[str, int], tolerance: Tolerance
) -> Verification:
    if not model.origin.sources:
        raise LinkError(
            f"{model.name} was only loaded, so there are no sources to verify it against."
        )
    _check_request(model.origin.drawn_for(model), given, sizes)
    with (
        tempfile.TemporaryDirectory(prefix="onnxlink-") as scratch,
        closing(Runtime(Path(scratch))) as runtime,
    ):
        if (node := random_node(model.skeleton)) is not None:
            return Verification(reason=f"{describe_node(node)} gives random values")
        verifier = _Verifier(model, runtime, tolerance)
        try:
            for case in _cases(model.origin.drawn_for(model), given):
                verifier.compare(*verifier.expected(case, sizes))
        except CannotRun as error:
            advice = "Other inputs may help: --inputs or --dim (inputs=, dims=)."
            return Verification(reason=f"{str(error).rstrip('.')}. {advice}")
        return Verification(verifier.differences)


def _check_request(model: Artifact, given: Values, sizes: Mapping[str, int]) -> None:
    inputs = {value.name: value.type for value in model.skeleton.proto.graph.input}
    for name in given.keys() - inputs.keys():
        raise LinkError(f"The model has no input {name!r}. {suggestion(name, inputs)}")
    for name, value in given.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            actual = helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )
            if inputs[name].HasField("tensor_type") and (
                problem := types.conflict(actual, inputs[name])
            ):
                raise LinkError(
                    f"The value given for {name!r} is {types.describe(actual)}, and the input is "
                    f"{types.describe(inputs[name])}: {problem}."
                )
    symbols = [
        d.dim_param for type_ in inputs.values() for d in types.dimensions(type_) if d.dim_param
    ]
    for name, size in sizes.items():
        if name not in symbols:
            raise LinkError(f"No input has a dimension {name!r}. {suggestion(name, symbols)}")
        if not hasattr(size, "__index__") or size < 0:
            raise LinkError(f"The size of {name!r} must be a whole number, not {size!r}.")


def _cases(model: Artifact, given: Values) -> Iterator[Values]:
    """`given` with each setting of the boolean scalar inputs, so that all branches run."""
    flags = [
        value.name
        for value in model.skeleton.proto.graph.input
        if types.describe(value.type) == "bool[]" and value.name not in given
    ][:_MOST_CONDITIONS]
    for setting in product([True, False], repeat=len(flags)):
        yield given | {name: np.array(on) for name, on in zip(flags, setting, strict=True)}


class _Verifier:
    def __init__(self, model: Artifact, runtime: Runtime, tolerance: Tolerance) -> None:
        self._model, self._runtime, self._tolerance = model, runtime, tolerance
        self.differences: dict[str, float] = {}

    def expected(self, given: Values, sizes: Mapping[str, int]) -> tuple[Values, Values]:
        """Inputs that the sources take, and the outputs that they give for them."""
        failures, best, origin = [], None, self._model.origin
        for style in STYLES:
            try:
                drawn = Generator(style, sizes).complete(origin.drawn_for(self._model).graph, given)
                feeds, wanted = origin.trial(self._model, self, drawn)
            except CannotRun as error:
                failures.append(error)
                continue
            if not any(map(has_nan, wanted.values())):
                return feeds, wanted
            if unusable := [name for name, value in wanted.items() if is_all_nan(value)]:
                failures.append(CannotRun(f"the sources give only NaN for {unusable[0]!r}"))
            else:
                best = best or (feeds, wanted)
        if best is None:
            raise failures[0]
        return best

    def compare(self, feeds: Values, wanted: Values) -> None:
        try:
            got = self._runtime.run(self._model, "the result", feeds)
        except CannotRun as error:
            raise VerificationError(f"Verification failed: the sources run, but {error}") from None
        problems = {}
        for name, value in wanted.items():
            if name not in got:
                raise VerificationError(f"Verification failed: the result has no output {name!r}.")
            difference = self._tolerance.compare(got[name], value)
            self.differences[name] = max(self.differences.get(name, 0.0), difference.largest)
            if difference.problem:
                problems[name] = difference.problem
        if not problems:
            return
        again = self._model.replay(self, "the source", feeds)
        if any(self._tolerance.compare(again[name], wanted[name]).problem for name in problems):
            raise CannotRun("the sources give random values")
        found = "; ".join(f"output {name!r}: {problem}" for name, problem in problems.items())
        culprit = self._model.origin.culprit(self._model, self, feeds, next(iter(problems)))
        raise VerificationError(f"Verification failed, first in {culprit}. In the result, {found}.")

    def run(self, model: Artifact, label: str, feeds: Values, inner: Sequence[str] = ()) -> Values:
        return self._runtime.run(model, label, feeds, inner)

    def complete(self, graph: GraphProto, given: Values) -> Values:
        return Generator(STYLES[0], {}).complete(graph, given)

    def differ(self, got: Any, wanted: Any) -> bool:
        return bool(self._tolerance.compare(got, wanted).problem)
