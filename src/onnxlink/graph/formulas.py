"""Dimension names that are formulas, such as `past_seq + seq` or `2*height`."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_TERM = re.compile(r"[^\W\d][\w.]*+(?!\()")
_LONGEST = 200  # characters, which also bounds how deep a formula nests
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}


def terms(name: str) -> list[str]:
    """The symbols in a formula. Any other name, such as `batch size`, is its own only term."""
    try:
        _value(_TERM.sub("1", name))
    except ZeroDivisionError:
        pass
    except ValueError:
        return [name]
    return _TERM.findall(name)


def substituted(name: str, sizes: Mapping[str, int]) -> int | str:
    """The size that `name` comes to, or the formula with the known terms filled in."""
    if name in sizes or sizes.keys().isdisjoint(terms(name)):
        return sizes.get(name, name)
    text = _TERM.sub(lambda term: str(sizes.get(term[0], term[0])), name)
    try:
        value = _value(text)
    except (ValueError, ZeroDivisionError):
        return text
    return int(value) if value.denominator == 1 else text


def _value(text: str) -> Fraction:
    """Raises ValueError for all but arithmetic on whole numbers."""
    if len(text) > _LONGEST or not re.fullmatch(r"[\w\s+\-*/%(),]+", text):
        raise ValueError(text)
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, KeyError, TypeError):
        raise ValueError(text) from None


def _evaluate(tree: ast.expr) -> Fraction:
    match tree:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.BinOp(left, op, right):
            return Fraction(_OPERATORS[type(op)](_evaluate(left), _evaluate(right)))
        case ast.UnaryOp(op, operand):
            return Fraction(_OPERATORS[type(op)](_evaluate(operand)))
        case ast.Call(ast.Name(function), arguments):
            return Fraction(_FUNCTIONS[function.lower()](*map(_evaluate, arguments)))
    raise ValueError(tree)
