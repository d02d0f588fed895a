"""The operators that a device has, as a user names them."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from onnx import ModelProto, defs

from onnxlink._errors import LinkError, closest, listing
from onnxlink._patterns import as_list
from onnxlink.graph.calls import CallGraph, display_name
from onnxlink.graph.imports import canonical
from onnxlink.graph.runtime_operators import SIGNATURES

Operator = tuple[str, str]  # its domain and its name

_NAME = re.compile(r"[^\s,;\"']+")  # a spreadsheet saves semicolons and quotes
_MOST_NAMES = 10_000
_LIKENESS_OF_A_TYPO = 0.88


@dataclass(frozen=True)
class OperatorList:
    allowed: frozenset[Operator] | None = None  # None allows all
    forbidden: frozenset[Operator] = frozenset()

    @classmethod
    def of(
        cls, allow: str | Iterable[str] | None, forbid: str | Iterable[str], model: ModelProto
    ) -> OperatorList:
        """Each entry may hold several names, with commas, line breaks and `#` comments."""
        spellings = _spellings({id_[:2] for id_ in CallGraph(model).operators()})
        allowed, forbidden = (
            frozenset(_operator(name, spellings) for name in _names(entries))
            for entries in (allow or (), forbid)
        )
        if allow is not None and not allowed:
            raise LinkError("The list of allowed operators is empty.")
        return cls(None if allow is None else allowed, forbidden)

    @classmethod
    def if_given(
        cls, allow: str | Iterable[str] | None, forbid: str | Iterable[str], model: ModelProto
    ) -> OperatorList | None:
        forbid = as_list(forbid)
        return None if allow is None and not forbid else cls.of(allow, forbid, model)

    def has(self, domain: str, op_type: str) -> bool:
        is_allowed = self.allowed is None or (domain, op_type) in self.allowed
        is_constant = (domain, op_type) == ("", "Constant")
        return is_constant or (is_allowed and (domain, op_type) not in self.forbidden)

    def lacking(self, model: ModelProto) -> Counter[str]:
        """The number of nodes of each operator that is not in the list, in functions too."""
        calls = CallGraph(model)
        counts = Counter(calls.root_uses)
        for id_ in calls.called():
            counts.update(calls.uses[id_])
        found = (i for i in counts if i not in calls.functions and not self.has(*i[:2]))
        return Counter({display_name(id_): counts[id_] for id_ in found})


def _names(entries: str | Iterable[str]) -> list[str]:
    entries = as_list(entries)
    if not all(isinstance(entry, str) for entry in entries):
        raise TypeError(f"A list of operators must hold names, not {entries!r}.")
    lines = (line.partition("#")[0] for entry in entries for line in entry.splitlines())
    names = [*dict.fromkeys(name for line in lines for name in _NAME.findall(line))]
    if len(names) > _MOST_NAMES:
        raise LinkError(f"A list of operators may have {_MOST_NAMES:,} names, not {len(names):,}.")
    return names


@cache
def _defined() -> list[Operator]:
    return sorted({(schema.domain, schema.name) for schema in defs.get_all_schemas()})


def _spellings(own: set[Operator]) -> dict[str, Operator]:
    """A name without a domain is the standard operator, if there is one."""
    known = [*_defined(), *SIGNATURES, *sorted(own)]
    found: dict[str, Operator] = {}
    for domain, op_type in known:
        found.setdefault(op_type.lower(), (domain, op_type))
        found.setdefault(f"{domain or 'ai.onnx'}.{op_type}".lower(), (domain, op_type))
    return found


def _operator(name: str, spellings: dict[str, Operator]) -> Operator:
    if (found := spellings.get(name.lower())) is not None:
        return found
    domain, _, op_type = name.lower().rpartition(".")
    # Another domain has more operators than are known here. Only a near miss is taken for a typo.
    if canonical(domain):
        plain = [spelling for spelling in spellings if "." not in spelling]
        if not difflib.get_close_matches(op_type, plain, cutoff=_LIKENESS_OF_A_TYPO):
            return domain, op_type
    close = dict.fromkeys(spellings[each] for each in closest(name.lower(), list(spellings)))
    names = listing(display_name((*operator, "")) for operator in close)
    advice = f"Did you mean {names}?" if close else "Write a custom one as domain.Name."
    raise LinkError(f"No operator is named {name[:80]!r}. {advice}")
