"""Computing once what several nodes compute alike."""

from __future__ import annotations

from onnxlink._report import Report
from onnxlink._text import counted
from onnxlink.analysis.equal_tensors import content_numbers
from onnxlink.graph.index import Index
from onnxlink.passes.simplify import table
from onnxlink.passes.simplify.simplifier import Simplifier
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import stub_key

_SHARE_WORTH_A_NOTE = 0.05


def merge_common(skeleton: Skeleton) -> tuple[Report, dict[str, str]]:
    """Returns also, for each value that is gone, the one that stands for it."""
    merger = _merged(skeleton)
    if not merger.merged:
        return Report(notes=["no part computes what another does, so nothing was merged"]), {}
    note = f"merged {counted(len(merger.merged), 'node')} that repeated others"
    return Report(notes=[note]), merger.aliases


def advice_on_merging(skeleton: Skeleton) -> Report:
    """A note, if parts repeat enough of each other's work. Nodes are named `PART/...`."""
    index = Index(skeleton.proto.graph)
    pairs = _merged(skeleton.copy()).merged
    across = [
        own for own, first in pairs if own.name.partition("/")[0] != first.name.partition("/")[0]
    ]
    repeats = {index.producers[node.output[0]] for node in across}
    repeats &= index.downstream(index.inputs) if repeats else set()
    weights = {tensor.name for tensor in index.graph.initializer[:] if stub_key(tensor)}
    reads_a_weight = any(not weights.isdisjoint(index.reads[at]) for at in repeats)
    if not reads_a_weight and len(repeats) <= _SHARE_WORTH_A_NOTE * len(index.nodes):
        return Report()
    count = counted(len(repeats), "node")
    return Report(notes=[f"the parts have {count} in common; --merge-common computes those once"])


def _merged(skeleton: Skeleton) -> Simplifier:
    equal = content_numbers([stub for stub, _ in skeleton.stubs()], skeleton)
    merger = Simplifier(skeleton, table.MERGING, equal_weights=equal)
    merger.run()
    return merger
