"""What onnxruntime runs on the CPU, by operator, opset and element type.

`scripts/kernel_table.py` writes the table.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from onnxlink.graph import schemas
from onnxlink.graph.calls import display_name

Typing = frozenset[tuple[str, str]]  # a schema's type variables, each with its element type


class Support(IntEnum):
    NONE = 0
    BODY = 1  # it inlines the body that onnx has
    KERNEL = 2


class _Row(NamedTuple):
    support: Support
    elements: dict[str, frozenset[str]]  # by type variable


def support(domain: str, op_type: str, version: int, typing: Typing) -> Support:
    """On the CPU, a kernel for float serves float16 too."""

    def takes(row: _Row) -> bool:
        return all(
            not row.elements[variable].isdisjoint(
                [element, "float" if element == "float16" else element]
            )
            for variable, element in typing
            if variable in row.elements
        )

    if op_type == "Constant":
        return Support.KERNEL
    return max(
        (row.support for row in _rows(domain, op_type, version) if takes(row)), default=Support.NONE
    )


@cache
def may_lose_support(domain: str, op_type: str, source: int, target: int) -> bool:
    former = _former_variables(domain, op_type, source, target)

    def covers(new: _Row, old: _Row) -> bool:
        pairs = [(old.elements.get(former.get(v, v)), now) for v, now in new.elements.items()]
        return new.support >= old.support and all(then and then <= now for then, now in pairs)

    rows = _rows(domain, op_type, target)
    return not all(any(covers(new, old) for new in rows) for old in _rows(domain, op_type, source))


def _former_variables(domain: str, op_type: str, source: int, target: int) -> dict[str, str]:
    """What each type variable was at `source`. The exponent of a Pow once shared the base's."""
    old, new = (schemas.schema_at(domain, op_type, version) for version in (source, target))
    if old is None or new is None:
        return {}
    before = {each.name: each.type_str for each in old.inputs}
    return {each.type_str: before[each.name] for each in new.inputs if each.name in before}


@cache
def newest_loaded() -> int:
    return max(int(line.split()[1]) for line in _table()["Identity"])


@cache
def _rows(domain: str, op_type: str, version: int) -> list[_Row]:
    rows = []
    for line in _table().get(display_name((domain, op_type, "")), ()):
        first, last, kind, *variables = line.split()
        if int(first) <= version <= int(last):
            pairs = (variable.split("=") for variable in variables)
            rows.append(_Row(Support[kind.upper()], {n: frozenset(t.split(",")) for n, t in pairs}))
    return rows


@cache
def _table() -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for line in Path(__file__).with_name("kernels.txt").read_text("utf-8").splitlines():
        name, _, rest = line.partition(" ")
        lines.setdefault(name, []).append(rest)
    return lines
