"""Checking a result with onnx's checker, and telling its own faults from those of its sources."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from onnx import FunctionProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from onnxlink._errors import InvalidModelError, listing, warn
from onnxlink.check.diagnosis import (
    Fault,
    Spot,
    diagnose,
    one_line,
    passes_full_check,
    places,
    structure_error,
)
from onnxlink.graph.imports import set_versions, versions_of
from onnxlink.graph.runtime_operators import MICROSOFT
from onnxlink.graph.schemas import is_runtime_only
from onnxlink.graph.types import forget_declared_unknowns
from onnxlink.graph.walk import all_graphs, all_nodes, describe_node, model_nodes, owners
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import fixed
from onnxlink.infer.rules import SHAPE_READERS
from onnxlink.storage.damage import require_readable_depth
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import VALUE_FIELDS, stub_key

_MOST_NAMED_INPUTS = 3
_NO_RANK = "Field 'shape' of 'type' is required but missing"


def check(result: Skeleton) -> None:
    """Raise for any fault that onnx's basic checker finds."""
    if structure_error(result.proto) and (message := structure_error(_checkable(result).proto)):
        require_readable_depth(result.proto)
        raise InvalidModelError(f"The result is not a valid model: {one_line(message)}")


def check_against(
    result: Skeleton, sources: Iterable[Skeleton], *, may_lack_rank: bool = False
) -> None:
    """Raise for a fault that no source has at the same place, and warn of the others.

    onnxruntime runs many files that the checker rejects, so sources are never refused.
    """
    if passes_full_check(result.proto) or passes_full_check((copy := _checkable(result)).proto):
        return
    require_readable_depth(result.proto)
    faults = diagnose(copy)
    sources = list(sources)
    new = _new_faults(faults, copy.proto, sources) if faults else []
    for fault in new:
        if not (may_lack_rank and _NO_RANK in fault.message):
            raise InvalidModelError(f"The result is not a valid model: {fault.message}")
    first_of_each_kind = {fault.kind: fault for fault in reversed(new + faults)}
    told = {kind for source in sources for kind in source.told_faults}
    result.told_faults = frozenset(first_of_each_kind)
    if any(_runtime_nodes(result.proto)):  # such a model is not made for the checker
        return
    for fault in reversed([each for each in first_of_each_kind.values() if each.kind not in told]):
        origin = "" if fault in new else ", as it does a source"
        warn(f"onnx's checker rejects the result{origin}: {fault.message}")


def new_misfit(result: Facts, sources: Iterable[Skeleton]) -> str | None:
    """A node of the main graph that cannot run rightly on what now reaches it, as a clause."""
    misfits = _misfits(result)
    others = (_misfits(Facts.of_model(source)) for source in sources if misfits)
    inherited = {(node.op_type, reason) for found in others for node, reason in found}
    for node, reason in misfits:
        if (node.op_type, reason) not in inherited:
            names = dict.fromkeys(filter(None, node.input))
            if len(names) > _MOST_NAMED_INPUTS:
                read = listing((result.known(name).describe() for name in names), 12, str)
            else:
                read = " and ".join(f"{n!r} ({result.known(n).describe()})" for n in names)
            return f"{describe_node(node)} cannot take {read}: {reason}"
    return None


def _misfits(facts: Facts) -> list[tuple[NodeProto, str]]:
    facts.infer_all()
    readers = [node for node in facts.index.nodes if node.op_type in SHAPE_READERS and node.input]
    read = [(node, facts.known(node.input[0])) for node in readers]
    reason = "onnxruntime would fold it to the fixed size that onnx wrongly infers"
    return facts.misfits + [
        (n, reason) for n, k in read if fixed(k.onnx_shape) and not fixed(k.shape)
    ]


def _new_faults(faults: list[Fault], result: ModelProto, sources: list[Skeleton]) -> list[Fault]:
    """A place is traced to a source by its name, without the folders that were put before it."""
    old: Counter[Fault] = Counter()
    for source in sources:
        old.update(diagnose(_checkable(source), is_source=True))
    by_place = {(fault.kind, fault.place.name): fault for fault in old}
    unmatched = []
    for fault in faults:
        keys = ((fault.kind, name) for name in _former_names(fault.place))
        if (same := next(filter(None, map(by_place.get, keys)), None)) is None:
            unmatched.append(fault)
        elif not same.is_in_function:
            old[same] -= 1
    if not unmatched:
        return []
    before = {place for source in sources for place in places(source.proto)}
    return _not_renamed(unmatched, old.elements(), before, places(result))


def _not_renamed(
    faults: list[Fault], unmatched: Iterable[Fault], before: set[Spot], after: set[Spot]
) -> list[Fault]:
    """A place with a new name takes an unmatched fault of its kind and operator. Returns the rest.

    `before` has the places of the sources, and `after` those of the result.
    """
    spare = defaultdict(list)
    for fault in sorted(unmatched, key=lambda fault: not fault.is_in_function):
        spare[fault.kind, fault.place.operator].append(fault)
    new = []
    for fault in faults:
        name, operator = fault.place
        alike = spare[fault.kind, operator]
        is_traced = any(Spot(former, operator) in before for former in _former_names(fault.place))
        if alike and alike[0].is_in_function:  # a body has any number of copies, under any names
            continue
        if not alike or is_traced or (Spot(name) in before and Spot(alike[-1].place.name) in after):
            new.append(fault)
        else:
            alike.pop()
    return new


def _former_names(place: Spot) -> Iterator[str]:
    folders = place.name.split("/")
    return ("/".join(folders[start:]) for start in range(len(folders)))


def _checkable(skeleton: Skeleton) -> Skeleton:
    """A copy without what only looks like a fault, such as `-1` as a size, and certain stubs."""
    copy = skeleton.copy()
    forget_declared_unknowns(copy.proto)
    for value in copy.proto.graph.output:
        if not value.type.ByteSize():  # the checker has two messages for this one fault
            value.ClearField("type")
    for node, importer in _runtime_nodes(copy.proto):
        node.domain = MICROSOFT  # there the checker lets it be
        for each in (importer, copy.proto):
            set_versions(each, {MICROSOFT: 1} | versions_of(each))
    for stub, weight in copy.stubs():
        if stub.data_type == TensorProto.STRING:  # may not be external
            weight.restore(stub)
    for sparse in _sparse_stubs(copy.proto) if copy.weights else ():
        for half in (sparse.values, sparse.indices):  # the checker would read the indices
            for field in (*VALUE_FIELDS, "data_location", "external_data"):
                half.ClearField(field)
            half.dims[:1] = [0]
    return copy


def _runtime_nodes(model: ModelProto) -> Iterator[tuple[NodeProto, ModelProto | FunctionProto]]:
    """Those in the default domain that only onnxruntime defines, each with what imports it."""
    for owner in owners(model):
        importer = owner if isinstance(owner, FunctionProto) else model
        version = versions_of(importer).get("", 0)
        for node in all_nodes(owner):
            if not node.domain and is_runtime_only("", node.op_type, version):
                yield node, importer


def _sparse_stubs(model: ModelProto) -> list[SparseTensorProto]:
    found = [sparse for graph in all_graphs(model.graph) for sparse in graph.sparse_initializer[:]]
    constants = [node for node in model_nodes(model) if node.op_type == "Constant"]
    found += [attribute.sparse_tensor for node in constants for attribute in node.attribute[:]]
    return [sparse for sparse in found if stub_key(sparse.values) or stub_key(sparse.indices)]
