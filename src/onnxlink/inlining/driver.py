"""Inlining a model, as the list of its steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from google.protobuf.message import DecodeError
from onnx import FunctionProto

from onnxlink._errors import LinkError
from onnxlink._report import Conversion, Report
from onnxlink.graph.binding import body_graph, set_body
from onnxlink.graph.calls import CallGraph, FunctionId, display_name, function_id
from onnxlink.graph.imports import Versions, respell_default_domain, versions_of
from onnxlink.graph.names import Labels
from onnxlink.graph.prune import remove_where
from onnxlink.graph.walk import default_graphs, root_graphs
from onnxlink.inlining.defaults import DefaultKeeper
from onnxlink.inlining.imports import add_imports
from onnxlink.inlining.size import DEFAULT_MAX_NODES, require_size
from onnxlink.inlining.splicer import Splicer
from onnxlink.opsets.converter import Choice, Converter, nothing
from onnxlink.opsets.refusal import ConversionError
from onnxlink.opsets.rewriter import Rewriter
from onnxlink.opsets.target import operator_versions, report_given_up, with_nearest
from onnxlink.storage.skeleton import Skeleton


@dataclass
class Request:
    functions: Collection[FunctionId]
    expand: Choice = nothing
    may_convert: bool = False
    may_fix_attributes: bool = True
    targets: Versions = field(default_factory=dict)
    max_nodes: int = DEFAULT_MAX_NODES


@dataclass
class Outcome:
    skeleton: Skeleton
    report: Report = field(default_factory=Report)
    left_undone: list[str] = field(default_factory=list)  # each with its reason


def inline(fresh_copy: Callable[[], Skeleton], request: Request) -> Outcome:
    """A refused conversion takes further copies, to find the nearest opset that works."""
    try:
        return _inline(fresh_copy(), request)
    except ConversionError as error:
        domain = error.domain
        own = versions_of(fresh_copy().proto).get(domain, 0)

        def attempt(version: int) -> None:
            _inline(fresh_copy(), replace(request, targets=request.targets | {domain: version}))

        raise with_nearest(error, request.targets.get(domain, own), own, attempt) from None


def _inline(skeleton: Skeleton, request: Request) -> Outcome:
    respell_default_domain(skeleton.proto)
    run = _Run(skeleton, request)
    require_size(skeleton.proto, run.calls, run.chosen, request.max_nodes)
    run.bring_to_one_opset()
    run.keep_defaults()
    run.splice()
    run.expand_operators()
    return run.outcome


class _Run:
    def __init__(self, skeleton: Skeleton, request: Request) -> None:
        self._skeleton, self._request, self._model = skeleton, request, skeleton.proto
        self.calls = CallGraph(self._model)
        self.chosen = set(request.functions)
        self.outcome = Outcome(skeleton)
        self._report = self.outcome.report
        self._origins: dict[FunctionId, FunctionId] = {}
        self._frozen: set[FunctionId] = set()  # functions that stay at another opset
        self._versions = operator_versions(skeleton, self.calls) | request.targets

    def bring_to_one_opset(self) -> None:
        request, before = self._request, versions_of(self._model)
        receivers = self.calls.reaching(self.chosen)
        converter = Converter(
            self._skeleton,
            self.calls,
            self._versions,
            functions=None if request.targets else receivers,
            # An operator may have a body only at the opset that it is about to leave.
            expand=request.expand if request.targets else nothing,
            may_rewrite_functions=request.may_convert,
            max_nodes=request.max_nodes,
        )
        if not converter.has_work:
            return
        doomed = set(self.chosen)  # losing these is what was asked for
        self._apply(converter)
        report_given_up(
            {i: why for i, why in converter.given_up.items() if i not in doomed}, self._report
        )
        self._report.expanded += converter.expanded
        for domain, target in request.targets.items():
            if before.get(domain, target) != target:
                rewritten = dict(converter.rewritten)
                self._report.converted.append(
                    Conversion("the model", domain, before[domain], target, rewritten)
                )
        if converter.rewritten and not self._report.converted:
            operators = ", ".join(converter.rewritten)
            self._report.notes.append(f"converted {operators} in functions to the model's opset")
        self._frozen = set(converter.blocked) & self.calls.functions.keys()
        self.chosen -= self._frozen
        self.outcome.left_undone += [
            f"Calls in and of {display_name(id_)!r} stay, because it is written for another opset. "
            f"{converter.blocked[id_]} Pass convert_version=True to convert it."
            for id_ in sorted(self._frozen)
        ]

    def keep_defaults(self) -> None:
        if len(self.chosen) < len(self.calls.functions):
            keeper = DefaultKeeper(self._skeleton, self.calls, self.chosen)
            if keeper.is_needed:
                self._apply(keeper)

    def splice(self) -> None:
        model, calls = self._model, self.calls
        kept = [id_ for id_ in calls.functions if id_ not in self.chosen]
        receivers = [id_ for id_ in kept if id_ not in self._frozen]
        splicer = Splicer(calls, self.chosen, self._origins)
        # The imports come first: they are read from functions that are about to change.
        agreed = versions_of(model) | self._versions
        add_imports(model, calls.root_uses, calls, self.chosen, agreed)
        for id_ in receivers:
            add_imports(calls.functions[id_], calls.uses[id_], calls, self.chosen, agreed)
            add_imports(model, calls.uses[id_], calls, self.chosen, agreed)
        try:
            with calls.room_to_recurse():
                if not self.chosen.isdisjoint(calls.root_uses):
                    labels = Labels(*root_graphs(model))
                    for graph, table in zip(root_graphs(model), calls.root_tables, strict=True):
                        splicer.splice(graph, labels, table)
                for id_ in receivers:
                    if not self.chosen.isdisjoint(calls.callees[id_]):
                        _splice_into_function(splicer, calls.functions[id_])
        except DecodeError:
            raise LinkError(
                "Inlining would nest subgraphs deeper than protobuf reads. Keep some functions."
            ) from None
        removed = self.chosen - calls.reachable(self._frozen)
        remove_where(model.functions, lambda function: function_id(function) in removed)
        self._report.inlined = self._count_calls(receivers)
        self._report.kept = [display_name(id_) for id_ in kept]

    def expand_operators(self) -> None:
        request = self._request
        if request.expand is nothing:
            return
        self.calls = CallGraph(self._model)
        converter = Converter(
            self._skeleton,
            self.calls,
            {},
            functions=(),
            expand=request.expand,
            may_fix_attributes=request.may_fix_attributes,
            max_nodes=request.max_nodes,
        )
        converter.run()
        report_given_up(converter.given_up, self._report)
        self._report.expanded += converter.expanded
        self.outcome.left_undone += dict.fromkeys(converter.unexpanded)

    def _apply(self, rewriter: Rewriter) -> None:
        rewriter.run()
        for clone, origin in rewriter.origins.items():
            self._origins[clone] = self._origins.get(origin, origin)
            for group in (self.chosen, self._frozen):
                if origin in group:
                    group.add(clone)
        self.calls = CallGraph(self._model)
        self.chosen &= self.calls.functions.keys()

    def _count_calls(self, receivers: list[FunctionId]) -> Counter[str]:
        """How many calls of each function were replaced."""
        calls = self.calls
        copies = Counter(calls.root_uses)
        for id_ in receivers:
            copies.update(calls.uses[id_])
        counts: Counter[str] = Counter()
        for id_ in reversed(calls.callees_first):
            if id_ in self.chosen and copies[id_]:
                counts[display_name(self._origins.get(id_, id_))] += copies[id_]
                for callee in calls.callees[id_]:
                    copies[callee] += copies[id_] * calls.uses[id_][callee]
        return counts


def _splice_into_function(splicer: Splicer, function: FunctionProto) -> None:
    labels = Labels(function)
    graph = body_graph(function)
    splicer.splice(graph, labels)
    set_body(function, graph)
    for default in default_graphs(function):
        splicer.splice(default, labels)
