"""Whatever receives nodes receives their opset imports."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from onnx import FunctionProto, ModelProto

from onnxlink.graph.calls import CallGraph, FunctionId
from onnxlink.graph.imports import ANY_DEFAULT_OPSET, Versions, set_versions, versions_of


def add_imports(
    receiver: ModelProto | FunctionProto,
    uses: Iterable[FunctionId],
    calls: CallGraph,
    chosen: Collection[FunctionId],
    agreed: Versions,
) -> None:
    """Import what `uses` will need once the chosen functions are inlined.

    A version comes from `agreed`, or else from the function that the node was in.
    """
    needed: Versions = {}
    seen: set[FunctionId] = set()
    pending: list[tuple[Iterable[FunctionId], Versions]] = [(uses, agreed)]
    while pending:
        ids, versions = pending.pop()
        for id_ in ids:
            if id_ not in chosen:
                if id_[0] not in needed:
                    needed[id_[0]] = versions.get(id_[0], 1)
            elif id_ not in seen:
                seen.add(id_)
                inner = versions_of(calls.functions[id_]) | agreed
                pending.append((calls.uses[id_], inner))
                if "" not in needed and _takes_an_identity(calls.functions[id_]):
                    needed.setdefault("", inner.get("", ANY_DEFAULT_OPSET))
    own = versions_of(receiver)
    set_versions(receiver, own | {d: v for d, v in sorted(needed.items()) if d not in own})


def _takes_an_identity(function: FunctionProto) -> bool:
    ends = function.input[:] + function.output[:]
    return len(set(ends)) < len(ends)
