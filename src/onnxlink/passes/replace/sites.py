"""The places of one graph where a part is to go, each with its ports."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, NodeProto, TypeProto
from onnx.defs import OpSchema

from onnxlink._errors import LinkError, listing
from onnxlink.analysis.blocks import blocks_in_order
from onnxlink.analysis.regions import Regions
from onnxlink.analysis.scopes import Scope, Scopes
from onnxlink.graph import schemas, types
from onnxlink.graph.attributes import attribute_named
from onnxlink.graph.calls import callee_id
from onnxlink.graph.constants import is_constant
from onnxlink.graph.walk import describe_node
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import without_declared_numbers
from onnxlink.passes.outline.constants import Constants
from onnxlink.passes.outline.naming import DOMAIN, call_name, node_in
from onnxlink.passes.outline.structure import Comparer
from onnxlink.passes.replace.targets import Targets

_LONGEST_SIGNATURE = 300  # characters


@dataclass(frozen=True)
class Port:
    name: str  # empty if it is omitted
    type: TypeProto = field(default_factory=TypeProto)

    def __str__(self) -> str:
        is_typed = types.is_known(self.type)
        return f"{self.name}: {types.describe(self.type)}" if is_typed else self.name or '""'


@dataclass
class Site:
    target: str
    title: str
    positions: list[int]
    model_node: NodeProto  # the new nodes take its name and its annotations
    inputs: list[Port]
    outputs: list[Port]
    least_inputs: int  # the others are weights, which a part may leave off
    least_outputs: int  # nothing reads the others
    most_outputs: int
    is_scope: bool = False
    schema: OpSchema | None = None
    attributes: list[AttributeProto] = field(default_factory=list)
    defaults: dict[str, AttributeProto] = field(default_factory=dict)

    def with_types(self, facts: Facts) -> Site:
        """Asked when its turn has come, since the parts before it may change them."""

        def typed(port: Port) -> Port:
            return Port(port.name, (port.name and facts.type_of(port.name)) or TypeProto())

        inputs = [
            Port(port.name, without_declared_numbers(port.type, facts.known(port.name)))
            for port in map(typed, self.inputs)
        ]
        return replace(self, inputs=inputs, outputs=list(map(typed, self.outputs)))


def signature(inputs: Sequence[Port], outputs: Sequence[Port]) -> str:
    """Where the names would fill the screen, the types alone."""
    sides = [[str(port) for port in side] for side in (inputs, outputs)]
    if sum(len(text) for side in sides for text in side) > _LONGEST_SIGNATURE:
        sides = [[types.describe(port.type) for port in side] for side in (inputs, outputs)]
    return " -> ".join(f"({listing(side, 12, str)})" for side in sides)


def find_sites(targets: Targets, regions: Regions, constants: Constants) -> list[Site]:
    """Where one target lies inside another, the outer one counts."""
    sites = _scope_sites(targets.globs, regions, constants) if targets.globs else []
    taken = {position for site in sites for position in site.positions}
    for position, node in enumerate(regions.index.nodes):
        if position not in taken and (target := targets.of_node(node)) is not None:
            sites.append(_node_site(target, position, regions))
    return sites


def _ports(names: Sequence[str]) -> list[Port]:
    return list(map(Port, names))


def _count_up_to_last(flags: Sequence[object]) -> int:
    return max((number for number, flag in enumerate(flags, 1) if flag), default=0)


def _node_site(target: str, position: int, regions: Regions) -> Site:
    facts, node = regions.facts, regions.index.nodes[position]
    inputs = node.input[: _count_up_to_last(node.input)]
    is_needed = [node.domain != DOMAIN or not regions.is_weight(name) for name in inputs]
    site = Site(
        target,
        describe_node(node),
        [position],
        node,
        _ports(inputs),
        _ports(node.output),
        least_inputs=_count_up_to_last(is_needed),
        least_outputs=_count_up_to_last(list(map(regions.index.is_read, node.output))),
        most_outputs=len(node.output),
    )
    for attribute in node.attribute:
        if (value := facts.resolved(attribute)) is not None:
            site.attributes.append(attribute_named(attribute.name, value))
    schema = schemas.schema_at(node.domain, node.op_type, facts.versions.get(node.domain, 1))
    if (function := facts.context.calls.functions.get(callee_id(node))) is not None:
        site.defaults = {default.name: default for default in function.attribute_proto}
        site.most_outputs = max(site.most_outputs, len(function.output))
    elif schema is not None:
        site.schema, declared = schema, schema.attributes.items()
        site.defaults = {name: a.default_value for name, a in declared if a.default_value.type}
        site.most_outputs = max(site.most_outputs, len(schema.outputs))
    return site


def _scope_sites(globs: Sequence[str], regions: Regions, constants: Constants) -> list[Site]:
    index = regions.index
    scopes = Scopes(index)
    chosen: dict[Scope, str] = {}
    for glob in globs:
        for scope in scopes.matching(glob):
            if (rival := chosen.setdefault(scope, glob)) != glob:
                raise LinkError(f"Both {rival!r} and {glob!r} select {scope.name!r}.")
    outermost = [scope for scope in chosen if chosen.keys().isdisjoint(scope.path()[:-1])]
    groups = {
        position: scope
        for scope in outermost
        for position in scope.positions()
        if not _only_names_a_weight(position, regions)
    }
    blocks: dict[str, dict[Scope, list[list[int]]]] = {glob: {} for glob in globs}
    for block in blocks_in_order(regions, groups):
        scope_of_block = groups.get(block[-1])
        if scope_of_block and regions.of(block).outputs and not regions.makes_weights(block[-1]):
            blocks[chosen[scope_of_block]].setdefault(scope_of_block, []).append(block)
    return [
        site for glob in globs for site in _sites_of_blocks(glob, blocks[glob], regions, constants)
    ]


def _only_names_a_weight(position: int, regions: Regions) -> bool:
    """Such a node stays outside, so that each weight is a port where it is really used."""
    node = regions.index.nodes[position]
    return is_constant(node) or (node.op_type == "Identity" and regions.makes_weights(position))


def _sites_of_blocks(
    glob: str, blocks: Mapping[Scope, list[list[int]]], regions: Regions, constants: Constants
) -> list[Site]:
    for scope, found in blocks.items():
        _require_whole(scope, found, regions, constants)
    places = [(scope, regions.of(block)) for scope, found in blocks.items() for block in found]
    weights = _without_constants([region.weights for _, region in places], constants)
    return [
        Site(
            glob,
            f"the scope {call_name(scope)!r}",
            region.positions,
            node_in(scope, regions.index.nodes[region.positions[-1]]),
            _ports(region.activations + own_weights),
            _ports(region.outputs),
            least_inputs=len(region.activations),
            least_outputs=len(region.outputs),
            most_outputs=len(region.outputs),
            is_scope=True,
        )
        for (scope, region), own_weights in zip(places, weights, strict=True)
    ]


def _require_whole(
    scope: Scope, blocks: list[list[int]], regions: Regions, constants: Constants
) -> None:
    """Equal blocks are a module that runs several times. Unequal ones are pieces of one run."""
    comparer = Comparer()
    others = blocks if len(blocks) > 1 else []
    if len({comparer.structure(regions.index, constants, block).key for block in others}) > 1:
        again = describe_node(regions.index.nodes[blocks[1][0]])
        raise LinkError(
            f"The scope {call_name(scope)!r} is left, and entered again at {again}, so no one part "
            "can stand for it. Choose the scope around it, or those inside."
        )


def _without_constants(weights: list[list[str]], constants: Constants) -> list[list[str]]:
    """Axes and the like are no ports. A scalar is one if the places disagree on it."""
    scalars = [
        [(name, c.value) for name in names if (c := constants.get(name)) and c.may_be_weight]
        for names in weights
    ]
    values: dict[tuple[int, int], set[Hashable]] = {}
    for found in scalars:
        for number, (_, value) in enumerate(found):
            values.setdefault((len(found), number), set()).add(value)
    result = []
    for names, found in zip(weights, scalars, strict=True):
        own = {name for at, (name, _) in enumerate(found) if len(values[len(found), at]) > 1}
        result.append([name for name in names if name in own or constants.get(name) is None])
    return result
