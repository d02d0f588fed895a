"""Nodes whose outputs provably do not depend on the values that they read."""

from __future__ import annotations

from collections.abc import Callable

from onnx import NodeProto

from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.infer.facts import Facts

# These read only the type or the sizes of an input, from this position on.
_ONLY_MEASURED = dict.fromkeys(
    "EyeLike RandomNormalLike RandomUniformLike SequenceLength OptionalHasElement".split(), 0
) | {"CastLike": 1}
_CONSTANT_ON_EQUAL_INPUTS = frozenset(
    "Sub Equal Less Greater LessOrEqual GreaterOrEqual Xor BitwiseXor".split()
)
_CONSTANT_ON_ONE_ELEMENT = frozenset("Softmax LogSoftmax Hardmax ArgMax ArgMin".split())


def cannot_vary(node: NodeProto, facts: Facts, varies: Callable[[str], bool]) -> bool:
    """On finite inputs. `varies` says if a value that the node reads does."""
    op_type, inputs = node.op_type, node.input[:]
    if node.domain or (view := facts.view(node)) is None:
        return False
    if all(is_empty(facts, name) for name in inputs if varies(name)):
        return True
    if op_type in _ONLY_MEASURED:
        return not any(map(varies, inputs[: _ONLY_MEASURED[op_type]]))
    if op_type in _CONSTANT_ON_EQUAL_INPUTS:
        return len(set(inputs)) == 1
    if op_type in ("Mul", "And", "BitwiseAnd"):
        factors = [known.array() for known in view.inputs if known]
        return any(factor is not None and not factor.any() for factor in factors)
    if op_type in _CONSTANT_ON_ONE_ELEMENT and (shape := view.input(0).shape):
        is_arg = op_type.startswith("Arg")
        if is_arg or view.version >= FIRST_SOFTMAX_OF_ONE_AXIS:
            return bool(shape[view.get("axis", 0 if is_arg else -1) % len(shape)] == 1)
        return set(shape[view.get("axis", 1) :]) == {1}
    return False


def is_empty(facts: Facts, name: str) -> bool:
    known = facts.known(name)
    return not known.container and 0 in (known.shape or ())
