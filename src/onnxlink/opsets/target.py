"""Choosing versions: for one model, for its functions, and for parts that are to be linked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from onnxlink._errors import LinkError, warn
from onnxlink._report import Conversion, Report
from onnxlink.graph.calls import CallGraph, FunctionId, display_name
from onnxlink.graph.imports import Versions, canonical, versions_of
from onnxlink.opsets import schemas, steps
from onnxlink.opsets.converter import Converter
from onnxlink.opsets.refusal import ConversionError, opset_name
from onnxlink.storage.skeleton import Skeleton

Opset = int | Mapping[str, int]

_NODE_WORTH = 100  # bytes, so that models without weights compare by their nodes


def requested_versions(opset: Opset | None) -> Versions:
    """The versions that an `opset=` argument asks for."""
    if opset is None:
        return {}
    asked = opset.items() if isinstance(opset, Mapping) else [("", opset)]
    versions = {}
    for domain, version in asked:
        domain = canonical(domain)
        if domain not in steps.JUDGED:
            raise LinkError(
                f"Only the default domain and {steps.ML} can be converted, not {domain!r}."
            )
        span = _convertible(domain)
        if isinstance(version, bool) or not hasattr(version, "__index__") or version not in span:
            raise LinkError(
                f"Cannot convert to {opset_name(domain, version)}: choose a whole number from "
                f"{span[0]} to {span[-1]}, the newest that the installed onnx knows."
            )
        versions[domain] = int(version)
    return versions


def _convertible(domain: str) -> range:
    return range(steps.JUDGED[domain].start - 1, (schemas.newest_version(domain) or 0) + 1)


def operator_versions(skeleton: Skeleton, calls: CallGraph) -> Versions:
    """The version of each domain that some operator is really taken from.

    That is the model's if its own graph uses the domain, and otherwise the newest that a function
    does. The default domain follows the model whenever the model imports it.
    """
    model = versions_of(skeleton.proto)
    versions: Versions = {}
    for id_, uses in calls.uses.items():
        own = model | versions_of(calls.functions[id_])
        for domain in {use[0] for use in uses if use not in calls.functions} & own.keys():
            versions[domain] = max(versions.get(domain, 0), own[domain])
    in_graph = {use[0] for use in calls.root_uses if use not in calls.functions}
    follows_model = in_graph | ({""} & versions.keys())
    versions |= {domain: version for domain, version in model.items() if domain in follows_model}
    return dict(sorted(versions.items()))


def with_nearest(
    error: ConversionError, target: int, source: int, works: Callable[[int], object]
) -> LinkError:
    """`error`, with the nearest version for which `works` raises nothing."""
    if error.domain in steps.JUDGED:
        others = [version for version in _convertible(error.domain) if version != target]
        for version in sorted(others, key=lambda v: (abs(v - target), abs(v - source))):
            with suppress(ConversionError):
                works(version)
                return LinkError(
                    f"{error} The nearest that works is {opset_name(error.domain, version)}."
                )
    return LinkError(str(error))


def report_given_up(reasons: Mapping[FunctionId, str], report: Report) -> None:
    for id_, reason in reasons.items():
        report.dropped.append(f"function {display_name(id_)}, which nothing calls")
        warn(f"Dropped the function {display_name(id_)!r}, which nothing calls. {reason}")


class Movable:
    """A model that may be moved to other opsets. Each attempt works on a copy."""

    def __init__(self, name: str, skeleton: Skeleton) -> None:
        self.name, self.skeleton = name, skeleton
        self._calls = CallGraph(skeleton.proto)
        self.versions = operator_versions(skeleton, self._calls)

    @property
    def size(self) -> int:
        nodes = self._calls.root_uses.total() + sum(
            uses.total() for uses in self._calls.uses.values()
        )
        # Classical models keep their weights in attributes.
        tables = sum(
            node.ByteSize() for node in self.skeleton.proto.graph.node if node.domain == steps.ML
        )
        return self.skeleton.weight_bytes() + tables + _NODE_WORTH * nodes

    def attempt(self, domain: str, target: int) -> Callable[[Report], None]:
        """Convert a copy, or raise. Returns the function that makes the result final."""
        source = self.versions[domain]
        functions = self.skeleton.proto.functions
        if source == target and all(
            versions_of(f).get(domain, target) == target for f in functions
        ):
            return lambda report: None
        copy = self.skeleton.copy()
        converter = Converter(copy, CallGraph(copy.proto), self.versions | {domain: target})
        try:
            converter.run()
        except ConversionError as error:
            raise ConversionError(f"{self.name}: {error}", domain) from None

        def adopt(report: Report) -> None:
            self.skeleton.proto = copy.proto
            self._calls = CallGraph(copy.proto)
            self.versions = operator_versions(self.skeleton, self._calls)
            if source != target or converter.rewritten:
                report.converted.append(
                    Conversion(self.name, domain, source, target, dict(converter.rewritten))
                )
            report_given_up(converter.given_up, report)

        return adopt


def reconcile(
    parts: Sequence[Movable], report: Report, pinned: Versions, at_least: int = 0
) -> Versions:
    """Bring the parts to one version of each domain that they use. Returns those versions.

    `at_least` is the oldest default opset that will do.
    """
    agreed: Versions = {}
    # The default domain goes last, because converting another may add operators to it.
    for domain in [*sorted({d for part in parts for d in part.versions} - {""}), ""]:
        users = [part for part in parts if domain in part.versions]
        floor = at_least if domain == "" else 0
        if pinned.get(domain, floor) < floor:
            raise LinkError(f"This needs opset {floor} or newer, not {pinned[domain]}.")
        if domain in pinned:
            agreed[domain] = _move_to_pinned(users, domain, pinned[domain], report)
        elif users:
            agreed[domain] = _move_to_best(users, domain, floor, report)
    return agreed


def _attempt_all(
    parts: Iterable[Movable], domain: str, version: int
) -> list[Callable[[Report], None]]:
    return [part.attempt(domain, version) for part in parts]


def _move_to_pinned(parts: list[Movable], domain: str, version: int, report: Report) -> int:
    try:
        attempts = _attempt_all(parts, domain, version)
    except ConversionError as error:
        source = max(part.versions[domain] for part in parts)
        raise with_nearest(
            error, version, source, lambda v: _attempt_all(parts, domain, v)
        ) from None
    for adopt in attempts:
        adopt(report)
    return version


def _move_to_best(parts: list[Movable], domain: str, floor: int, report: Report) -> int:
    """Leave the biggest part alone if the others can join it exactly.

    A runtime that loads a big model at its own opset may lack a kernel at any other.
    """
    versions = sorted({part.versions[domain] for part in parts})
    if len(versions) > 1 and schemas.newest_version(domain) is None:
        found = ", ".join(f"{part.name} uses {part.versions[domain]}" for part in parts)
        raise LinkError(
            f"The parts use different versions of the custom domain {domain!r}: {found}. "
            "Export them with the same one."
        )
    biggest = max(parts, key=lambda part: part.size) if len(versions) > 1 else parts[0]
    preferred = max(biggest.versions[domain], floor)
    span = _convertible(domain) if domain in steps.JUDGED else versions
    # Going below every part's own version is the last resort.
    others = sorted(span, key=lambda v: v if v >= versions[0] else 1000 - v)
    first_error = None
    for version in dict.fromkeys([preferred, *(v for v in others if v >= floor)]):
        try:
            attempts = _attempt_all(
                sorted(parts, key=lambda part: part is biggest), domain, version
            )
        except ConversionError as error:
            first_error = first_error or error
            continue
        for adopt in attempts:
            adopt(report)
        if first_error is not None:
            report.notes.append(
                f"took {opset_name(domain, version)}, the lowest that all parts can reach, and not "
                f"{preferred} as in {biggest.name}. {first_error}"
            )
        return version
    raise LinkError(f"{first_error} No other version works for all the parts either.")
