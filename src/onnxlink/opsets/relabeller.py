"""Moving functions to the model's opset only where that changes no node."""

from __future__ import annotations

from collections.abc import Collection

from onnx import FunctionProto

from onnxlink.graph.calls import CallGraph, FunctionId, function_id
from onnxlink.graph.imports import Versions
from onnxlink.infer.facts import Surroundings
from onnxlink.opsets.converter import Converter
from onnxlink.rewrite.refusal import ConversionError
from onnxlink.storage.skeleton import Skeleton


class Relabeller(Converter):
    """A function whose nodes would have to be rewritten stays at its opset, and is `blocked`."""

    def __init__(
        self,
        skeleton: Skeleton,
        calls: CallGraph,
        targets: Versions,
        functions: Collection[FunctionId] | None = None,
    ) -> None:
        super().__init__(skeleton, calls, targets, functions)
        # The protos, not their ids: a clone gets its name only after it is rewritten.
        self._refused: list[tuple[FunctionProto, str]] = []

    @property
    def blocked(self) -> dict[FunctionId, str]:
        return {function_id(function): reason for function, reason in self._refused}

    def rewrite_function(self, function: FunctionProto, site: Surroundings) -> FunctionProto:
        if function_id(function) not in self._movable:
            return super().rewrite_function(function, site)
        try:
            return self._moved(function, site, may_rewrite=False)
        except ConversionError as error:
            result = self.rewritten_body(function, site, self.context.versions_in(function))
            self._refused.append((result, str(error)))
            return result
