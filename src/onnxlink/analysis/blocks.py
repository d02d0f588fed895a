"""Cutting groups of nodes into blocks that can each become one node without making a cycle."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from heapq import heappop, heappush

from onnxlink.analysis.regions import Regions
from onnxlink.graph.index import Index


def blocks_in_order(regions: Regions, groups: Mapping[int, Hashable]) -> list[list[int]]:
    """All the nodes in topological order: each group as one block, and the others alone.

    `groups` maps the position of a node to its group. A group that is left and entered again
    becomes several blocks. A node that only prepares a weight joins the block of its group that
    has all its readers, and stays alone if there is none.
    """
    index = regions.index
    preparing = {at for at in groups if regions.makes_weights(at)}
    blocks = _Scheduler(index, {at: g for at, g in groups.items() if at not in preparing}).run()
    block_of = {at: block for block in blocks for at in block}
    for position in sorted(preparing, reverse=True):
        made = index.nodes[position].output[:]
        readers = [at for name in made for at in index.readers.get(name, ())]
        if readers and groups.get(readers[0]) == groups[position]:
            home = block_of[readers[0]]
            if all(block_of[at] is home for at in readers) and home[0] not in preparing:
                block_of[position].clear()
                block_of[position] = home
                home.append(position)
    return [sorted(block) for block in blocks if block]


class _Scheduler:
    """A topological sort in which a group waits until all of it can run, or nothing else can."""

    def __init__(self, index: Index, groups: Mapping[int, Hashable]) -> None:
        self._groups = groups
        self._users: list[list[int]] = [[] for _ in index.nodes]
        self._waiting: list[int] = []  # how many producers a node still waits for
        self._blockers: Counter[Hashable] = Counter()  # the same for a group, from outside it
        for position, names in enumerate(index.reads):
            producers = {index.producers[name] for name in names if name in index.producers}
            self._waiting.append(len(producers))
            for producer in producers:
                self._users[producer].append(position)
                if self._enters_group(producer, position):
                    self._blockers[groups[position]] += 1
        self._ready: dict[Hashable, list[int]] = defaultdict(list)
        self._free: list[int] = []  # a heap of ready nodes that are alone or whose group can run
        self._held: list[int] = []  # a heap of the other ready nodes
        self._done: set[int] = set()

    def run(self) -> list[list[int]]:
        for position in [at for at, count in enumerate(self._waiting) if not count]:
            self._release(position)
        blocks = []
        while self._free or self._held:
            position = heappop(self._free or self._held)
            if position not in self._done:
                is_alone = position not in self._groups
                blocks.append(
                    self._take([position] if is_alone else self._ready[self._groups[position]])
                )
        return blocks

    def _take(self, ready: list[int]) -> list[int]:
        """Empty `ready`. A group's list grows meanwhile, as its own nodes free each other."""
        block = []
        while ready:
            block.append(position := ready.pop())
            self._done.add(position)
            for user in self._users[position]:
                self._waiting[user] -= 1
                if self._enters_group(position, user):
                    self._unblock(self._groups[user])
                if not self._waiting[user]:
                    self._release(user)
        return block

    def _enters_group(self, producer: int, user: int) -> bool:
        return user in self._groups and self._groups.get(producer) != self._groups[user]

    def _unblock(self, group: Hashable) -> None:
        self._blockers[group] -= 1
        if not self._blockers[group] and self._ready[group]:
            heappush(self._free, min(self._ready[group]))

    def _release(self, position: int) -> None:
        group = self._groups.get(position)
        if group is not None:
            self._ready[group].append(position)
        heappush(self._held if self._blockers[group] else self._free, position)
