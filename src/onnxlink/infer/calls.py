"""What a function's body may learn from one call, and reusing work between calls that agree."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto

from onnxlink._stack import with_stack_room
from onnxlink.graph.constants import Array, as_key
from onnxlink.infer.known import Known
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.infer.surroundings import Surroundings

if TYPE_CHECKING:
    from onnxlink.infer.facts import Facts

Question = tuple[str, str]  # a method of Surroundings, and a name
Result = TypeVar("Result")


class CallSite(Surroundings):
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
        self._parameters: dict[Symbol, Symbol] = {}
        self.answers: dict[Question, Any] = {}

    @classmethod
    def of(cls, call: NodeProto, function: FunctionProto, caller: Facts) -> CallSite:
        arguments = dict(zip(function.input[:], call.input[:], strict=False))
        return cls(call, arguments, function.attribute_proto[:], caller)

    def ask(self, method: str, name: str) -> Any:
        if (method, name) not in self.answers:
            self.answers[method, name] = with_stack_room(lambda: self._answer(method, name))
        return self.answers[method, name]

    def known(self, name: str) -> Known:
        return self.ask("known", "").get(name) or Known()

    def element_type(self, name: str) -> int:
        return self.ask("element_type", name) or 0

    def constant(self, name: str) -> Array | None:
        return self.ask("constant", name)  # type: ignore[no-any-return]

    def attribute(self, name: str) -> AttributeProto | None:
        return self.ask("attribute", name)  # type: ignore[no-any-return]

    def is_given(self, name: str) -> bool:
        return bool(self.ask("is_given", name))

    def returned(self, results: Sequence[Known]) -> list[Known]:
        """The results of the body, in the caller's symbols."""
        own: dict[Symbol, Size] = {new: old for old, new in self._parameters.items()}
        return [known.with_symbols(lambda symbol: own.get(symbol, UNKNOWN)) for known in results]

    def _answer(self, method: str, name: str) -> Any:
        if method == "attribute":
            given = [self._caller.resolved(a) for a in self._call.attribute[:] if a.name == name]
            default = [a for a in self._defaults if a.name == name]
            return next((a for a in given + default if a is not None), None)
        if method == "known":
            return {
                formal: self._caller.known(actual).with_symbols(self._numbered)
                for formal, actual in self._arguments.items()
                if actual
            }
        argument = self._arguments.get(name)
        return getattr(self._caller, method)(argument) if argument else None

    def _numbered(self, symbol: Symbol) -> Symbol:
        """Symbols are numbered anew at each call, so that the calls in equal layers agree."""
        return self._parameters.setdefault(symbol, _parameter(len(self._parameters)))


@cache
def _parameter(_number: int) -> Symbol:
    return Symbol()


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
        return as_key(answer)
    if isinstance(answer, AttributeProto):
        return answer.SerializeToString()
    return tuple(answer.items()) if isinstance(answer, dict) else answer
