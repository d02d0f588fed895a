"""Bringing the parts of a link to one version of each domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.imports import ANY_DEFAULT_OPSET, Versions, versions_of
from onnxlink.linking.parts import WiredPart
from onnxlink.opsets.gaps import may_load
from onnxlink.opsets.kernels import newest_loaded
from onnxlink.opsets.versions import JUDGED, convertible, operator_versions, rough_size
from onnxlink.passes.convert import convert
from onnxlink.passes.retarget import keep_loading, with_nearest
from onnxlink.rewrite.refusal import ConversionError, opset_name
from onnxlink.storage.skeleton import Skeleton


class _Converted(NamedTuple):
    part: WiredPart
    copy: Skeleton
    report: Report
    gap: str | None  # why onnxruntime would not load it


Moved = list[_Converted]


class Reconciler:
    def __init__(self, parts: Sequence[WiredPart], report: Report) -> None:
        self._parts, self._report = parts, report
        self._used = {part.name: _used_versions(part.skeleton) for part in parts}

    def run(self, pinned: Versions, at_least: int) -> Versions:
        """Convert the parts, and return their versions. `at_least` is the oldest default opset."""
        agreed: Versions = {}
        others = {domain for versions in self._used.values() for domain in versions} | {*pinned}
        # The default domain goes last, because converting another may add operators to it.
        for domain in [*sorted(others - {""}), ""]:
            floor = at_least if domain == "" else 0
            if pinned.get(domain, floor) < floor:
                raise LinkError(f"This needs opset {floor} or newer, not {pinned[domain]}.")
            users = [part for part in self._parts if domain in self._used[part.name]]
            if domain in pinned:
                agreed[domain] = self._move_to_pinned(users, domain, pinned[domain])
            elif users:
                agreed[domain] = self._move_to_best(users, domain, floor)
        return agreed

    def _move_to_pinned(self, users: list[WiredPart], domain: str, version: int) -> int:
        try:
            self._adopt(self._attempt(self._parts, domain, version))
        except ConversionError as error:
            source = max((self._used[part.name][domain] for part in users), default=version)
            raise with_nearest(
                error, version, source, lambda other: self._attempt(users, domain, other)
            ) from None
        return version

    def _move_to_best(self, users: list[WiredPart], domain: str, floor: int) -> int:
        """Leave the biggest part alone if the others can join it exactly.

        A runtime that loads a big model at its own opset may lack a kernel at any other.
        """
        own = {part.name: self._used[part.name][domain] for part in users}
        versions = sorted(set(own.values()))
        if len(versions) > 1 and schemas.newest_version(domain) is None:
            found = ", ".join(f"{name} uses {version}" for name, version in own.items())
            raise LinkError(
                f"The parts use different versions of the custom domain {domain!r}: {found}. "
                "Export them with the same one."
            )
        biggest = _biggest(users) if len(versions) > 1 or users[0].is_glue else users[0]
        preferred = max(own[biggest.name], floor)
        is_glue = biggest.is_glue or preferred > newest_loaded()  # as with onnx.helper's defaults
        if not domain and is_glue and (main := _biggest(self._parts)).name not in own:
            # A classical model uses no default operator, and still decides by what it imports.
            biggest, imported = main, versions_of(main.skeleton.proto).get("", 0)
            preferred = max(imported, ANY_DEFAULT_OPSET, floor)
        span = convertible(domain) if domain in JUDGED else versions
        # Going below every part's own version is the last resort.
        others = sorted(span, key=lambda v: v if v >= versions[0] else 1000 - v)
        small_first = sorted(users, key=lambda part: part is biggest)
        candidates = list(dict.fromkeys([preferred, *(v for v in others if v >= floor)]))
        version, attempt, obstacle = self._first_that_works(small_first, domain, candidates)
        self._adopt(attempt)
        if version != preferred:
            self._report.notes.append(
                f"took {opset_name(domain, version)}, the lowest that all parts can reach, "
                f"and not {preferred} as in {biggest.name}. {obstacle}"
            )
        return version

    def _first_that_works(
        self, parts: Sequence[WiredPart], domain: str, candidates: list[int]
    ) -> tuple[int, Moved, str]:
        """A version that all reach and that loads, and why the first would not do."""
        obstacles: list[str] = []
        exact = None  # the first that all reach
        for version in candidates:
            try:
                attempt = self._attempt(parts, domain, version)
            except ConversionError as error:
                obstacles.append(str(error))
                continue
            if not (gaps := _gaps(attempt)):
                return version, attempt, obstacles[0] if obstacles else ""
            obstacles.append(gaps[0])
            exact = exact or (version, attempt)
        if exact is None:
            raise LinkError(f"{obstacles[0]} No other version works for all the parts either.")
        version, attempt = exact
        if all(may_load(part.skeleton) for part in self._parts):
            flag = f'opset={{"{domain}": {version}}}' if domain else f"--opset {version}"
            raise LinkError(
                f"{_gaps(attempt)[0]} No version loads for all the parts. To write it anyway, "
                f"pass {flag}."
            )
        return version, attempt, obstacles[0]

    def _attempt(self, parts: Sequence[WiredPart], domain: str, version: int) -> Moved:
        """Convert copies of the parts, or raise."""
        attempt = []
        for part in parts:
            model = part.skeleton.proto
            imports = [versions_of(model), *map(versions_of, model.functions)]
            if any(versions.get(domain, version) != version for versions in imports):
                copy = part.skeleton.copy()
                try:
                    report = convert(copy, {domain: version})
                except ConversionError as error:
                    message = f"{part.name}: {error}"
                    retry = error.retry if error.domain == domain else None
                    raise ConversionError(message, domain, retry=retry) from None
                attempt.append(
                    _Converted(part, copy, report, keep_loading(copy, part.skeleton, report))
                )
        return attempt

    def _adopt(self, attempt: Moved) -> None:
        self._report.warnings += _gaps(attempt)
        for part, converted, report, _ in attempt:
            part.skeleton.proto = converted.proto
            self._used[part.name] = _used_versions(converted)
            self._report.add(report, part.name)


def _used_versions(skeleton: Skeleton) -> Versions:
    return operator_versions(skeleton, CallGraph(skeleton.proto))


def _biggest(parts: Sequence[WiredPart]) -> WiredPart:
    return max(parts, key=lambda part: (not part.is_glue, rough_size(part.skeleton)))


def _gaps(attempt: Moved) -> list[str]:
    """What would keep onnxruntime from loading the converted parts."""
    return [f"{each.part.name}: {each.gap}" for each in attempt if each.gap]
