"""The nodes that a split shares out among its stages."""

from __future__ import annotations

from onnxlink.analysis.weight_bytes import Scale
from onnxlink.passes.extract.extractor import Extractor
from onnxlink.storage.weights import LARGE


class Work:
    """The live nodes, without those that make weights: every stage makes its own."""

    def __init__(self, extractor: Extractor) -> None:
        self.regions, self.index = extractor.regions, extractor.index
        self.scale = Scale(self.regions)
        index, effects = self.index, extractor.index.effects()
        self.useful = index.upstream(index.outputs)
        live = self.useful | effects | index.upstream(n for at in effects for n in index.reads[at])
        self.positions = [at for at in sorted(live) if not self.regions.makes_weights(at)]
        self.bytes = {at: self.scale.weigh([at]) for at in self.positions}
        self.heavy = {at for at, size in self.bytes.items() if size >= LARGE}

    def __contains__(self, position: int | None) -> bool:
        return position in self.bytes

    def producers(self, position: int) -> list[int]:
        makers = map(self.index.producers.get, self.index.reads[position])
        return [at for at in makers if at is not None and at in self]

    def readers(self, position: int) -> list[int]:
        made = self.index.nodes[position].output[:]
        return [at for name in made for at in self.index.readers.get(name, ()) if at in self]

    def with_upstream(self, positions: set[int]) -> set[int]:
        return positions | self.index.upstream(n for at in positions for n in self.index.reads[at])

    def with_downstream(self, positions: set[int]) -> set[int]:
        made = (name for at in positions for name in self.index.nodes[at].output[:])
        return positions | self.index.downstream(made)
