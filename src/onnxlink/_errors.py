"""The errors and warnings that users see, and the phrases they share."""

from __future__ import annotations

import difflib
import heapq
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeGuard

from onnx.checker import ValidationError

from onnxlink._text import printable_message

MOST_SUGGESTIONS = 3
_MOST_COMPARED = 200  # difflib takes a fraction of a millisecond for each long name


class LinkError(ValueError):
    """A request that onnxlink cannot carry out exactly."""

    def __str__(self) -> str:
        return printable_message(super().__str__())


class InvalidModelError(LinkError, ValidationError):
    """A model that breaks a rule of ONNX."""


class VerificationError(LinkError):
    """A result that does not compute what its sources do."""


class LinkWarning(UserWarning):
    """Something that was left undone, dropped or not verified."""


class Inexact(Exception):  # noqa: N818
    """A node has no exact rewrite. The message is the reason, as a clause. Users never see one."""


def warn(message: str) -> None:
    """Warn at the line of the user's program that called into the package."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_message(message), LinkWarning, stacklevel=level)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file or part in any LinkError raised inside."""
    try:
        yield
    except LinkError as error:
        raise type(error)(f"{subject}: {error}") from error.__cause__


def listing(names: Iterable[str], most: int = 8, show: Callable[[str], str] = repr) -> str:
    shown = list(map(show, names))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names closest to `name`."""
    choices = list(dict.fromkeys(known))
    if close := closest(str(name), choices):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Choose from {listing(choices)}." if choices else "There are none."


def closest(name: str, choices: list[str]) -> list[str]:
    """The few choices that are spelt most like `name`, if any is close."""
    return difflib.get_close_matches(name, _shortlist(name, choices), n=MOST_SUGGESTIONS)


def _shortlist(name: str, choices: list[str]) -> list[str]:
    """The choices that differ least from `name` in their runs of three characters."""

    def runs(text: str) -> set[str]:
        padded = f"  {text}  "
        return {padded[at : at + 3] for at in range(len(padded) - 2)}

    own = runs(name)
    return heapq.nsmallest(_MOST_COMPARED, choices, key=lambda choice: len(own ^ runs(choice)))


def is_whole_number(value: object) -> TypeGuard[int]:
    """Of Python or of numpy. A bool is not one."""
    try:
        operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        return False
    return not isinstance(value, bool)


def require_type(value: object, expected: type, parameter: str) -> None:
    if not isinstance(value, expected):
        found = type(value).__name__
        raise TypeError(f"{parameter} must be an onnx.{expected.__name__}, not {found}.")


def pairs(items: Iterable[Iterable[str]], parameter: str) -> list[tuple[str, str]]:
    """An argument that lists pairs of names. A string of two letters is not one."""
    found = []
    for item in items:
        pair = () if isinstance(item, str) else tuple(item)
        if len(pair) != 2 or not all(isinstance(name, str) for name in pair):
            raise TypeError(f"{parameter} must list pairs of strings, and {item!r} is not one.")
        found.append((pair[0], pair[1]))
    return found
