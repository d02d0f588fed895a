"""Fixing the sizes of a model's inputs."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ModelProto, TypeProto, ValueInfoProto, helper

from onnxlink._errors import LinkError, is_whole_number, listing, suggestion
from onnxlink._patterns import select
from onnxlink._report import Edit, Report
from onnxlink.graph import types
from onnxlink.graph.edit import remove_initializers
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.walk import all_graphs, declarations
from onnxlink.infer import formulas
from onnxlink.infer.facts import Facts
from onnxlink.infer.sizes import LARGEST

Asked = int | str | None  # a size, a name for a free one, or nothing
FREE = -1


class Sizes:
    """Narrows the inputs, and keeps account of the symbols that thereby get a size."""

    def __init__(self, model: ModelProto, report: Report) -> None:
        self._model, self._report = model, report
        self._fixed: dict[str, int] = {}
        self._settled: dict[str, int] = {}  # also the symbols that shapes gave one size
        self._seen: dict[str, set[int]] = {}  # the sizes that a symbol got, input by input
        self._were_fixed = {v.name: types.fixed_sizes(v.type) for v in model.graph.input}
        self.changes: dict[tuple[str, int], int | str | None] = {}  # of sizes that were fixed

    def fix(self, sizes: Mapping[str, Any]) -> None:
        dimensions = self._free_dimensions()
        names = dict.fromkeys(dimension.dim_param for _, dimension in dimensions)
        known = dict.fromkeys([*(term for name in names for term in formulas.terms(name)), *names])
        for name, size in sizes.items():
            if name not in known:
                raise LinkError(
                    f"No input has a dimension {name!r}. {suggestion(name, known)} Sizes without "
                    "a name are fixed with --shape INPUT=1,3,224,224 (shapes=)."
                )
            self._fixed[name] = _whole_number(size, f"The size of {name!r}")
            self._report.edited.append(Edit("fixed", f"{name} = {size}"))
        for name in names:
            self._require_consistent(name)
        for _, dimension in dimensions:
            if dimension.dim_param in self._fixed:
                dimension.dim_value = self._fixed[dimension.dim_param]

    def set_shapes(self, shapes: Mapping[str, Sequence[Any]]) -> None:
        inputs = feedable_inputs(self._model)
        for glob, sizes in shapes.items():
            if isinstance(sizes, str | bytes) or not hasattr(sizes, "__len__"):
                raise LinkError(f"The shape of {glob!r} must be a list of sizes, not {sizes!r}.")
            shape = [_size(size, f"A size of {glob!r}") for size in sizes]
            for name in select(glob, inputs, "input"):
                was = types.describe(inputs[name].type)
                self.narrow(inputs[name], self._without_changes(inputs[name], shape))
                if (described := types.describe(inputs[name].type)) != was or not self.changes:
                    self._report.edited.append(Edit("fixed", f"{name}: {described}"))
        # A shape wins over a formula, since exporters write `past + 1` for any total length.
        for _, dimension in self._free_dimensions():
            types.set_size(dimension, formulas.substituted(dimension.dim_param, self._fixed))

    def _without_changes(self, value: ValueInfoProto, shape: Sequence[Asked]) -> list[int | None]:
        """The sizes for the free axes. Those for fixed ones go into `changes`."""
        dimensions, sizes = types.dimensions(value.type), []
        for axis, size in enumerate(shape):
            old = self._were_fixed[value.name].get(axis) if len(dimensions) == len(shape) else None
            if old is not None and size not in (None, old):
                self.changes[value.name, axis] = None if size == FREE else size
            elif isinstance(size, str) and len(dimensions) == len(shape):
                dimensions[axis].dim_param = size
            sizes.append(size if isinstance(size, int) and size != FREE and old is None else None)
        return sizes

    def narrow(self, value: ValueInfoProto, shape: Sequence[int | None]) -> None:
        """Give one input these sizes. Other inputs keep the symbols that it had."""
        tensor = types.tensor_part(value.type)
        if tensor is None:
            raise LinkError(f"{value.name!r} is {types.describe(value.type)}, which has no shape.")
        if problem := types.shape_conflict(value.type, helper.make_tensor_type_proto(0, shape)):
            wanted = ",".join("?" if size is None else str(size) for size in shape)
            raise LinkError(
                f"The input {value.name!r} is {types.describe(value.type)}, and cannot be "
                f"[{wanted}]: {problem}."
            )
        tensor.shape.SetInParent()
        while len(tensor.shape.dim) < len(shape):
            tensor.shape.dim.add()
        for dimension, size in zip(tensor.shape.dim, shape, strict=True):
            if size is not None:
                if isinstance(symbol := types.size_of(dimension), str):
                    self._seen.setdefault(symbol, set()).add(size)
                dimension.dim_value = size

    def settle(self) -> None:
        """Once the inputs are final: fill the fixed terms into the model's other formulas."""
        self._check_defaults()
        still_free: dict[str, dict[str, None]] = {}
        for value, dimension in self._free_dimensions():
            for term in (dimension.dim_param, *formulas.terms(dimension.dim_param)):
                still_free.setdefault(term, {})[value.name] = None
        sizes = self._settled = dict(self._fixed)
        for symbol, seen in self._seen.items():
            if symbol in still_free:
                self._report.notes.append(
                    f"{symbol} is still free in {listing(still_free[symbol], 3)}. "
                    f"--fix {symbol}={min(seen)} fixes it in all inputs."
                )
            elif len(seen) == 1:
                sizes[symbol] = min(seen)
        inner = [
            d
            for g in all_graphs(self._model.graph)
            for v in declarations(g)
            for d in types.dimensions(v.type)
        ]
        outcomes = {
            name: formulas.substituted(name, self._fixed)
            for name in {dimension.dim_param for dimension in inner} - {""}
        }
        # Only inference may put a number in the place of a name.
        for dimension in inner:
            if isinstance(outcome := outcomes.get(dimension.dim_param), str):
                dimension.dim_param = outcome

    def pass_on_declared(self, facts: Facts) -> None:
        """After an unknown operator, an output that no node reads takes the size of its name."""
        for value in facts.graph.output:
            type_ = None if value.name in facts.index.readers else facts.type_of(value.name)
            names = types.shape_of(type_ or TypeProto()) or ()
            for dimension, name in zip(types.dimensions(value.type), names, strict=False):
                size = formulas.substituted(name, self._settled) if isinstance(name, str) else None
                if isinstance(size, int) and 0 <= size <= LARGEST:
                    dimension.dim_value = size

    def _free_dimensions(self) -> list[tuple[ValueInfoProto, types.Dimension]]:
        return [
            (value, dimension)
            for value in feedable_inputs(self._model).values()
            for dimension in types.dimensions(value.type)
            if isinstance(types.size_of(dimension), str)
        ]

    def _require_consistent(self, name: str) -> None:
        from_terms = formulas.substituted(name, {n: s for n, s in self._fixed.items() if n != name})
        if isinstance(from_terms, int) and not 0 <= from_terms <= LARGEST:
            raise LinkError(f"The dimension {name!r} would be {from_terms}. Choose other sizes.")
        if isinstance(from_terms, int) and self._fixed.get(name, from_terms) != from_terms:
            raise LinkError(
                f"The dimension {name!r} cannot be {self._fixed[name]}: its terms make it "
                f"{from_terms}. Leave it out, and it follows from them, or overrule them with "
                "--shape (shapes=)."
            )

    def _check_defaults(self) -> None:
        graph, inputs = self._model.graph, feedable_inputs(self._model)
        misfits: dict[str, TypeProto] = {
            tensor.name: default
            for tensor in graph.initializer
            if tensor.name in inputs
            and types.shape_conflict(
                default := types.type_of_tensor(tensor), inputs[tensor.name].type
            )
        }
        for name, default in misfits.items():
            # An empty default only stands for "not given".
            if 0 not in (types.shape_of(default) or ()):
                raise LinkError(
                    f"The input {name!r} would be {types.describe(inputs[name].type)}, and its "
                    f"default is {types.describe(default)}. Choose other sizes, or give it values "
                    f"with --bind {name}=FILE.npy (bind=)."
                )
            self._report.dropped.append(f"the empty default of {name}, which no longer fits")
        remove_initializers(graph, misfits)


def _size(size: Any, subject: str) -> Asked:
    if isinstance(size, str):
        if not size.isidentifier() and size != "?":
            raise LinkError(f"{subject} must be a whole number or a name, not {size!r}.")
        return None if size == "?" else size
    if size is None or (is_whole_number(size) and size == FREE):
        return size and FREE
    return _whole_number(size, subject)


def _whole_number(size: Any, subject: str) -> int:
    if not is_whole_number(size) or not 0 <= operator.index(size) <= LARGEST:
        raise LinkError(f"{subject} must be a whole number that is not negative, not {size!r}.")
    return operator.index(size)
