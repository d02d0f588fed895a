"""What is known of the outputs of one node that has a schema and no subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from onnx import NodeProto, checker, numpy_helper, shape_inference
from onnx.defs import OpSchema

from onnxlink.graph import schemas
from onnxlink.graph.edit import copy_of
from onnxlink.graph.runtime_operators import USUAL_OUTPUT_TYPES, runtime_schema
from onnxlink.infer import values
from onnxlink.infer.constraints import only_element_type
from onnxlink.infer.known import Known, Shape, is_followed
from onnxlink.infer.node import MALFORMED, Misfit, Node, RankVaries, Undecided
from onnxlink.infer.rules import ONNX_IS_RIGHT, ONNX_MAY_BE_WRONG, RULES
from onnxlink.infer.rules.windows import resize
from onnxlink.infer.sizes import LARGEST, UNKNOWN, Size, unmarked

# What onnx's checker and inference raise for a node that they cannot take.
ONNX_FAILURES = (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError)


class Outcome(NamedTuple):
    outputs: Sequence[Known]
    misfit: str = ""  # why the node cannot run, as a clause
    equalities: Sequence[tuple[Size, Size]] = ()


def infer(node: Node, schema: OpSchema) -> Outcome:
    outputs = _types(node, schema)
    try:
        shapes = _shapes(node, schema)
    except Misfit as reason:
        return Outcome(outputs, str(reason))
    except RankVaries:
        return Outcome([known._replace(rank_varies=True) for known in outputs])
    varies = any(known.rank_varies for known in node.inputs if known)
    outputs = [
        known._replace(shape=shape, rank_varies=varies and shape is None)
        for known, shape in zip(outputs, shapes, strict=True)
    ]
    if node.op_type in values.VALUE_RULES and _may_have_values(node, outputs):
        outputs = values.fill(node, outputs)
    if node.op_type in ONNX_MAY_BE_WRONG or any(k.onnx_shape for k in node.inputs if k):
        outputs = _with_onnx_shapes(node, schema, outputs)
    if any(known.rank_is_declared for known in node.inputs if known):
        outputs = _with_declared_ranks(node, schema, outputs)
    return Outcome(outputs, "", node.equalities)


def _with_declared_ranks(node: Node, schema: OpSchema, outputs: list[Known]) -> list[Known]:
    """A shape is proved if it also follows without the inputs whose rank is only declared."""
    inputs = [
        Known(k.element, container=k.container) if k and k.rank_is_declared else k
        for k in node.inputs
    ]
    proved = infer(Node(node.proto, node.version, inputs), schema).outputs

    def numbers(known: Known) -> list[int | None] | None:
        return (
            None
            if known.shape is None
            else [s if isinstance(s, int) else None for s in known.shape]
        )

    return [
        known._replace(rank_is_declared=numbers(known) != numbers(other))
        for known, other in zip(outputs, proved, strict=True)
    ]


def ask_onnx(proto: NodeProto, schema: OpSchema, inputs: Sequence[Known | None]) -> list[Known]:
    """onnx's inference of one node whose inputs all have types. It raises ONNX_FAILURES."""
    names: dict[Size, str] = {}

    def written(size: Size) -> int | str | None:
        if size is UNKNOWN:
            return None
        return size if isinstance(size, int) else names.setdefault(size, f"size {len(names)}")

    given = {name: known for name, known in zip(proto.input, inputs, strict=True) if known}
    if not given.keys() >= set(filter(None, proto.input)):  # the call omits some
        proto = copy_of(proto)
        proto.input[:] = [name if name in given else "" for name in proto.input]
    arrays = {name: known.array() for name, known in given.items()}
    found = shape_inference.infer_node_outputs(
        schema,
        proto,
        {name: known.as_type(written) for name, known in given.items()},
        {n: numpy_helper.from_array(a, n) for n, a in arrays.items() if a is not None},
    )
    sizes: dict[int | str | None, Size] = {name: size for size, name in names.items()}

    def read(_: int, size: int | str | None) -> Size:
        return size if isinstance(size, int) else sizes.get(size, UNKNOWN)

    return [Known.of_type(found[n], read) if n in found else Known() for n in proto.output]


def _by_onnx(node: Node, schema: OpSchema, inputs: Sequence[Known | None]) -> list[Known]:
    if all(known.has_type for known in inputs if known):
        try:
            return ask_onnx(node.proto, schema, inputs)
        except ONNX_FAILURES:
            pass
    return [Known()] * node.output_count


def _types(node: Node, schema: OpSchema) -> list[Known]:
    """The types without shapes. The schema tells most, and onnx's inference the rest."""
    if node.op_type == "Cast" and isinstance(to := node.get("to"), int):
        return [Known(to)] * node.output_count
    found = []
    for element, sources in _type_sources(schema.domain, schema.name, schema.since_version):
        like = next((known for known in map(node.input, sources) if known.has_type), Known(element))
        found.append(Known(like.element, container=like.container))
    found = (found + found[-1:] * node.output_count)[: node.output_count]
    if len(found) == node.output_count and all(known.has_type for known in found):
        return found
    if schema is runtime_schema(schema.domain, schema.name):
        return _with_usual_types(node, schema, found)
    inferred = _by_onnx(node, schema, node.inputs)
    if not any(known.has_type for known in inferred):  # the sizes may be at fault
        inferred = _by_onnx(
            node, schema, [k and Known(k.element, None, None, k.container) for k in node.inputs]
        )
    pairs = zip([*found, *[Known()] * node.output_count], inferred, strict=False)
    return [own if own.has_type else Known(k.element, container=k.container) for own, k in pairs]


def _with_usual_types(node: Node, schema: OpSchema, found: list[Known]) -> list[Known]:
    """For the outputs of an operator of onnxruntime's whose type no given input sets."""
    usual = Known(USUAL_OUTPUT_TYPES.get(node.op_type, node.input(0).element))
    rows = _type_sources(schema.domain, schema.name, schema.since_version)
    is_set = [element or any(map(node.has, sources)) for element, sources in rows]
    return [known if is_set[min(at, len(rows) - 1)] else usual for at, known in enumerate(found)]


@cache
def _type_sources(domain: str, op_type: str, version: int) -> list[tuple[int, list[int]]]:
    """For each output, its only possible element type, and the inputs that share its type."""
    schema = schemas.definition_at(domain, op_type, version)
    assert schema is not None
    return [
        (
            only_element_type(output),
            [
                at
                for at, each in enumerate(schema.inputs)
                if each.type_str == output.type_str and each.is_homogeneous
            ],
        )
        for output in schema.outputs
    ]


def _shapes(node: Node, schema: OpSchema) -> list[Shape | None]:
    rule = RULES.get((schema.domain, node.op_type))
    if rule is not None:
        try:
            shapes = list(map(_checked, rule(node)))
            return (shapes + shapes[-1:] * node.output_count)[: node.output_count]
        except RankVaries:
            raise
        except (Undecided, *MALFORMED):
            pass
    inferred = [known.shape for known in _by_onnx(node, schema, node.inputs)]
    if node.op_type in ONNX_IS_RIGHT:
        return inferred
    return [shape and (UNKNOWN,) * len(shape) for shape in inferred]


def _checked(shape: Sequence[Size] | None) -> Shape | None:
    if shape is None:
        return None
    sizes = [size if isinstance(size, int) else unmarked(size) for size in shape]
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Misfit("its output would have a negative size")
    return tuple(UNKNOWN if isinstance(size, int) and size > LARGEST else size for size in sizes)


def _may_have_values(node: Node, outputs: list[Known]) -> bool:
    has_source = node.op_type in ("Shape", "Size") or any(
        k and k.values is not None for k in node.inputs
    )
    is_small = all(not k.container and is_followed(k.element, k.shape) for k in outputs)
    return has_source and is_small and bool(outputs)


def _with_onnx_shapes(node: Node, schema: OpSchema, outputs: list[Known]) -> list[Known]:
    """Follow what onnx infers, for as long as that differs from the truth."""

    def is_wrong(inferred: Size, size: Size) -> bool:
        if isinstance(inferred, int) or inferred is UNKNOWN or inferred == size:
            return isinstance(inferred, int) and inferred != size
        return node.op_type == "Slice"  # other names are another way to write the same size

    believed = [k and k.as_onnx_infers() for k in node.inputs]
    result = []
    for known, other in zip(outputs, _by_onnx(node, schema, believed), strict=True):
        inferred, shape = other.shape or (), known.shape or ()
        if node.op_type in ("Resize", "Upsample") and not node.has(3):
            inferred = _in_double_precision(Node(node.proto, node.version, believed), inferred)
        differs = len(inferred) != len(shape) or any(map(is_wrong, inferred, shape))
        result.append(
            known._replace(onnx_shape=inferred) if inferred and shape and differs else known
        )
    return result


def _in_double_precision(node: Node, inferred: Shape) -> Shape:
    """onnxruntime has an onnx of its own, which scales so even if the installed one does not."""
    try:
        pairs = zip(inferred, resize(node, float)[0] or (), strict=True)
        return tuple(exact if isinstance(size, int) else size for size, exact in pairs)
    except (Undecided, *MALFORMED):
        return inferred
