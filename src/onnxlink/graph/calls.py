"""Local functions and who calls them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from onnxlink._errors import InvalidModelError, LinkError
from onnxlink.fast import NodeTable
from onnxlink.graph.edit import remove_where
from onnxlink.graph.imports import canonical
from onnxlink.graph.walk import all_nodes, default_graphs, model_nodes, reachable, root_graphs

FunctionId = tuple[str, str, str]  # domain, name, overload

MAX_CALL_DEPTH = 100
# onnx and onnxruntime visit a function once for each path to it, so they get no model with more.
MOST_INLINED_NODES = 200_000
_MOST_PARSED_TABLES = 100


def function_id(function: FunctionProto) -> FunctionId:
    return canonical(function.domain), function.name, function.overload


def callee_id(node: NodeProto) -> FunctionId:
    return canonical(node.domain), node.op_type, node.overload


def display_name(id_: FunctionId) -> str:
    domain, name, overload = id_
    return f"{domain}{'.' if domain else ''}{name}{':' if overload else ''}{overload}"


def spellings(id_: FunctionId) -> list[str]:
    """What a user may call a function or an operator, from the most exact to the least."""
    domain, name, overload = id_
    forms = id_, (domain, name, ""), ("", name, overload), ("", name, "")
    return list(map(display_name, forms))


def count_operators(owner: GraphProto | FunctionProto, table: NodeTable) -> Counter[FunctionId]:
    """How often each operator or function is used in `owner`, subgraphs included."""
    if table.has_subgraphs or (isinstance(owner, FunctionProto) and default_graphs(owner)):
        return Counter(map(callee_id, all_nodes(owner)))
    counts = table.operators()
    for id_ in [id_ for id_ in counts if id_[0] != canonical(id_[0])]:
        counts[canonical(id_[0]), *id_[1:]] += counts.pop(id_)
    return counts


class CallGraph:
    """A snapshot of a model's calls. Making one refuses cycles and chains that are too deep."""

    def __init__(self, model: ModelProto) -> None:
        self.functions: dict[FunctionId, FunctionProto] = {}
        for function in model.functions:
            if self.functions.setdefault(function_id(function), function) != function:
                name = display_name(function_id(function))
                raise InvalidModelError(f"The function {name!r} has two different definitions.")
        self.tables: dict[FunctionId, NodeTable] = {}
        self.uses: dict[FunctionId, Counter[FunctionId]] = {}
        for id_, function in self.functions.items():
            self.tables[id_] = table = NodeTable(function)
            self.uses[id_] = count_operators(function, table)
            if len(self.tables) > _MOST_PARSED_TABLES:
                table.free()
        self.root_tables = [NodeTable(graph) for graph in root_graphs(model)]
        self.root_uses: Counter[FunctionId] = Counter()
        for graph, table in zip(root_graphs(model), self.root_tables, strict=True):
            self.root_uses.update(count_operators(graph, table))
        self.callees = {
            i: [c for c in uses if c in self.functions] for i, uses in self.uses.items()
        }
        self.callees_first = self._sorted()
        self._require_shallow()

    def reachable(self, starts: Iterable[FunctionId]) -> set[FunctionId]:
        """The functions among `starts`, and all that those call."""
        return set(reachable(self.functions.keys() & starts, self.callees.__getitem__))

    def reaching(self, ends: Iterable[FunctionId]) -> set[FunctionId]:
        """The functions among `ends`, and all that call those."""
        found = set(ends)
        for id_ in self.callees_first:
            if not found.isdisjoint(self.callees[id_]):
                found.add(id_)
        return found

    def called(self) -> set[FunctionId]:
        """The functions that a run of the model may reach."""
        return self.reachable(self.root_uses)

    def uncalled(self) -> set[FunctionId]:
        return self.functions.keys() - self.called()

    def operators(self) -> set[FunctionId]:
        """All that nodes refer to, apart from the local functions."""
        return set(self.root_uses).union(*self.uses.values()) - self.functions.keys()

    def operator_counts(self) -> Counter[FunctionId]:
        """How many nodes of each operator the file has."""
        counts = Counter(self.root_uses)
        for uses in self.uses.values():
            counts.update(uses)
        return counts

    def inlined_size(self) -> int:
        """How many nodes a runtime makes of the model, since it inlines every call."""
        sizes: dict[FunctionId, int] = {}
        for id_ in self.callees_first:
            sizes[id_] = sum(count * sizes.get(used, 1) for used, count in self.uses[id_].items())
        return sum(count * sizes.get(used, 1) for used, count in self.root_uses.items())

    def count(self, op_types: Collection[str]) -> int:
        return sum(count for id_, count in self.operator_counts().items() if id_[1] in op_types)

    def _sorted(self) -> list[FunctionId]:
        if not any(self.callees.values()):
            return list(self.callees)
        try:
            return list(TopologicalSorter(self.callees).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(display_name, reversed(error.args[1])))
            raise InvalidModelError(
                f"Functions call each other in a cycle: {cycle}. ONNX allows no recursion."
            ) from None

    def _require_shallow(self) -> None:
        depths: dict[FunctionId, int] = {}
        for id_ in self.callees_first:
            depths[id_] = 1 + max((depths[callee] for callee in self.callees[id_]), default=0)
            if depths[id_] > MAX_CALL_DEPTH:
                raise LinkError(
                    f"Calls nest more than {MAX_CALL_DEPTH} deep below the function "
                    f"{display_name(id_)!r}, which is more than ONNX allows."
                )


def rename_functions(
    model: ModelProto, new_names: Mapping[FunctionId, str], *, keep_overloads: bool = True
) -> None:
    if not new_names:
        return
    for node in model_nodes(model):
        if (name := new_names.get(callee_id(node))) is not None:
            node.op_type = name
            if not keep_overloads:
                node.ClearField("overload")
    for function in model.functions:
        if (name := new_names.get(function_id(function))) is not None:
            function.name = name
            if not keep_overloads:
                function.ClearField("overload")


def remove_uncalled(model: ModelProto, never_called: Collection[FunctionId]) -> list[FunctionId]:
    """Returns those that went. The functions `never_called` stay, with all that they call."""
    if not model.functions:
        return []
    calls = CallGraph(model)
    needed = calls.reachable([*calls.root_uses, *never_called])
    remove_where(model.functions, lambda function: function_id(function) not in needed)
    return [id_ for id_ in calls.functions if id_ not in needed]
