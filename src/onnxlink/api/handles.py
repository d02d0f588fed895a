"""The parts of a pipeline, and the values that are wired between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxlink._errors import LinkError, suggestion
from onnxlink.graph import types
from onnxlink.linking.parts import End, Feed
from onnxlink.linking.wiring import Wiring


@dataclass(frozen=True, repr=False)
class Value:
    """A value in a `Pipeline`: an input, or something that a part computes."""

    _wiring: Wiring
    _feed: Feed  # its name may be a pattern

    def cast(self, dtype: Any) -> Value:
        """The same value in another element type: a numpy dtype, a name or a TensorProto code."""
        for feed in self._wiring.matches(self._feed).values():
            type_ = self._wiring.type_of(feed)
            if type_ is not None and not type_.HasField("tensor_type"):
                raise LinkError(
                    f"Cannot cast {str(feed.source)!r}: it is a {types.describe(type_)}."
                )
        feed = replace(self._feed, casts=(*self._feed.casts, types.element_code(dtype)))
        return Value(self._wiring, feed)

    def __repr__(self) -> str:
        is_one = self._feed.source.part is not None and () in self._wiring.matches(self._feed)
        type_ = self._wiring.type_of(self._feed) if is_one else None
        typed = "" if type_ is None else f": {types.describe(type_)}"
        return f"<onnxlink.Value {str(self._feed.source)!r}{typed}>"


def feed_of(value: Value, wiring: Wiring, what: str) -> Feed:
    if not isinstance(value, Value):
        raise TypeError(
            f"{what} needs a Value such as part['name'] or p.input('name'), not {value!r}. "
            "A constant is a numpy array, such as np.float32(2)."
        )
    if value._wiring is not wiring:
        raise LinkError(f"{what} is given {str(value._feed.source)!r}, of another pipeline.")
    return value._feed


class Part:
    """A model in a `Pipeline`. `part["name"]` is an output of it, or any value inside it."""

    def __init__(self, _wiring: Wiring, _name: str) -> None:
        self._wiring, self._part = _wiring, _wiring.parts[_name]
        inputs = {name: Value(_wiring, feed) for name, feed in self._part.feeds.items()}
        ends = [End(_name, value.name) for value in self._part.graph.output[:]]
        outputs = {end.name: Value(_wiring, Feed(end)) for end in ends}
        self._inputs = _NamedValues(inputs, f"an input of {_name}")
        self._outputs = _NamedValues(outputs, f"an output of {_name}")

    @property
    def name(self) -> str:
        return self._part.name

    @property
    def inputs(self) -> Mapping[str, Value]:
        """What feeds each input, to feed other parts the same."""
        return self._inputs

    @property
    def outputs(self) -> Mapping[str, Value]:
        return self._outputs

    def __getitem__(self, name: str) -> Value:
        """A name with `*` stands for all the outputs that match, or else all such inputs."""
        feed = Feed(End(self.name, name))
        if (exact := self._wiring.matches(feed).get(())) is not None:
            self._wiring.type_of(exact)  # an inner value without a type fails here
        return Value(self._wiring, exact or feed)

    def __repr__(self) -> str:
        return f"<onnxlink.Part {self.name}>"


class _NamedValues(dict[str, Value]):
    """Offers the closest names for a missing one."""

    def __init__(self, values: dict[str, Value], what: str) -> None:
        super().__init__(values)
        self._what = what

    def __missing__(self, name: str) -> Value:
        raise _UnknownNameError(f"{name!r} is not {self._what}. {suggestion(name, self)}")


class _UnknownNameError(LinkError, KeyError):
    __str__ = LinkError.__str__  # KeyError would quote the message
