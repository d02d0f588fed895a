"""Sizes as text in the names of dimensions: `past_seq + seq`, `2*height`."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from weakref import WeakValueDictionary

from onnxlink.infer.sizes import (
    UNKNOWN,
    Expression,
    Size,
    Symbol,
    ceil_divide,
    maximum,
    minimum,
    substitute,
    terms_of,
)

_LONGEST = 200  # characters, which also bounds how deep a formula nests
_Ratio = tuple[Size, Size]  # exporters write `floor(height/2 - 1/2)`

_by_name: WeakValueDictionary[str, Symbol] = WeakValueDictionary()


def named(name: str) -> Symbol:
    """The symbol that stands for every axis of this name. It is for reading, not for proofs."""
    return _by_name.setdefault(name, Symbol(name))


@lru_cache(maxsize=1024)
def parse(name: str) -> Size:
    """The size that a dimension's name stands for. A name that is no formula is one symbol."""
    if (
        not name.isidentifier()
        and len(name) <= _LONGEST
        and re.fullmatch(r"[\w\s.+\-*/%(),]+", name)
    ):
        try:
            top, bottom = _ratio(ast.parse(name.strip(), mode="eval").body)
        except (SyntaxError, ValueError, ZeroDivisionError):
            return named(name)
        if (size := top // bottom) is not UNKNOWN:
            return size
    return named(name)


def terms(name: str) -> list[str]:
    """The plain names in a formula."""
    size = parse(name)
    return [name] if isinstance(size, int) else sorted(str(s.label) for s in size.symbols)


def substituted(name: str, new: Mapping[str, int | str]) -> int | str:
    """The number that a name comes to, or the formula with some of its terms replaced."""
    if name in new or new.keys().isdisjoint(terms(name)):
        return new.get(name, name)

    def replacement(symbol: Symbol) -> Size:
        size = new.get(str(symbol.label), str(symbol.label))
        return size if isinstance(size, int) else parse(size)

    size = substitute(parse(name), replacement)
    return size if isinstance(size, int) else text(size)


@lru_cache(maxsize=4096)
def by_name(size: Size) -> Size:
    """A size as the file's names would have it, if axes of one name were always equal."""
    return substitute(size, lambda symbol: UNKNOWN if symbol.meaning is None else symbol.meaning)


def describe(size: Size) -> str:
    """A Python expression in the names of the inputs' dimensions, or `?`."""
    if isinstance(size, Symbol) and size.label is not None:
        return str(size.label)
    return text(by_name(size))


def text(size: Size) -> str:
    if isinstance(size, int) or size is UNKNOWN:
        return "?" if size is UNKNOWN else str(size)
    if isinstance(size, Symbol):
        return str(size.label)
    if size.op == "+":
        return _sum_text(size)
    if size.op == "//":
        return "//".join(map(_factor_text, size.operands))
    if size.op == "or":
        first, other = size.operands
        return text(first + other * (1 - minimum(first, 1)))
    operands = ", ".join(sorted(map(text, size.operands), reverse=True))
    if size.op == "broadcast":  # 0 and 1 give 0
        return f"max({operands})" + ("" if size.low else f"*min({operands}, 1)")
    return f"{size.op}({operands})"


def _sum_text(size: Expression) -> str:
    entries = []
    for product, coefficient in terms_of(size).items():
        factors = sorted(map(_factor_text, product))
        if abs(coefficient) != 1 or not product:
            factors.insert(0, str(abs(coefficient)))
        elif len(product) == 1 and coefficient > 0 and product[0].op == "//":
            factors = [text(product[0])]
        entries.append((not product, coefficient < 0, "*".join(factors)))
    written = "".join(f" {'-' if is_less else '+'} {term}" for _, is_less, term in sorted(entries))
    return written[3:] if written[1] == "+" else f"-{written[3:]}"


def _factor_text(size: Size) -> str:
    written = text(size)
    is_call = isinstance(size, Expression) and size.op in ("min", "max")
    return written if is_call or re.fullmatch(r"[\w.]+", written) else f"({written})"


def _ratio(tree: ast.expr) -> _Ratio:
    match tree:
        case ast.Constant(int(number)):
            return number, 1
        case ast.Name() | ast.Attribute():
            return named(ast.unparse(tree)), 1
        case ast.UnaryOp(ast.USub(), operand):
            top, bottom = _ratio(operand)
            return -top, bottom
        case ast.BinOp(left, op, right):
            return _arithmetic(op, _ratio(left), _ratio(right))
        case ast.Call(ast.Name(function), arguments) if arguments:
            return _called(function.lower(), list(map(_ratio, arguments))), 1
    raise ValueError(tree)


def _arithmetic(op: ast.operator, left: _Ratio, right: _Ratio) -> _Ratio:
    (a, b), (c, d) = left, right
    match op:
        case ast.Add():
            return a * d + c * b, b * d
        case ast.Sub():
            return a * d - c * b, b * d
        case ast.Mult():
            return a * c, b * d
        case ast.Div():
            return a * d, b * c
        case ast.FloorDiv():
            return (a * d) // (b * c), 1
        case ast.Mod():
            return a * d - c * b * ((a * d) // (b * c)), b * d
    raise ValueError(op)


def _called(function: str, arguments: list[_Ratio]) -> Size:
    top, bottom = arguments[0]
    if function == "floor":
        return top // bottom
    if function in ("ceil", "ceiling"):
        return ceil_divide(top, bottom)
    if function in ("min", "max") and all(bottom == 1 for _, bottom in arguments):
        return (minimum if function == "min" else maximum)(*(top for top, _ in arguments))
    raise ValueError(function)
