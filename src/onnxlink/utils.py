"""A drop-in for `onnx.utils.extract_model` and `Extractor`. Files keep their weights on disk."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto

from onnxlink import _errors
from onnxlink._errors import LinkError
from onnxlink.analysis.lookup import Lookup
from onnxlink.check import faults
from onnxlink.graph import edit, imports, walk
from onnxlink.passes import extract
from onnxlink.passes.extract.extractor import Extractor as _Extractor
from onnxlink.passes.normalize import borrowed
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.storage import reader, writer
from onnxlink.storage.skeleton import Skeleton

__all__ = ["Extractor", "extract_model"]


class Extractor:
    """Takes any number of parts from a model in memory, which stays as it is."""

    def __init__(self, model: ModelProto) -> None:
        _errors.require_type(model, ModelProto, "model")
        self.model, self.graph = model, model.graph
        self._extractor = _Extractor(borrowed(model))

    def extract_model(self, input_names: Sequence[str], output_names: Sequence[str]) -> ModelProto:
        """The part that computes `output_names` from exactly `input_names`."""
        skeleton = _piece(self._extractor, input_names, output_names)
        faults.check_against(skeleton, [self._extractor.skeleton], may_lack_rank=True)
        return skeleton.into_proto()


def extract_model(
    input_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str],
    input_names: Sequence[str],
    output_names: Sequence[str],
    check_model: bool = True,
    infer_shapes: bool = True,
) -> None:
    """Write the part of a model that computes `output_names` from exactly `input_names`.

    `check_model` checks the result. `infer_shapes` gives it a value_info for each inner value;
    the types of its inputs and outputs are inferred either way.
    """
    if not os.fspath(output_path):
        raise LinkError("output_path is empty. Name the file to write.")
    path = Path(input_path)
    source = reader.read(path)
    if os.path.exists(output_path) and path.samefile(output_path):
        raise LinkError(f"output_path is the input model, {path}. Name another file.")
    with _errors.about(path.name):
        extractor = _Extractor(source)
        skeleton = _piece(extractor, input_names, output_names)
        if infer_shapes:
            _describe_values(skeleton.proto.graph, extractor)
        if check_model:
            faults.check_against(skeleton, [extractor.skeleton], may_lack_rank=True)
    skeleton.had_external_data = False  # as with onnx, only a result over 2 GB gets a data file
    writer.write(skeleton, Path(output_path))


def _piece(
    extractor: _Extractor, input_names: Sequence[str], output_names: Sequence[str]
) -> Skeleton:
    inputs = _exact(input_names, "input_names", extractor)
    outputs = _exact(output_names, "output_names", extractor)
    piece = extract.extract(extractor, inputs, outputs, keeps_weights=True)
    _keep_only(inputs, piece)
    pin_sizes(piece.skeleton)
    return piece.skeleton


def _exact(names: Sequence[str], parameter: str, extractor: _Extractor) -> dict[str, str]:
    counts = Counter([names] if isinstance(names, str) else names)
    if not counts:
        raise LinkError(f"{parameter} is empty. Name at least one value.")
    for name, count in counts.items():
        if count > 1:
            raise LinkError(f"{parameter} lists {name!r} more than once.")
        if name not in extractor.index.defined:
            lookup = Lookup(extractor.regions)
            raise LinkError(
                lookup.elsewhere(name) or f"No value is named {name!r}. {lookup.advice(name)}"
            )
    return {name: name for name in counts}


def _keep_only(inputs: dict[str, str], piece: extract.Piece) -> None:
    """Another input of the source may stay only as a weight, if it has a default."""
    model = piece.skeleton.proto
    others = dict.fromkeys(name for name in imports.feedable_inputs(model) if name not in inputs)
    defaults = set(walk.initializer_names(model.graph))
    if missing := [name for name in others if name not in defaults]:
        raise LinkError(
            f"The outputs also depend on {_errors.listing(missing)}. Add that to input_names, or "
            "the values that are computed from it. `onnxlink extract --dry-run` names those."
        )
    edit.remove_where(model.graph.input, lambda value: value.name in others)


def _describe_values(graph: GraphProto, extractor: _Extractor) -> None:
    described = {value.name for value in walk.declarations(graph)}
    for name in [name for node in graph.node for name in node.output if name not in described]:
        if (type_ := extractor.regions.facts.type_of(name)) is not None:
            graph.value_info.add(name=name, type=type_)
