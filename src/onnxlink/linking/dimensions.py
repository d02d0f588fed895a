"""The names of symbolic dimensions. Equal names promise equal sizes, and runtimes rely on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from onnx import TypeProto

from onnxlink._report import Rename, Report
from onnxlink.graph import types
from onnxlink.graph.names import Names
from onnxlink.infer import formulas
from onnxlink.linking.parts import WiredPart


class Dimensions:
    """Moves each part's symbols into the result's one namespace."""

    def __init__(
        self, parts: Sequence[WiredPart], report: Report, shared: Collection[str] = ()
    ) -> None:
        """`shared` are symbols that the user says are one size in all the parts."""
        self._report, self._shared = report, shared
        self._uses = {part.name: list(types.symbolic_dimensions(part.graph)) for part in parts}
        self._names = Names(use.dim_param for uses in self._uses.values() for use in uses)
        self._in_result: set[str] = set()

    def is_taken(self, symbol: str) -> bool:
        return symbol in self._in_result

    def claim(self, part: str, symbol: str) -> str:
        """A name that no other size in the result has: the part's own, if that is still free."""
        name = self._names.fresh(f"{part}_{symbol}") if self.is_taken(symbol) else symbol
        self._in_result.add(name)
        if name != symbol:
            self._report.renamed.append(Rename("dimension", f"{part}.{symbol}", name))
        return name

    def adopt(self, part: str, inputs: Sequence[tuple[TypeProto, TypeProto, bool]]) -> None:
        """Rename a part's symbols after what feeds it.

        `inputs` has, for each input, its own type, the type of its feed, and whether the part may
        name that feed's unnamed sizes. A symbol that is fed one other symbol becomes that. One
        that is fed a number, or several things, says nothing about the inputs left open.
        """
        fed: dict[str, set[int | str]] = defaultdict(set)
        unnamed: dict[str, list[types.Dimension]] = defaultdict(list)
        for own, given, may_name in inputs:
            pairs = zip(types.shape_of(own) or (), types.dimensions(given), strict=False)
            for symbol, dimension in pairs:
                if not isinstance(symbol, str):
                    continue
                if (size := types.size_of(dimension)) is not None:
                    fed[symbol].add(size)
                elif may_name:
                    unnamed[symbol].append(dimension)

        def new_name(symbol: str, wish: str) -> str:
            first, *others = [symbol] if symbol in self._shared else fed.get(symbol) or [None]
            is_joined = isinstance(first, str) and not others
            name = str(first) if is_joined else self.claim(part, wish)
            for dimension in unnamed.get(symbol, ()):
                dimension.dim_param = name
            is_ambiguous = symbol in fed and symbol in unnamed and not is_joined
            return self.claim(part, symbol) if is_ambiguous else name

        _rename(self._uses[part], new_name)

    def detach(self, part: WiredPart, keep: Callable[[str], bool]) -> None:
        """Give new names to a part's symbols, for sizes that differ from those outside it."""
        uses = list(types.symbolic_dimensions(part.graph))
        _rename(uses, lambda s, _: s if keep(s) else self._names.fresh(f"{part.name}_{s}"))


def _rename(uses: Sequence[types.Dimension], new_name: Callable[[str, str], str]) -> None:
    """`new_name` gets a symbol and its wish: a formula such as `past + seq` follows its terms."""
    symbols = dict.fromkeys(use.dim_param for use in uses)
    new = {s: new_name(s, s) for s in symbols if formulas.terms(s) == [s]}
    changed = {symbol: name for symbol, name in new.items() if name != symbol}
    new |= {s: new_name(s, str(formulas.substituted(s, changed))) for s in symbols if s not in new}
    for use in uses:
        use.dim_param = new[use.dim_param]
