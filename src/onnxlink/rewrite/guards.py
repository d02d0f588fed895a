"""Nodes that make a part inside a model refuse the sizes and ranks that it refuses alone."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, TensorProto, TypeProto, helper

from onnxlink._errors import LinkError
from onnxlink.graph import schemas, types
from onnxlink.graph.edit import remove_at
from onnxlink.graph.index import Index
from onnxlink.graph.names import Labels
from onnxlink.infer.known import Known
from onnxlink.infer.rules import SHAPE_READERS

_FIRST_SPLIT_WITH_SIZES_INPUT = 13
_NAME = re.compile(r"guard(_\d+)* .* -> .*: (rank \d+, (checked|passed on)|size \d+ on axis \d+)")


@dataclass(frozen=True)
class Guard:
    """What is not proved of the value on one wire."""

    source: str
    target: str
    element: int
    rank: int | None
    sizes: tuple[tuple[int, int], ...]  # each axis with its size

    @classmethod
    def needed(cls, source: object, known: Known, target: object, port: TypeProto) -> Guard | None:
        """The guard for a value that feeds an input of the type `port`, unless all is proved."""
        # A runtime checks only tensors, and takes any shape for a scalar.
        wanted = types.shape_of(port) if port.HasField("tensor_type") else None
        if not wanted:
            return None
        proved = known.proved_shape
        has_rank = proved is not None and len(proved) == len(wanted)
        given = dict(enumerate(proved or ())) if has_rank else {}
        sizes = tuple(
            (a, size) for a, size in types.fixed_sizes(port).items() if given.get(a) != size
        )
        if has_rank and not sizes:
            return None
        rank = None if has_rank else len(wanted)
        return cls(str(source), str(target), port.tensor_type.elem_type, rank, sizes)

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}: {', '.join(self._checks())}"

    def body(self, value: str, labels: Labels, opset: int, scope: str = "") -> GraphProto:
        """The nodes that check `value`. The last one passes it on, and must stay undeclared.

        A runtime names the node that fails, so their names, within `scope`, say what they check.
        """
        self._require_possible(opset)
        body, label = GraphProto(), labels.claim("guard")
        wire = f"{self.source} -> {self.target}".replace("/", "_")  # a slash would start a scope
        checks = iter(self._checks())

        def add(op_type: str, inputs: list[str], check: str, **attributes: Any) -> str:
            output, name = f"{label}/{op_type}_{len(body.node)}", f"{scope}{label} {wire}: {check}"
            body.node.append(helper.make_node(op_type, inputs, [output], name, **attributes))
            return output

        def number(size: int) -> str:
            name = f"{label}/wanted_{len(body.node)}"
            body.initializer.append(helper.make_tensor(name, TensorProto.INT64, [1], [size]))
            return name

        if self.rank is not None:
            shape = add("Shape", [value], "shape")
            shape = add("Reshape", [shape, number(self.rank)], check := next(checks))
            value = add("Reshape", [value, shape], f"{check}, checked")
            if not self.sizes:  # onnxruntime would join it to a later Reshape, and skip the check
                value = add("Concat", [value], f"{check}, passed on", axis=0)
        for (axis, size), check in zip(self.sizes, checks, strict=True):
            if opset < _FIRST_SPLIT_WITH_SIZES_INPUT:
                value = add("Split", [value], check, axis=axis, split=[size])
            else:
                value = add("Split", [value, number(size)], check, axis=axis)
        return body

    def _checks(self) -> list[str]:
        rank = [] if self.rank is None else [f"rank {self.rank}"]
        return rank + [f"size {size} on axis {axis}" for axis, size in self.sizes]

    def _require_possible(self, opset: int) -> None:
        split, element = schemas.schema_at("", "Split", opset), types.element_name(self.element)
        if self.element and (split is None or f"tensor({element})" not in split.inputs[0].types):
            raise LinkError(
                f"{self.target!r} takes only {' and '.join(self._checks())}, which is not proved "
                f"of {self.source!r}, and a {element} cannot be checked at run time. Fix the "
                "sizes first with `onnxlink edit --fix` or `--shape`."
            )


def is_guard(name: str) -> bool:
    """True for the name of a node that checks a size or passes on a checked rank."""
    return _NAME.search(name) is not None


def withdraw_if_only_measured(graph: GraphProto, guarded: Iterable[str]) -> None:
    """Where only Shape reads what follows a guard, declarations would let a runtime skip it."""
    index = Index(graph)
    for name in guarded:
        reached, pending = {name}, [name]
        while pending and pending[-1] not in index.outputs:
            nodes = [index.nodes[at] for at in index.readers.get(pending.pop(), ())]
            made = {o for n in nodes if n.op_type not in SHAPE_READERS for o in n.output} - reached
            reached |= made
            pending += made
        if not pending:
            remove_at(
                graph.value_info, [at for at, v in enumerate(graph.value_info) if v.name in reached]
            )
