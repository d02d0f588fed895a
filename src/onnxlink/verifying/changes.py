"""What differs between two models as files: interface, opsets, operators and weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnx import TensorProto, TypeProto

from onnxlink._errors import listing
from onnxlink._text import counted, readable_size
from onnxlink.analysis.equal_tensors import Digests
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.imports import feedable_inputs, versions_of
from onnxlink.graph.walk import by_name, initializer_names, model_nodes, tensors
from onnxlink.origins.artifact import Artifact
from onnxlink.storage.weights import nominal_size

_MOST_OPERATORS = 6


@dataclass
class Interfaces:
    differences: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # from a to b

    @classmethod
    def of(cls, a: Artifact, b: Artifact) -> Interfaces:
        found = cls()
        inputs = [feedable_inputs(model.skeleton.proto) for model in (a, b)]
        defaults = [set(initializer_names(model.graph)) for model in (a, b)]
        outputs = [by_name(model.graph.output) for model in (a, b)]
        for kind, sides in (("input", inputs), ("output", outputs)):
            own, other = ({name: value.type for name, value in side.items()} for side in sides)
            found._compare(
                kind, own, other, defaults[0] | defaults[1] if kind == "input" else set()
            )
        for name in inputs[0]:
            if name in inputs[1] and (name in defaults[0]) != (name in defaults[1]):
                side = "A" if name in defaults[0] else "B"
                found.differences.append(f"the input {name!r} has a default only in {side}")
        return found

    def _compare(
        self,
        kind: str,
        own: Mapping[str, TypeProto],
        other: Mapping[str, TypeProto],
        defaulted: set[str],
    ) -> None:
        """What is left over on both sides pairs by position, apart from those `defaulted`."""
        left = [name for name in own if name not in other and name not in defaulted]
        right = [name for name in other if name not in own and name not in defaulted]
        pairs = {name: name for name in own if name in other}
        if len(left) == len(right):
            for name, twin in zip(left, right, strict=True):
                if not types.conflict(own[name], other[twin]):
                    self.renamed[name] = pairs[name] = twin
                    self.differences.append(f"the {kind} {name!r} is {twin!r} in B")
        for name, twin in pairs.items():
            # The shape of an output is only a declaration, and the runs show the real one.
            shapes = {types.shape_of(types.without_symbols(t)) for t in (own[name], other[twin])}
            is_alike = kind == "output" or len(shapes) == 1
            if types.kind_conflict(own[name], other[twin]) or not is_alike:
                first, second = types.describe(own[name]), types.describe(other[twin])
                self.differences.append(f"the {kind} {name!r} is {first} in A and {second} in B")
        for side, names, paired in (("A", own, set(pairs)), ("B", other, set(pairs.values()))):
            if alone := [name for name in names if name not in paired]:
                noun = kind + "s" * (len(alone) > 1)
                self.differences.append(f"only {side} has the {noun} {listing(alone, 3)}")


def opset_changes(a: Artifact, b: Artifact) -> Iterator[str]:
    first, second = a.skeleton.proto, b.skeleton.proto
    own, other = versions_of(first), versions_of(second)
    changes = [
        f"{domain or 'ai.onnx'} {own.get(domain, 'none')} -> {other.get(domain, 'none')}"
        for domain in own | other
        if own.get(domain) != other.get(domain)
    ]
    if first.ir_version != second.ir_version:
        changes.insert(0, f"IR version {first.ir_version} -> {second.ir_version}")
    if changes:
        yield listing(changes, _MOST_OPERATORS, str)


def operator_changes(a: Artifact, b: Artifact) -> Iterator[str]:
    own, other = (Counter(map(callee_id, model_nodes(m.skeleton.proto))) for m in (a, b))
    changed = [id_ for id_ in own | other if own[id_] != other[id_]]
    changed.sort(key=lambda id_: -abs(own[id_] - other[id_]))
    if changed:
        yield f"{own.total():,} -> {counted(other.total(), 'node')}"
        counts = [f"{display_name(id_)} {own[id_]:,} -> {other[id_]:,}" for id_ in changed]
        yield listing(counts, _MOST_OPERATORS, str)


def weight_changes(a: Artifact, b: Artifact) -> Iterator[str]:
    """Tensors are compared by their content, so a renamed or shared one is no change."""
    own, other = _weights(a), _weights(b)
    sizes = [_bytes_by_type(model) for model in (a, b)]
    if sizes[0] != sizes[1]:
        yield " -> ".join(sizes)
    gone = [tensor.name for digest, tensor in own.items() if digest not in other]
    new = [tensor.name for digest, tensor in other.items() if digest not in own]
    changed = set(gone) & set(new) - {""}
    for title, names in (
        ("changed", [name for name in gone if name in changed]),
        ("only in A", [name for name in gone if name not in changed]),
        ("only in B", [name for name in new if name not in changed]),
    ):
        if names:
            examples = listing(filter(None, names), 2)
            yield f"{counted(len(names), 'tensor')} {title}" + (f": {examples}" if examples else "")


def _weights(model: Artifact) -> dict[bytes, TensorProto]:
    """By their digests, the largest first."""
    digests = Digests(model.skeleton)
    ordered = sorted(tensors(model.skeleton.proto), key=nominal_size, reverse=True)
    return {digests.of(tensor): tensor for tensor in ordered}


def _bytes_by_type(model: Artifact) -> str:
    sizes = model.skeleton.bytes_by_type()
    large = [item for item in sizes.most_common(3) if item[1] * 100 > sizes.total()]
    return ", ".join(f"{name} {readable_size(size)}" for name, size in large) or "none"
