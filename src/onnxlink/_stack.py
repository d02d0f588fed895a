"""Deep recursion that leaves the process's recursion limit alone."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


def with_stack_room(work: Callable[[], Result]) -> Result:
    """Call `work`, on a new thread if this one has used half its stack.

    The limit is one setting for the whole process, but each thread counts its own depth.
    """
    try:
        sys._getframe(sys.getrecursionlimit() // 2)
    except ValueError:
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


class lazy(Generic[Result]):  # noqa: N801
    """A quicker `cached_property`, which may also reach `with_stack_room`.

    Python 3.11's holds a lock for the whole class, on which the new thread would wait forever.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Result:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
