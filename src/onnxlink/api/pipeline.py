"""`Pipeline`: any acyclic arrangement of models, wired as one calls functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxlink._errors import LinkError
from onnxlink.api.builder import Builder, Outputs
from onnxlink.api.model import Model, Source, artifact_of
from onnxlink.api.values import Part, Value, feed_of
from onnxlink.graph.imports import feedable_inputs
from onnxlink.linking.wires import End, Feed
from onnxlink.opsets.target import Opset
from onnxlink.showing import drawing


class Pipeline:
    """Models and the wires between them. A bad wire fails on the line that makes it."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._wiring = self._builder.wiring

    def input(self, name: str) -> Value:
        """An input of the pipeline. Bind parts to it to rename their inputs or to share one."""
        if not isinstance(name, str) or not name:
            raise LinkError(f"An input needs a name, and {name!r} is not one.")
        return Value(self._wiring, Feed(End(None, name)))

    def add(self, name: str, source: Source, inputs: Mapping[str, Value] | None = None) -> Part:
        """Add a model, with `inputs` bound to earlier values. The others become pipeline inputs."""
        artifact = artifact_of(source)
        self._wiring.require_new_name(name)
        bindings = [
            (pattern, feed_of(value, self._wiring, f"The input {pattern!r} of {name}"))
            for pattern, value in (inputs or {}).items()
        ]
        declared = feedable_inputs(artifact.skeleton.proto)
        self._builder.add(name, artifact, self._wiring.resolve(name, declared, bindings))
        return Part(self._wiring, name)

    def build(
        self,
        *,
        outputs: Outputs | None = None,
        opset: Opset | None = None,
        dedupe: bool = True,
        verify: bool = False,
    ) -> Model:
        """Link the parts. The default outputs are those that no part reads.

        `outputs` maps names to values, or lists values. What they do not need is dropped.
        """
        return self._builder.build(outputs, opset=opset, dedupe=dedupe, verify=verify)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """The picture in a notebook."""
        drawn = drawing.for_notebook(self._builder.picture()) if self._wiring.parts else {}
        return {"text/plain": repr(self), **drawn}

    def __repr__(self) -> str:
        return f"<onnxlink.Pipeline of {', '.join(self._wiring.parts) or 'no parts'}>"
