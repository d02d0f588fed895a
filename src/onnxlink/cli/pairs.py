"""Arguments of the form NAME=VALUE."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import typer

Parsed = TypeVar("Parsed")


def parse_pair(
    text: str, form: str, parse: Callable[[str], Parsed], flag: str | None = None
) -> tuple[str, Parsed]:
    """The name ends at the first `=`. `parse` raises ValueError for a value that it refuses."""
    name, equals, value = text.partition("=")
    if name and equals:
        with suppress(ValueError):
            return name, parse(value)
    raise typer.BadParameter(f"{text!r} is not of the form {form}.", param_hint=flag)


def parse_pairs(
    texts: list[str] | None, flag: str, form: str, parse: Callable[[str], Parsed]
) -> dict[str, Parsed]:
    """The values of a flag that may be repeated, though not for the same name."""
    found = {}
    for text in texts or ():
        name, value = parse_pair(text, form, parse, flag)
        if name in found:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        found[name] = value
    return found


def some_text(text: str) -> str:
    if not text:
        raise ValueError(text)
    return text
