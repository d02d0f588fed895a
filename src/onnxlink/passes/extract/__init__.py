"""The pass that keeps the part of a model between some values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from onnx import ModelProto

from onnxlink._errors import LinkError, listing
from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.graph.imports import feedable_inputs, require_default_opset
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import initializer_names
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import may_hold_sizes
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.passes.redeclare import redeclare, withdraw_downstream
from onnxlink.storage.skeleton import Skeleton

Ends = Mapping[str, str]  # values of the source, by their names in the piece


@dataclass(frozen=True)
class Piece:
    """A model that computes some values of its source from others."""

    skeleton: Skeleton
    inputs: Ends
    outputs: Ends
    report: Report


def extract(
    extractor: Extractor, inputs: Ends, outputs: Ends, *, keeps_weights: bool = False
) -> Piece:
    """With `keeps_weights`, an initializer that becomes an input stays as its default."""
    index, given = extractor.index, dict.fromkeys(inputs.values())
    for value, count in Counter(inputs.values()).items():
        if count > 1:
            names = listing(name for name in inputs if inputs[name] == value)
            raise LinkError(f"{value!r} cannot become more than one input: {names}. Keep one.")
    positions = index.upstream(outputs.values(), given)
    positions |= _effects(extractor, positions, set(given))
    needed = {*outputs.values(), *(name for at in positions for name in index.reads[at])}
    own = [name for name in extractor.in_input_order(needed) if name not in given]
    feedable = feedable_inputs(extractor.skeleton.proto)
    unstored = () if keeps_weights else given.keys() - feedable.keys()
    wanted = list(dict.fromkeys(outputs.values()))
    skeleton = extractor.extract(positions, [*given, *own], wanted, unstored=unstored)

    if constants := [name for name in given if extractor.regions.is_weight(name)]:
        _forget_what_they_decided(skeleton, constants, extractor.regions.facts)
    report = Report()
    report.dropped += _dropped(extractor, skeleton, positions)
    report.notes += _leftovers(extractor, positions, list(given), wanted)
    if unread := [name for name, value in inputs.items() if value not in needed]:
        report.notes.append(f"no output depends on {listing(unread)}")
    _name_ends(skeleton.proto, inputs, outputs)
    fed = {**inputs, **{name: name for name in own}}
    return Piece(
        skeleton, {name: fed[name] for name in feedable_inputs(skeleton.proto)}, outputs, report
    )


def _forget_what_they_decided(piece: Skeleton, constants: list[str], source: Facts) -> None:
    """A weight that has become an input may be fed other values, and so give other sizes."""
    if deciding := [name for name in constants if may_hold_sizes(source.known(name))]:
        withdraw_downstream(piece.proto, deciding, ranks_too=False)
    redeclare(piece, constants)


def _effects(extractor: Extractor, kept: set[int], given: set[str]) -> set[int]:
    """The nodes without outputs that depend on nothing that is cut off, with what they need."""
    index, effects = extractor.index, extractor.index.effects()
    if not effects:
        return set()
    has = given.union(*(index.reads[at] + index.nodes[at].output[:] for at in kept))
    lost = {
        n for n in index.needed(index.outputs | given) - has if not extractor.regions.is_weight(n)
    }
    for at, node in enumerate(index.nodes):
        if not lost.isdisjoint(index.reads[at]):
            lost.update(name for name in node.output[:] if name not in has)
    effects = {at for at in effects if lost.isdisjoint(index.reads[at])}
    return effects | index.upstream((name for at in effects for name in index.reads[at]), given)


def _dropped(extractor: Extractor, piece: Skeleton, kept: set[int]) -> list[str]:
    before, after = extractor.index.graph, piece.proto.graph
    nodes = len(before.node) - len(kept)
    weights = len(initializer_names(before)) - len(initializer_names(after))
    lines = []
    if nodes or weights:
        lines.append(f"{counted(nodes, 'node')} and {counted(weights, 'weight')} outside the cut")
    stay = {value.name for value in after.input}
    if gone := [name for name in feedable_inputs(extractor.skeleton.proto) if name not in stay]:
        lines.append(f"the input{'s' * (len(gone) > 1)} {listing(gone)}")
    return lines


def _leftovers(
    extractor: Extractor, kept: set[int], given: list[str], wanted: list[str]
) -> list[str]:
    """Say so if the piece repeats some of the work that leads to its inputs."""
    index, regions = extractor.index, extractor.regions
    early = {at for at in index.upstream(given) & kept if not regions.makes_weights(at)}
    if not early:
        return []
    read = [name for at in sorted(kept - early) for name in index.reads[at]] + wanted
    through = [n for n in dict.fromkeys(read) if index.producers.get(n) in early and n not in given]
    ways = []
    if inner := [name for name in through if name not in wanted]:
        ways.append(f"through {listing(inner)} (name them with --from, inputs=)")
    if outputs := [name for name in through if name in wanted]:
        ways.append(f"for the outputs {listing(outputs)} (leave them out with --to, outputs=)")
    return [f"{counted(len(early), 'node')} from before the cut had to stay, {' and '.join(ways)}"]


def _name_ends(model: ModelProto, inputs: Ends, outputs: Ends) -> None:
    """An output takes an Identity if its value already has another name on the boundary."""
    graph = model.graph
    names = {value.name: value.name for value in graph.input}
    names |= {value: name for name, value in inputs.items()}
    for name, value in outputs.items():
        names.setdefault(value, name)
    new = {value: name for value, name in names.items() if name != value}
    copies = {name: names[value] for name, value in outputs.items() if names[value] != name}
    if not new and not copies:
        return
    taken = Names.of_values(graph).taken - new.keys()
    for name, value in [*((name, value) for value, name in new.items()), *copies.items()]:
        if name in taken:
            raise LinkError(
                f"Cannot name {value!r} {name!r}: another value that stays has that name. Choose "
                "another."
            )
        taken.add(name)
    rename(graph, new)
    declared = {value.name: value for value in graph.output[:]}
    del graph.output[:]
    for name, value in outputs.items():
        graph.output.append(declared[names[value]])
        graph.output[-1].name = name
    for name, value in copies.items():
        graph.node.add(op_type="Identity", input=[value], output=[name])
    if copies:
        require_default_opset(model)
