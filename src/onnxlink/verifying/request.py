"""What the user asks of a comparison, checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxlink._errors import LinkError, suggestion
from onnxlink.graph import types
from onnxlink.graph.arrays import as_element_type
from onnxlink.graph.imports import feedable_inputs
from onnxlink.infer import formulas
from onnxlink.origins.artifact import Artifact, CannotRun, Values
from onnxlink.verifying import arrays
from onnxlink.verifying.distance import Tolerance

Libraries = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Request:
    inputs: Values
    dims: Mapping[str, int]
    tolerance: Tolerance
    libraries: list[Path]
    progress: Callable[[str], None] = lambda _: None  # is told of each load and each run

    @classmethod
    def of(
        cls,
        inputs: Mapping[str, Any] | None,
        dims: Mapping[str, int] | None,
        rtol: float | None,
        atol: float | None,
        custom_ops: Libraries,
    ) -> Request:
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (isinstance(value, Real) and value >= 0):
                raise LinkError(f"{name} must be a number of at least 0, not {value!r}.")
        for name, size in (dims or {}).items():
            if not isinstance(size, Integral) or size < 0:
                raise LinkError(f"The size of {name!r} must be a whole number, not {size!r}.")
        paths = [custom_ops] if isinstance(custom_ops, str | os.PathLike) else custom_ops
        libraries = list(dict.fromkeys(map(Path, paths)))
        for library in libraries:
            if not library.is_file():
                raise LinkError(f"{library}: no such library of custom operators.")
        sizes = {name: int(size) for name, size in (dims or {}).items()}
        return cls(dict(inputs or {}), sizes, Tolerance(rtol, atol), libraries)

    def fitted_to(self, model: Artifact) -> Request:
        """The request with its inputs as onnxruntime takes them for `model`."""
        declared = {name: v.type for name, v in feedable_inputs(model.skeleton.proto).items()}
        for name in self.inputs:
            if name not in declared:
                raise LinkError(f"The model has no input {name!r}. {suggestion(name, declared)}")
        names = [d.dim_param for type_ in declared.values() for d in types.dimensions(type_)]
        names += [term for name in names for term in formulas.terms(name)]
        for name in self.dims:
            if not name or name not in names:
                advice = suggestion(name, filter(None, names))
                raise LinkError(f"No input has a dimension {name!r}. {advice}")
        inputs = {name: _fitted(name, v, declared[name]) for name, v in self.inputs.items()}
        return replace(self, inputs=inputs)


def _fitted(name: str, value: Any, declared: TypeProto) -> Any:
    if not declared.HasField("tensor_type"):
        return value
    wanted = declared.tensor_type.elem_type
    try:
        array = _as_array(value, wanted, f"Cannot set the input {name!r}")
        actual = helper.make_tensor_type_proto(arrays.element_type_of(array), array.shape)
    except LinkError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError, CannotRun) as error:
        raise LinkError(
            f"The value given for {name!r} is no array of {types.element_name(wanted)}: {error}."
        ) from None
    if problem := types.conflict(actual, declared):
        raise LinkError(
            f"The value given for {name!r} is {types.describe(actual)}, and the input is "
            f"{types.describe(declared)}: {problem}."
        )
    return array


def _as_array(value: Any, wanted: int, subject: str) -> Any:
    dtype, array = arrays.dtype_of(wanted), np.asarray(value)
    if array.dtype.kind in "OUS" and wanted == TensorProto.STRING:
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype.type is np.void and not arrays.is_native(types.element_name(wanted)):
        return array.view(dtype)  # an .npz cannot name these types
    return as_element_type(array, wanted, subject)
