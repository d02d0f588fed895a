"""`parse` and `op`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnxlink.api.model import Model, as_identifier
from onnxlink.glue.header import DEFAULT_OPSET
from onnxlink.glue.operators import operator
from onnxlink.glue.text import parsed


def parse(text: str, *, opset: int = DEFAULT_OPSET) -> Model:
    """A part in onnx's text syntax: `top (logits) => (p) { p = Softmax(logits) }`.

    The header and the types may be left out. Missing types come from what is wired to the part.
    """
    if not isinstance(text, str):
        raise TypeError(f"parse takes a string, not {type(text).__name__}.")
    artifact = parsed(text, opset)
    return Model(replace(artifact, name=as_identifier(artifact.name)))


def op(op_type: str, *, domain: str = "", opset: int = DEFAULT_OPSET, **attributes: Any) -> Model:
    """A part that is one node, with the ports and the types of the place where it is used.

    With another `domain`, `opset` is that domain's version: by default 5 for ai.onnx.ml, else 1.
    """
    if not isinstance(op_type, str):
        raise TypeError(f"op takes the name of an operator, not {type(op_type).__name__}.")
    return Model(operator(op_type, domain, opset, attributes))
