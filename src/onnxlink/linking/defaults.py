"""The defaults of inputs that several parts read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from onnx import TensorProto

from onnxlink._report import Report
from onnxlink.analysis.equal_tensors import are_equal
from onnxlink.graph.edit import remove_initializers
from onnxlink.linking.parts import WiredPart
from onnxlink.storage.skeleton import Skeleton

Reader = tuple[WiredPart, str]  # a part, and one of its inputs


class Defaults:
    def __init__(self, parts: Sequence[WiredPart]) -> None:
        self._parts = parts
        self._store = Skeleton()
        self._tensors: dict[tuple[str, str], list[TensorProto]] = {}
        for part in parts:
            self._store.take_weights_of(part.skeleton)
            for tensor in part.graph.initializer[:]:
                self._tensors[part.name, tensor.name] = [tensor]
            for sparse in part.graph.sparse_initializer[:]:
                self._tensors[part.name, sparse.values.name] = [sparse.values, sparse.indices]

    def holders(self, readers: Sequence[Reader]) -> list[Reader]:
        return [(part, name) for part, name in readers if (part.name, name) in self._tensors]

    def agree(self, readers: Sequence[Reader]) -> bool:
        """True if all the readers have a default, and the same one."""
        found = [self._tensors.get((part.name, name), []) for part, name in readers]
        if len({len(tensors) for tensors in found}) > 1 or not found[0]:
            return False
        return all(are_equal(halves, self._store) for halves in zip(*found, strict=True))

    def settle(self, inputs: Mapping[str, Sequence[Reader]], report: Report) -> Collection[str]:
        """Leave each input one default at most, in its first reader. Returns those with one."""
        unwanted: dict[str, set[str]] = defaultdict(set)
        with_default = set()
        for name, readers in inputs.items():
            holders = self.holders(readers)
            if holders and self.agree(readers):
                with_default.add(name)
                holders = holders[1:]
            elif holders:
                report.dropped.append(f"the default of {name}, on which its readers disagree")
            for part, input_ in holders:
                unwanted[part.name].add(input_)
        for part in self._parts:
            if part.name in unwanted:
                remove_initializers(part.graph, unwanted[part.name])
        return with_default
