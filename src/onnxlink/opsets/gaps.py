"""Opset steps that are valid ONNX and that onnxruntime does not load.

The tests hold this table against the installed onnxruntime.
"""

from __future__ import annotations

from onnx import NodeProto, TensorProto

from onnxlink.fast import NameScan
from onnxlink.graph import schemas
from onnxlink.graph.imports import Versions, versions_of
from onnxlink.graph.walk import owners
from onnxlink.infer.facts import Facts
from onnxlink.storage.skeleton import Skeleton

NEWEST_LOADED = 28
# Versions of operators that have neither a CPU kernel nor a body to fall back on.
NO_KERNEL = {
    22: "Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform "
    "RandomUniformLike RoiAlign".split(),
    25: ["Swish"],
    28: "DequantizeLinear Optional OptionalGetElement OptionalHasElement QuantizeLinear".split(),
}
# From here on, the optimizer writes an invalid node when it moves int8 quantization across these.
_INT8_BREAKS_AT = 21
_MOVED_ACROSS = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_REMOVED = frozenset({"Cast", "Dropout", "Identity"})  # these may be gone by then
_DEQUANTIZE = "DequantizeLinear"


def new_gap(converted: Skeleton, sources: Versions) -> str | None:
    """Why onnxruntime will not load a model that it loaded at the versions `sources`."""
    target = versions_of(converted.proto).get("", 0)
    source = sources.get("", target)
    reason = _reason(converted, source, target)
    return reason and f"The conversion to opset {target} is exact, but {reason}."


def _reason(skeleton: Skeleton, source: int, target: int) -> str | None:
    if target <= source or target < _INT8_BREAKS_AT:
        return None
    if source <= NEWEST_LOADED < target:
        return f"onnxruntime loads no opset above {NEWEST_LOADED}"
    used = {name for owner in owners(skeleton.proto) for name in NameScan(owner).op_types()}
    for version, op_types in NO_KERNEL.items():
        for op_type in sorted(used.intersection(op_types)) if source < version else ():
            schema = schemas.schema_at("", op_type, target)
            if schema is not None and schema.since_version <= version <= target:
                return f"onnxruntime has no kernel for {op_type} from opset {version} on"
    may_break = source < _INT8_BREAKS_AT and used & _MOVED_ACROSS and _DEQUANTIZE in used
    if may_break and _moves_int8(skeleton):
        return f"onnxruntime may fail to load int8 quantization from opset {_INT8_BREAKS_AT} on"
    return None


def _moves_int8(skeleton: Skeleton) -> bool:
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
