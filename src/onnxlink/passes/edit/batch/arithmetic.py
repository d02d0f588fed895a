"""How rows pass through operators that compute."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from onnxlink.graph.einsum import einsum_letters
from onnxlink.graph.schemas import FIRST_SOFTMAX_OF_ONE_AXIS
from onnxlink.infer.sizes import product_of
from onnxlink.passes.edit.batch.layout import ALONG
from onnxlink.passes.edit.batch.rows import RowNode
from onnxlink.rewrite.builder import require

RowRule = Callable[[RowNode], None]
_ROWS_BY_ROWS = "it multiplies rows with rows"


def elementwise(node: RowNode) -> None:
    node.gives(node.only_rows())


def cast_like(node: RowNode) -> None:
    if (rows := node.rows(0)) is not None:
        node.gives(rows)


def broadcast(node: RowNode, operands: Sequence[int] | None = None) -> None:
    """An operand may have its rows elsewhere, since a size of 1 broadcast on any axis."""
    given = [at for at, name in enumerate(node.original.input) if name]
    operands, after = operands or given, node.result()
    require(not any(node.rows(at) for at in given if at not in operands), "its scales have rows")
    spanning = []
    for index in operands:
        if (rows := node.rows(index)) is not None:
            axis = rows.axis + len(after) - len(node.sizes(index))
            if node.sizes(index)[rows.axis] != 1 or after[axis] == 1:
                spanning.append(rows.at(axis))
    rows = min(spanning, key=lambda each: each.axis) if spanning else node.leading(after)
    for index in operands:
        node.align(index, rows, len(after))
    node.gives(rows)


def quantization(node: RowNode) -> None:
    rows = node.only_rows()
    is_by_axis = product_of(node.sizes(1)) != 1
    require(not node.get("block_size"), "its scales are made for the old batch")
    require(not is_by_axis or rows.axis != node.from_front(node.get("axis", 1)), ALONG)
    node.gives(rows)


def along(axes: Callable[[RowNode], Collection[int]]) -> RowRule:
    """For an operator that works along some axes, and keeps or removes them."""

    def rule(node: RowNode) -> None:
        rows, rank = node.only_rows(), len(node.sizes())
        worked = {axis % rank for axis in axes(node)}
        require(rows.axis not in worked, ALONG)
        removed = worked if len(node.result()) < rank else set()
        node.gives(rows.at(rows.axis - sum(axis < rows.axis for axis in removed)))

    return rule


def reduced_axes(node: RowNode) -> Collection[int]:
    axes = node.view().integers(1, "axes")
    return axes or (() if node.get("noop_with_empty_axes") else range(len(node.sizes())))


def softmax_axes(node: RowNode) -> Collection[int]:
    if node.get("opset", node.source) >= FIRST_SOFTMAX_OF_ONE_AXIS:
        return [node.get("axis", -1)]
    first = node.get("axis", -1 if node.node.domain else 1)
    return range(node.from_front(first), len(node.sizes()))


def normalized_axes(node: RowNode) -> Collection[int]:
    """The scale and the bias may broadcast over further axes."""
    rank = len(node.sizes())
    spans = [len(node.sizes(at)) for at, name in enumerate(node.original.input) if at and name]
    return range(min(node.from_front(node.get("axis", -1)), *(rank - span for span in spans)), rank)


def skip_normalization(node: RowNode) -> None:
    broadcast(node, [0, 1])
    require(node.batch.rows[node.original.output[0]].axis != len(node.result()) - 1, ALONG)


def on_axes(inputs: dict[int, int], *outputs: int) -> RowRule:
    """For an operator that has a batch axis of its own: where its inputs and outputs have it."""

    def rule(node: RowNode) -> None:
        given = {at: axis for at, axis in inputs.items() if node.input(at)}
        others = (at for at in range(len(node.original.input)) if at not in given)
        require(not any(map(node.rows, others)), "its weights differ from row to row")
        require(not node.get("training_mode") and not node.get("layout"), "it may mix the rows")
        require(len(node.sizes()) > 1, ALONG)
        rows = node.rows(0)
        rows = rows if rows and rows.axis == given[0] else node.leading(node.sizes(), given[0])
        for index, axis in given.items():
            if node.sizes(index)[axis] == node.sizes()[given[0]]:
                node.align(index, rows.at(axis))
            else:
                require(not node.rows(index) and node.sizes(index)[axis] == 1, "it may mix rows")
        node.gives(*map(rows.at, outputs or (0,)))

    return rule


def with_one_output(node: RowNode) -> None:
    """A BatchNormalization's further outputs are statistics, and a MaxPool's flat indices."""
    require(not any(node.original.output[1:]), "its further outputs span the batch")
    on_axes({0: 0})(node)


def rotary_embedding(node: RowNode) -> None:
    """Without positions, the caches are those of each row."""
    on_axes(dict.fromkeys((0, 3) if node.input(3) else (0, 1, 2), 0))(node)


def attention(node: RowNode) -> None:
    """The mask broadcasts to four axes."""
    rows = node.leading(node.sizes())
    for index in filter(node.input, range(len(node.original.input))):
        node.align(index, rows, 4 if index == 3 else None)
    node.gives(rows)


def group_query_attention(node: RowNode) -> None:
    is_one_step = node.sizes()[1] == 1 or not node.input(3) or node.sizes(3)[2] == 0
    require(is_one_step, "after a cache, it takes several tokens for one row only")
    on_axes(dict.fromkeys((0, 1, 2, 3, 4, 5, 10), 0))(node)


def features_last(node: RowNode) -> None:
    """For a product with a weight that has a form of its own."""
    rows = node.only_rows()
    require(rows.axis != len(node.sizes()) - 1, _ROWS_BY_ROWS)
    node.gives(rows)


def matmul(node: RowNode) -> None:
    sides = (0, 3 if node.op_type == "QLinearMatMul" else 1)
    left, right = (len(node.sizes(index)) for index in sides)
    stack = [str(number) for number in range(max(left, right) - 2, 0, -1)]
    terms = {
        sides[0]: [*stack, "m", "k"][-left:],
        sides[1]: [*stack, "k", "n"][-right:] if right > 1 else ["k"],
    }
    _product(node, terms, stack + ["m"] * (left > 1) + ["n"] * (right > 1), stack)


def gemm(node: RowNode) -> None:
    second, bias = (3, 6) if node.op_type == "QGemm" else (1, 2)
    terms = {
        0: ["m", "k"][:: -1 if node.get("transA") else 1],
        second: ["k", "n"][:: -1 if node.get("transB") else 1],
    }
    require(node.rows(0) or node.rows(second), "only its bias has rows")
    _product(node, terms, ["m", "n"], free=[bias])
    if node.input(bias):
        node.align(bias, node.batch.rows[node.original.output[0]], 2)


def einsum(node: RowNode) -> None:
    ranks = [len(node.sizes(index)) for index in range(len(node.original.input))]
    terms, result = einsum_letters(node.get("equation"), ranks)
    _product(node, dict(enumerate(terms)), result)


def _product(
    node: RowNode,
    terms: dict[int, list[str]],
    result: list[str],
    stack: Sequence[str] = (),
    free: Collection[int] = (),
) -> None:
    """The rows must be under one letter, which the result has. A MatMul's `stack` broadcasts."""
    others = (at for at in range(len(node.original.input)) if at not in (*terms, *free))
    require(not any(map(node.rows, others)), "its scales have rows")
    found = [(term[r.axis], r, at) for at, term in terms.items() if (r := node.rows(at))]
    letter, rows, index = min(found, key=lambda each: each[0] not in stack)
    require(letter in result, _ROWS_BY_ROWS)
    rows = rows.at(result.index(letter))
    if letter in stack:
        if node.result()[rows.axis] != node.sizes(index)[terms[index].index(letter)]:
            rows = node.leading(node.result())
        require(all(len(term) > 1 for term in terms.values()), "it takes a vector")
        for index in terms:
            node.align(index, rows, len(stack) + 2)
    else:
        require(all(own == letter for own, _, _ in found), _ROWS_BY_ROWS)
        for index, term in terms.items():
            require(term.count(letter) < 2, _ROWS_BY_ROWS)
            if letter in term:
                node.align(index, rows.at(term.index(letter)), len(term))
        require(node.result()[rows.axis] == rows.width * node.batch.old, "it repeats the rows")
    node.gives(rows)
