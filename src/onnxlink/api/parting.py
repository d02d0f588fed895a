"""The functions that take a model apart: `extract` and `split`."""

from __future__ import annotations

from collections.abc import Iterable

from onnxlink import _patterns as patterns
from onnxlink._errors import LinkError, about, is_whole_number, listing
from onnxlink._patterns import filled
from onnxlink._text import counted
from onnxlink.analysis.faults import check_against
from onnxlink.analysis.lookup import Lookup
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.graph import types
from onnxlink.opsets.target import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.carved import Carved
from onnxlink.passes.convert import convert as convert_pass
from onnxlink.passes.convert import on_a_copy
from onnxlink.passes.extract import Piece
from onnxlink.passes.extract import extract as extract_pass
from onnxlink.passes.parting.carver import Carver
from onnxlink.passes.split import Cuts
from onnxlink.passes.split import split as split_pass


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


def split(
    source: Source,
    *,
    after: str | Iterable[str] = (),
    stages: int | None = None,
    max_bytes: int | None = None,
    verify: bool = False,
) -> list[Model]:
    """Divide a model into stages that pass values by name.

    Give one of: `after`, the scopes or values that end a stage; `stages`, a number of stages of
    about equal weight; `max_bytes`, the most weight bytes that a stage may have.
    """
    cuts = Cuts(_names(after, "after"), stages, max_bytes)
    return stages_of(artifact_of(source), cuts, verify=verify)


def extracted(
    source: Artifact,
    inputs: str | Iterable[str],
    outputs: str | Iterable[str] | None,
    *,
    opset: Opset | None = None,
    verify: bool = False,
) -> Model:
    with about(label_of(source)):
        carver = Carver(source.skeleton)
        lookup = Lookup(carver.regions)
        starts = _ends(_names(inputs, "inputs"), lookup)
        ends = {name: name for name in carver.outputs}
        if outputs is not None and not (ends := _ends(_names(outputs, "outputs"), lookup)):
            raise LinkError("outputs is empty. Leave it out to keep the model's outputs.")
        piece = extract_pass(carver, starts, ends)
        artifact = _artifact(piece, source, carver, source.name, opset)
    return finished(artifact, piece.report, verified=verify)


def stages_of(
    source: Artifact, cuts: Cuts, *, opset: Opset | None = None, verify: bool = False
) -> list[Model]:
    if [bool(cuts.after), cuts.stages is not None, cuts.max_bytes is not None].count(True) != 1:
        raise LinkError("Say where to split with exactly one of after, stages and max_bytes.")
    _require_positive(cuts.stages, "stages")
    _require_positive(cuts.max_bytes, "max_bytes")
    with about(label_of(source)):
        carver = Carver(source.skeleton)
        pieces = split_pass(carver, cuts)
        artifacts = [
            _artifact(p, source, carver, f"stage_{n}", opset) for n, p in enumerate(pieces)
        ]
    pairs = zip(artifacts, pieces, strict=True)
    return [finished(artifact, piece.report, verified=verify) for artifact, piece in pairs]


def _artifact(
    piece: Piece, source: Artifact, carver: Carver, name: str, opset: Opset | None
) -> Artifact:
    """Only the piece is converted, so what is cut off cannot stand in the way."""
    skeleton = piece.skeleton
    if targets := requested_versions(opset):
        skeleton, report = on_a_copy(skeleton.copy, targets, convert_pass)
        piece.report.add(report)
    ends = (*skeleton.proto.graph.input, *skeleton.proto.graph.output)
    tensors = (value for value in ends if value.type.HasField("tensor_type"))
    if unranked := [value.name for value in tensors if types.shape_of(value.type) is None]:
        piece.report.notes.append(f"the rank of {listing(unranked)} is not known")
    check_against(skeleton, [carver.skeleton], may_lack_rank=True)
    return Artifact(skeleton, Carved(source, piece.inputs, piece.outputs), name)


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
    """A value's own name may hold `=`, so the first reading that finds a value counts."""
    if "=" not in entry or lookup.find(entry):
        return [(value, value) for value in lookup.require(entry)]
    readings = [(entry[:at], entry[at + 1 :]) for at, letter in enumerate(entry) if letter == "="]
    name, glob = next((each for each in readings if lookup.find(each[1])), readings[0])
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


def _names(names: str | Iterable[str], parameter: str) -> list[str]:
    items = patterns.as_list(names)
    if isinstance(names, dict) or not all(isinstance(item, str) for item in items):
        raise TypeError(f"{parameter} must be a string or a list of strings, not {names!r}.")
    return items


def _require_positive(number: int | None, parameter: str) -> None:
    if number is None:
        return
    if not is_whole_number(number):
        raise TypeError(f"{parameter} must be a whole number, not {number!r}.")
    if number < 1:
        raise LinkError(f"{parameter} must be 1 or more, not {number}.")
