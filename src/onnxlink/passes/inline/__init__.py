"""The pass that inlines functions, as the list of its steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.graph.calls import CallGraph, FunctionId, display_name, function_id
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.names import Labels
from onnxlink.graph.walk import all_graphs, root_graphs
from onnxlink.infer.context import Context
from onnxlink.opsets.node_converter import Converter
from onnxlink.opsets.versions import operator_versions
from onnxlink.passes.convert import run_converter
from onnxlink.passes.expand import ExpandingConverter, Expansion, expand
from onnxlink.passes.inline.defaults import DefaultKeeper
from onnxlink.passes.inline.flattener import Flattener
from onnxlink.passes.inline.imports import add_imports
from onnxlink.passes.inline.limit import DEFAULT_MAX_NODES, require_size
from onnxlink.passes.stale_shapes import drop_stale_from_bodies
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton


@dataclass(frozen=True)
class Inlining:
    functions: Collection[FunctionId]
    expansion: Expansion | None = None
    may_convert: bool = True  # otherwise a function that needs a rewrite stays
    max_nodes: int = DEFAULT_MAX_NODES


def inline(skeleton: Skeleton, targets: Versions, request: Inlining) -> Report:
    """Inline the functions of `request`. With `targets`, the whole model is converted first."""
    run = _Run(skeleton, targets, request)
    require_size(skeleton.proto, run.calls, run.chosen, request.max_nodes)
    run.bring_to_one_opset()
    run.keep_defaults()
    brings_types = any(run.calls.functions[id_].value_info for id_ in run.chosen)
    declared = _with_value_info(skeleton) if brings_types else set()
    run.flatten()
    if brings_types:
        drop_stale_from_bodies(skeleton, _with_value_info(skeleton) - declared)
    if request.expansion is not None:
        run.report.add(expand(skeleton, request.expansion))
    return run.report


def _with_value_info(skeleton: Skeleton) -> set[str]:
    graphs = all_graphs(skeleton.proto.graph)
    return {value.name for graph in graphs for value in graph.value_info[:]}


class _Run:
    def __init__(self, skeleton: Skeleton, targets: Versions, request: Inlining) -> None:
        self._skeleton, self._model = skeleton, skeleton.proto
        self._targets, self._request = targets, request
        self.calls = CallGraph(self._model)
        self.chosen = set(request.functions)
        self.report = Report()
        self._cloned_from: dict[FunctionId, FunctionId] = {}
        self._frozen: set[FunctionId] = set()  # functions that stay at another opset
        self._versions = operator_versions(skeleton, self.calls) | targets

    def bring_to_one_opset(self) -> None:
        converter = self._converter()
        if not converter.has_work:
            return
        self.report.add(run_converter(converter, self._targets, doomed=self.chosen))
        self._follow_clones(converter)
        if isinstance(converter, ExpandingConverter):
            self.report.expanded += converter.expanded
        self._freeze({function_id(function): reason for function, reason in converter.blocked})

    def _converter(self) -> Converter:
        context, request = Context(self._skeleton, self.calls), self._request
        if self._targets and request.expansion is not None:
            # An operator may have a body only at the opset that it is about to leave.
            return ExpandingConverter(context, self._versions, request.expansion)
        functions = None if self._targets else self.calls.reaching(self.chosen)
        converter = Converter(context, self._versions, functions)
        converter.may_rewrite = request.may_convert
        return converter

    def _freeze(self, blocked: dict[FunctionId, str]) -> None:
        self._frozen = set(blocked) & self.calls.functions.keys()
        self.chosen -= self._frozen
        self.report.left_undone += [
            f"Calls in and of {display_name(id_)!r} stay, because it is written for another opset. "
            f"{blocked[id_]} Pass convert_version=True to convert it."
            for id_ in sorted(self._frozen)
        ]

    def keep_defaults(self) -> None:
        if len(self.chosen) < len(self.calls.functions):
            keeper = DefaultKeeper(Context(self._skeleton, self.calls), self.chosen)
            if keeper.is_needed:
                keeper.run()
                self._follow_clones(keeper)

    def flatten(self) -> None:
        model, calls = self._model, self.calls
        kept = [id_ for id_ in calls.functions if id_ not in self.chosen]
        receivers = [id_ for id_ in kept if id_ not in self._frozen]
        flattener = Flattener(calls, self.chosen, self._cloned_from)
        # The imports come first: they are read from functions that are about to change.
        agreed = versions_of(model) | self._versions
        add_imports(model, calls.root_uses, calls, self.chosen, agreed)
        for id_ in receivers:
            add_imports(calls.functions[id_], calls.uses[id_], calls, self.chosen, agreed)
            add_imports(model, calls.uses[id_], calls, self.chosen, agreed)
        try:
            if not self.chosen.isdisjoint(calls.root_uses):
                labels = Labels.of(*root_graphs(model))
                for graph, table in zip(root_graphs(model), calls.root_tables, strict=True):
                    flattener.flatten(graph, labels, table)
            for id_ in receivers:
                if not self.chosen.isdisjoint(calls.callees[id_]):
                    flattener.flatten_function(calls.functions[id_])
        except DecodeError:
            raise LinkError(
                "Inlining would nest subgraphs deeper than protobuf reads. Keep some functions."
            ) from None
        removed = self.chosen - calls.reachable(self._frozen)
        remove_where(model.functions, lambda function: function_id(function) in removed)
        self.report.inlined = self._count_calls(receivers)
        self.report.kept = [display_name(id_) for id_ in kept]

    def _follow_clones(self, finished: Sweep) -> None:
        """A clone is inlined or kept like the function that it was made from."""
        for clone, original in finished.cloned_from.items():
            self._cloned_from[clone] = self._cloned_from.get(original, original)
            for group in (self.chosen, self._frozen):
                if original in group:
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
                counts[display_name(self._cloned_from.get(id_, id_))] += copies[id_]
                for callee in calls.callees[id_]:
                    copies[callee] += copies[id_] * calls.uses[id_][callee]
        return counts
