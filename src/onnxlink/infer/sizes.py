"""Sizes as integer expressions over symbols.

A size is an int or an `Expression`. Expressions are kept in a canonical form and interned, so two
that the rules of arithmetic make equal are one object, and `==` proves that they are equal. `!=`
proves nothing: use `differ`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from itertools import count
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

Size: TypeAlias = "int | Expression"
Product: TypeAlias = "tuple[Expression, ...]"  # its factors, oldest first
Terms: TypeAlias = "dict[Product, int]"  # the coefficient of each product in a sum

LARGEST = 2**63 - 1
_LONGEST = 120  # the operands in an expression; a longer one counts as unknown
_MOST_CASES = 4  # how many of its `min`, `max` and `//` a proof looks into

_serials = count()
_interned: WeakValueDictionary[Any, Expression] = WeakValueDictionary()


class Expression:
    """`op` is `+`, `//`, `min`, `max`, `broadcast`, `or`, `natural` or `symbol`."""

    def __init__(self, op: str, operands: tuple[Any, ...], low: float, high: float) -> None:
        """The operands of a sum are pairs of a product and its coefficient."""
        self.op, self.operands, self.low, self.high = op, operands, low, high
        self.serial = next(_serials)
        parts = [f for product, _ in operands for f in product] if op == "+" else operands
        inner = [part for part in parts if isinstance(part, Expression)]
        self.length: int = 1 + sum(part.length for part in inner)
        self.has_marks: bool = op == "natural" or any(part.has_marks for part in inner)
        self.symbols: frozenset[Symbol] = frozenset().union(*(part.symbols for part in inner))

    def __add__(self, other: Size) -> Size:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        if other == 0:
            return self
        total = terms_of(self)
        for product, coefficient in terms_of(other).items():
            total[product] = total.get(product, 0) + coefficient
        return _sum(total)

    def __mul__(self, other: Size) -> Size:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        if other == 1:
            return self
        total: Terms = {}
        for left, a in terms_of(self).items():
            for right, b in terms_of(other).items():
                product = _in_order(left + right)
                total[product] = total.get(product, 0) + a * b
        return _sum(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)


class Symbol(Expression):
    """A size of its own: a free axis of an input, or one that no rule can work out."""

    def __init__(
        self,
        label: int | str | None = None,
        meaning: Size | None = None,
        axis: tuple[str, int] | None = None,
    ) -> None:
        """`label` is what the file declares of it, and `meaning` is that as a size."""
        super().__init__("symbol", (), 0, math.inf)
        self.label, self.meaning = label, meaning
        self.axis = axis  # the input and the axis of it, if it is an input's
        self.symbols = frozenset([self])


# Any integer. All arithmetic on it gives itself, so two of it need not be equal.
UNKNOWN = Expression("unknown", (), -math.inf, math.inf)


def terms_of(size: Size) -> Terms:
    if isinstance(size, int):
        return {(): size} if size else {}
    return dict(size.operands) if size.op == "+" else {(size,): 1}


def product_of(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def exact_quotient(size: Size, divisor: Size) -> Size:
    """UNKNOWN unless it is proved that nothing remains."""
    is_exact = divisor != 0 and size // divisor * divisor == size
    return size // divisor if is_exact else UNKNOWN


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes)


def natural(size: Size) -> Size:
    """Mark the size of an existing tensor as not negative, where its form does not show that."""
    if isinstance(size, int) or size is UNKNOWN or at_most(0, size):
        return size
    return _intern("natural", (size,), 0, size.high)


def broadcast(first: Size, second: Size) -> Size:
    """The size that two sizes broadcast to, given that they do."""
    if first == 1 or second == 1 or first is second:
        return second if first == 1 else first
    for size in sorted((first, second), key=_age):
        if differ(size, 1):
            return size
    if first is UNKNOWN or second is UNKNOWN:
        return UNKNOWN
    members = {*_members("broadcast", first), *_members("broadcast", second)}
    members -= {size for size in members if _gives_way(size, members)}
    if len(members) == 1:
        return members.pop()
    low, high = min(map(_low, members)), max(map(_high, members))
    return _intern("broadcast", _in_order(members), max(low, 0), high)


def unless_zero(size: Size, other: Size) -> Size:
    """`size or other`"""
    if size == 0 or size is UNKNOWN:
        return other if size == 0 else size
    if differ(size, 0) or is_zero_if(other, size):
        return size
    return UNKNOWN if other is UNKNOWN else _intern("or", (size, other), 0, math.inf)


def is_zero_if(size: Size, cause: Size) -> bool:
    """True if it is proved that `size` is 0 whenever `cause` is."""
    if size is UNKNOWN or cause is UNKNOWN or isinstance(cause, int):
        return size == 0
    (causes, _), *more = terms_of(cause).items()
    if more:
        return _polynomial_quotient(size, _primitive(cause)) is not None
    needed = {member for factor in causes for member in _members("broadcast", factor)}
    return all(
        needed <= {member for factor in product for member in _members("broadcast", factor)}
        for product in terms_of(size)
    )


def simplest(first: Size, second: Size) -> Size:
    """Of two equal sizes, a number, or else the one nearest to the first inputs."""

    def rank(size: Size) -> tuple[float, int]:
        if isinstance(size, int):
            return -1, 0
        return max((symbol.serial for symbol in size.symbols), default=math.inf), size.length

    return min(first, second, key=rank)


def at_most(first: Size, second: Size) -> bool:
    """True if `first <= second` is proved."""
    return _high(first) <= _low(second) or _is_not_negative(second - first, _MOST_CASES)


@lru_cache(maxsize=4096)
def differ(first: Size, second: Size) -> bool:
    """True if `first != second` is proved."""
    if isinstance(second, int) and isinstance(first, Symbol):  # usual, and much quicker
        return second < 0
    difference = first - second
    if isinstance(difference, int):
        return bool(difference)
    terms = terms_of(difference)
    remainder = terms.pop((), 0) % math.gcd(*terms.values())
    return bool(remainder) or at_most(1, difference) or at_most(difference, -1)


def substitute(size: Size, new: Callable[[Symbol], Size]) -> Size:
    """Put other sizes in place of the symbols. The marks of `natural` are dropped."""
    if isinstance(size, int) or size is UNKNOWN:
        return size
    if isinstance(size, Symbol):
        return new(size)
    if size.op == "+":
        products = (c * product_of(substitute(f, new) for f in p) for p, c in size.operands)
        return sum(products, 0)
    operands = [substitute(operand, new) for operand in size.operands]
    if size.op == "//":
        return _floor_divide(*operands)
    if size.op == "broadcast":
        return reduce(broadcast, operands)
    if size.op == "or":
        return unless_zero(*operands)
    return operands[0] if size.op == "natural" else _extreme(size.op, operands)


def unmarked(size: Size) -> Size:
    return size if isinstance(size, int) or not size.has_marks else substitute(size, lambda s: s)


# Canonical forms


def _intern(op: str, operands: tuple[Any, ...], low: float, high: float) -> Expression:
    if (known := _interned.get((op, operands))) is not None:
        return known
    new = Expression(op, operands, low, high)
    return UNKNOWN if new.length > _LONGEST else _interned.setdefault((op, operands), new)


def _age(size: Size) -> int:
    return -1 if isinstance(size, int) else size.serial


def _in_order(sizes: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(sizes, key=_age))


def _term_order(product: Product) -> tuple[int, list[int]]:
    """Multiplying two products by a third keeps their order, as long division needs."""
    return len(product), [factor.serial for factor in reversed(product)]


def _sum(terms: Terms) -> Size:
    pairs = sorted((pair for pair in terms.items() if pair[1]), key=lambda p: _term_order(p[0]))
    if not pairs or not pairs[-1][0]:
        return terms.get((), 0)
    if len(pairs) == 1 and pairs[0][1] == 1 and len(pairs[0][0]) == 1:
        return pairs[0][0][0]
    if (known := _interned.get(("+", tuple(pairs)))) is not None:
        return known
    if any(abs(coefficient) > LARGEST for _, coefficient in pairs):
        return UNKNOWN
    ranges = [_range_of(product, coefficient) for product, coefficient in pairs]
    return _intern("+", tuple(pairs), sum(r[0] for r in ranges), sum(r[1] for r in ranges))


def _members(op: str, size: Size) -> tuple[Size, ...]:
    return size.operands if isinstance(size, Expression) and size.op == op else (size,)


def _extreme(op: str, sizes: Iterable[Size]) -> Size:
    def makes_needless(size: Size, other: Size) -> bool:
        return at_most(size, other) if op == "min" else at_most(other, size)

    kept: list[Size] = []
    for size in (member for each in sizes for member in _members(op, each)):
        if size is UNKNOWN:
            return UNKNOWN
        if not any(makes_needless(other, size) for other in kept):
            kept = [other for other in kept if not makes_needless(size, other)] + [size]
    if len(kept) == 1:
        return kept[0]
    pick = min if op == "min" else max
    return _intern(op, _in_order(kept), pick(map(_low, kept)), pick(map(_high, kept)))


def _gives_way(size: Size, members: set[Size]) -> bool:
    """`min(n, 512)` and `n or 8` broadcast with `n` only to `n`."""
    if len(options := _members("or", size)) > 1:
        return members.issuperset(_members("broadcast", options[0]))
    bounds = _members("min", size)
    others = [bound for bound in bounds if not members.issuperset(_members("broadcast", bound))]
    return len(bounds) > 1 and len(others) == len(bounds) - 1 and min(map(_low, others)) >= 1


def _floor_divide(size: Size, divisor: Size) -> Size:
    if size is UNKNOWN or divisor is UNKNOWN or divisor == 0:
        return UNKNOWN
    if isinstance(divisor, int):
        return size // divisor if isinstance(size, int) else _divide_by_number(size, divisor)
    top, bottom = terms_of(size), terms_of(divisor)
    content = math.gcd(*bottom.values())
    if (exact := _polynomial_quotient(size, _primitive(divisor))) is not None:
        return exact // content
    common = reduce(Counter.__and__, map(Counter, [*top, *bottom]))
    number = math.gcd(content, *top.values())
    size, divisor = (
        _sum({_without(p, common.elements()): c // number for p, c in side.items()})
        for side in (top, bottom)
    )
    is_natural = _low(size) >= 0 and _low(divisor) >= 0
    return _intern("//", (size, divisor), 0 if is_natural else -math.inf, math.inf)


def _divide_by_number(size: Size, divisor: int) -> Size:
    if divisor < 0:
        return -size // -divisor
    terms = terms_of(size)
    whole, constant = divmod(terms.pop((), 0), divisor)
    quotient = whole + _sum({p: c // divisor for p, c in terms.items() if not c % divisor})
    terms = {product: c for product, c in terms.items() if c % divisor}
    if not terms:
        return quotient
    if (common := math.gcd(divisor, *terms.values())) > 1:
        reduced = _sum({product: c // common for product, c in terms.items()})
        return quotient + (reduced + constant // common) // (divisor // common)
    rest = _sum(terms) + constant
    for (inner, *others), coefficient in terms.items():
        is_quotient = inner.op == "//" and isinstance(inner.operands[1], int)
        if inner.op in ("min", "max") and coefficient == 1 and not others and len(terms) == 1:
            options = ((operand + constant) // divisor for operand in inner.operands)
            return quotient + _extreme(inner.op, options)
        if is_quotient and coefficient == 1 and not others:
            top, bottom = inner.operands  # (x // a + y) // b is (x + a * y) // (a * b)
            return quotient + _floor_divide(top + bottom * (rest - inner), bottom * divisor)
    if rest is UNKNOWN:
        return UNKNOWN
    low, high = (x if math.isinf(x) else x // divisor for x in (_low(rest), _high(rest)))
    return quotient + (int(low) if low == high else _intern("//", (rest, divisor), low, high))


def _primitive(size: Size) -> Size:
    """Without the number that divides all its coefficients."""
    return size // math.gcd(*terms_of(size).values())


def _polynomial_quotient(size: Size, divisor: Size) -> Size | None:
    """Long division of polynomials. None if it leaves a remainder."""
    bottom = terms_of(divisor)
    leading = max(bottom, key=_term_order)
    quotient: Size = 0
    while top := terms_of(size):
        first = max(top, key=_term_order)
        rest = _without(first, leading)
        if len(rest) + len(leading) != len(first) or top[first] % bottom[leading]:
            return None
        step = _sum({rest: top[first] // bottom[leading]})
        quotient, size = quotient + step, size - step * divisor
    return quotient


def _without(product: Product, factors: Iterable[Expression]) -> Product:
    return tuple((Counter(product) - Counter(factors)).elements())


# Bounds


def _low(size: Size) -> float:
    return size if isinstance(size, int) else size.low


def _high(size: Size) -> float:
    return size if isinstance(size, int) else size.high


def _range_of(product: Product, coefficient: int) -> tuple[float, float]:
    low: float = coefficient
    high: float = coefficient
    for factor in product:
        corners = [a and b and a * b for a in (low, high) for b in (factor.low, factor.high)]
        low, high = min(corners), max(corners)
    return (low, high) if max(_finite(low), _finite(high)) <= LARGEST else (-math.inf, math.inf)


def _finite(bound: float) -> float:
    return 0 if bound in (math.inf, -math.inf) else abs(bound)


@lru_cache(maxsize=4096)
def _is_not_negative(size: Size, cases: int) -> bool:
    """By the bounds of the terms, or else by looking into one `min`, `max` or `//` at a time."""
    if _low(size) >= 0 or _high(size) < 0 or not cases:
        return _low(size) >= 0
    for product, coefficient in terms_of(size).items():
        if len(product) != 1 or product[0].op not in ("min", "max", "//"):
            continue
        (inner,) = product
        rest = size - coefficient * inner
        if inner.op != "//":
            needs = all if (inner.op == "min") == (coefficient > 0) else any
            options = (rest + coefficient * operand for operand in inner.operands)
            return needs(_is_not_negative(option, cases - 1) for option in options)
        top, bottom = inner.operands
        if isinstance(bottom, int):
            worst = top - (bottom - 1) if coefficient > 0 else top
            # `size` is an integer, so it is enough that it lies above -1.
            return _is_not_negative(bottom * rest + coefficient * worst + bottom - 1, cases - 1)
    return False
