"""`PART.VALUE` and `NAME=PART.VALUE`, as the command line and recipes write them."""

from __future__ import annotations

from collections.abc import Collection

from onnxlink._errors import LinkError, suggestion
from onnxlink._text import split_pair
from onnxlink.linking.parts import End


def split_end(text: str, parts: Collection[str]) -> End:
    """`PART.VALUE`. It splits at the first dot, since a value's name may hold more."""
    part, dot, name = text.partition(".")
    if not dot or not name:
        raise LinkError(f"{text!r} is not of the form PART.VALUE.")
    if part not in parts:
        raise LinkError(f"{text!r} names no part: there is no {part!r}. {suggestion(part, parts)}")
    return End(part, name)


def split_at_equals(text: str, parts: Collection[str]) -> tuple[str, str] | None:
    """`LEFT=PART.VALUE`"""
    return split_pair(text, lambda _, right: right.partition(".")[0] in parts)


def split_output(text: str, parts: Collection[str]) -> tuple[str | None, str]:
    """`[NAME=]PART.VALUE`"""
    split = split_at_equals(text, parts)
    if split is None:
        return None, text
    is_plain = text.partition(".")[0] in parts and split[1].partition(".")[0] not in parts
    return (None, text) if is_plain else split
