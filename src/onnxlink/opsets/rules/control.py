"""If, Scan and the optionals."""

from __future__ import annotations

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from onnxlink._errors import Inexact
from onnxlink.graph import types
from onnxlink.graph.edit import copy_of
from onnxlink.graph.walk import subgraphs
from onnxlink.infer.facts import Facts
from onnxlink.rewrite.builder import Rewrite, require


def if_down_11(node: Rewrite) -> None:
    """Both branches had to give the same shapes, so inference takes a size from either."""
    if len(subgraphs(node.original)) != 2 or node.place.is_replacement:
        return
    first, second = node.facts.inner(node.original)
    for one, other in zip(first.graph.output, second.graph.output, strict=False):
        shapes = _branch_shape(first, one), _branch_shape(second, other)
        require(shapes[0] == shapes[1], "its branches may give different shapes")


def _branch_shape(facts: Facts, output: ValueInfoProto) -> types.Shape | None:
    """The declared shape serves where inference finds no size at all, as after a Loop."""
    type_ = facts.type_of(output.name)
    shape = None if type_ is None else types.shape_of(type_)
    is_silent = shape is None or (shape and set(shape) == {None})
    return types.shape_of(output.type) if is_silent else shape


def scan_up_9(node: Rewrite) -> None:
    """Scan 8 ran once for each entry of a leading batch axis, as a Scan around a Scan now does."""
    require(not node.input(0), "sequence_lens was removed")
    del node.node.input[0]
    if directions := node.pop("directions"):
        node.set(scan_input_directions=directions)
    inner = copy_of(node.node)
    inner.name = node.fresh("Scan")
    inner.input[:] = [node.fresh("input") for _ in inner.input]
    inner.output[:] = [node.fresh("output") for _ in inner.output]
    untyped = helper.make_empty_tensor_value_info
    inputs, outputs = list(map(untyped, inner.input)), list(map(untyped, inner.output))
    body = helper.make_graph([inner], node.fresh("batch"), inputs, outputs)
    node.become("Scan", *node.node.input, body=body, num_scan_inputs=len(inner.input))


def scan_down_9(node: Rewrite) -> None:
    """Run as a batch of one."""
    for name in ("scan_input_axes", "scan_output_axes", "scan_output_directions"):
        require(not any(node.pop(name, [])), f"the older operator has no {name}")
    if directions := node.pop("scan_input_directions"):
        node.set(directions=directions)
    node.node.input[:] = ["", *(node.before("Unsqueeze", n, axes=[0]) for n in node.node.input)]
    for index in range(len(node.node.output)):
        node.after("Squeeze", output=index, axes=[0])


def scan_down_11(node: Rewrite) -> None:
    axes = node.get("scan_input_axes", [])
    if min(axes, default=0) < 0:
        first = len(node.node.input) - len(axes)
        node.set(scan_input_axes=[node.from_front(a, first + i) for i, a in enumerate(axes)])
    require(min(node.get("scan_output_axes", []), default=0) >= 0, "an output axis is negative")


def scan_down_16(node: Rewrite) -> None:
    """onnxruntime needs the ranks of the body's outputs, and older inference finds fewer."""
    if not subgraphs(node.original) or node.place.is_replacement or not node.place.may_rewrite:
        return
    facts = node.facts.inner(node.original)[0]
    for output in subgraphs(node.node)[0].output:
        if types.shape_of(output.type) is None and facts.shape_of(output.name) is not None:
            output.type.CopyFrom(facts.known(output.name).as_type(lambda _: None))


def has_element_down_18(node: Rewrite) -> None:
    if not node.input(0) or not _takes_an_optional(node):
        node.become("Constant", value=numpy_helper.from_array(np.array(bool(node.input(0)))))


def get_element_down_18(node: Rewrite) -> None:
    if not _takes_an_optional(node):
        node.become("Identity", node.input(0))


def _takes_an_optional(node: Rewrite) -> bool:
    if (type_ := node.facts.type_of(node.input(0))) is None:
        raise Inexact(f"the type of {node.input(0)!r} is not known")
    return type_.HasField("optional_type")
