"""A fixed batch becomes any batch: right for each row, or refused."""

import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from generated.test_properties import examples
from hypothesis import given
from hypothesis import strategies as st
from lowering.checks import PUBLISHED
from onnx import helper, numpy_helper
from simplifying.checks import feeds_for
from support import (
    HAS_SOUND_ATTENTION,
    MODELS,
    assert_close,
    checked,
    dims,
    function,
    operators,
    parse,
    refused,
    run,
    weights,
)

import onnxlink


class Program:
    """Random nodes on whatever sizes there are for the batch `rows`. Many of them mix the rows."""

    def __init__(self, seed, rows):
        self.random, self.nodes, self.weights = random.Random(seed), [], []
        self.shapes = {
            "x": (
                rows,
                *(self.random.choice([1, 2, 3, 4]) for _ in range(self.random.randint(1, 3))),
            )
        }
        for _ in range(self.random.randint(1, 9)):
            x = self.random.choice(list(self.shapes)[-2:])
            getattr(self, self.random.choice(self.STEPS))(x, np.empty(self.shapes[x]))

    STEPS = "reshape reshape transpose add add weigh matmul concat reduce softmax gather expand unsqueeze squeeze slice tile flatten".split()

    def model(self):
        first = helper.make_tensor_value_info("x", 1, ["N", *self.shapes["x"][1:]])
        name, shape = list(self.shapes.items())[-1]
        self.nodes.append(helper.make_node("Neg", [name], ["y"]))
        last = helper.make_tensor_value_info("y", 1, [None] * len(shape))
        graph = helper.make_graph(self.nodes, "g", [first], [last], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def node(self, op_type, inputs, like, **attributes):
        names = [each if isinstance(each, str) else self.weight(np.array(each)) for each in inputs]
        if like.size <= 600 and like.ndim <= 5:
            self.nodes.append(
                helper.make_node(op_type, names, [name := f"v{len(self.nodes)}"], **attributes)
            )
            self.shapes[name] = like.shape

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(array, name := f"w{len(self.weights)}"))
        return name

    def axis(self, like, more=0):
        return (
            self.random.randrange(-like.ndim - more, like.ndim + more) if like.ndim + more else None
        )

    def with_another(self, op_type, x, combine, **attributes):
        for other in self.random.sample(list(self.shapes), len(self.shapes)):
            with suppress(ValueError):
                like = combine(np.zeros(self.shapes[x]), np.zeros(self.shapes[other]))
                return self.node(op_type, [x, other], np.asarray(like), **attributes)
        return None

    def reshape(self, x, like):
        sizes, rest = [], like.size
        for _ in range(self.random.randint(0, 3)):
            sizes.append(self.random.choice([n for n in range(1, 13) if rest % n == 0]))
            rest //= sizes[-1]
        self.node(
            "Reshape", [x, [*sizes, self.random.choice([rest, -1])]], like.reshape(*sizes, -1)
        )

    def transpose(self, x, like):
        if order := self.random.sample(range(like.ndim), like.ndim):
            self.node("Transpose", [x], like.transpose(order), perm=order)

    def add(self, x, _):
        self.with_another("Add", x, np.add)

    def weigh(self, x, like):
        shape = [
            self.random.choice([1, size if size > 1 else 2])
            for size in like.shape[self.random.randint(0, 1) :]
        ]
        values = weights(len(self.nodes), *shape)
        self.node(
            "Mul", [x, np.asarray(values, np.float32)], np.asarray(np.zeros(like.shape) * values)
        )

    def matmul(self, x, like):
        if like.ndim and self.random.random() < 0.4:
            return self.node(
                "MatMul", [x, weights(1, like.shape[-1], 3)], np.zeros((*like.shape[:-1], 3))
            )
        return self.with_another("MatMul", x, np.matmul)

    def concat(self, x, like):
        if (axis := self.axis(like)) is None:
            return
        if self.random.random() < 0.5:
            self.node(
                "Concat",
                [np.full(like.shape, 2, np.float32), x],
                np.concatenate([like] * 2, axis),
                axis=axis,
            )
        else:
            self.with_another("Concat", x, lambda *pair: np.concatenate(pair, axis), axis=axis)

    def reduce(self, x, like):
        if (axis := self.axis(like)) is not None:
            keeps = self.random.randint(0, 1)
            self.node(
                "ReduceSum",
                [x, [axis]],
                np.asarray(np.zeros(like.shape).sum(axis, keepdims=bool(keeps))),
                keepdims=keeps,
            )

    def softmax(self, x, like):
        if (axis := self.axis(like)) is not None:
            self.node("Softmax", [x], like, axis=axis)

    def gather(self, x, like):
        if (axis := self.axis(like)) is not None:
            picked = self.random.choice([0, -1, [0], [[-1, 0]]])
            self.node("Gather", [x, picked], np.asarray(np.take(like, picked, axis)), axis=axis)

    def expand(self, x, like):
        shape = [self.random.choice([1, 2]) if size == 1 else size for size in (1, *like.shape)]
        shape = shape[self.random.randint(0, 1) :] or [1]
        self.node("Expand", [x, shape], np.empty(shape))

    def unsqueeze(self, x, like):
        axis = self.axis(like, 1)
        self.node("Unsqueeze", [x, [axis]], np.expand_dims(like, axis))

    def squeeze(self, x, like):
        if (axis := self.axis(like)) is not None and like.shape[axis] == 1:
            self.node("Squeeze", [x, [axis]], like.squeeze(axis))

    def slice(self, x, like):
        if (axis := self.axis(like)) is not None:
            end = self.random.randint(1, like.shape[axis])
            self.node("Slice", [x, [0], [end], [axis]], np.take(like, range(end), axis))

    def tile(self, x, like):
        if counts := [self.random.choice([1, 1, 2]) for _ in like.shape]:
            self.node("Tile", [x, counts], np.tile(like, counts))

    def flatten(self, x, like):
        axis = self.random.randint(0, like.ndim)
        self.node("Flatten", [x], like.reshape(int(np.prod(like.shape[:axis])), -1), axis=axis)


def is_freed(seed, rows):
    """Raises if the result is wrong. A source for several rows gets copies of each."""
    program = Program(seed, rows)
    source, sizes = program.model(), program.shapes["x"][1:]
    fixed = onnxlink.edit(source, fix={"N": rows})
    try:
        result = checked(onnxlink.edit(fixed, shapes={"x": ["batch", *sizes]}))
    except onnxlink.LinkError as error:
        if "--each" not in str(error):
            raise
        return False
    x = weights(seed, 5, *sizes)
    runs = [run(source, x=x[[at] * rows], optimize=False)["y"] for at in range(5)]
    for optimize in (False, True):
        got = run(result, x=x, optimize=optimize)["y"]
        (axis,) = np.flatnonzero(np.array(got.shape) != runs[0].shape)
        assert_close(got, np.concatenate([np.split(y, rows, axis)[0] for y in runs], axis), 1e-4)
    return True


@examples
@given(st.integers(0, 2**32), st.sampled_from([1, 1, 1, 2]))
def test_a_freed_batch_gives_each_row_the_sources_answer_or_is_refused(seed, rows):
    is_freed(seed, rows)


def test_most_random_programs_are_freed():
    assert sum(is_freed(seed, 1) for seed in range(150)) > 90


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "path", [PUBLISHED / "opt_bert.onnx", MODELS / "vit_dynamo.onnx"], ids=lambda path: path.stem
)
def test_an_export_is_fixed_and_freed_again(path, rows):
    check_fixed_and_freed(path, rows)


@pytest.mark.parametrize(
    "name", ["bert_tags", "bert_functions", "llama_cached", "llama_opset23", "t5_decoder_with_past"]
)
def test_masks_that_index_the_batch_are_followed(name):
    if name == "llama_opset23" and not HAS_SOUND_ATTENTION:
        pytest.skip("the installed onnx's Attention is too old")
    check_fixed_and_freed(MODELS / f"{name}.onnx", 1)


def check_fixed_and_freed(path, rows):
    source = onnx.load(path)

    def shapes(batch):
        return {
            value.name: [batch, *[None] * (len(dims(value)) - 1)] for value in source.graph.input
        }

    result = onnxlink.edit(
        onnxlink.edit(source, shapes=shapes(rows)), shapes=shapes("batch"), verify=True
    )
    feeds = feeds_for(source, 2, 3, 4)
    assert "Loop" not in operators(result.to_proto())
    assert_close(run(result, feeds), run(source, feeds), 1e-3)


def test_a_shared_constant_is_rewritten_for_each_reader():
    source = parse(
        """g (float[1, 6] x) => (float[1, 2, 3] y) <int64[3] s = {1, 2, 3}, float[6] w = {1, 2, 3, 4, 5, 6}> {
        a = Reshape(x, s)  b = Reshape(w, s)  y = Add(a, b) }"""
    )
    x = weights(0, 4, 6)
    got = run(onnxlink.edit(source, shapes={"x": [-1, 6]}), x=x)["y"]
    assert_close(got, (x + np.arange(1, 7, dtype=np.float32)).reshape(4, 2, 3))
    assert run(onnxlink.edit(source, shapes={"x": [-1, 6]}), x=x[:0])["y"].shape == (0, 2, 3)


def test_the_batch_may_be_a_later_axis():
    source = parse(
        "g (float[5, 1, 2] x) => (float[5, 1, 1, 3] y, float[1, 1, 3] h) { y, h = GRU<hidden_size=3>(x, w, r) }"
    )
    source.graph.initializer.extend(
        numpy_helper.from_array(weights(0, 1, 9, n), name) for name, n in (("w", 2), ("r", 3))
    )
    result = onnxlink.edit(source, shapes={"x": ["steps", "batch", 2]}, verify=True).to_proto()
    assert [dims(value) for value in result.graph.output] == [
        ["steps", 1, "batch", 3],
        [1, "batch", 3],
    ]


def test_an_input_that_keeps_its_batch_is_shared_and_told():
    source = parse(
        "g (float[1, 2] x, float[1, 2] m) => (float[1, 4] y) { y = Concat<axis=1>(x, m) }"
    )
    result = onnxlink.edit(source, shapes={"x": [3, 2]}, verify=True)
    assert "all the rows share 'm'" in str(result.report)
    with refused("from one size to one other"):
        onnxlink.edit(source, shapes={"x": [3, 2], "m": [4, 2]})


def test_an_inserted_part_is_held_to_the_rows_too():
    source = parse("g (float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }")
    with refused("Cannot change the batch", "Softmax"):
        onnxlink.edit(
            source, shapes={"x": ["batch", 2]}, insert={"y": onnxlink.op("Softmax", axis=0)}
        )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("n = RandomNormal<shape=[1, 2]>()  y = Add(x, n)", "same random numbers"),
        ("y = com.microsoft.SampleOp(x)", "not known"),
        (
            "y = If(c) <then_branch = t () => (float[1, 2] a) { a = Neg(x) }, else_branch = e () => (float[1, 2] b) { b = Abs(x) }>",
            "subgraphs",
        ),
        ("y = local.f(x)", "along the batch axis"),
    ],
)
def test_what_is_not_proved_is_refused(nodes, reason):
    text = f"g (float[1, 2] x, bool c) => (float[1, 2] y) {{ {nodes} }}" + function(
        "f (x) => (y) { y = Softmax<axis=0>(x) }"
    )
    with refused(reason, "--each"):
        onnxlink.edit(parse(text, com_microsoft=1), shapes={"x": ["batch", 2]})


def test_a_constant_whose_rows_differ_is_refused():
    source = parse(
        "g (float[2, 1] x) => (float[2, 1] y) <float[2, 1] w = {1, 2}> { y = Add(x, w) }"
    )
    with refused("'w' is made for 2 rows"):
        onnxlink.edit(source, shapes={"x": ["batch", 1]})
