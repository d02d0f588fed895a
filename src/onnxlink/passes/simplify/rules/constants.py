"""Rules that put a constant, or a branch, in the place of a node."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array, constant_value, is_constant, tensor_named, values_of
from onnxlink.graph.imports import (
    FIRST_IR_WITH_CONSTANT_INITIALIZERS,
    FIRST_OPSET_WITH_INTEGER_CONSTANTS,
)
from onnxlink.graph.walk import describe_node
from onnxlink.infer import control
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import FLOATS, INTEGERS, fixed
from onnxlink.passes.simplify.evaluate import Computation, Operand, can_evaluate
from onnxlink.passes.simplify.peephole import Peephole
from onnxlink.rewrite.builder import require
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import (
    LARGE,
    ComputedWeight,
    Weight,
    byte_reader,
    nominal_size,
)

_MOST_STEPS = 32  # of one computed weight, since each reading of it takes them all again
_MOST_UNSTORED = 2**22  # bytes of a constant that is computed only for the sake of its readers
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_MOST_PRODUCTS = 2**30  # of one MatMul


def known_branch(node: Peephole) -> None:
    """An If whose condition is known becomes its branch."""
    truth = node.facts.known(node.input(0)).truth
    require(control.branches(node.original) and truth is not None, "its condition is not known")
    if node.facts.is_main:
        side = "then" if truth else "else"
        node.sweep.lifted.append(f"the {side} branch of {describe_node(node.original)}")
    branch = node.sweep.lifters[-1].branch(node.original, bool(truth), node.facts.graph)
    node.replace_by_graph(branch)


def constant_to_initializer(node: Peephole) -> None:
    """A Constant of the main graph becomes an initializer, unless it is an output."""
    name, tensor = node.original.output[0], constant_value(node.original)
    is_inner = node.facts.is_main and name not in node.facts.index.outputs
    if not isinstance(tensor, TensorProto) or not is_inner:
        raise Inexact("it must stay a node")
    node.replace_by_graph(GraphProto(initializer=[tensor_named(name, tensor)]))


def known_integers(node: Peephole) -> None:
    """Integers and booleans that follow from sizes and constants are stored."""
    made = {name: node.facts.known(name) for name in node.original.output[:] if name}
    tensors = []
    for name, known in made.items():
        is_proved = known.element in INTEGERS and not known.rank_is_declared
        if is_proved and (array := known.array()) is not None:
            tensors.append(numpy_helper.from_array(array, name))
    require(len(tensors) == len(made), "its values are not known")
    _require_may_store(node)
    require(_fits(node, sum(map(nominal_size, tensors))), "the file would grow")
    node.replace_by_graph(GraphProto(initializer=tensors))


def constant_expression(node: Peephole) -> None:
    """A node that reads only constants is stored, unless it would fail or swell the file."""
    is_known = node.sweep.is_standard(node.original) and can_evaluate(node.op_type)
    require(is_known, "it is of another kind")
    computations = _computations(node)
    _require_may_store(node)
    sizes = [math.prod(c.shapes[c.position]) * c.dtype.itemsize for c in computations.values()]
    if not _fits(node, sum(sizes)):
        require(sum(sizes) <= _MOST_UNSTORED and not _stays_packed(node), "it is too large")
        _keep_for_readers(node, computations)
        raise Inexact("the file would grow")
    skeleton = node.facts.context.skeleton
    tensors = [_tensor(name, each, skeleton) for name, each in computations.items()]
    node.replace_by_graph(GraphProto(initializer=tensors))


def _keep_for_readers(node: Peephole, computations: dict[str, Computation]) -> None:
    """What its readers make of it may be small enough to store."""
    for each in computations.values():
        if each.needs_trial:
            each(is_trial=True)
    node.state.unstored |= computations


def _require_may_store(node: Peephole) -> None:
    facts, own = node.facts, node.original
    require(not is_constant(own), "it is a constant")
    if facts.is_main and facts.index.outputs.isdisjoint(own.output):
        return
    # A loop's body runs only while its condition holds. That is not worth a constant.
    passes_input = own.op_type == "Identity" and facts.index.inputs.issuperset(own.input)
    has_constants = facts.versions.get("", 0) >= FIRST_OPSET_WITH_INTEGER_CONSTANTS
    is_old = facts.context.skeleton.proto.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS
    may_store = has_constants and (facts.is_main or not is_old)
    require(may_store and not passes_input, "it must stay a node")


def _fits(node: Peephole, size: int) -> bool:
    """True if `size` bytes take no more room than the node and the weights that only it reads."""
    inputs = {name: at for at, name in enumerate(node.node.input[:]) if name}
    tensors = [node.facts.tensor(name) for name, at in inputs.items() if node.is_only_reader(at)]
    freed = sum(nominal_size(tensor) for tensor in tensors if isinstance(tensor, TensorProto))
    is_second_copy = node.op_type == "Transpose" and size >= LARGE
    allowance = 0 if is_second_copy or _stays_packed(node) else node.sweep.allowance
    if node.sweep.fits is not None and not node.sweep.fits(node.op_type):
        held = (node.facts.tensor(name) for name in inputs)
        read = sum(nominal_size(tensor) for tensor in held if isinstance(tensor, TensorProto))
        allowance = max(_MOST_UNSTORED, 4 * read)  # folding is a way to lower it
    return size <= freed + node.original.ByteSize() + allowance


def unpacks(node: NodeProto, facts: Facts) -> bool:
    """A lowered model's quantized weights stay as small as they are, so this is not folded."""
    return node.op_type == "Cast" and facts.element_type(node.input[0]) in _BYTES


def _stays_packed(node: Peephole) -> bool:
    return node.sweep.fits is not None and unpacks(node.original, node.facts)


def _computations(node: Peephole) -> dict[str, Computation]:
    """By output."""
    measured = 1 if node.op_type == "CastLike" else None  # from here on, only the type counts
    operands = [
        _operand(node, at) if node.input(at) else None
        for at in range(len(node.node.input[:measured]))
    ]
    view, made = node.view(), [node.facts.known(name) for name in node.original.output[:]]
    shapes = [shape for known in made if (shape := fixed(known.shape)) is not None]
    require(len(shapes) == len(made), "its shape is not known")
    if node.op_type in ("MatMul", "Gemm"):
        products = math.prod(shapes[0]) * max(fixed(view.shape()[-2:]) or [0])
        require(products <= _MOST_PRODUCTS, "it takes too long")
    computations = {
        name: Computation(view, operands, shapes, _plain_dtype(known.element), position)
        for position, (name, known) in enumerate(zip(node.original.output, made, strict=True))
    }
    require(all(each.steps <= _MOST_STEPS for each in computations.values()), "it takes too long")
    return computations


def _operand(node: Peephole, index: int) -> Operand:
    name, facts = node.input(index), node.facts
    if name in node.state.unstored:
        return node.state.unstored[name]
    tensor = facts.tensor(name)
    weight = facts.context.skeleton.weight_of(tensor) if isinstance(tensor, TensorProto) else None
    if isinstance(weight, ComputedWeight):
        return weight.compute
    if weight is not None and tensor is not None:
        return partial(_read, weight, _plain_dtype(values_of(tensor).data_type), tensor.dims[:])
    is_known = isinstance(tensor, TensorProto) or facts.known(name).is_constant
    require(is_known, "it is not a constant")
    _plain_dtype(facts.known(name).element)
    return partial(np.asarray, node.small(index))


def _read(weight: Weight, dtype: np.dtype[Any], shape: list[int]) -> Array:
    data = byte_reader(weight)(0, weight.size)
    return np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape)


def _plain_dtype(element: int) -> np.dtype[Any]:
    require(element in FLOATS or element in INTEGERS, "numpy does not compute in its type")
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


def _tensor(name: str, computation: Computation, skeleton: Skeleton) -> TensorProto:
    element = helper.np_dtype_to_tensor_dtype(computation.dtype)
    like = TensorProto(name=name, data_type=element, dims=computation.shapes[computation.position])
    if nominal_size(like) < LARGE:
        return skeleton.computed(like, partial(computation, is_trial=True))
    if computation.needs_trial:
        computation(is_trial=True)
    return skeleton.computed(like, computation)
