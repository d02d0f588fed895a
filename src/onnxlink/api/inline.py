"""`inline`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial

from onnxlink._errors import LinkError, about
from onnxlink._patterns import as_list, select
from onnxlink._report import Report
from onnxlink.api.convert import transformed
from onnxlink.api.finishing import finished
from onnxlink.api.model import Model, Source, artifact_of, label_of
from onnxlink.graph import schemas
from onnxlink.graph.calls import FunctionId, callee_id, display_name, function_id, spellings
from onnxlink.graph.imports import canonical
from onnxlink.graph.runtime_operators import MICROSOFT, SIGNATURES
from onnxlink.graph.walk import describe_node, model_nodes
from onnxlink.opsets.versions import Opset, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.passes.expand import Expansion
from onnxlink.passes.inline import Inlining
from onnxlink.passes.inline import inline as inline_pass
from onnxlink.passes.inline.limit import DEFAULT_MAX_NODES
from onnxlink.passes.ir_version import drop_unused_imports

_RUNTIME_NAMES = [display_name((*operator, "")) for operator in SIGNATURES]


def inline(
    source: Source,
    *,
    only: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    expand: str | Iterable[str] = (),
    opset: Opset | None = None,
    max_nodes: int = DEFAULT_MAX_NODES,
    verify: bool = False,
) -> Model:
    """Replace calls of local functions by their bodies.

    `only` and `keep` are globs on `Name` or `domain.Name`; by default every function is inlined.
    `expand` has globs on operators to replace by their bodies: standard ones, and those that start
    with `com.microsoft.`. A function at another opset is converted, and with `opset` the whole
    model is.
    """
    artifact = artifact_of(source)
    with about(label_of(artifact)):
        ids = list(map(function_id, artifact.skeleton.proto.functions))
        only, expand = as_list(only), as_list(expand)
        chosen = (_matching(only, ids) if only else set(ids)) - _matching(keep, ids)
        request = Inlining(chosen, _expansion(expand, artifact, max_nodes), max_nodes=max_nodes)
        targets = requested_versions(opset)
        result, report = transformed(artifact, targets, partial(inline_pass, request=request))
        _require_expanded(expand, artifact, result, report)
        report.add(drop_unused_imports(result.skeleton.proto, targets))
    return finished(result, report, verified=verify)


def _matching(globs: str | Iterable[str], ids: Collection[FunctionId]) -> set[FunctionId]:
    named: dict[str, list[FunctionId]] = {}
    for id_ in ids:
        for form in reversed(spellings(id_)):
            named.setdefault(form, []).append(id_)
    return {id_ for form in select(globs, named, "function") for id_ in named[form]}


def _expansion(globs: list[str], source: Artifact, max_nodes: int) -> Expansion | None:
    if not globs:
        return None
    used = {(canonical(node.domain), node.op_type) for node in model_nodes(source.skeleton.proto)}
    with_bodies = schemas.operators_with_bodies()
    for domain, op_type in sorted(used):
        if op_type in globs and op_type not in with_bodies and schemas.history(domain, op_type):
            raise LinkError(f"{op_type} has no schema body to expand. Use `lower --forbid`.")
    runtimes = list(filter(_names_a_runtime_operator, globs))
    chosen = set(select(runtimes, _RUNTIME_NAMES, "operator of onnxruntime's with a body"))
    others = [glob for glob in globs if glob not in runtimes]
    chosen.update(select(others, with_bodies, "operator with a schema body"))

    def is_chosen(domain: str, op_type: str) -> bool:
        return (f"{domain}.{op_type}" if domain == MICROSOFT else op_type) in chosen

    return Expansion(is_chosen, max_nodes, takes_runtime_bodies=bool(runtimes))


def _names_a_runtime_operator(glob: str) -> bool:
    """`*` alone stands for the standard operators."""
    return glob.startswith(f"{MICROSOFT}.") or glob == "SimplifiedLayerNormalization"


def _require_expanded(globs: list[str], source: Artifact, result: Artifact, report: Report) -> None:
    """Each glob must have had an effect, and an operator asked for by name must be gone."""
    model = result.skeleton.proto
    local = set(map(function_id, model.functions))
    for node in model_nodes(model) if globs else ():
        if node.op_type in globs and callee_id(node) not in local:
            bodies = filter(schemas.has_body, schemas.history(node.domain, node.op_type))
            if (first := next(bodies, None)) is not None:
                raise LinkError(
                    f"Cannot expand {describe_node(node)}: it has a schema body only from opset "
                    f"{first.since_version} on. Convert the model, with opset= (--opset)."
                )
    present = {node.op_type for node in model_nodes(source.skeleton.proto)} if globs else set()
    candidates = present.intersection(schemas.operators_with_bodies()).union(report.expanded)
    select(globs, sorted(candidates), "operator with a schema body in this model")
