"""Size expressions against plain integers, on random formulas."""

import itertools
import operator
import random

import pytest

from onnxlink.infer import formulas, sizes
from onnxlink.infer.sizes import UNKNOWN, at_most, broadcast, differ, maximum, minimum

A, B, C = map(formulas.named, "abc")
POINTS = [*itertools.product([0, 1, 2, 7], repeat=3), (31, 64, 5), (1000, 3, 999)]


def broadcast_numbers(first, second):
    if (1 not in (first, second) and first != second) or min(first, second) < 0:
        raise ArithmeticError
    return second if first == 1 else first


def or_numbers(first, second):
    if min(first, second) < 0:
        raise ArithmeticError
    return first or second


# On sizes, and on numbers. A point at which the latter raises cannot occur in a run.
OPERATIONS = [
    *[(each, each) for each in (operator.add, operator.sub, operator.mul, operator.floordiv)] * 2,
    (minimum, min),
    (maximum, max),
    (broadcast, broadcast_numbers),
    (sizes.unless_zero, or_numbers),
    (lambda first, _: sizes.natural(first), lambda first, _: or_numbers(first, 0)),
]


def formula(draw, depth):
    """A size, and its true value at each point where it has one."""
    if not depth or draw.random() < 0.15:
        if (at := draw.randrange(5)) < 3:
            return (A, B, C)[at], {point: point[at] for point in POINTS}
        number = draw.choice([-3, -1, 0, 1, 2, 2, 3, 4, 6])
        return number, dict.fromkeys(POINTS, number)
    on_sizes, on_numbers = draw.choice(OPERATIONS)
    (left, lefts), (right, rights) = formula(draw, depth - 1), formula(draw, depth - 1)
    values = {}
    for point in lefts.keys() & rights.keys():
        try:
            values[point] = on_numbers(lefts[point], rights[point])
        except ArithmeticError:
            continue
    return (on_sizes(left, right), values) if values else (left, lefts)


def value_at(size, point):
    return sizes.substitute(size, dict(zip((A, B, C), point, strict=True)).__getitem__)


@pytest.mark.parametrize("seed", range(4))
def test_a_canonical_form_and_its_text_keep_the_value(seed):
    draw, known = random.Random(seed), 0
    for _ in range(500):
        size, values = formula(draw, 3)
        text = formulas.text(sizes.unmarked(size))
        known += size is not UNKNOWN
        for point, value in values.items() if text != "?" else ():
            assert value_at(size, point) == value, (text, point)
            assert eval(text, dict(zip("abc", point, strict=True))) == value, (text, point)
    assert known > 480


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_is_true(seed):
    draw, proofs = random.Random(seed), 0
    for _ in range(1000):
        (first, firsts), (second, seconds) = formula(draw, 2), formula(draw, 2)
        pairs = [(firsts[point], seconds[point]) for point in firsts.keys() & seconds.keys()]
        for is_proved, holds in (
            (at_most(first, second), operator.le),
            (differ(first, second), operator.ne),
            (sizes.is_zero_if(first, second), lambda size, cause: cause or not size),
        ):
            proofs += is_proved
            assert not is_proved or all(holds(*pair) for pair in pairs), (
                formulas.text(sizes.unmarked(first)),
                formulas.text(sizes.unmarked(second)),
                holds,
            )
    assert proofs > 300


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (A + B, B + A),
        ((A + B) * C // C, A + B),
        ((2 * A + 4) // 2, A + 2),
        (A // 2 // 3, A // 6),
        (A * B * 8 // (A * 2), 4 * B),
        (minimum(A, A + B), A),
        (maximum(A - 1, -1), A - 1),
        (broadcast(minimum(A, 512), A), A),
    ],
)
def test_equal_sizes_compare_equal(first, second):
    assert first == second


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("past + 1 + seq", "past + seq + 1"),
        ("floor(height/2 - 1/2) + 1", "(height + 1)//2"),
        ("ceiling(n/4)", "(n + 3)//4"),
        ("Min(512, n)", "min(n, 512)"),
        ("-n + 3*n", "2*n"),
        ("n % 2", "n - 2*(n//2)"),
        ("a.b * 2", "2*a.b"),
        ("batch size", "batch size"),
        ("__import__('os')", "__import__('os')"),
        ("n / 0", "n / 0"),
    ],
)
def test_formulas_are_read_as_exporters_write_them(written, text):
    assert formulas.text(formulas.parse(written)) == text


def test_a_long_expression_is_unknown():
    size = A
    for number in range(200):
        size = (size * B + number) // 7
    assert size is UNKNOWN
