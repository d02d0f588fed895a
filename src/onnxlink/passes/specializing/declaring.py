"""The declared types of inner values and outputs: when they serve, and bringing them up to date."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from onnx import GraphProto, TypeProto

from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.types import Size
from onnxlink.graph.walk import declarations
from onnxlink.passes.specializing.known import Known


def claims_in(graph: GraphProto) -> dict[str, TypeProto]:
    """Of two declarations of a value, one with a shape counts."""
    typed = [value for value in declarations(graph) if types.is_known(value.type)]
    typed.sort(key=lambda value: types.shape_of(value.type) is not None)
    return {value.name: value.type for value in typed}


@dataclass(frozen=True)
class Declarer:
    fixed: Mapping[str, int]  # the sizes of the symbols that no input has any more
    free: Collection[str]  # the symbols that inputs still have
    symbols: Mapping[str, str]  # one of those for each made-up symbol that is known to be the same

    def believed(self, inferred: Known, claim: TypeProto | None) -> Known:
        """For a value of which inference could tell nothing, such as a custom operator's output."""
        if types.shape_of(inferred.type) is not None:
            return inferred
        if claim is None or not types.is_known(claim):
            return Known(inferred.type, is_obscured=True)
        type_ = copy_of(claim)
        for dimension in types.dimensions(type_):
            size = types.size_of(dimension)
            if isinstance(size, str):
                size = self.fixed.get(size, self._public(size))
            types.set_size(dimension, size)
        return Known(type_, is_obscured=types.shape_of(type_) is None)

    def update(self, declared: TypeProto, known: TypeProto) -> None:
        """Write the sizes that are known. A symbol stays where no number was found for it."""
        tensor, found = types.tensor_part(declared), types.tensor_part(known)
        if tensor is None or found is None or not found.elem_type:
            return
        if declared.WhichOneof("value") != known.WhichOneof("value"):
            return
        tensor.elem_type = found.elem_type
        if (shape := types.shape_of(known)) is None:
            return
        if not tensor.HasField("shape") or len(tensor.shape.dim) != len(shape):
            tensor.shape.SetInParent()
            del tensor.shape.dim[:]
            for _ in shape:
                tensor.shape.dim.add()
        for dimension, size in zip(tensor.shape.dim, shape, strict=True):
            claimed = types.size_of(dimension)
            is_replaceable = not isinstance(claimed, str) or claimed in self.fixed
            if isinstance(size, int):
                types.set_size(dimension, size)
            elif is_replaceable and (symbol := self._public(size)):
                types.set_size(dimension, symbol)

    def declarable(self, type_: TypeProto) -> TypeProto:
        """Without the made-up symbols."""
        return types.without_symbols(type_, keep=self.free.__contains__)

    def _public(self, size: Size) -> Size:
        return size if size in self.free else self.symbols.get(str(size))
