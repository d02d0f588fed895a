"""Names with `*` in them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from onnxlink._errors import LinkError, suggestion


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def matching(glob: str, names: Collection[str]) -> list[str]:
    """A name that is there is not read as a glob."""
    return [glob] if glob in names else [name for name in names if fnmatchcase(name, glob)]


def select(globs: str | Iterable[str], names: Collection[str], what: str) -> list[str]:
    """The names that any glob matches, in their own order. Each glob must match some."""
    found: set[str] = set()
    for glob in as_list(globs):
        if not (matches := matching(glob, names)):
            raise LinkError(f"No {what} matches {glob!r}. {suggestion(glob, names)}")
        found.update(matches)
    return [name for name in names if name in found]


def captures(pattern: str, names: Collection[str], what: str) -> dict[tuple[str, ...], str]:
    """The names that match, by what each `*` stood for."""
    if pattern in names:
        return {(): pattern}
    literals = pattern.split("*")
    found = {stars: name for name in names if (stars := _stars(literals, name))}
    if not found:
        verb = "matches" if "*" in pattern else "is named"
        raise LinkError(f"No {what} {verb} {pattern!r}. {suggestion(pattern, names)}")
    return found


def _stars(literals: list[str], name: str) -> tuple[str, ...] | None:
    """The text between the literals, if `name` matches. An earlier star takes all that it can.

    A regular expression would backtrack, in time that is exponential in the stars.
    """
    if len(literals) < 2:
        return None
    first, *middle, last = literals
    start, end = len(first), len(name) - len(last)
    if start > end or not name.startswith(first) or not name.endswith(last):
        return None
    stars = []
    for literal in reversed(middle):
        if (at := name.rfind(literal, start, end)) < 0:
            return None
        stars.append(name[at + len(literal) : end])
        end = at
    return name[start:end], *reversed(stars)


def pair_up(
    sources: dict[tuple[str, ...], str], targets: dict[tuple[str, ...], str], sides: str
) -> list[tuple[str, ...]]:
    """What the stars stand for in both a source and a target."""
    if len(next(iter(sources))) != len(next(iter(targets))):
        raise LinkError(f"{sides} must have the same number of * on both sides.")
    found = [stars for stars in sources if stars in targets]
    if not found:
        one, other = next(iter(sources.values())), next(iter(targets.values()))
        raise LinkError(
            f"{sides} pairs nothing: * must stand for the same text on both sides, "
            f"and it finds {one!r} but {other!r}."
        )
    return found


def filled(pattern: str, stars: tuple[str, ...]) -> str:
    """The name that a pattern stands for, given the text for each `*`."""
    pieces = pattern.split("*")
    return "".join(piece + star for piece, star in zip(pieces, (*stars, ""), strict=True))
