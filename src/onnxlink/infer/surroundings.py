"""What is around a graph: another graph, the call of a function, or nothing."""

from __future__ import annotations

from onnx import AttributeProto

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array
from onnxlink.infer.known import Known


class Surroundings:
    """This base class is around a main graph, or a function that nothing calls."""

    loop_depth = 0

    def known(self, name: str) -> Known:
        return Known()

    def element_type(self, name: str) -> int:
        return 0

    def constant(self, name: str) -> Array | None:
        return None

    def attribute(self, name: str) -> AttributeProto | None:
        """The value of an attribute of the enclosing function."""
        raise Inexact(f"it depends on the attribute {name!r} of a function that nothing calls")

    def is_given(self, name: str) -> bool:
        """False for a function's input that the call omits."""
        return True
