"""Choosing and naming the outputs of a pipeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from onnxlink._errors import LinkError, suggestion
from onnxlink._report import Rename, Report
from onnxlink.api.values import Part, Value
from onnxlink.linking.wires import End, Feed

Outputs = Mapping[str, Value | str] | Iterable[Value | str] | Value | str


def split_end(text: str, parts: Collection[str]) -> End:
    """`PART.VALUE`. It splits at the first dot, since a value's name may hold more."""
    part, dot, name = text.partition(".")
    if not dot or not name:
        raise LinkError(f"{text!r} is not of the form PART.VALUE.")
    if part not in parts:
        raise LinkError(f"{text!r} names no part: there is no {part!r}. {suggestion(part, parts)}")
    return End(part, name)


def split_at_equals(text: str, parts: Collection[str]) -> tuple[str, str] | None:
    """`LEFT=PART.VALUE`. Names may hold `=` too, so the one that a part's name follows counts."""
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    fitting = (split for split in splits if split[1].partition(".")[0] in parts)
    return next(fitting, splits[0] if splits else None)


def requested(outputs: Outputs, parts: Mapping[str, Part]) -> list[tuple[str | None, Value]]:
    """Each requested value, with its name if it was given one."""
    entries: list[tuple[str | None, Value | str]]
    if isinstance(outputs, Mapping):
        entries = list(outputs.items())
    else:
        items = [outputs] if isinstance(outputs, str | Value) else list(outputs)
        entries = [_named(item, parts) if isinstance(item, str) else (None, item) for item in items]
    found: list[tuple[str | None, Value]] = []
    for name, value in entries:
        if isinstance(value, str):
            end = split_end(value, parts)
            value = parts[end.part or ""][end.name]
        if not isinstance(value, Value) or not (name is None or isinstance(name, str)):
            raise TypeError(f"An output is a Value or 'PART.VALUE' under a string, not {value!r}.")
        if name == "":
            raise LinkError(f"The name for the output {str(value._feed.source)!r} is empty.")
        if not value._matches:
            found.append((name, value))
        for stars, match in value._matches:
            if name is not None and name.count("*") != len(stars):
                raise LinkError(
                    f"The name {name!r} needs as many * as {str(value._feed.source)!r} has."
                )
            found.append((name and _filled(name, stars), match))
    return found


def _named(text: str, parts: Collection[str]) -> tuple[str | None, str]:
    split = split_at_equals(text, parts)
    is_plain = split is None or (
        text.partition(".")[0] in parts and split[1].partition(".")[0] not in parts
    )
    return (None, text) if is_plain or split is None else split


def _filled(pattern: str, stars: tuple[str, ...]) -> str:
    pieces = pattern.split("*")
    return "".join(piece + star for piece, star in zip(pieces, (*stars, ""), strict=True))


def final_names(
    outputs: list[tuple[str | None, Feed]],
    is_other_input: Callable[[str, Feed], bool],
    report: Report,
) -> dict[str, Feed]:
    """An output keeps its own name, unless another output or an input has that too."""
    outputs = list(dict.fromkeys(outputs))
    wanted = Counter(name or feed.source.name for name, feed in outputs)
    named: dict[str, Feed] = {}
    for name, feed in outputs:
        if name is None:
            name = feed.source.name
            if feed.source.part is not None and (wanted[name] > 1 or is_other_input(name, feed)):
                name = str(feed.source)
                report.renamed.append(
                    Rename("output", f"{feed.source.name} of {feed.source.part}", name)
                )
        if named.setdefault(name, feed) != feed or is_other_input(name, feed):
            rival = "an input" if named[name] == feed else f"the output {str(named[name].source)!r}"
            raise LinkError(
                f"The name {name!r} for the output {str(feed.source)!r} is taken by {rival}. "
                "Choose another."
            )
    return named
