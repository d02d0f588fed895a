"""The imports and the IR version that glue may leave out."""

from __future__ import annotations

from onnx import ModelProto

from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    ML,
    Versions,
    raise_ir_version,
    respell_default_domain,
    set_versions,
    used_domains,
    versions_of,
)
from onnxlink.graph.ir import lowest_version

# These never change, so that glue keeps its meaning.
DEFAULT_OPSET = 21
_DEFAULT_VERSIONS = {"": DEFAULT_OPSET, ML: 5}


def complete_header(model: ModelProto, versions: Versions) -> None:
    """Import each domain that is used: as the model does, or a function, or `versions`."""
    respell_default_domain(model)
    known = _DEFAULT_VERSIONS | versions
    for function in reversed(model.functions):
        known |= versions_of(function)
    known |= versions_of(model)

    def imports(domains: set[str]) -> Versions:
        return {domain: known.get(domain, 1) for domain in sorted(domains)}

    for function in model.functions:
        set_versions(function, imports(used_domains([function])) | versions_of(function))
    set_versions(model, imports(used_domains([model.graph, *model.functions]) | {""}))
    if not model.ir_version:
        model.ir_version = FIRST_IR_WITH_CONSTANT_INITIALIZERS
    raise_ir_version(model, lowest_version(model))
