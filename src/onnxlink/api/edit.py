"""`edit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from onnx import TypeProto

from onnxlink._errors import LinkError, about
from onnxlink._report import Report
from onnxlink.analysis.lookup import captured_values
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of, part_of
from onnxlink.check.faults import check_against, new_misfit
from onnxlink.glue.fitting import fitted, is_glue
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.origins.artifact import Artifact, Values
from onnxlink.origins.edit import Edited
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.passes.drop_guards import drop_proved_guards
from onnxlink.passes.edit.bind import bind_values, withdraw_declarations
from onnxlink.passes.edit.fix import Sizes
from onnxlink.passes.edit.insert import Insertion, insert_parts
from onnxlink.passes.edit.metadata import set_metadata, strip_descriptions
from onnxlink.passes.edit.rename import rename_values
from onnxlink.passes.fold import fold
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import redeclare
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
    `strip` removes doc strings, training_info, and all metadata but the model's own.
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
        if strip and skeleton.proto.training_info:
            del skeleton.proto.training_info[:]
            report.dropped.append("the training_info")
        if fix or shapes or bind or parts:
            require_no_training_info(skeleton.proto, "the edited model")
            sizes = Sizes(skeleton.proto, report)
            sizes.fix(fix)
            sizes.set_shapes(shapes)
            bound = bind_values(skeleton, bind, sizes, report)
            sizes.settle()
            weights = bound.keys() - feedable_inputs(artifact.skeleton.proto).keys()
            withdraw_declarations(skeleton, {name: bound[name] for name in weights})
            changed = weights | _insert(skeleton, parts, inserted, report)
            if is_narrowed := bool(fix or shapes or bind):
                changed = Index(skeleton.proto.graph).depending_on(changed)  # some will be folded
                report.add(drop_proved_guards(skeleton))
                report.add(fold(skeleton, bound))
            report.add(pin_sizes(skeleton))
            facts = redeclare(skeleton, changed, everywhere=is_narrowed)
            sizes.pass_on_declared(facts)
            given = [artifact, *(part for part in parts.values() if not is_glue(part))]
            if misfit := new_misfit(facts, [each.skeleton for each in given]):
                raise LinkError(
                    f"The edit contradicts the model: {misfit}. Check the sizes; "
                    "`onnxlink inspect` shows those of the inputs."
                )
        renamed = rename_values(skeleton, rename, report) if rename else {}
        set_metadata(skeleton.proto, metadata, report)
        if strip:
            strip_descriptions(skeleton.proto, report)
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
    skeleton: Skeleton, parts: Mapping[str, Artifact], inserted: dict[str, Artifact], report: Report
) -> set[str]:
    """Notes in `inserted` the part that goes in after each value, in topological order."""
    asked: dict[str, Artifact] = {}
    for pattern, _, value in captured_values(skeleton, parts):
        if asked.setdefault(value, parts[pattern]) is not parts[pattern]:
            raise LinkError(f"Two parts are to follow {value!r}. Chain them into one.")
    typed: dict[tuple[Artifact, bytes], Artifact] = {}

    def fit(value: str, type_: TypeProto) -> Skeleton:
        if (key := (asked[value], type_.SerializeToString())) not in typed:
            typed[key] = fitted(asked[value], [type_])
        inserted[value] = typed[key]
        return typed[key].skeleton

    insertions = {
        v: Insertion(part.name, part.skeleton, partial(fit, v)) for v, part in asked.items()
    }
    return insert_parts(skeleton, insertions, report) if asked else set()
