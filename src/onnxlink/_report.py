"""The record of what a call did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import zip_longest
from typing import Any

from onnxlink._text import counted, printable, readable_size

_EXPORTERS_KEYS = ("pkg.", "onnx.infer", "onnx.quant")
_SHORTEST_RUN = 3
_WORD = re.compile(r"([^\s,:()\[\]]+)")
_NUMBERED = re.compile(r".*[^\W\d][._/]\d+(?![^\W_])")  # a name, up to its last index
_NUMBER = re.compile(r"(?<=[._/])\d+")


@dataclass
class Conversion:
    subject: str | None  # a part, or None for the model itself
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
class Edit:
    kind: str  # the title of its line
    text: str


@dataclass
class Report:
    """What was inlined, converted, renamed, shared and dropped. Print it to read it."""

    inlined: Counter[str] = field(default_factory=Counter)
    expanded: Counter[str] = field(default_factory=Counter)
    kept: list[str] = field(default_factory=list)
    converted: list[Conversion] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    shared: dict[str, list[str]] = field(default_factory=dict)
    renamed: list[Rename] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    edited: list[Edit] = field(default_factory=list)
    equal_weights: int = 0
    bytes_saved: int = 0
    notes: list[str] = field(default_factory=list)
    verification: list[str] = field(default_factory=list)
    # A pass raises no warning itself, since it may be only an attempt. Its caller does.
    warnings: list[str] = field(default_factory=list)
    left_undone: list[str] = field(default_factory=list)  # requests that a pass could not meet
    # The reports of the sources, each under its name as a part or under None.
    earlier: list[tuple[str | None, Report]] = field(default_factory=list, repr=False)

    def add(self, other: Report, part: str | None = None) -> None:
        """Take in what another pass did, to the whole model or to one part."""
        if part is not None:
            other = other._about(part)
        for name in (each.name for each in fields(self)):
            own, more = getattr(self, name), getattr(other, name)
            if name == "shared":
                own.update(more)
            else:
                own += more
                setattr(self, name, own)

    def total(self) -> Report:
        """This report after those of all its sources. A source that is used twice counts once.

        Wires go the other way, outermost first, so that a shortened list keeps the result's own.
        """
        total, seen = Report(), set()
        pending: list[tuple[str | None, Report, bool]] = [(None, self, False)]
        while pending:
            part, report, are_sources_done = pending.pop()
            if are_sources_done:
                total.add(replace(report, earlier=[], wires=[]), part)
            elif id(report) not in seen:
                seen.add(id(report))
                total.add(Report(wires=report.wires), part)
                pending.append((part, report, True))
                pending += [(name or part, each, False) for name, each in report.earlier[::-1]]
        return replace(total, kept=self.kept, verification=self.verification)

    def as_data(self) -> dict[str, Any]:
        total = self.total()
        total.converted = [replace(c, subject=c.subject or "the model") for c in total.converted]
        return {
            name: [item if isinstance(item, str) else asdict(item) for item in value]
            if isinstance(value, list)
            else value
            for name, value in vars(total).items()
            if name not in ("left_undone", "earlier")
        }

    def lines(self, most: int | None = None) -> Iterator[str]:
        """One line per fact or per run of like facts, and at most `most` of each kind."""
        for title, facts in self.total()._sections().items():
            yield from titled_lines(title, facts, most)
        yield from fold_runs(self.verification)

    def __str__(self) -> str:
        """A command names the opset as it writes. Here a last line does, for all the parts."""
        lines = list(self.lines())
        if steps := [_steps(each) for each in self.total().converted if not each.rewritten]:
            note = f"no node changed from {', '.join(dict.fromkeys(steps))}"
            lines += titled_lines("note", [note])
        return "\n".join(lines) or "nothing changed"

    def _sections(self) -> dict[str, list[str]]:
        saving = f"{counted(self.equal_weights, 'equal weight')}, {readable_size(self.bytes_saved)}"
        edits: dict[str, list[str]] = {}
        for edit in self.edited:
            edits.setdefault(edit.kind, []).append(edit.text)
        renamed = [rename for rename in self.renamed if not _is_exporters_key(rename)]
        return edits | {
            "inlined": [f"{name} ({counted(n, 'call')})" for name, n in self.inlined.items()],
            "expanded": [f"{name} ({counted(n, 'node')})" for name, n in self.expanded.items()],
            "kept": self.kept,
            "converted": [_describe_conversion(each) for each in self.converted if each.rewritten],
            "wired": [f"{wire.source} -> {wire.target}: {wire.type}" for wire in self.wires],
            "guarded": self.guards,
            "shared": [f"{name} -> {', '.join(ends)}" for name, ends in self.shared.items()],
            "renamed": [f"{rename.kind} {rename.old} to {rename.new}" for rename in renamed],
            "dropped": self.dropped,
            "saved": [saving] if self.equal_weights else [],
            "note": self.notes,
        }

    def _about(self, part: str) -> Report:
        """A copy in which every entry names the part."""

        def inside(name: str | None) -> str:
            return part if name is None else f"{part}/{name}"

        return replace(
            self,
            converted=[replace(c, subject=inside(c.subject)) for c in self.converted],
            wires=[Wire(inside(w.source), inside(w.target), w.type) for w in self.wires],
            guards=[f"in {part}, {text}" for text in self.guards],
            shared={inside(name): ends for name, ends in self.shared.items()},
            renamed=[replace(r, old=f"{r.old} in {part}") for r in self.renamed],
            dropped=[f"in {part}, {text}" for text in self.dropped],
            edited=[replace(e, text=f"in {part}, {e.text}") for e in self.edited],
            notes=[f"in {part}, {text}" for text in self.notes],
            warnings=[f"{text} (In {part}.)" for text in self.warnings],
        )


def titled_lines(title: str, facts: Iterable[str], most: int | None = None) -> Iterator[str]:
    """The lines of one kind. Those after the first `most` are only counted."""
    folded = fold_runs(facts)
    yield from (f"{title:<10}{printable(fact)}" for fact in folded[:most])
    if most is not None and len(folded) > most:
        yield f"{title:<10}and {len(folded) - most} more"


def fold_runs(lines: Iterable[str]) -> list[str]:
    """Lines that differ only in numbered names become one: `past.N.*: float[2] (8 in all)`."""
    groups: dict[Hashable, list[list[str]]] = {}
    split = [_WORD.split(line) for line in lines]
    keys = [tuple(map(_stem, words)) for words in split]
    for key, words in zip(keys, split, strict=True):
        groups.setdefault(key, []).append(words)
    runs = {key: run for key, group in groups.items() if (run := _as_run(group)) is not None}
    return [
        runs.get(key) or "".join(words)
        for key, words in zip(keys, split, strict=True)
        if key not in runs or words is groups[key][0]
    ]


def _stem(word: str) -> Hashable:
    match = _NUMBERED.match(word)
    return tuple(_NUMBER.split(match[0])) if match else word


def _as_run(lines: Sequence[list[str]]) -> str | None:
    if len(lines) < _SHORTEST_RUN:
        return None
    if len({tuple(_NUMBER.findall("".join(words))) for words in lines}) == 1:
        return None  # the indices are the same, so the names differ in what they say
    pattern = "".join(_pattern(list(dict.fromkeys(words))) for words in zip(*lines, strict=True))
    return f"{pattern} ({len(lines):,} in all)"


def _pattern(names: list[str]) -> str:
    """`N` for each index that differs, and `*` from the first other piece that does."""
    if len(names) == 1:
        return names[0]
    pattern = ""
    for pieces in zip_longest(*(re.split(r"([._/])", name) for name in names), fillvalue=""):
        if len(set(pieces)) == 1:
            pattern += pieces[0]
        elif all(piece.isdecimal() for piece in pieces):
            pattern += "N"
        else:
            return pattern + "*"
    return pattern


def _is_exporters_key(rename: Rename) -> bool:
    return rename.kind == "metadata key" and rename.old.startswith(_EXPORTERS_KEYS)


def _describe_conversion(conversion: Conversion) -> str:
    tally = ", ".join(f"{count} {name}" for name, count in conversion.rewritten.items())
    return f"{conversion.subject or 'the model'}: {_steps(conversion)} ({tally} rewritten)"


def _steps(conversion: Conversion) -> str:
    return f"{conversion.domain or 'opset'} {conversion.source} to {conversion.target}"
