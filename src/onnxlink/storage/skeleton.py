"""A model without its weights. Every pass works on one of these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from google.protobuf.message import EncodeError
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from onnxlink._errors import InvalidModelError
from onnxlink.graph.edit import copy_of
from onnxlink.graph.types import element_name
from onnxlink.graph.walk import node_tensors, tensors
from onnxlink.storage import damage, wrong_files
from onnxlink.storage.encoding import TENSOR_HOLDERS, copy_without
from onnxlink.storage.files import SourceFile
from onnxlink.storage.weights import (
    LARGE,
    STUB_PREFIX,
    ComputedWeight,
    MemoryWeight,
    Weight,
    external_entries,
    held_size,
    is_external,
    is_small_and_sound,
    make_stub,
    nominal_size,
    stub_key,
)

_CHEAP_TO_COPY = 2**19  # bytes
_STUB_MARK = STUB_PREFIX.encode()


@dataclass
class Skeleton:
    """A proto in which stubs stand for the large tensors, and where each of those is."""

    proto: ModelProto = field(default_factory=ModelProto)
    weights: dict[str, Weight] = field(default_factory=dict)
    files: list[SourceFile] = field(default_factory=list)
    had_external_data: bool = False
    told_faults: frozenset[str] = frozenset()  # the kinds that its user has been warned of

    @classmethod
    def borrowing(
        cls, source: ModelProto | GraphProto, *, may_copy_weights: bool = False
    ) -> Skeleton:
        """Copy the structure of `source` and leave its large tensors where they are.

        With `may_copy_weights`, a model that has hardly any is copied whole.
        """
        skeleton = cls()
        target = skeleton.proto if isinstance(source, ModelProto) else skeleton.proto.graph
        try:
            if may_copy_weights and _is_light(source):
                target.CopyFrom(source)  # type: ignore[arg-type]
            else:
                skeleton._copy_structure(source, target)
        except RecursionError:
            raise InvalidModelError(wrong_files.TOO_DEEP) from None
        damage.admit(skeleton.proto)
        return skeleton

    def copy(self) -> Skeleton:
        return replace(
            self, proto=copy_of(self.proto), weights=dict(self.weights), files=self.files[:]
        )

    def take_weights_of(self, other: Skeleton) -> None:
        self.weights.update(other.weights)
        self.files += other.files
        self.had_external_data |= other.had_external_data

    def weight_of(self, tensor: TensorProto) -> Weight | None:
        key = stub_key(tensor)
        return None if key is None else self.weights[key]

    def computed(self, like: TensorProto, compute: Callable[[], NDArray[Any]]) -> TensorProto:
        """`like`, with the bytes that `compute` gives. A large one is a stub until written."""
        weight, tensor = ComputedWeight(compute, nominal_size(like)), TensorProto()
        key = make_stub(tensor, like)
        if weight.size < LARGE:
            weight.restore(tensor)
        else:
            self.weights[key] = weight
        return tensor

    def stubs(self, within: object = None) -> list[tuple[TensorProto, Weight]]:
        if not self.weights:
            return []
        return list(self._stubs_in(self.proto if within is None else within))

    def loaded(self, tensor: TensorProto) -> TensorProto | None:
        """`tensor` with its values, unless those are in a file that was never loaded."""
        if (weight := self.weight_of(tensor)) is not None:
            weight.restore(tensor := copy_of(tensor))
        return None if is_external(tensor) else tensor

    def array_of(self, tensor: TensorProto) -> NDArray[Any] | None:
        """None if the values cannot be had, as when the tensor holds none."""
        loaded = self.loaded(tensor)
        try:
            return None if loaded is None else numpy_helper.to_array(loaded)
        except (ValueError, TypeError, KeyError):
            return None

    def unloaded_locations(self) -> set[str]:
        """The data files that a borrowed proto names."""
        borrowed = [w.tensor for w in self.weights.values() if isinstance(w, MemoryWeight)]
        return {external_entries(t).get("location", "") for t in borrowed if is_external(t)}

    def weight_bytes(self) -> int:
        return sum(map(nominal_size, tensors(self.proto)))

    def bytes_by_type(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for tensor in tensors(self.proto):
            sizes[element_name(tensor.data_type)] += nominal_size(tensor)
        return sizes

    def require_unchanged(self) -> None:
        for file in dict.fromkeys(self.files):
            file.require_unchanged()

    def into_proto(self) -> ModelProto:
        """Copy the weights in, each once. Mutates the skeleton; use a copy."""
        for stub, weight in self._all_stubs():
            weight.restore(stub)
        return self.proto

    def _all_stubs(self) -> list[tuple[TensorProto, Weight]]:
        """As `stubs`, but it stops at the last one, which is seldom among the nodes."""
        try:
            most = self.proto.SerializeToString().count(_STUB_MARK) if self.weights else 0
        except (EncodeError, ValueError):  # over 2 GB
            return self.stubs()
        return list(islice(self._stubs_in(self.proto), most))

    def _stubs_in(self, message: object) -> Iterator[tuple[TensorProto, Weight]]:
        return ((t, weight) for t in tensors(message) if (weight := self.weight_of(t)) is not None)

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
                    self._copy_items(inner, copy)
                elif source.HasField(name):
                    copy.SetInParent()
                    self._copy_structure(inner, copy)

    def _copy_items(self, items: Any, copies: Any) -> None:
        """All at once if none needs a stub, as is usual for the nodes of a graph."""
        are_nodes = items and isinstance(items[0], NodeProto)
        if are_nodes and not any(map(_needs_stub, node_tensors(items))):
            copies.MergeFrom(items)
            return
        for item in items:
            self._copy_structure(item, copies.add())


def _is_light(source: ModelProto | GraphProto) -> bool:
    """True if its large tensors take less time to copy than to replace by stubs and put back."""
    size, large = 0, []
    for tensor in filter(_needs_stub, tensors(source)):
        size += nominal_size(tensor)
        if size > _CHEAP_TO_COPY or is_external(tensor) or tensor.data_type == TensorProto.STRING:
            return False
        large.append(tensor)
    return all(held_size(tensor) == nominal_size(tensor) for tensor in large)


def _needs_stub(tensor: TensorProto) -> bool:
    """Also checks a small tensor, as passes read those. A large one is checked when it is read."""
    if is_small_and_sound(tensor):
        return False
    damage.require_possible_shape(tensor)
    if is_external(tensor) or nominal_size(tensor) >= LARGE:
        return True
    damage.require_fitting_values(tensor)
    return False
