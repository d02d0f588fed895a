"""What a model does with each input, which tells what values are worth feeding it."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from onnx import NodeProto, TypeProto, helper

from onnxlink.graph import types
from onnxlink.graph.walk import reachable, reads, subgraphs
from onnxlink.infer import formulas
from onnxlink.infer.declared import is_from_inputs
from onnxlink.infer.facts import Facts
from onnxlink.infer.sizes import UNKNOWN, Size, Symbol
from onnxlink.origins.artifact import Artifact
from onnxlink.verifying.flat import flat

# Operators whose output holds the elements of an input, or nearly. With the inputs that count.
_FIRST, _ALL = slice(1), slice(None)
_PASSING = dict.fromkeys(
    "Identity Cast CastLike Reshape Squeeze Unsqueeze Flatten Transpose Expand Tile Slice Split "
    "Gather GatherElements GatherND ArrayFeatureExtractor Imputer Pad Clip".split(),
    _FIRST,
) | {"Concat": _ALL, "Add": _ALL, "Min": _ALL, "Max": _ALL, "Where": slice(1, None)}
# By operator: the position of the indices, and of the table that they index.
_LOOKUPS = {
    "Gather": [(1, 0)],
    "GatherElements": [(1, 0)],
    "GatherBlockQuantized": [(1, 0)],
    "ScatterElements": [(1, 0)],
    "EmbedLayerNormalization": [(0, 2), (1, 4), (8, 3)],
    "QEmbedLayerNormalization": [(0, 2), (1, 4)],
    "RotaryEmbedding": [(3, 1), (1, 2)],
}
_SIZING = dict.fromkeys("Resize Upsample Expand Tile Reshape TopK".split(), slice(1, None))
_SIZING |= {"Range": _ALL, "ConstantOfShape": _ALL, "Pad": slice(1, 2), "Loop": _FIRST}
_CATEGORY_LISTS = frozenset(
    "keys_strings keys_int64s keys_floats cats_strings cats_int64s classes_strings "
    "pool_strings pool_int64s string_vocabulary int64_vocabulary".split()
)
_COMPARISONS = frozenset("Equal Less Greater LessOrEqual GreaterOrEqual".split())

Setting = dict[str, Any]  # values for inputs of one element


@dataclass
class Role:
    tables: list[int | str | None] = field(default_factory=list)  # the sizes of what it indexes
    categories: list[list[Any]] = field(default_factory=list)  # the lists that it is looked up in
    landmarks: list[Any] = field(default_factory=list)  # numbers that it is compared with
    sizes: dict[int, int] = field(default_factory=dict)  # by axis, as a weight demands
    formulas: dict[str, str] = field(default_factory=dict)  # by name, as other axes demand
    sets_sizes: bool = False  # large values would make large tensors

    def add(self, other: Role) -> None:
        self.tables += other.tables
        self.categories += other.categories
        self.landmarks += other.landmarks
        self.sizes = other.sizes | self.sizes
        self.formulas = other.formulas | self.formulas
        self.sets_sizes |= other.sets_sizes


@dataclass
class Usage:
    roles: defaultdict[str, Role] = field(default_factory=lambda: defaultdict(Role))
    paths: list[Setting] = field(default_factory=list)  # what leads into each branch


def usage_of(model: Artifact, others: Iterable[Artifact] = ()) -> Usage:
    """What `model` and `others` do with their inputs. The given sources' tables come first."""
    studied: dict[Artifact, Usage] = {}

    def study(each: Artifact) -> Usage:
        if each not in studied:
            studied[each] = _Study(each).usage
        return studied[each]

    usage = Usage(paths=[path for each in (model, *others) for path in study(each).paths])
    for name in (value.name for value in model.graph.input):
        role = usage.roles[name]
        for source, own in reachable([(model, name)], lambda at: at[0].origin.readers(at[1])[::-1]):
            if not source.origin.sources:
                role.add(study(source).roles[own])
        # A table that the result cut short must not keep us from reading the whole.
        tables = [size for size in role.tables if isinstance(size, int)]
        role.tables = list(tables)
        for each in (model, *others):
            role.add(study(each).roles[name])
        role.tables = list(tables) or role.tables
    return usage


@dataclass(frozen=True)
class _Flow:
    """How a value stems from the inputs."""

    holds: frozenset[str] = frozenset()  # it has their elements
    affected_by: frozenset[str] = frozenset()
    true_if: tuple[tuple[str, Any], ...] = ()
    false_if: tuple[tuple[str, Any], ...] = ()


class _Study:
    def __init__(self, model: Artifact) -> None:
        self.usage = Usage()
        facts = Facts.of_model(flat(model))
        flows = {}
        for name in (value.name for value in facts.graph.input):
            alone = frozenset([name])
            flows[name] = _Flow(alone, alone, ((name, True),), ((name, False),))
        self._visit(facts, flows, {})
        facts.infer_all()  # not the subgraphs: what one branch demands need not suit the other
        for pair in sorted(facts.equalities, key=lambda pair: list(map(formulas.describe, pair))):
            for free, other in (pair, pair[::-1]):
                self._note_size(free, other)

    def _note_size(self, free: Size, other: Size) -> None:
        """A node expects a free axis to be as long as a weight, or as other axes together."""
        if not isinstance(free, Symbol) or free.axis is None or not is_from_inputs(other):
            return
        name, axis = free.axis
        if isinstance(other, int):
            self.usage.roles[name].sizes.setdefault(axis, other)
        elif isinstance(free.label, str) and formulas.by_name(other) is not UNKNOWN:
            formula = formulas.describe(other)
            is_plain = formulas.terms(free.label) == [free.label]
            if is_plain and free.label not in formulas.terms(formula):
                self.usage.roles[name].formulas.setdefault(free.label, formula)

    def _visit(self, facts: Facts, flows: MutableMapping[str, _Flow], path: Setting) -> None:
        for node in facts.graph.node:
            given = [flows.get(name, _Flow()) for name in node.input]
            if any(flow.holds for flow in given):
                self._note_uses(node, given, facts)
            for flow in given[_SIZING.get(node.op_type, slice(0))]:
                for name in flow.affected_by:
                    self.usage.roles[name].sets_sizes = True
            self._visit_subgraphs(node, given, facts, flows, path)
            read = [flows[name].affected_by for name in reads(node) if name in flows]
            if any(read) and node.op_type not in ("Shape", "Size"):
                passed = given[_PASSING.get(node.op_type, slice(0))]
                holds = frozenset().union(*(flow.holds for flow in passed))
                made = _Flow(holds, frozenset().union(*read), *_conditions(node, given, facts))
                flows.update((name, made) for name in node.output if name)

    def _visit_subgraphs(
        self,
        node: NodeProto,
        given: list[_Flow],
        facts: Facts,
        flows: MutableMapping[str, _Flow],
        path: Setting,
    ) -> None:
        branches = [attribute.name for attribute in node.attribute if attribute.HasField("g")]
        for position, graph in enumerate(subgraphs(node)):
            inner = path
            if node.op_type == "If" and given:
                is_then = branches[position] == "then_branch"
                if needs := given[0].true_if if is_then else given[0].false_if:
                    self.usage.paths.append(inner := dict(needs) | path)
            own = dict(zip((value.name for value in graph.input), given, strict=False))
            self._visit(facts.inner(node)[position], ChainMap(own, flows), inner)

    def _note_uses(self, node: NodeProto, given: list[_Flow], facts: Facts) -> None:
        def roles(position: int) -> list[Role]:
            names = given[position].holds if position < len(given) else ()
            return [self.usage.roles[name] for name in names]

        attributes = {attribute.name: attribute for attribute in node.attribute}
        axis = attributes["axis"].i if "axis" in attributes else 0
        lookups = _LOOKUPS.get(node.op_type, [])
        if node.op_type == "RotaryEmbedding":  # Microsoft's has its inputs in another order
            lookups = [lookups[bool(node.domain)]]
        for indices, table in lookups:
            for role in roles(indices):
                role.tables.append(_size(facts, node.input[table], axis))
        if node.op_type == "OneHot" and (depth := _number(facts, node.input[1:2])) is not None:
            for role in roles(0):
                role.tables.append(int(depth))
        for name in sorted(_CATEGORY_LISTS & attributes.keys()):
            listed = helper.get_attribute_value(attributes[name])
            listed = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in listed]
            for role in roles(0) if listed else ():
                role.categories.append(listed)
        for position in (0, 1) if node.op_type in _COMPARISONS else ():
            for role in roles(position):
                number = _number(facts, node.input[1 - position : 2 - position])
                role.landmarks += [] if number is None else [number]


def _conditions(node: NodeProto, given: list[_Flow], facts: Facts) -> tuple[Any, Any]:
    """Settings of the inputs that make the node's output true, and false."""
    if not given:
        return (), ()
    first, last = given[0], given[-1]
    if node.op_type == "Not":
        return first.false_if, first.true_if
    if node.op_type == "And":
        return first.true_if + last.true_if, first.false_if or last.false_if
    if node.op_type == "Or":
        return first.true_if or last.true_if, first.false_if + last.false_if
    if node.op_type in _COMPARISONS:
        for flow, other, sign in ((first, node.input[1:], 1), (last, node.input[:1], -1)):
            if len(flow.holds) == 1 and (number := _number(facts, other)) is not None:
                if isinstance(number, str):
                    return (), ()
                (name,) = flow.holds
                above = -sign if node.op_type.startswith("Less") else sign
                on, off = (0, 1) if node.op_type == "Equal" else (above, -above)
                return ((name, number + on),), ((name, number + off),)
    return (first.true_if, first.false_if) if _PASSING.get(node.op_type) == _FIRST else ((), ())


def _size(facts: Facts, name: str, axis: int) -> types.Size:
    shape = types.shape_of(facts.type_of(name) or TypeProto()) or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _number(facts: Facts, names: Iterable[str]) -> Any:
    """The one element of the first of `names`, if that is a constant."""
    value = next(map(facts.constant, names), None)
    return value.item() if value is not None and value.size == 1 else None
