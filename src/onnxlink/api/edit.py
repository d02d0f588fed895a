"""`edit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import TypeProto

from onnxlink._errors import LinkError, about
from onnxlink._report import Report
from onnxlink.analysis.lookup import captured_values
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of, part_of
from onnxlink.check.faults import check_against
from onnxlink.glue.fitting import fitted
from onnxlink.linking.parts import WiredPart
from onnxlink.origins.artifact import Artifact, Values
from onnxlink.origins.edited import Edited
from onnxlink.passes.edit import bind as binding
from onnxlink.passes.edit import insert as inserting
from onnxlink.passes.edit import metadata as descriptions
from onnxlink.passes.edit.fix import Sizes
from onnxlink.passes.edit.rename import rename_values
from onnxlink.passes.specialize import redeclare, specialize
from onnxlink.passes.training import drop_training_info
from onnxlink.storage.skeleton import Skeleton


def edit(
    source: Source,
    *,
    fix: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    bind: Mapping[str, Any] | None = None,
    insert: Mapping[str, Source] | None = None,
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    strip: bool = False,
    verify: bool = False,
) -> Model:
    """Change what is asked, and keep the rest of the model and its names.

    `fix` gives symbolic dimensions their sizes, and `shapes` gives inputs theirs. `bind` gives an
    input or a weight an array, or a number that fills its shape. After any of these, integer
    arithmetic on shapes and constants is folded, and an If with a known condition becomes its
    branch. `insert` puts a part with one input and one output between a value and all that read
    it. `rename` takes `*` on both sides, and comes last, so all other arguments use the old names.
    `strip` removes doc strings, and the metadata of nodes and values.
    """
    fix, shapes = _mapping(fix, "fix"), _mapping(shapes, "shapes")
    bind, insert = _mapping(bind, "bind"), _mapping(insert, "insert")
    rename, metadata = _mapping(rename, "rename", str), _mapping(metadata, "metadata", str)
    artifact = artifact_of(source)
    parts = {pattern: part_of(part) for pattern, part in insert.items()}
    skeleton, report = artifact.skeleton.copy(), Report()
    bound: Values = {}
    inserted: dict[str, Artifact] = {}
    with about(label_of(artifact)):
        if fix or shapes or bind or parts:
            report.add(drop_training_info(skeleton.proto, "the edited model"))
            sizes = Sizes(skeleton.proto, report)
            sizes.fix(fix)
            sizes.set_shapes(shapes)
            bound = binding.bind(skeleton, bind, sizes, report)
            fixed = sizes.settle()
            inserted, stale = _insert(skeleton, parts, fixed, report)
            if fix or shapes or bind:
                report.add(specialize(skeleton, fixed, bound, stale.symbols))
            elif stale.names:
                redeclare(skeleton, stale.names, stale.symbols)
        renamed = rename_values(skeleton, rename, report) if rename else {}
        descriptions.set_metadata(skeleton.proto, metadata, report)
        if strip:
            descriptions.strip(skeleton.proto, report)
        origin = Edited(artifact, bound, inserted, renamed)
        sources = [each.skeleton for each in origin.sources.values()]
        check_against(skeleton, sources, may_lack_rank=bool(inserted))
    return finished(Artifact(skeleton, origin, artifact.name), report, verified=verify)


def _mapping(given: Any, parameter: str, values: type = object) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"{parameter} must be a mapping, not {type(given).__name__}.")
    for key, value in given.items():
        if not isinstance(key, str) or not isinstance(value, values):
            wanted = "strings to strings" if values is str else "names to values"
            raise TypeError(f"{parameter} must map {wanted}, not {key!r} to {value!r}.")
    return dict(given)


def _insert(
    skeleton: Skeleton, parts: Mapping[str, Artifact], fixed: Mapping[str, int], report: Report
) -> tuple[dict[str, Artifact], inserting.Stale]:
    """Returns the part that went in after each value, in topological order."""
    if not parts:
        return {}, inserting.Stale()
    asked: dict[str, Artifact] = {}
    for pattern, _, value in captured_values(skeleton, parts):
        if asked.setdefault(value, parts[pattern]) is not parts[pattern]:
            raise LinkError(f"Two parts are to follow {value!r}. Chain them into one.")
    inserted: dict[str, Artifact] = {}

    def part_for(value: str, type_: TypeProto) -> WiredPart:
        inserted[value] = part = fitted(asked[value], [type_])
        return WiredPart(part.name, part.skeleton)

    return inserted, inserting.insert(skeleton, asked, part_for, fixed, report)
