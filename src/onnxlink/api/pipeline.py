"""`Pipeline`: any acyclic arrangement of models, wired as one calls functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, listing
from onnxlink.api import glue
from onnxlink.api.builder import Builder, Outputs
from onnxlink.api.handles import Part, Value, feed_of
from onnxlink.api.model import Model, Source, part_of
from onnxlink.glue.header import DEFAULT_OPSET
from onnxlink.glue.placing import offering
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.names import Names
from onnxlink.linking.parts import End, Feed
from onnxlink.opsets.versions import Opset
from onnxlink.origins.artifact import Artifact
from onnxlink.showing import drawing

Array = np.ndarray[Any, Any] | np.generic


class Pipeline:
    """Models and the wires between them. A bad wire fails on the line that makes it."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._wiring = self._builder.wiring
        self._operator_names = Names()

    def input(self, name: str) -> Value:
        """An input of the pipeline. Bind parts to it to rename their inputs or to share one."""
        if not isinstance(name, str) or not name:
            raise LinkError(f"An input needs a name, and {name!r} is not one.")
        return Value(self._wiring, Feed(End(None, name)))

    def add(
        self, name: str, source: Source, inputs: Mapping[str, Value | Array] | None = None
    ) -> Part:
        """Add a model, with `inputs` bound to earlier values or to constant arrays.

        The other inputs become the pipeline's.
        """
        return self._add(name, part_of(source), inputs or {}, None)

    def op(
        self,
        op_type: str,
        *inputs: Value | Array | None,
        domain: str = "",
        opset: int = DEFAULT_OPSET,
        outputs: int = 1,
        **attributes: Any,
    ) -> Any:
        """Add one node. Returns its `Value`, or a tuple of them if it has several outputs."""
        artifact = part_of(glue.op(op_type, domain=domain, opset=opset, **attributes))
        ports = list(feedable_inputs(offering(artifact, len(inputs)).proto))
        if len(inputs) > len(ports):
            raise LinkError(
                f"{op_type} takes {listing(ports) or 'nothing'}, not {len(inputs)} inputs."
            )
        bound = {
            port: value for port, value in zip(ports, inputs, strict=False) if value is not None
        }
        while (name := self._operator_names.fresh(op_type)) in self._wiring.parts:
            pass
        values = tuple(self._add(name, artifact, bound, outputs).outputs.values())
        return values[0] if outputs == 1 else values

    def build(
        self,
        *,
        outputs: Outputs | None = None,
        opset: Opset | None = None,
        dedupe: bool = True,
        verify: bool = False,
        merge_common: bool = False,
    ) -> Model:
        """Link the parts. The default outputs are those that no part reads.

        `outputs` maps names to values, or lists values. What they do not need is dropped.
        `merge_common` computes once what several parts compute alike.
        """
        return self._builder.build(
            outputs, opset=opset, dedupe=dedupe, verify=verify, merge_common=merge_common
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """The picture in a notebook."""
        drawn = drawing.for_notebook(self._builder.picture()) if self._wiring.parts else {}
        return {"text/plain": repr(self), **drawn}

    def __repr__(self) -> str:
        return f"<onnxlink.Pipeline of {', '.join(self._wiring.parts) or 'no parts'}>"

    def _add(
        self,
        name: str,
        artifact: Artifact,
        inputs: Mapping[str, Value | Array],
        outputs: int | None,
    ) -> Part:
        self._wiring.require_new_name(name)
        declared = feedable_inputs(offering(artifact, len(inputs)).proto)
        bindings: list[tuple[str, Feed]] = []
        constants: dict[str, TensorProto] = {}
        for pattern, value in inputs.items():
            if isinstance(value, np.ndarray | np.generic):
                targets = patterns.captures(pattern, declared, f"input of {name}").values()
                constants |= dict.fromkeys(targets, _as_tensor(value))
            else:
                what = f"The input {pattern!r} of {name}"
                bindings.append((pattern, feed_of(value, self._wiring, what)))
        feeds = self._wiring.resolve(name, declared, bindings)
        for input_ in feeds.keys() & constants.keys():
            raise LinkError(
                f"The input '{name}.{input_}' is fed twice: by an array and by a value."
            )
        self._builder.add(name, artifact, feeds, constants, outputs=outputs)
        return Part(self._wiring, name)


def _as_tensor(value: Array) -> TensorProto:
    array = np.asarray(value)
    is_text = array.dtype.kind in "US"
    try:
        return numpy_helper.from_array(
            array.astype(object if is_text else array.dtype.newbyteorder("="))
        )
    except (TypeError, ValueError, KeyError, RuntimeError):
        raise LinkError(f"No tensor holds an array of {array.dtype}.") from None
