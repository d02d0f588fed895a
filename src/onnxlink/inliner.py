"""A replacement for `onnx.inliner`: protos in, protos out, and the argument is never changed."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import ModelProto

from onnxlink import _errors
from onnxlink.graph import calls as _calls
from onnxlink.graph import schemas as _schemas
from onnxlink.graph.imports import canonical as _canonical
from onnxlink.passes import inline as _inline
from onnxlink.passes.expand import Expansion as _Expansion
from onnxlink.passes.inline.limit import DEFAULT_MAX_NODES as _MAX_NODES
from onnxlink.passes.normalize import borrowed as _borrowed
from onnxlink.passes.retarget import on_a_copy as _on_a_copy

__all__ = ["inline_local_functions", "inline_selected_functions"]


def inline_local_functions(model: ModelProto, convert_version: bool = False) -> ModelProto:
    """Replace every call of a model-local function by its body, recursively.

    A function at another opset is inlined if its operators mean the same in both. Otherwise
    `convert_version` converts it, and without that its calls stay, with a warning.
    """
    return inline_selected_functions(model, [], exclude=True, convert_version=convert_version)


def inline_selected_functions(
    model: ModelProto,
    function_ids: Iterable[tuple[str, str]],
    exclude: bool = False,
    inline_schema_functions: bool = False,
    *,
    convert_version: bool = False,
) -> ModelProto:
    """Inline the functions listed by (domain, name), or with `exclude` all the others.

    With `inline_schema_functions`, standard operators that are defined by a body count as
    functions too. One whose types cannot be worked out stays, with a warning.
    """
    _errors.require_type(model, ModelProto, "model")
    listed = {
        (_canonical(domain), name) for domain, name in _errors.pairs(function_ids, "function_ids")
    }
    local = [_calls.function_id(function) for function in model.functions]
    _warn_of_unknown(listed, local, inline_schema_functions)

    def is_chosen(domain: str, name: str) -> bool:
        return ((domain, name) in listed) != bool(exclude)

    expansion = _Expansion(is_chosen, _MAX_NODES, may_fix_attributes=False)
    request = _inline.Inlining(
        functions=[id_ for id_ in local if is_chosen(*id_[:2])],
        expansion=expansion if inline_schema_functions else None,
        may_convert=convert_version,
    )
    skeleton, report = _on_a_copy(
        lambda: _borrowed(model),
        {},
        lambda copy, targets: _inline.inline(copy, targets, request),
    )
    for message in report.warnings + report.left_undone:
        _errors.warn(message)
    return skeleton.into_proto()


def _warn_of_unknown(
    listed: set[tuple[str, str]], local: list[_calls.FunctionId], with_schemas: bool
) -> None:
    for domain, name in sorted(listed - {id_[:2] for id_ in local}):
        is_schema_function = any(map(_schemas.has_body, _schemas.history(domain, name)))
        if is_schema_function and with_schemas:
            continue
        wanted = _calls.display_name((domain, name, ""))
        known = [_calls.display_name(id_) for id_ in local]
        known += _schemas.operators_with_bodies() if with_schemas else []
        advice = _errors.suggestion(wanted, known)
        if is_schema_function:
            advice = "Pass inline_schema_functions=True to expand a standard operator."
        _errors.warn(f"No function is named {wanted!r}. {advice}")
