"""The equation of an Einsum."""

from __future__ import annotations


def einsum_letters(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """Those of each operand, and the result's. Axes under the dots get numbers, from the back."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(t.replace("...", "")) for t, rank in zip(terms, ranks, strict=True)]

    def letters(term: str, count: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(count if dots else 0, 0, -1)), *after]

    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return list(map(letters, terms, counts)), letters(result, max(counts))
