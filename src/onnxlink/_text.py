"""Text that people read and type."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from fractions import Fraction

import webencodings

_LONGEST_VALUE, _LONGEST_WORD, _LONGEST_MESSAGE = 40, 120, 900
_CONTINUATION = "\n  "
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmgt])(i?))?b?", re.ASCII | re.IGNORECASE)


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a model cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_message(text: str) -> str:
    """As `printable`, but a message may go on in indented lines, and fits a screen."""
    text = _CONTINUATION.join(map(printable, text.split(_CONTINUATION)))
    if len(text) > _LONGEST_MESSAGE:
        text = re.sub(r"\S+", lambda word: _shortened(word[0], _LONGEST_WORD), text)
    return _shortened(text, _LONGEST_MESSAGE)


def _shortened(text: str, most: int) -> str:
    """Without its middle, since a message starts with the cause and ends with the way out."""
    if len(text) <= most:
        return text
    end = most // 3
    return f"{text[: most - end - 3]}...{text[-end:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable_size(size: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return counted(size, "byte")


def parse_size(text: str) -> int:
    """The bytes in `200MB`, `1.5GiB` or `4096`. Anything else is a ValueError."""
    if match := _SIZE.fullmatch(text.strip()):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if size := int(Fraction(number) * (1024 if binary else 1000) ** power):
            return size
    raise ValueError(f"{text!r} is not a size such as 200MB or 1.5GiB.")


def names_a_folder(path: str) -> bool:
    """True if a path ends in `/` or `/.`, both of which pathlib drops."""
    return os.path.basename(path) in ("", ".", "..")


def brief(value: object) -> str:
    """The value of an attribute, or dots for one that is too long or has no short form."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str):
        return repr(value[:_LONGEST_VALUE])
    is_short = isinstance(value, int | list) and len(repr(value)) < _LONGEST_VALUE
    return repr(value) if is_short else "..."


def decoded(data: bytes) -> str:
    """The text of a file that a user saved: UTF-8, or what its byte-order mark says."""
    return webencodings.decode(data, "utf-8", errors="strict")[0]


def split_pair(text: str, fits: Callable[[str, str], object]) -> tuple[str, str] | None:
    """Split `NAME=VALUE`, or return None if there is no `=`.

    Either side may hold `=` too, so the first split that `fits` is taken, or else the very first.
    """
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    return next((split for split in splits if fits(*split)), splits[0] if splits else None)
