"""Stages of about equal weight, cut where little crosses.

The nodes are put in a row, and the row is divided into blocks wherever all that crosses has a
type. A stage is a run of blocks.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise

from onnx import TensorProto, TypeProto

from onnxlink._errors import LinkError
from onnxlink._text import counted, readable_size
from onnxlink.analysis.weight_bytes import Load
from onnxlink.graph import types
from onnxlink.graph.walk import describe_node
from onnxlink.passes.split.quantized import only_converts
from onnxlink.passes.split.work import Work
from onnxlink.storage.weights import nominal_size

_SLACK = 0.2  # how far a stage may stray from its share, for the sake of a narrower cut
_FREE_SIZE = 32  # what a symbolic or unknown size is taken to be
_COST_OF_A_VALUE = 1024  # on top of its bytes
_COST_WITHOUT_RANK = 2**60  # onnx's checker rejects an input that has none


def equal_stages(work: Work, count: int) -> list[list[int]]:
    row = _Row(work)
    if count > row.size:
        raise LinkError(
            f"Cannot make {count:,} stages: the main graph has "
            f"{counted(row.size - 1, 'place')} to cut at. Ask for fewer.{_inline_advice(work)}"
        )
    return row.divide(list(range(1, count)), None)


def stages_within(work: Work, limit: int) -> list[list[int]]:
    """As few stages as hold the row."""
    row = _Row(work)
    ends = [row.size]
    while ends[-1]:
        if not (count := row.fitting(range(ends[-1] - 1, -1, -1), limit)):
            raise row.too_heavy(ends[-1] - 1, limit)
        ends.append(ends[-1] - count)
    # With the later stages as full as can be, each cut is as early as it may be.
    return row.divide(ends[-2:0:-1], limit)


class _Row:
    def __init__(self, work: Work) -> None:
        self._work = work
        order = _order(work)
        costs = _crossing_costs(work, order)
        # A stage must have an output, so it needs a node that serves one and cannot be moved.
        serving = (i for i, at in enumerate(order) if at in work.useful)
        starts = [i for i in serving if not only_converts(work.index.nodes[order[i]])][1:]
        starts = [0, *(i for i in starts if costs[i] is not None)]
        self._blocks = [order[start:end] for start, end in pairwise([*starts, len(order)])]
        self._costs = [costs[start] or 0 for start in starts]
        self.size = len(self._blocks)

    def divide(self, earliest: list[int], limit: int | None) -> list[list[int]]:
        """`earliest` has, for each cut, the first block that it may come before."""
        totals = [0, *accumulate(self._shares(len(earliest) + 1))]
        cuts = [0]
        for number, first in enumerate(earliest):
            start, later = cuts[-1], len(earliest) - number
            last = self.size - later
            if limit is not None:
                last = start + self.fitting(range(start, last), limit)
            share = (totals[-1] - totals[start]) / (later + 1)
            cuts.append(self._best(totals, max(first, start + 1), last, totals[start], share))
        runs = (self._blocks[start:end] for start, end in pairwise([*cuts, self.size]))
        return [[at for block in run for at in block] for run in runs]

    def fitting(self, blocks: Iterable[int], limit: int) -> int:
        """How many of the blocks one stage holds."""
        load, count = Load(self._work.scale), 0
        for block in blocks:
            if self._add(load, block).bytes > limit:
                break
            count += 1
        return count

    def too_heavy(self, block: int, limit: int) -> LinkError:
        """Names the block that is heaviest of all, so that one more try is enough."""
        scale, nodes = self._work.scale, self._work.index.nodes
        loads = (self._add(Load(scale), each) for each in range(block + 1))
        load = max(loads, key=lambda load: load.bytes)
        sizes = {f"The weight {name!r}": scale.initializers[name] for name in load.initializers}
        what, size = max(sorted(sizes.items()), key=lambda item: item[1], default=("", 0))
        problem, advice = f"{what} takes {readable_size(size)}", ""
        if size <= limit:
            node = nodes[max(load.positions, key=lambda at: self._work.bytes.get(at, -1))]
            problem = f"The weights that go with {describe_node(node)} cannot be parted, and take"
            problem, advice = f"{problem} {readable_size(load.bytes)}", _inline_advice(self._work)
        return LinkError(
            f"{problem}, which is more than the {readable_size(limit)} of one stage. The least "
            f"that works is --max-size {load.bytes} (max_bytes=).{advice}"
        )

    def _add(self, load: Load, block: int) -> Load:
        """The last stage also returns the outputs that are weights."""
        is_last = block == self.size - 1
        return load.add(self._blocks[block], self._work.index.outputs if is_last else ())

    def _shares(self, count: int) -> list[float]:
        """The blocks' bytes, with none above one stage's share, so that the rest stay even."""
        sizes = [sum(self._work.bytes[at] + 1 for at in block) for block in self._blocks]
        total = sum(sizes)
        for size in sorted(sizes, reverse=True):
            if count == 1 or size * count <= total:
                break
            total, count = total - size, count - 1
        return [min(size, total / count) for size in sizes]

    def _best(self, totals: list[float], first: int, last: int, base: float, share: float) -> int:
        """The narrowest cut from `first` to `last`, of those that give about the share."""
        ideal = base + share

        def miss(cut: int) -> float:
            return abs(totals[cut] - ideal)

        above = bisect_left(totals, ideal, first, last)
        nearest = min(above, max(above - 1, first), key=miss)
        reach = max(miss(nearest), _SLACK * share)
        low = bisect_left(totals, ideal - reach, first, last + 1)
        high = bisect_right(totals, ideal + reach, first, last + 1)
        return min([nearest, *range(low, high)], key=lambda cut: (self._costs[cut], miss(cut)))


def _order(work: Work) -> list[int]:
    """The graph's order, with light nodes at either end moved next to the heavy ones they serve.

    Some exporters put the preparation of all inputs first, and the casts of all outputs last.
    """
    if not work.heavy:
        return work.positions
    after_heavy, before_heavy = work.with_downstream(work.heavy), work.with_upstream(work.heavy)
    place = {at: at for at in work.positions}
    for at in work.positions:
        if at in after_heavy and at not in before_heavy:
            place[at] = max(place[other] for other in work.producers(at) if other in after_heavy)
    for at in reversed(work.positions):
        if at not in after_heavy:
            place[at] = min((place[reader] for reader in work.readers(at)), default=at)
    return sorted(work.positions, key=place.__getitem__)


def _crossing_costs(work: Work, order: list[int]) -> list[int | None]:
    """What crosses a cut before each node of `order`. None if some of that has no type."""
    index = work.index
    place = {at: i for i, at in enumerate(order)}
    costs, untyped = [0] * (len(order) + 1), [0] * (len(order) + 1)
    for i, at in enumerate(order):
        for name in index.nodes[at].output[:]:
            if last := max((place.get(r, 0) for r in index.readers.get(name, ())), default=0):
                type_ = work.regions.facts.type_of(name)
                changes, cost = (untyped, 1) if type_ is None else (costs, _cost(type_))
                changes[i + 1] += cost
                changes[last + 1] -= cost
    sums = zip(accumulate(costs), accumulate(untyped), strict=True)
    return [None if blocked else cost for cost, blocked in sums]


def _cost(type_: TypeProto) -> int:
    shape = types.shape_of(type_)
    if shape is None:
        return _COST_WITHOUT_RANK
    sizes = [size if isinstance(size, int) else _FREE_SIZE for size in shape]
    items = 1 if type_.HasField("tensor_type") else _FREE_SIZE
    element = nominal_size(TensorProto(data_type=types.tensor_part(type_).elem_type))
    return _COST_OF_A_VALUE + items * math.prod(sizes) * element


def _inline_advice(work: Work) -> str:
    return " To cut inside a function, run `onnxlink inline` first." * bool(work.scale.functions)
