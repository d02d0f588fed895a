"""`extract`."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, about, listing
from onnxlink._patterns import filled
from onnxlink._text import counted, split_pair
from onnxlink.analysis.lookup import Lookup
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.check.faults import check_against
from onnxlink.graph import types
from onnxlink.graph.edit import repeat_outputs
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.extract import Extracted
from onnxlink.passes.convert import convert as convert_pass
from onnxlink.passes.extract import Piece
from onnxlink.passes.extract import extract as extract_pass
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.retarget import on_a_copy


def extract(
    source: Source,
    *,
    inputs: str | Iterable[str] = (),
    outputs: str | Iterable[str] | None = None,
    verify: bool = False,
) -> Model:
    """Keep the part of a model that computes `outputs` from `inputs`.

    Each lists `[NAME=]VALUE`, and a VALUE may be a glob. The outputs default to the model's. The
    model's own inputs stay if they are still needed.
    """
    return extracted(artifact_of(source), inputs, outputs, verify=verify)


def extracted(
    source: Artifact,
    inputs: str | Iterable[str],
    outputs: str | Iterable[str] | None,
    *,
    opset: Opset | None = None,
    verify: bool = False,
) -> Model:
    with about(label_of(source)):
        extractor = Extractor(source.skeleton)
        lookup = Lookup(extractor.regions)
        starts = _ends(name_list(inputs, "inputs"), lookup)
        ends = {name: name for name in extractor.outputs}
        if outputs is not None and not (ends := _ends(name_list(outputs, "outputs"), lookup)):
            raise LinkError("outputs is empty. Leave it out to keep the model's outputs.")
        piece = extract_pass(extractor, starts, ends)
        if outputs is None:
            repeat_outputs(
                piece.skeleton.proto.graph, [value.name for value in source.graph.output]
            )
        artifact = piece_artifact(piece, source, extractor, source.name, opset)
    return finished(artifact, piece.report, verified=verify)


def piece_artifact(
    piece: Piece, source: Artifact, extractor: Extractor, name: str, opset: Opset | None
) -> Artifact:
    """Only the piece is converted, so what is cut off cannot stand in the way."""
    skeleton = piece.skeleton
    if targets := requested_versions(opset):
        skeleton, report = on_a_copy(skeleton.copy, targets, convert_pass)
        piece.report.add(report)
    piece.report.add(pin_sizes(skeleton))
    ends = (*skeleton.proto.graph.input, *skeleton.proto.graph.output)
    tensors = (value for value in ends if value.type.HasField("tensor_type"))
    if unranked := [value.name for value in tensors if types.shape_of(value.type) is None]:
        piece.report.notes.append(f"the rank of {listing(unranked)} is not known")
    check_against(skeleton, [extractor.skeleton], may_lack_rank=True)
    return Artifact(skeleton, Extracted(source, piece.inputs, piece.outputs), name)


def _ends(entries: list[str], lookup: Lookup) -> dict[str, str]:
    """The values that `[NAME=]VALUE` entries stand for, by their names in the result."""
    ends: dict[str, str] = {}
    for entry in entries:
        for name, value in _named_values(entry, lookup):
            if ends.setdefault(name, value) != value:
                raise LinkError(
                    f"The name {name!r} is given to both {ends[name]!r} and {value!r}. Choose "
                    "another for one of them."
                )
    return ends


def _named_values(entry: str, lookup: Lookup) -> list[tuple[str, str]]:
    pair = split_pair(entry, lambda _, glob: lookup.find(glob))
    if pair is None or lookup.find(entry):
        return [(value, value) for value in lookup.require(entry)]
    name, glob = pair
    values = lookup.require(glob)
    if not name:
        raise LinkError(f"The name for {glob!r} is empty. Write NAME=VALUE, or only VALUE.")
    if len(values) == 1 and "*" not in name:
        return [(name, values[0])]
    stars = glob.count("*")
    if name.count("*") != stars or not stars or "?" in glob or "[" in glob:
        raise LinkError(
            f"{glob!r} matches {counted(len(values), 'value')}, and {name!r} cannot name each. Use "
            "as many * on both sides, and no other wildcard."
        )
    found = patterns.captures(glob, values, "value")
    return [(filled(name, texts), value) for texts, value in found.items()]


def name_list(names: str | Iterable[str], parameter: str) -> list[str]:
    items = patterns.as_list(names)
    if isinstance(names, dict) or not all(isinstance(item, str) for item in items):
        raise TypeError(f"{parameter} must be a string or a list of strings, not {names!r}.")
    return items
