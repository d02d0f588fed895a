"""Merging two models as onnx.compose does: its names, its order and its refusals."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from posixpath import normpath

from onnxlink._errors import LinkError, listing, suggestion, warn
from onnxlink._report import Report
from onnxlink._text import printable
from onnxlink.compat.prefix import prefix_everything
from onnxlink.fast import NameScan
from onnxlink.graph.calls import display_name, function_id
from onnxlink.graph.edit import remove_initializers, remove_where
from onnxlink.graph.imports import FIRST_IR_WITH_CONSTANT_INITIALIZERS, set_ir_version, versions_of
from onnxlink.graph.walk import by_name, initializer_names, used_names
from onnxlink.linking.linker import Linker, Options
from onnxlink.linking.parts import End, Feed, Proposal, WireChecker, WiredPart, type_offered
from onnxlink.linking.pruning import prune_parts, remove_inputs
from onnxlink.passes.pin_sizes import may_be_inferred_wrongly, pin_sizes
from onnxlink.passes.stale_shapes import drop_stale_shapes, reshaped
from onnxlink.rewrite.refusal import opset_name
from onnxlink.storage.skeleton import Skeleton

_RECONCILE = "Pass reconcile=True to merge_models to have that resolved."
_GIVE_A_PREFIX = "give one model a prefix, with prefix1= or prefix2=."


@dataclass
class Merge:
    io_map: list[tuple[str, str]]
    inputs: list[str]
    outputs: list[str]
    prefixes: tuple[str, str]
    shared_inputs: list[str]
    reconcile: bool = False

    def run(self, first: Skeleton, second: Skeleton) -> Skeleton:
        """Mutates both skeletons; pass copies."""
        names = [skeleton.proto.graph.name for skeleton in (first, second)]
        if names[0] == names[1] or not all(name.isidentifier() for name in names):
            names = ["m1", "m2"]
        parts = [WiredPart(names[0], first), WiredPart(names[1], second)]
        _require_distinct_data_files(first, second)
        if not self.reconcile:
            _require_same_versions(parts)
        self._check_connections(*parts)
        ir_version = max(first.proto.ir_version, second.proto.ir_version)
        for part, prefix in zip(parts, self.prefixes, strict=True):
            if prefix:
                prefix_everything(part.skeleton, prefix)
        self._connect(parts[0], parts[1], ir_version)
        outputs = self._chosen_outputs(parts)
        report = Report()
        sources = [p.skeleton.copy() for p in parts if may_be_inferred_wrongly(p.skeleton)]
        if self.inputs or self.outputs:
            wanted_inputs = self._chosen_inputs(parts)
            prune_parts(parts, [feed.source for _, feed in outputs], report, drop_inputs=False)
            for part in parts:
                _keep_inputs(part, wanted_inputs)
        self._require_distinct_interface(parts, outputs)
        if not self.reconcile:
            self._require_distinct_names(*parts)
            _require_distinct_functions(*parts)
            _require_same_metadata(*parts)
        options = Options(are_reconciled=not self.reconcile, as_onnx_compose=True)
        wires = [self.prefixes[0] + source for source, _ in self.io_map]
        may_join_reshapes = bool(reshaped(first.proto.graph, wires))
        skeleton = Linker(parts, outputs, options, report).run().skeleton
        if may_join_reshapes and skeleton.proto.ir_version:
            drop_stale_shapes(skeleton)
        if self.io_map and sources and skeleton.proto.ir_version:  # a wire may have fixed a size
            pin_sizes(skeleton, sources, is_thorough=False)
        for message in report.warnings:
            warn(message)
        return skeleton

    def _check_connections(self, first: WiredPart, second: WiredPart) -> None:
        """By the models' own names, which are those that the caller wrote."""
        outputs, inputs = by_name(first.graph.output), by_name(second.graph.input)
        sources: dict[str, str] = {}
        wires: list[Proposal] = []
        for source, target in self.io_map:
            _require_known(source, outputs, "output of the first model")
            _require_known(target, inputs, "input of the second model")
            if sources.setdefault(target, source) != source:
                raise LinkError(
                    f"io_map feeds the input {target!r} twice: from {sources[target]!r} and "
                    f"{source!r}."
                )
            wanted = inputs[target].type
            given = type_offered(first.skeleton, outputs[source], wanted)
            wires.append((Feed(End(first.name, source)), given, End(second.name, target), wanted))
        first_inputs = by_name(first.graph.input)
        for name in self.shared_inputs:
            _require_known(name, first_inputs, "input of the first model")
            _require_known(name, inputs, "input of the second model")
            if name in sources:
                raise LinkError(f"The input {name!r} is fed twice: by io_map and by shared_inputs.")
            for part, value in ((first, first_inputs[name]), (second, inputs[name])):
                wires.append((Feed(End(None, name)), None, End(part.name, name), value.type))
        WireChecker().check(wires)

    def _connect(self, first: WiredPart, second: WiredPart, ir_version: int) -> None:
        for part, prefix in zip((first, second), self.prefixes, strict=True):
            shared = {prefix + name: Feed(End(None, name)) for name in self.shared_inputs}
            wired = {
                prefix + target: Feed(End(first.name, self.prefixes[0] + source))
                for source, target in (self.io_map if part is second else ())
            }
            # First, so that an IR 3 weight that is fed remains an input.
            remove_initializers(part.graph, wired)
            set_ir_version(part.skeleton.proto, ir_version)
            own = {value.name: Feed(End(None, value.name)) for value in part.graph.input}
            part.feeds = {name: wired.get(name) or shared.get(name) or own[name] for name in own}

    def _chosen_outputs(self, parts: Sequence[WiredPart]) -> list[tuple[str, Feed]]:
        consumed = {feed.source for feed in parts[1].feeds.values()}
        ends = [End(part.name, value.name) for part in parts for value in part.graph.output]
        free = [end for end in ends if end not in consumed]
        if self.outputs:
            chosen = set()
            for name in self.outputs:
                found = [end for end in free if end.name == name] or self._find(
                    name, ends, parts, "output"
                )
                chosen.update(found)
            free = [end for end in ends if end in chosen]
        return [(end.name, Feed(end)) for end in free]

    def _chosen_inputs(self, parts: Sequence[WiredPart]) -> set[str] | None:
        if not self.inputs:
            return None
        ends = [
            End(part.name, feed.source.name)
            for part in parts
            for feed in part.feeds.values()
            if feed.source.part is None
        ]
        return {end.name for name in self.inputs for end in self._find(name, ends, parts, "input")}

    def _find(self, name: str, ends: list[End], parts: Sequence[WiredPart], kind: str) -> list[End]:
        """By the result's name, or by an unprefixed one if only one value has that."""
        if found := [end for end in ends if end.name == name]:
            return found
        prefix_of = {part.name: p for part, p in zip(parts, self.prefixes, strict=True)}
        found = [end for end in ends if end.name == prefix_of[end.part or ""] + name]
        if len(set(found)) > 1:
            raise LinkError(
                f"{name!r} in {kind}s= could be {listing(e.name for e in found)}. Say which."
            )
        if not found:
            _require_known(name, [end.name for end in ends], f"{kind} of the merged model")
        return found

    def _require_distinct_interface(
        self, parts: Sequence[WiredPart], outputs: list[tuple[str, Feed]]
    ) -> None:
        """One name for two values is an error even when reconciling: only the caller knows."""
        # By name in the result: which value it is, a shared input being no part's.
        values: dict[str, End] = {}
        same_as: dict[End, End] = {}
        for part, prefix in zip(parts, self.prefixes, strict=True):
            shared = {prefix + name for name in self.shared_inputs}
            for name, feed in part.feeds.items():
                source, end = feed.source, End(part.name, name)
                same_as[end] = (
                    end
                    if source.part is None and name not in shared
                    else same_as.get(source, source)
                )
                if (
                    source.part is None
                    and values.setdefault(source.name, same_as[end]) != same_as[end]
                ):
                    raise LinkError(
                        f"{_repeated([source.name])} Both models have that input. If it is one "
                        f"value, pass shared_inputs=[{name.removeprefix(prefix)!r}]. If not, "
                        f"{_GIVE_A_PREFIX}"
                    )
        for name, feed in outputs:
            value = same_as.get(feed.source, feed.source)
            if values.setdefault(name, value) != value:
                raise LinkError(
                    f"The overlapping name {name!r} would stand for two values among the inputs "
                    "and outputs. Neither reconcile=True nor shared_inputs can settle that, so "
                    f"{_GIVE_A_PREFIX}"
                )

    def _require_distinct_names(self, first: WiredPart, second: WiredPart) -> None:
        connected = {self.prefixes[1] + name for name in self.shared_inputs}
        connected |= {self.prefixes[1] + target for _, target in self.io_map}
        both = NameScan(first.graph).top_edge_names() & NameScan(second.graph).top_edge_names()
        if clashes := both - connected:
            raise LinkError(f"{_repeated(sorted(clashes))} {_RECONCILE} Or {_GIVE_A_PREFIX}")


def _repeated(names: list[str]) -> str:
    """In the words that programs written for onnx.compose look for."""
    shown = listing(names, show=printable)
    return f"Cannot merge graphs with overlapping names. Found repeated edge names: {shown}."


def _require_known(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        raise LinkError(f"{name!r} is not an {what}. {suggestion(name, known)}")


def _keep_inputs(part: WiredPart, wanted: set[str] | None) -> None:
    """Take out the inputs that `inputs=` leaves out. One with a default becomes a constant."""
    if wanted is None:
        return
    left_out = {
        n for n, f in part.feeds.items() if f.source.part is None and f.source.name not in wanted
    }
    used = set(used_names(part.graph))
    constants = left_out & used & set(initializer_names(part.graph))
    if missing := sorted(part.feeds[name].source.name for name in (left_out & used) - constants):
        raise LinkError(f"inputs= leaves out {listing(missing)}, which the outputs need.")
    remove_inputs(part, left_out - used)
    if part.skeleton.proto.ir_version not in range(1, FIRST_IR_WITH_CONSTANT_INITIALIZERS):
        remove_where(part.graph.input, lambda value: value.name in constants)
        part.feeds = {name: feed for name, feed in part.feeds.items() if name not in constants}


def _require_distinct_data_files(first: Skeleton, second: Skeleton) -> None:
    spelt = [{normpath(path) for path in each.unloaded_locations()} for each in (first, second)]
    if both := spelt[0] & spelt[1]:
        raise LinkError(
            f"Both models keep weights in {listing(sorted(both))}, which is not loaded. A proto "
            "does not know its folder, so these may be two files. Pass the models' paths to "
            "onnxlink.chain or onnxlink.Pipeline, or load their external data first."
        )


def _require_same_versions(parts: Sequence[WiredPart]) -> None:
    first, second = (part.skeleton.proto for part in parts)
    if first.ir_version != second.ir_version:
        raise LinkError(
            f"IR version mismatch {first.ir_version} != {second.ir_version}. {_RECONCILE}"
        )
    versions = versions_of(second)
    for domain, version in versions_of(first).items():
        if versions.get(domain, version) != version:
            raise LinkError(
                f"The models have different operator set ids: {opset_name(domain, version)} and "
                f"{versions[domain]}. {_RECONCILE}"
            )


def _require_distinct_functions(*parts: WiredPart) -> None:
    first, second = (set(map(function_id, part.skeleton.proto.functions)) for part in parts)
    if both := sorted(map(display_name, first & second)):
        raise LinkError(
            f"The models have overlapping local function names: {listing(both)}. {_RECONCILE}"
        )


def _require_same_metadata(*parts: WiredPart) -> None:
    first, second = ({e.key: e.value for e in p.skeleton.proto.metadata_props} for p in parts)
    for key, value in first.items():
        if second.get(key, value) != value:
            raise LinkError(
                f"The models have different values for the metadata property {key!r}: {value!r} "
                f"and {second[key]!r}. {_RECONCILE}"
            )
