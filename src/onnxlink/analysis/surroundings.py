"""What a graph can ask about the values and attributes that come from outside it."""

from __future__ import annotations

from typing import Any, Protocol

from numpy.typing import NDArray
from onnx import AttributeProto, TypeProto

from onnxlink._errors import Inexact

Array = NDArray[Any]


class Surroundings(Protocol):
    """What is around a graph: another graph, or the call of a function."""

    def type_of(self, name: str) -> TypeProto | None:
        """The type, with a shape only if that takes no extra work."""

    def shaped_type_of(self, name: str) -> TypeProto | None: ...

    def constant(self, name: str) -> Array | None: ...

    def shape_values(self, name: str) -> Array | None:
        """The constant, if it is the kind that shape inference reads."""

    def attribute(self, name: str) -> AttributeProto | None:
        """The value of an attribute of the enclosing function."""

    def is_given(self, name: str) -> bool:
        """False for a function's input that the call omits."""


class NoSurroundings:
    """What is around a main graph, or a function that nothing calls."""

    def type_of(self, name: str) -> None:
        return None

    shaped_type_of = constant = shape_values = type_of

    def attribute(self, name: str) -> AttributeProto | None:
        raise Inexact(f"it depends on the attribute {name!r} of a function that nothing calls")

    def is_given(self, name: str) -> bool:
        return True
