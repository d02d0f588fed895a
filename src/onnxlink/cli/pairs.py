"""Arguments of the form NAME=VALUE."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import typer

from onnxlink._text import split_pair

Parsed = TypeVar("Parsed")


def parse_pair(
    text: str, form: str, parse: Callable[[str], Parsed], flag: str | None = None
) -> tuple[str, Parsed]:
    """`parse` raises ValueError for a value that it refuses."""

    def fits(name: str, value: str) -> bool:
        with suppress(ValueError):
            parse(value)
            return bool(name)
        return False

    pair = split_pair(text, fits)
    if pair is None or not fits(*pair):
        raise typer.BadParameter(f"{text!r} is not of the form {form}.", param_hint=flag)
    return pair[0], parse(pair[1])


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


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text.strip()):
        raise ValueError(text)
    return int(text)
