"""`edit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from onnx import TypeProto

from onnxlink._errors import InvalidModelError, LinkError, about
from onnxlink._report import Report
from onnxlink.analysis.lookup import captured_values
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of, part_of
from onnxlink.check.faults import check_against, new_misfit
from onnxlink.check.ports import PORT_ADVICE
from onnxlink.graph.imports import feedable_inputs
from onnxlink.graph.index import Index
from onnxlink.origins.artifact import Artifact, Origin
from onnxlink.origins.edit import Edited
from onnxlink.origins.ports import Ported, Rebatched
from onnxlink.origins.single import is_glue
from onnxlink.passes.descriptions import require_no_training_info
from onnxlink.passes.drop_guards import drop_proved_guards
from onnxlink.passes.edit.bind import bind_values, withdraw_declarations
from onnxlink.passes.edit.changes import parted, rebatch, resize
from onnxlink.passes.edit.fix import Sizes
from onnxlink.passes.edit.insert import Insertion, insert_parts
from onnxlink.passes.edit.metadata import set_metadata, strip_descriptions
from onnxlink.passes.edit.ports import Port, asked_ports, change_ports
from onnxlink.passes.edit.rename import rename_values
from onnxlink.passes.fold import fold
from onnxlink.passes.pin_sizes import pin_sizes
from onnxlink.passes.redeclare import redeclare
from onnxlink.storage.skeleton import Skeleton


def edit(
    source: Source,
    *,
    fix: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    bind: Mapping[str, Any] | None = None,
    insert: Mapping[str, Source] | None = None,
    types: Mapping[str, Any] | None = None,
    layouts: Mapping[str, str | tuple[str, str]] | None = None,
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
    strip: bool = False,
    verify: bool = False,
) -> Model:
    """Change what is asked, and keep the rest of the model and its names.

    `fix` gives symbolic dimensions their sizes. `shapes` gives inputs theirs, and a name or -1
    frees a fixed one. `bind` gives an input or a weight an array, or a number that fills its shape.
    After any of these, integer arithmetic on shapes and constants is folded, and an If with a known
    condition becomes its branch. `insert` puts a part with one input and one output between a value
    and all that read it. `types` gives inputs and outputs other element types, and `layouts` other
    orders of axes, as in "nchw:nhwc". `rename` takes `*` on both sides, and comes last, so all
    other arguments use the old names. `strip` removes doc strings, training_info, and all metadata
    but the model's own.
    """
    fix, shapes = _mapping(fix, "fix"), _mapping(shapes, "shapes")
    bind, insert = _mapping(bind, "bind"), _mapping(insert, "insert")
    types, layouts = _mapping(types, "types"), _mapping(layouts, "layouts")
    rename, metadata = _mapping(rename, "rename", str), _mapping(metadata, "metadata", str)
    artifact = artifact_of(source)
    parts = {pattern: part_of(part) for pattern, part in insert.items()}
    with about(label_of(artifact)):
        steps = _Steps(artifact)
        model = steps.skeleton.proto
        if strip and model.training_info:
            del model.training_info[:]
            steps.report.dropped.append("the training_info")
        if fix or shapes or bind or parts or types or layouts:
            require_no_training_info(model, "the edited model")
        if fix or shapes or bind or parts:
            steps.change_values(fix, shapes, bind, parts)
        if ports := asked_ports(model, types, layouts):
            steps.change_ports(ports)
        if rename:
            steps.rename(rename)
        set_metadata(model, metadata, steps.report)
        if strip:
            strip_descriptions(model, steps.report)
        result = steps.checked()
    return finished(result, steps.report, verified=verify)


class _Steps:
    """One skeleton goes through all the steps. Each kind of change has an origin of its own."""

    def __init__(self, source: Artifact) -> None:
        self.skeleton, self.report = source.skeleton.copy(), Report()
        self._source, self._first = source, Edited(source, {}, {}, {})
        self._origin: Origin = self._first

    def change_values(
        self,
        fix: Mapping[str, Any],
        shapes: Mapping[str, Any],
        bind: Mapping[str, Any],
        parts: Mapping[str, Artifact],
    ) -> None:
        skeleton, report, source = self.skeleton, self.report, self._source
        sizes, inserted = Sizes(skeleton.proto, report), dict[str, Artifact]()
        sizes.fix(fix)
        sizes.set_shapes(shapes)
        batch, resized = parted(skeleton.proto, sizes.changes)
        if resized:
            report.add(resize(skeleton, resized))
        bound = bind_values(skeleton, bind, sizes, report)
        if batch is not None and (both := batch.axes.keys() & bound.keys()):
            raise LinkError(f"{min(both)!r} cannot both be bound and get another batch.")
        sizes.settle()
        weights = bound.keys() - feedable_inputs(source.skeleton.proto).keys()
        withdraw_declarations(skeleton, {name: bound[name] for name in weights})
        changed = weights | _insert(skeleton, parts, inserted, report)
        if is_narrowed := bool(fix or shapes or bind):
            changed = Index(skeleton.proto.graph).depending_on(changed)  # some will be folded
            report.add(drop_proved_guards(skeleton))
            report.add(fold(skeleton, bound))
        report.add(pin_sizes(skeleton))
        facts = redeclare(skeleton, changed, everywhere=is_narrowed)
        sizes.pass_on_declared(facts)
        given = [source, *(part for part in parts.values() if not is_glue(part))]
        if misfit := new_misfit(facts, [each.skeleton for each in given]):
            advice = "" if facts.index.inputs.isdisjoint(inserted) else f" {PORT_ADVICE}"
            raise LinkError(
                f"The edit contradicts the model: {misfit}. Check the sizes; "
                f"`onnxlink inspect` shows those of the inputs.{advice}"
            )
        self._origin = self._first = Edited(source, bound, inserted, {}, list(resized))
        if batch is not None:
            before = self._so_far()
            outputs, rebatched = rebatch(skeleton, batch)
            report.add(rebatched)
            self._origin = Rebatched(before, batch.old, batch.axes, outputs)

    def change_ports(self, ports: Mapping[str, Port]) -> None:
        self._origin = Ported(self._so_far(), ports)
        self.report.add(change_ports(self.skeleton, ports))

    def rename(self, names: Mapping[str, str]) -> None:
        is_first = self._origin is self._first
        origin = self._first if is_first else Edited(self._so_far(), {}, {}, {})
        self._origin = replace(origin, renamed=rename_values(self.skeleton, names, self.report))

    def checked(self) -> Artifact:
        sources = [each.skeleton for each in self._first.sources.values()]
        try:
            check_against(self.skeleton, sources, may_lack_rank=bool(self._first.inserted))
        except InvalidModelError as error:
            if self._first.inserted.keys().isdisjoint(feedable_inputs(self._source.skeleton.proto)):
                raise
            raise InvalidModelError(f"{error}. {PORT_ADVICE}") from None
        return Artifact(self.skeleton, self._origin, self._source.name)

    def _so_far(self) -> Artifact:
        return Artifact(self.skeleton.copy(), self._origin, self._source.name)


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
        from onnxlink.glue.fitting import fitted

        if (key := (asked[value], type_.SerializeToString())) not in typed:
            typed[key] = fitted(asked[value], [type_])
        inserted[value] = typed[key]
        return typed[key].skeleton

    insertions = {
        v: Insertion(part.name, part.skeleton, partial(fit, v)) for v, part in asked.items()
    }
    return insert_parts(skeleton, insertions, report) if asked else set()
