"""A model without its weights. Every pass works on one of these."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from onnx import GraphProto, ModelProto, TensorProto

from onnxlink._errors import InvalidModelError
from onnxlink.graph.walk import tensors
from onnxlink.storage import damage, diagnose
from onnxlink.storage.encoding import TENSOR_HOLDERS, copy_without
from onnxlink.storage.files import SourceFile
from onnxlink.storage.weights import (
    LARGE,
    MemoryWeight,
    Weight,
    external_entries,
    is_external,
    make_stub,
    nominal_size,
    stub_key,
)


@dataclass
class Skeleton:
    """A proto in which stubs stand for the large tensors, and where each of those is."""

    proto: ModelProto = field(default_factory=ModelProto)
    weights: dict[str, Weight] = field(default_factory=dict)
    files: list[SourceFile] = field(default_factory=list)
    had_external_data: bool = False

    @classmethod
    def borrowing(cls, source: ModelProto | GraphProto) -> Skeleton:
        """Copy the structure of `source` and leave its large tensors where they are."""
        skeleton = cls()
        is_model = isinstance(source, ModelProto)
        try:
            skeleton._copy_structure(source, skeleton.proto if is_model else skeleton.proto.graph)
        except RecursionError:
            raise InvalidModelError(diagnose.TOO_DEEP) from None
        damage.admit(skeleton.proto)
        return skeleton

    def copy(self) -> Skeleton:
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        return Skeleton(proto, dict(self.weights), list(self.files), self.had_external_data)

    def take_weights_of(self, other: Skeleton) -> None:
        self.weights.update(other.weights)
        self.files += other.files
        self.had_external_data |= other.had_external_data

    def weight_of(self, tensor: TensorProto) -> Weight | None:
        key = stub_key(tensor)
        return None if key is None else self.weights[key]

    def stubs(self, within: object = None) -> list[tuple[TensorProto, Weight]]:
        if not self.weights:
            return []
        found = tensors(self.proto if within is None else within)
        return [(t, weight) for t in found if (weight := self.weight_of(t)) is not None]

    def loaded(self, tensor: TensorProto) -> TensorProto | None:
        """`tensor` with its values, unless those are in a file that was never loaded."""
        if (weight := self.weight_of(tensor)) is not None:
            stub, tensor = tensor, TensorProto()
            tensor.CopyFrom(stub)
            weight.restore(tensor)
        return None if is_external(tensor) else tensor

    def unloaded_locations(self) -> set[str]:
        """The data files that a borrowed proto names."""
        borrowed = [w.tensor for w in self.weights.values() if isinstance(w, MemoryWeight)]
        return {external_entries(t).get("location", "") for t in borrowed if is_external(t)}

    def weight_bytes(self) -> int:
        return sum(map(nominal_size, tensors(self.proto)))

    def require_unchanged(self) -> None:
        for file in dict.fromkeys(self.files):
            file.require_unchanged()

    def into_proto(self) -> ModelProto:
        """Copy the weights in, each once. That uses the skeleton up."""
        for stub, weight in self.stubs():
            weight.restore(stub)
        return self.proto

    def _copy_structure(self, source: Any, target: Any) -> None:
        if not any(map(_needs_stub, tensors(source))):
            target.CopyFrom(source)
        elif isinstance(source, TensorProto):
            self.weights[make_stub(target, source)] = MemoryWeight(source)
        else:
            holders = TENSOR_HOLDERS[source.DESCRIPTOR.name]
            copy_without(source, target, holders)
            for name in holders:
                inner, copy = getattr(source, name), getattr(target, name)
                if hasattr(inner, "add"):
                    for item in inner:
                        self._copy_structure(item, copy.add())
                elif source.HasField(name):
                    copy.SetInParent()
                    self._copy_structure(inner, copy)


def _needs_stub(tensor: TensorProto) -> bool:
    """Also checks a small tensor, as passes read those. A large one is checked when it is read."""
    damage.require_possible_shape(tensor)
    if is_external(tensor) or nominal_size(tensor) >= LARGE:
        return True
    damage.require_fitting_values(tensor)
    return False
