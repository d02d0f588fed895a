"""The parts of a pipeline, and the values that are wired between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, suggestion
from onnxlink.analysis.facts import Context, Facts
from onnxlink.graph import types
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.walk import by_name, defined_names
from onnxlink.linking.wires import End, Feed, WiredPart


@dataclass(frozen=True, repr=False)
class Value:
    """A value in a `Pipeline`: an input, or something that a part computes."""

    _owner: object
    _feed: Feed
    _type: TypeProto | None  # before any cast; an input's is settled by the parts that read it
    _matches: tuple[tuple[tuple[str, ...], Value], ...] = ()  # if its name has a * in it

    def cast(self, dtype: Any) -> Value:
        """The same value in another element type: a numpy dtype, a name or a TensorProto code."""
        if self._type is not None and not self._type.HasField("tensor_type"):
            raise LinkError(
                f"Cannot cast {str(self._feed.source)!r}: it is a {types.describe(self._type)}."
            )
        feed = replace(self._feed, casts=(*self._feed.casts, _element_type(dtype)))
        return replace(
            self, _feed=feed, _matches=tuple((s, v.cast(dtype)) for s, v in self._matches)
        )

    def __hash__(self) -> int:
        return hash(self._feed)

    def __repr__(self) -> str:
        typed = (
            "" if self._type is None else f": {types.describe(self._feed.type_from(self._type))}"
        )
        return f"<onnxlink.Value {str(self._feed.source)!r}{typed}>"


def _element_type(dtype: Any) -> int:
    """A name is ONNX's if it is one, so that "float" has 32 bits."""
    codes = {name.lower(): code for name, code in TensorProto.DataType.items() if code}
    if isinstance(dtype, str) and dtype.lower() in codes:
        return codes[dtype.lower()]
    if isinstance(dtype, int) and dtype in codes.values():
        return dtype
    try:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype if dtype is not None else "?!"))
    except (TypeError, ValueError, KeyError):
        raise LinkError(
            f"{dtype!r} is not an element type. {suggestion(str(dtype), codes)}"
        ) from None


class Part:
    """A model in a `Pipeline`. `part["name"]` is an output of it, or any value inside it."""

    def __init__(self, _owner: object, _wired: WiredPart, _inputs: dict[str, Value]) -> None:
        self._owner, self._wired, self._inputs = _owner, _wired, _inputs
        self._graph = _wired.skeleton.proto.graph
        self._outputs = by_name(self._graph.output[:])

    @property
    def name(self) -> str:
        return self._wired.name

    @property
    def inputs(self) -> Mapping[str, Value]:
        """What feeds each input, to feed other parts the same."""
        return _Lookup(self._inputs, f"an input of {self.name}")

    @property
    def outputs(self) -> Mapping[str, Value]:
        return _Lookup({name: self[name] for name in self._outputs}, f"an output of {self.name}")

    def __getitem__(self, name: str) -> Value:
        """A name with `*` stands for all the outputs that match, or else all such inputs."""
        if name in self._outputs:
            return Value(self._owner, Feed(End(self.name, name)), self._outputs[name].type)
        if name in self._inputs:
            return self._inputs[name]
        if name in self._inner_names:
            return Value(self._owner, Feed(End(self.name, name)), self._inner_type(name))
        if "*" not in str(name):
            hint = suggestion(name, [*self._outputs, *self._inputs, *self._inner_names])
            raise LinkError(f"{self.name} has no value {name!r}. {hint}")
        try:
            found = patterns.captures(name, self._outputs, f"output of {self.name}")
        except LinkError:
            found = patterns.captures(
                name, [*self._outputs, *self._inputs], f"output of {self.name}"
            )
        matches = tuple((stars, self[match]) for stars, match in found.items())
        return Value(self._owner, Feed(End(self.name, name)), None, matches)

    def __repr__(self) -> str:
        return f"<onnxlink.Part {self.name}>"

    @cached_property
    def _inner_names(self) -> dict[str, None]:
        return dict.fromkeys(defined_names(self._graph))

    @cached_property
    def _facts(self) -> Facts:
        skeleton = self._wired.skeleton
        return Context(skeleton, CallGraph(skeleton.proto)).main_facts()

    def _inner_type(self, name: str) -> TypeProto:
        if (type_ := self._facts.shaped_type_of(name)) is None:
            raise LinkError(
                f"The type of {name!r} in {self.name} is not declared and cannot be inferred. "
                "Add a value_info for it to the model."
            )
        # Inference makes up names for unknown sizes, and those promise nothing.
        declared = {dimension.dim_param for dimension in types.symbolic_dimensions(self._graph)}
        return types.without_symbols(type_, keep=declared.__contains__)


class _Lookup(Mapping[str, Value]):
    """A mapping that offers the closest names for a missing one."""

    def __init__(self, values: dict[str, Value], what: str) -> None:
        self._values, self._what = values, what

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            raise _UnknownNameError(
                f"{name!r} is not {self._what}. {suggestion(name, self._values)}"
            )
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class _UnknownNameError(LinkError, KeyError):
    __str__ = LinkError.__str__  # KeyError would quote the message
