"""`chain`."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink._patterns import as_list
from onnxlink.api.blueprint import Blueprint, name_parts
from onnxlink.api.builder import Outputs
from onnxlink.api.model import Model, Source, part_of
from onnxlink.opsets.versions import Opset


def chain(
    *sources: Source,
    share: str | Iterable[str] = (),
    outputs: Outputs | None = None,
    opset: Opset | None = None,
    dedupe: bool = True,
    verify: bool = False,
    merge_common: bool = False,
) -> Model:
    """Link models in a row, each feeding the next.

    An input takes the nearest earlier output of its name. Where no name joins a model to the one
    before, the one pairing whose types fit is taken. `share` names inputs that several models
    read as one. `outputs` lists `[NAME=]PART.VALUE`, where a part is named after its file or graph.
    `merge_common` computes once what several models compute alike.
    """
    parts = name_parts([(None, part_of(source)) for source in sources])
    builder = Blueprint(parts, is_chain=True, share=as_list(share)).wired()
    return builder.build(
        outputs, opset=opset, dedupe=dedupe, verify=verify, merge_common=merge_common
    )
