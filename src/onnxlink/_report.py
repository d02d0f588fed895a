"""The record of what a call did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from onnxlink._text import counted, printable, readable_size


@dataclass
class Conversion:
    subject: str
    domain: str
    source: int
    target: int
    rewritten: dict[str, int]


@dataclass
class Wire:
    source: str
    target: str
    type: str


@dataclass
class Rename:
    kind: str
    old: str
    new: str


@dataclass
class Report:
    """What was inlined, converted, renamed, shared and dropped. Print it to read it."""

    inlined: Counter[str] = field(default_factory=Counter)
    expanded: Counter[str] = field(default_factory=Counter)
    kept: list[str] = field(default_factory=list)
    converted: list[Conversion] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    shared: dict[str, list[str]] = field(default_factory=dict)
    renamed: list[Rename] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    equal_weights: int = 0
    bytes_saved: int = 0
    notes: list[str] = field(default_factory=list)
    verification: list[str] = field(default_factory=list)

    def _data(self) -> dict[str, Any]:
        return {
            name: [asdict(item) if not isinstance(item, str) else item for item in value]
            if isinstance(value, list)
            else value
            for name, value in vars(self).items()
        }

    def _lines(self, most: int | None = None) -> Iterator[str]:
        """One line per fact, and at most `most` of each kind."""
        saving = f"{counted(self.equal_weights, 'equal weight')}, {readable_size(self.bytes_saved)}"
        sections = {
            "inlined": [f"{name} ({counted(n, 'call')})" for name, n in self.inlined.items()],
            "expanded": [f"{name} ({counted(n, 'node')})" for name, n in self.expanded.items()],
            "kept": self.kept,
            "converted": [_describe_conversion(conversion) for conversion in self.converted],
            "wired": [f"{wire.source} -> {wire.target}: {wire.type}" for wire in self.wires],
            "shared": [f"{name} -> {', '.join(ends)}" for name, ends in self.shared.items()],
            "renamed": [f"{rename.kind} {rename.old} to {rename.new}" for rename in self.renamed],
            "dropped": self.dropped,
            "saved": [saving] if self.equal_weights else [],
            "note": self.notes,
        }
        for title, facts in sections.items():
            yield from (f"{title:<10}{printable(fact)}" for fact in facts[:most])
            if most is not None and len(facts) > most:
                yield f"{title:<10}and {len(facts) - most} more"
        yield from self.verification

    def __str__(self) -> str:
        return "\n".join(self._lines()) or "nothing changed"


def _describe_conversion(conversion: Conversion) -> str:
    return (
        f"{conversion.subject}: {conversion.domain or 'opset'} {conversion.source} to "
        f"{conversion.target} ({_tally(conversion.rewritten)} rewritten)"
    )


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "no node"
