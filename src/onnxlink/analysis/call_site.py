"""What a function's body may learn from one call, and reusing work between calls that agree."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from onnx import AttributeProto, NodeProto, TypeProto

from onnxlink._stack import with_stack_room
from onnxlink.analysis.facts import Facts
from onnxlink.analysis.surroundings import Array
from onnxlink.graph.types import without_symbols

Question = tuple[str, str]  # a method of Surroundings, and a name
Result = TypeVar("Result")


class CallSite:
    """Answers a body's questions from the caller's facts, and remembers them."""

    def __init__(
        self,
        call: NodeProto,
        arguments: dict[str, str],
        defaults: Sequence[AttributeProto],
        caller: Facts,
    ) -> None:
        self._call, self._caller = call, caller
        self._arguments, self._defaults = arguments, defaults
        self.answers: dict[Question, Any] = {}

    def ask(self, method: str, name: str) -> Any:
        if (method, name) not in self.answers:
            self.answers[method, name] = with_stack_room(lambda: self._answer(method, name))
        return self.answers[method, name]

    def type_of(self, name: str) -> TypeProto | None:
        return self.ask("type_of", name)  # type: ignore[no-any-return]

    def shaped_type_of(self, name: str) -> TypeProto | None:
        return self.ask("shaped_type_of", name)  # type: ignore[no-any-return]

    def constant(self, name: str) -> Array | None:
        return self.ask("constant", name)  # type: ignore[no-any-return]

    def shape_values(self, name: str) -> Array | None:
        return self.ask("shape_values", name)  # type: ignore[no-any-return]

    def attribute(self, name: str) -> AttributeProto | None:
        return self.ask("attribute", name)  # type: ignore[no-any-return]

    def is_given(self, name: str) -> bool:
        return bool(self.ask("is_given", name))

    def _answer(self, method: str, name: str) -> Any:
        if method == "attribute":
            given = [self._caller.resolved(a) for a in self._call.attribute[:] if a.name == name]
            default = [a for a in self._defaults if a.name == name]
            return next((a for a in given + default if a is not None), None)
        argument = self._arguments.get(name)
        answer = getattr(self._caller, method)(argument) if argument else None
        # Symbolic names differ from call to call, and no rewrite needs them.
        return without_symbols(answer) if isinstance(answer, TypeProto) else answer


class Variants(Generic[Result]):
    """Results by key, each good for every call that gives the same answers to its questions."""

    def __init__(self) -> None:
        self._known: dict[Hashable, dict[tuple[Question, ...], dict[Hashable, Result]]] = {}

    def get(self, key: Hashable, site: CallSite, build: Callable[[], Result]) -> Result:
        by_questions = self._known.setdefault(key, {})
        for questions, results in by_questions.items():
            if (answers := _answers(site, questions)) in results:
                return results[answers]
        result = with_stack_room(build)
        questions = tuple(sorted(site.answers))
        by_questions.setdefault(questions, {})[_answers(site, questions)] = result
        return result


def _answers(site: CallSite, questions: Sequence[Question]) -> Hashable:
    return tuple(_hashable(site.ask(*question)) for question in questions)


def _hashable(answer: Any) -> Hashable:
    if isinstance(answer, np.ndarray):
        values = tuple(answer.flat) if answer.dtype == object else answer.tobytes()
        return answer.dtype.name, answer.shape, values
    if isinstance(answer, TypeProto | AttributeProto):
        return answer.SerializeToString()
    return answer  # type: ignore[no-any-return]
