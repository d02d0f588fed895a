"""Parts, the wires between them, and what makes a wire sound."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx import GraphProto, TypeProto

from onnxlink._errors import LinkError
from onnxlink.graph import types
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, set_ir_version
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class End:
    """A value of a part, or with no part an input of the whole."""

    part: str | None
    name: str

    def __str__(self) -> str:
        return self.name if self.part is None else f"{self.part}.{self.name}"


@dataclass(frozen=True)
class Feed:
    source: End
    casts: tuple[int, ...] = ()  # element types, in order

    def type_from(self, source_type: TypeProto) -> TypeProto:
        return types.with_element(source_type, self.casts[-1]) if self.casts else source_type


@dataclass
class WiredPart:
    """A model with a name, and what feeds it. Linking uses up a `working_copy` of it."""

    name: str
    skeleton: Skeleton
    feeds: dict[str, Feed] = field(default_factory=dict)  # by input
    taps: dict[str, TypeProto] = field(default_factory=dict)  # the inner values that are read

    @property
    def graph(self) -> GraphProto:
        return self.skeleton.proto.graph

    def working_copy(self) -> WiredPart:
        """A copy in which the taps are outputs, and IR 3's weights are not listed as inputs."""
        skeleton = self.skeleton.copy()
        model = skeleton.proto
        set_ir_version(model, max(model.ir_version, FIRST_IR_WITH_CONSTANT_INITIALIZERS))
        for name, type_ in self.taps.items():
            model.graph.output.add(name=name, type=type_)
        return WiredPart(self.name, skeleton, dict(self.feeds))


def differ_only_in_element(first: TypeProto, second: TypeProto) -> bool:
    are_tensors = first.HasField("tensor_type") and second.HasField("tensor_type")
    differ = types.kind_conflict(first, second) and not types.shape_conflict(first, second)
    return are_tensors and bool(differ)


def require_fit(
    source: object,
    source_type: TypeProto,
    target: object,
    target_type: TypeProto,
    *,
    verb: str = "wire",
    cast_advice: str = "Put a Cast between them.",
) -> None:
    if problem := types.conflict(source_type, target_type):
        advice = f" {cast_advice}" if differ_only_in_element(source_type, target_type) else ""
        raise LinkError(
            f"Cannot {verb} {str(source)!r} ({types.describe(source_type)}) to {str(target)!r} "
            f"({types.describe(target_type)}): {problem}.{advice}"
        )


def how_to_cast(target: End, target_type: TypeProto) -> str:
    element = types.element_name(target_type.tensor_type.elem_type)
    spelt = {"float": "float32", "double": "float64"}.get(element, element)
    return f"To convert it, use value.cast({spelt!r}) or --cast {target}."
