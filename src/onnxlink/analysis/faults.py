"""Checking a result with onnx's checker, on the weightless graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from onnx import FunctionProto, ModelProto, SparseTensorProto, checker, defs, shape_inference

from onnxlink._errors import InvalidModelError, warn
from onnxlink.graph.calls import calls_with_graph_arguments
from onnxlink.graph.imports import versions_of
from onnxlink.graph.walk import all_graphs, all_nodes, model_nodes, owners, subgraphs
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import VALUE_FIELDS, stub_key

_FAILURES = (checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError)
_NO_RANK = "Field 'shape' of 'type' is required but missing"

# What differs between the same fault in a source and in a result: names, and version numbers.
_PARTICULARS = re.compile(r"==> Context.*|\(.*?\)|name: .*|'[^']*'|\d+|\[\w+Error\]", re.DOTALL)
_FAILING_NODE = re.compile(r"\(op_type:(.*?)(?:, node name: .*?)?\): ", re.DOTALL)


def check(result: Skeleton) -> None:
    """Raise for any fault that onnx's basic checker finds."""
    try:
        checker.check_model(_checkable(result))
    except checker.ValidationError as error:
        raise InvalidModelError(f"The result is not a valid model: {_one_line(error)}") from None


def check_against(
    result: Skeleton, sources: Iterable[Skeleton], *, may_lack_rank: bool = False
) -> None:
    """Raise for a fault that no source has, and warn of those that they have.

    onnxruntime runs many files that the checker rejects, so sources are never refused.
    """
    faults = _faults(result)
    if not faults:
        return
    inherited = {kind for source in sources for kind in _faults(source)}
    for kind, message in faults.items():
        if kind not in inherited and not (may_lack_rank and _NO_RANK in message):
            raise InvalidModelError(f"The result is not a valid model: {message}")
    for kind, message in faults.items():
        origin = ", as it does a source" if kind in inherited else ""
        warn(f"onnx's checker rejects the result{origin}: {message}")


def _faults(skeleton: Skeleton) -> dict[str, str]:
    """A message for each kind of fault."""
    model = _checkable(skeleton)
    messages = []
    try:
        checker.check_model(model)
    except _FAILURES as error:
        # The checker stops at its first fault, and an old one must not hide a new one.
        messages += [str(error), *_local_faults(model)]
    try:
        if not calls_with_graph_arguments(model):
            shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except _FAILURES as error:
        # After the first node, the others mostly fail for want of its types.
        first = str(error).strip().partition("\n(op_type:")[0]
        if "external tensors" not in first:
            messages.append(first)
    faults: dict[str, str] = {}
    for message in messages:
        faults.setdefault(_kind(message), _one_line(message))
    return faults


def _kind(message: str) -> str:
    """The message, without the calls and subgraphs that lead to the node."""
    *path, cause = _FAILING_NODE.split(message)
    operator = path[-1] if path and defs.has(path[-1]) else ""
    return _one_line(f"{operator} {_PARTICULARS.sub(' ', cause)}")


def _local_faults(model: ModelProto) -> Iterator[str]:
    """The faults of each input, output, node and function on its own."""
    context = checker.C.CheckerContext()
    context.ir_version = model.ir_version
    for owner in owners(model):
        context.opset_imports = versions_of(owner if isinstance(owner, FunctionProto) else model)
        checks: list[tuple[Callable[[Any, Any], None], Any]]
        if isinstance(owner, FunctionProto):
            checks = [(checker.check_function, owner)]
        else:
            checks = [(checker.check_value_info, v) for v in (*owner.input, *owner.output)]
        checks += [(checker.check_node, node) for node in all_nodes(owner) if not subgraphs(node)]
        for check_one, proto in checks:
            try:
                check_one(proto, context)
            except _FAILURES as error:
                yield str(error)


def _checkable(skeleton: Skeleton) -> ModelProto:
    """The proto, with large sparse tensors emptied: the checker would read their indices."""
    if not skeleton.weights or not _sparse_stubs(skeleton.proto):
        return skeleton.proto
    model = skeleton.copy().proto
    for sparse in _sparse_stubs(model):
        for half in (sparse.values, sparse.indices):
            for field in (*VALUE_FIELDS, "data_location", "external_data"):
                half.ClearField(field)
            half.dims[:1] = [0]
    return model


def _sparse_stubs(model: ModelProto) -> list[SparseTensorProto]:
    found = [sparse for graph in all_graphs(model.graph) for sparse in graph.sparse_initializer[:]]
    constants = [node for node in model_nodes(model) if node.op_type == "Constant"]
    found += [attribute.sparse_tensor for node in constants for attribute in node.attribute[:]]
    return [sparse for sparse in found if stub_key(sparse.values) or stub_key(sparse.indices)]


def _one_line(error: object) -> str:
    return " ".join(str(error).split())
