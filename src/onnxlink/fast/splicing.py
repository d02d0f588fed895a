"""The loop that replaces the calls in a graph, without parsing its nodes one by one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from onnx import GraphProto, NodeProto

from onnxlink._errors import LinkError
from onnxlink.fast.columns import NAME_END, ROW_END, NodeTable, graph_of
from onnxlink.fast.stamps import Stamp, Template

_MOST_BYTES = 2**31 - 1  # of a protobuf message
_ONLY_MARKS = bytes(254) + ROW_END + NAME_END  # translates names to what their lengths say


class Replacer(Protocol):
    """Writes the nodes for all the calls that differ only in their names and arguments."""

    @property
    def default_label(self) -> str:
        """The label for a call that has no name."""

    def write(
        self, label: str, inputs: list[str], outputs: list[str], declared: Callable[[], set[str]]
    ) -> bytes:
        """A serialized graph for one call. `declared` gives the names that need no value_info."""

    def template_for(self, inputs: list[str], outputs: list[str]) -> Template | None:
        """The template, if `write` does no more for such a call than fill it in."""


# What to do with a node: replace it, look into its subgraphs (True), or keep it (False).
Plan = Replacer | bool


class Splicer:
    def __init__(self, plan: Callable[[NodeProto], Plan]) -> None:
        """`plan` is asked once for each kind of node, and sees no name, input or output."""
        self._plan = plan
        # A stamp is found by the length of the packed inputs and the length of each name.
        self._known: dict[bytes, tuple[Plan, dict[tuple[int, bytes], Stamp]]] = {}

    def splice(
        self,
        graph: GraphProto,
        table: NodeTable,
        claim_label: Callable[[str], str],
        declared: Callable[[], set[str]],
        splice_subgraphs: Callable[[NodeProto], bool],
    ) -> bool:
        """Replace the calls in `graph`, whose nodes `table` holds. Says if there were any."""
        known = self._known
        chunks: list[bytes] = []
        kept: list[bytes] = []
        to_stamp: dict[Stamp, dict[int, bytes]] = defaultdict(dict)  # names, by the chunk they fill
        changed, size = False, 0
        columns = table.tails(), table.column("name"), table.packed("input"), table.packed("output")
        for row, tail, name, inputs, outputs in zip(table.rows(), *columns, strict=False):
            if (entry := known.get(tail)) is None:
                entry = known[tail] = self._plan(NodeProto.FromString(tail)), {}
            plan, stamps = entry
            if plan is True or plan is False:
                if plan and splice_subgraphs(node := NodeProto.FromString(row)):
                    row, changed = node.SerializeToString(), True
                kept.append(row)
                continue
            if kept:
                chunks.append(graph_of(kept))
                kept = []
            label = claim_label(name or plan.default_label)
            names = label.encode() + NAME_END + inputs + outputs
            key = len(inputs), names.translate(_ONLY_MARKS)
            if (stamp := stamps.get(key)) is not None:
                to_stamp[stamp][len(chunks)] = names
                chunks.append(b"")
                size += stamp.size
            else:
                input_names, output_names = _unpacked(inputs), _unpacked(outputs)
                chunks.append(plan.write(label, input_names, output_names, declared))
                size += len(chunks[-1])
                template = plan.template_for(input_names, output_names)
                lengths = tuple(map(len, names.split(NAME_END)[:-1]))
                if template is not None and lengths in template.stamps:
                    stamps[key] = template.stamps[lengths]
            if size > _MOST_BYTES:
                raise LinkError("The inlined graph would take more than the 2 GB that ONNX allows.")
        for stamp, rows in to_stamp.items():
            for position, chunk in zip(rows, stamp.fill_each(list(rows.values())), strict=True):
                chunks[position] = chunk
        if changed := changed or bool(chunks):
            graph.ClearField("node")
            graph.MergeFromString(b"".join([*chunks, graph_of(kept)]))
        return changed


def _unpacked(packed: bytes) -> list[str]:
    return [name.decode() for name in packed.split(NAME_END)[:-1]]
