"""Symbolic dimensions across parts. Equal names promise equal sizes, and runtimes rely on it."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TypeProto

from onnxlink._errors import LinkError
from onnxlink._report import Rename, Report
from onnxlink.graph import types
from onnxlink.graph.names import Names
from onnxlink.linking.wires import WiredPart

Symbol = tuple[int, str]  # the position of a part, and a name in it

_NOT_A_PROMISE = ("?", "None", "-1")  # how some exporters write "unknown"


class Dimensions:
    """Which symbols are one size, and which have a fixed size."""

    def __init__(self, parts: Sequence[WiredPart]) -> None:
        self._parts = parts
        self._position = {part.name: position for position, part in enumerate(parts)}
        self._uses = [list(types.symbolic_dimensions(part.graph)) for part in parts]
        self._parent: dict[Symbol, Symbol] = {}
        self._fixed: dict[Symbol, int] = {}
        self.fixed_by_name: dict[str, int] = {}

    def join(self, ends: Sequence[tuple[str, TypeProto]]) -> None:
        """These types, each in its part, describe one value."""
        shapes = [(part, s) for part, type_ in ends if (s := types.shape_of(type_)) is not None]
        for sizes in zip(*(shape for _, shape in shapes), strict=True):
            symbols = [
                self._root((self._position[part], size))
                for (part, _), size in zip(shapes, sizes, strict=True)
                if isinstance(size, str) and size not in _NOT_A_PROMISE
            ]
            if not symbols:
                continue
            fixed = {size for size in sizes if isinstance(size, int)}
            fixed |= {self._fixed[symbol] for symbol in symbols if symbol in self._fixed}
            first = min(symbols, key=lambda symbol: symbol[0])
            if len(fixed) > 1:
                where = " and ".join(f"{part} ({types.describe(type_)})" for part, type_ in ends)
                raise LinkError(
                    f"The dimension {first[1]!r} of {self._parts[first[0]].name} would have to be "
                    f"both {min(fixed)} and {max(fixed)}, once a value is shared by {where}."
                )
            self._parent.update((symbol, first) for symbol in symbols if symbol != first)
            self._fixed.update((first, size) for size in fixed)

    def apply(self, report: Report) -> None:
        """Give joined symbols the earliest part's name, and make the others distinct."""
        names = Names(dimension.dim_param for uses in self._uses for dimension in uses)
        final: dict[Symbol, str] = {}
        given: set[str] = set()
        for position, (part, uses) in enumerate(zip(self._parts, self._uses, strict=True)):
            new = {}
            for name in dict.fromkeys(dimension.dim_param for dimension in uses):
                root = self._root((position, name))
                if root not in final:
                    wanted = root[1]
                    final[root] = (
                        names.fresh(f"{part.name}_{wanted}") if wanted in given else wanted
                    )
                    given.add(wanted)
                    if final[root] != wanted:
                        report.renamed.append(
                            Rename("dimension", f"{part.name}.{name}", final[root])
                        )
                new[name] = final[root]
            for dimension in uses:
                dimension.dim_param = new[dimension.dim_param]
        self.fixed_by_name = {final[s]: size for s, size in self._fixed.items() if s in final}

    def _root(self, symbol: Symbol) -> Symbol:
        root = symbol
        while root in self._parent:
            root = self._parent[root]
        if root != symbol:
            self._parent[symbol] = root
        return root
