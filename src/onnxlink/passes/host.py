"""Putting a part inside a model that keeps its own names, opsets and descriptions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink._report import Report
from onnxlink.graph import schemas
from onnxlink.graph.binding import Body, name_nodes
from onnxlink.graph.calls import CallGraph, FunctionId, function_id, rename_functions
from onnxlink.graph.constants import weights_of
from onnxlink.graph.edit import (
    compute_every_output,
    copy_of,
    move_contents,
    move_initializers,
    remove_inputs,
    remove_where,
)
from onnxlink.graph.imports import (
    ANY_DEFAULT_OPSET,
    require_ir_version,
    set_versions,
    versions_of,
    versions_with_functions,
)
from onnxlink.graph.index import Index
from onnxlink.graph.ir import lowest_version
from onnxlink.graph.names import Labels, Names
from onnxlink.graph.rename import rename
from onnxlink.graph.types import forget_symbols
from onnxlink.graph.walk import initializer_names, owners
from onnxlink.infer import formulas
from onnxlink.infer.context import Context
from onnxlink.infer.known import Known, may_hold_sizes
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.infer.sizes import UNKNOWN
from onnxlink.opsets.gaps import may_load
from onnxlink.opsets.versions import operator_versions
from onnxlink.passes.convert import convert
from onnxlink.passes.descriptions import Descriptions
from onnxlink.passes.functions import follow_imports, gather_functions
from onnxlink.passes.redeclare import withdraw_downstream
from onnxlink.passes.retarget import keep_loading
from onnxlink.passes.stale_shapes import drop_stale_in_subgraphs, drop_stale_shapes
from onnxlink.passes.weights import lift_weights, settle_weights
from onnxlink.rewrite.guards import Guard
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.refusal import ConversionError, opset_name
from onnxlink.storage.skeleton import Skeleton


def make_room(
    model: ModelProto, parts: Iterable[ModelProto], spared: Collection[FunctionId] = ()
) -> None:
    """Rename the functions that would take the place of a part's custom operator."""
    operators = {id_ for part in parts for id_ in CallGraph(part).operators()}
    own = set(map(function_id, model.functions))
    names = Names(name for _, name, _ in own | operators)
    clashing = sorted(own.intersection(operators).difference(spared))
    rename_functions(model, {id_: names.fresh(f"model_{id_[1]}") for id_ in clashing})


def has_custom_operator(model: ModelProto) -> bool:
    return any(not schemas.history(*id_[:2]) for id_ in CallGraph(model).operators())


class Host:
    """A model that takes in parts during a sweep. Call `finish` when the sweep is over."""

    def __init__(self, context: Context, report: Report) -> None:
        self._context, self._report = context, report
        self._skeleton, self._model = context.skeleton, context.skeleton.proto
        self._descriptions = Descriptions(self._model, report)
        self.labels = Labels.of(*owners(self._model))
        self.weights = GraphProto()  # of the parts, once each; any graph may read them by name
        # The parts' functions so far, and a node for each name that they must not take.
        self._library = Skeleton(weights=self._skeleton.weights)
        for domain, name, overload in sorted(context.calls.operators().union(context.functions)):
            self._library.proto.graph.node.add(op_type=name, domain=domain, overload=overload)
        self._taken: dict[int, tuple[Skeleton, Graft]] = {}  # holding it keeps its id unique
        self._by_content: dict[tuple[str, bytes], Graft] = {}
        self._shape_readers = context.calls.count(SHAPE_READERS)  # before any part is placed
        self._reported: set[str] = set()
        self._changed: set[str] = set()
        self._resized: set[str] = set()
        self._has_other_ranks = False

    def take(self, name: str, source: Skeleton) -> Graft:
        """Bring a copy of a part to the host's opsets. It can then be placed many times."""
        if id(source) not in self._taken:
            part = source.copy()
            require_ir_version(part.proto)
            drop_stale_in_subgraphs(part)
            self._share_opsets(name, part)
            # Types decide how a part is converted, and after that they no longer set it apart.
            if (key := (name, _without_types(part.proto))) not in self._by_content:
                self._by_content[key] = self._graft(name, part)
            self._taken[id(source)] = source, self._by_content[key]
        return self._taken[id(source)][1]

    def put(self, body: GraphProto, place: Place) -> list[NodeProto]:
        """Put a placed part into a graph, which may not have imported all its domains."""
        for domain, version in versions_of(self._model).items():
            place.facts.versions.setdefault(domain, version)
        return place.put(body)

    def guarded(self, value: str, guard: Guard | None, body: GraphProto, scope: str = "") -> str:
        """Add the nodes of a guard to `body`. Returns the name under which a part reads `value`."""
        if guard is None:
            return value
        body.MergeFrom(guard.body(value, self.labels, versions_of(self._model)[""], scope))
        self._report.guards.append(str(guard))
        return body.node[-1].output[0]

    def note_change(self, name: str, *, is_resized: bool, has_other_rank: bool = False) -> None:
        """A value of the main graph now has other contents."""
        self._changed.add(name)
        if is_resized:
            self._resized.add(name)
            self._has_other_ranks |= has_other_rank

    def finish(self) -> set[str]:
        """Add the parts' functions and weights to the model. Returns the values that changed."""
        self._model.functions.extend(self._library.proto.functions)
        Index(self._model.graph).sort()
        settle_weights(self._model.graph, self.weights, initializer_names(self.weights))
        if self._resized:
            withdraw_downstream(self._model, self._resized, ranks_too=self._has_other_ranks)
        self._report.add(drop_stale_shapes(self._skeleton, self._shape_readers))
        return self._changed

    def _graft(self, name: str, part: Skeleton) -> Graft:
        self._skeleton.take_weights_of(part)
        self._take_functions(name, part)
        self._descriptions.add(name, part.proto)
        require_ir_version(self._model, lowest_version(part.proto))
        lift_weights(part)
        graft = Graft(name, part.proto.graph, self.labels)
        self._context.weights.update(weights_of(graft.weights))
        move_contents(graft.weights, self.weights)
        return graft

    def _share_opsets(self, name: str, part: Skeleton) -> None:
        used, versions = operator_versions(part, CallGraph(part.proto)), versions_of(self._model)
        report, in_use = Report(), versions_with_functions(self._model)
        for domain, version in used.items():
            if (target := in_use.get(domain, version)) != version:
                report.add(_converted(name, part, self._skeleton, domain, version, target))
        if name not in self._reported:
            self._report.add(report, name)
            self._reported.add(name)
        for domain, version in (versions_of(part.proto) | used).items():
            versions.setdefault(domain, in_use.get(domain, version))
        versions.setdefault("", in_use.get("", ANY_DEFAULT_OPSET))
        set_versions(self._model, versions)
        follow_imports(part.proto, versions)

    def _take_functions(self, name: str, part: Skeleton) -> None:
        if part.proto.functions:
            library, merged = self._library.proto, Skeleton(weights=self._skeleton.weights)
            gather_functions({"": self._library, name: part}, merged, self._report)
            library.functions.extend(merged.proto.functions[len(library.functions) :])
            self._context.functions.update((function_id(each), each) for each in library.functions)


class Graft:
    """A part that is ready to be placed in its host. All its names go under `PART/`."""

    def __init__(self, name: str, graph: GraphProto, labels: Labels) -> None:
        self._name, self._labels = name, labels
        self._first_label: str | None = labels.claim(name)
        self.inputs = [value.name for value in graph.input]
        compute_every_output(graph, Names.of_values(graph).fresh)
        self._outputs = [value.name for value in graph.output]
        # A symbolic name would promise the size that it stands for in the host.
        forget_symbols(graph)
        name_nodes(graph)
        self._stored = {each: f"{self._first_label}/{each}" for each in initializer_names(graph)}
        self.weights = GraphProto()
        move_initializers(graph, self.weights, self._stored)
        rename(self.weights, self._stored)
        remove_inputs(graph, {*self.inputs, *self._stored})
        del graph.output[:]
        self._graph = graph

    def place(self, inputs: Sequence[str], outputs: Sequence[str]) -> GraphProto:
        """The nodes that compute `outputs` from `inputs`, which pair with the ports by position.

        An input that is "" or left off takes its default, if it has one.
        """
        label, self._first_label = self._first_label or self._labels.claim(self._name), None
        given = dict.fromkeys(self.inputs, "") | self._stored
        given |= {port: name for port, name in zip(self.inputs, inputs, strict=False) if name}
        made = {port: name for port, name in zip(self._outputs, outputs, strict=False) if name}
        actuals = [*given.values(), *made.values()]
        body = Body(self._graph, [*given], [*made], []).place(label, actuals)
        remove_where(body.value_info, lambda value: value.name in outputs)
        return body


def _converted(
    name: str, part: Skeleton, host: Skeleton, domain: str, own: int, target: int
) -> Report:
    if schemas.newest_version(domain) is None:
        raise LinkError(
            f"{name} uses version {own} of the custom domain {domain!r}, and the model "
            f"uses {target}. Export them with the same one."
        )
    source = part.copy()
    try:
        report = convert(part, {domain: target})
        if (obstacle := keep_loading(part, source, report)) is None or not may_load(host):
            return report
    except ConversionError as error:
        obstacle = str(error)
    flag = "--ml-opset" if domain else "--opset"
    raise LinkError(
        f"{name} cannot move to the model's {opset_name(domain, target)}. {obstacle} "
        f"Convert the model first: `onnxlink convert {flag} {own}`."
    )


def _without_types(model: ModelProto) -> bytes:
    bare = copy_of(model)
    for value in (*bare.graph.input, *bare.graph.output):
        value.ClearField("type")
    return bare.SerializeToString()


def may_resize(before: Known, after: Known) -> bool:
    """True if later sizes may change when a value that was `before` becomes `after`."""
    if before.shape is None or after.shape is None or may_hold_sizes(before):
        return True
    old, new = (list(map(formulas.by_name, known.shape or ())) for known in (before, after))
    return before.shape != after.shape and (old != new or UNKNOWN in old)
