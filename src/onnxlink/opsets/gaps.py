"""What onnxruntime ran in a model, and no longer runs after an exact conversion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from onnx import NodeProto, TensorProto

from onnxlink.fast import NameScan
from onnxlink.graph import schemas, types
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.imports import versions_of
from onnxlink.infer.context import Context, TooMuchWorkError
from onnxlink.infer.facts import Facts
from onnxlink.opsets import kernels
from onnxlink.opsets.kernels import Support
from onnxlink.opsets.versions import JUDGED
from onnxlink.rewrite.refusal import opset_name
from onnxlink.storage.skeleton import Skeleton

# From here on, the optimizer writes an invalid node when it moves int8 quantization across these.
_INT8_BREAKS_AT = 21
_MOVED_ACROSS = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_REMOVED = frozenset({"Cast", "Dropout", "Identity"})  # these may be gone by then
_DEQUANTIZE = "DequantizeLinear"


class Use(NamedTuple):
    domain: str
    op_type: str
    element: str  # of its first tensor


def lost_support(converted: Skeleton, source: Skeleton) -> dict[Use, Support]:
    """The operators that now have no kernel. There are none if the source does not load either."""
    old, new = (CallGraph(each.proto).operator_counts() for each in (source, converted))
    sources, targets = versions_of(source.proto), versions_of(converted.proto)
    if targets.get("", 0) > kernels.newest_loaded() or not any(
        count > old[domain, op_type, overload]
        or kernels.may_lose_support(domain, op_type, sources.get(domain, 0), targets.get(domain, 0))
        for (domain, op_type, overload), count in new.items()
    ):
        return {}
    after = _without_kernel(converted)
    before = _without_kernel(source) if after else {}
    if Support.NONE in before.values():
        return {}
    return {use: left for use, left in after.items() if left < before.get(use, Support.KERNEL)}


def why_it_does_not_load(
    converted: Skeleton, source: Skeleton, lost: Mapping[Use, Support]
) -> str | None:
    """A sentence, if the conversion is the cause."""
    targets = versions_of(converted.proto)
    old, new = versions_of(source.proto).get("", 0), targets.get("", 0)
    domain, reason = "", None
    if missing := [use for use, left in lost.items() if left is Support.NONE]:
        domain, op_type, element = missing[0]
        reason = f"onnxruntime has no kernel for {op_type} on {element} there"
    elif old <= kernels.newest_loaded() < new:
        reason = f"onnxruntime loads no opset above {kernels.newest_loaded()}"
    elif old < _INT8_BREAKS_AT <= new and _moves_int8(converted):
        reason = f"onnxruntime may fail to load int8 quantization from opset {_INT8_BREAKS_AT} on"
    return reason and f"The model is exact at {opset_name(domain, targets[domain])}, but {reason}."


def may_load(model: Skeleton) -> bool:
    is_known = versions_of(model.proto).get("", 0) <= kernels.newest_loaded()
    return is_known and Support.NONE not in _without_kernel(model).values()


def _without_kernel(skeleton: Skeleton) -> dict[Use, Support]:
    context, found = Context(skeleton), dict[Use, Support]()
    with suppress(TooMuchWorkError):
        for facts in Facts.of_model(context).with_subgraphs():
            facts.infer_all()
    for domain, op_type, version, typing in dict.fromkeys(_typed_operators(context)):
        if (left := kernels.support(domain, op_type, version, frozenset(typing))) < Support.KERNEL:
            use = Use(domain, op_type, typing[0][1] if typing else "its types")
            found[use] = min(left, found.get(use, left))
    return found


def _typed_operators(
    context: Context,
) -> Iterator[tuple[str, str, int, tuple[tuple[str, str], ...]]]:
    for (domain, op_type, version, inputs, *_), outcome in context.outcomes.items():
        if domain in JUDGED and (schema := schemas.schema_at(domain, op_type, version)):
            ports = [
                *zip(schema.inputs, inputs, strict=False),
                *zip(schema.outputs, outcome.outputs, strict=False),
            ]
            tensors = [
                (p.type_str, k.element) for p, k in ports if k and k.element and not k.container
            ]
            yield domain, op_type, version, tuple((v, types.element_name(e)) for v, e in tensors)


def _moves_int8(skeleton: Skeleton) -> bool:
    used = {op_type for _, op_type, _ in CallGraph(skeleton.proto).operators()}
    if _DEQUANTIZE not in used or used.isdisjoint(_MOVED_ACROSS):
        return False
    # The types in a function differ from call to call, so any of them counts.
    functions = skeleton.proto.functions
    if any(_DEQUANTIZE in NameScan(function).op_types() for function in functions):
        return True
    graphs = Facts.of_model(skeleton).with_subgraphs()
    return any(_is_moved_int8(node, facts) for facts in graphs for node in facts.index.nodes)


def _is_moved_int8(node: NodeProto, facts: Facts) -> bool:
    if node.op_type != _DEQUANTIZE or not node.input or not node.output:
        return False
    readers = (facts.index.nodes[at] for at in facts.index.readers.get(node.output[0], ()))
    is_moved = any(reader.op_type in _MOVED_ACROSS | _REMOVED for reader in readers)
    return is_moved and facts.element_type(node.input[0]) == TensorProto.INT8
