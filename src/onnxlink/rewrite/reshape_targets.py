"""The target of a Reshape as a constant, where sizes are free."""

from __future__ import annotations

from collections.abc import Sequence

from onnxlink.infer.known import Shape
from onnxlink.infer.sizes import UNKNOWN, Size, differ
from onnxlink.rewrite.builder import require


def as_constant(wanted: Sequence[Size], source: Shape) -> list[int]:
    """0 copies a size of the source, and -1 is the rest, which an empty axis would leave open."""
    require(UNKNOWN not in wanted, "a size depends on the data")
    copied = dict(enumerate(source))
    target = [
        s if isinstance(s, int) else 0 if copied.get(at) == s else None
        for at, s in enumerate(wanted)
    ]
    if None in target:
        others = [copied[at] if s == 0 else s for at, s in enumerate(target) if s is not None]
        is_clear = (
            target.count(None) == 1 and -1 not in target and all(differ(s, 0) for s in others)
        )
        require(is_clear, "the rest is not clear")
    return [-1 if size is None else size for size in target]
