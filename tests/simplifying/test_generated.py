"""Outputs are kept on any model and any sizes, and a second run changes nothing."""

import numpy as np
import pytest
from generated.test_properties import examples
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from support import RUN_FAILURES, assert_close, run, weights

import onnxlink

SIZES = [(2, 3), (3, 2), (1, 1), (1, 4), (0, 2), (2, 0)]


class Writer:
    """Writes nodes as exporters do, and keeps a sample of each value so that they fit."""

    def __init__(self, random):
        self.random, self.nodes, self.constants = random, [], []
        self.samples = {"x": np.zeros((2, 4, 3)), "z": np.zeros((2, 1, 3))}

    def node(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value, dtype=np.int64):
        self.constants.append(
            numpy_helper.from_array(np.asarray(value, dtype), f"k{len(self.constants)}")
        )
        return self.constants[-1].name

    def size(self, wanted):
        """A number, or the size of some axis that now has it."""
        places = [
            (n, a) for n, v in self.samples.items() for a, s in enumerate(v.shape) if s == wanted
        ]
        if not places or self.random.random() < 0.15:
            return self.constant([wanted])
        name, axis = self.random.choice(places)
        one = self.node("Gather", self.node("Shape", name), self.constant(axis))
        return self.node("Unsqueeze", one, self.constant([0]))

    def step(self):
        random = self.random
        name = random.choice([*self.samples][-3:])
        sample = self.samples[name]
        shape, axis = list(sample.shape), random.randrange(sample.ndim)
        kind = random.choice(
            "reshape reshape expand transpose unsqueeze squeeze slice concat gather scale add cast reduce".split()
        )
        if kind == "reshape":
            merged = [*shape[:axis], int(np.prod(shape[axis : axis + 2])), *shape[axis + 2 :]]
            parted = [
                *shape[:axis],
                *([2, shape[axis] // 2] if not shape[axis] % 2 else [shape[axis], 1]),
                *shape[axis + 1 :],
            ]
            shape = random.choice([merged, parted, shape, shape[::-1]])
            sizes = [self.size(size) for size in shape]
            if has_rest := random.random() < 0.4:
                sizes[random.randrange(len(sizes))] = self.constant([-1])
            allowzero = int(not has_rest and random.random() < 0.5)
            made = self.node(
                "Reshape", name, self.node("Concat", *sizes, axis=0), allowzero=allowzero
            )
        elif kind == "expand":
            shape = [random.choice([1, 2, 3]) if size == 1 else size for size in shape]
            made = self.node("Expand", name, self.node("Concat", *map(self.size, shape), axis=0))
        elif kind == "transpose":
            order = random.sample(range(len(shape)), len(shape))
            made, shape = self.node("Transpose", name, perm=order), [shape[at] for at in order]
        elif kind == "unsqueeze":
            made = self.node("Unsqueeze", name, self.constant([axis]))
            shape.insert(axis, 1)
        elif kind == "squeeze" and 1 in shape and len(shape) > 1:
            made = self.node("Squeeze", name, self.constant([shape.index(1)]))
            shape.remove(1)
        elif kind == "slice":
            cut = (
                random.choice([0, 1, -1, -2]),
                random.choice([2, 99, -1, -99]),
                random.choice([1, 1, 2, -1]),
            )
            made = self.node(
                "Slice", name, *(self.constant([each]) for each in (*cut[:2], axis, cut[2]))
            )
            shape[axis] = len(range(shape[axis])[slice(*cut)])
        elif kind == "concat":
            made = self.node("Concat", name, name, axis=axis - len(shape) * random.randrange(2))
            shape[axis] *= 2
        elif kind in ("gather", "reduce") and len(shape) > 1:
            if kind == "gather":
                made = self.node("Gather", name, self.constant(random.choice([0, -1])), axis=axis)
            else:
                made = self.node("ReduceSum", name, self.constant([axis]), keepdims=0)
            del shape[axis]
        elif kind == "scale":
            factor = np.full([1] * random.randrange(len(shape) + 1), random.choice([0, 1, 1, 2]))
            made = self.node(
                random.choice(["Mul", "Add", "Sub"]),
                *random.sample([name, self.constant(factor, np.float32)], 2),
            )
        elif kind == "add":
            made = self.node(
                "Add",
                name,
                random.choice([n for n, v in self.samples.items() if v.shape == sample.shape]),
            )
        elif kind == "cast":
            made = self.node("Cast", self.node("Cast", name, to=random.choice([1, 6, 11])), to=1)
        else:
            made = self.node(random.choice(["Neg", "Relu", "Identity"]), name)
        if 0 < np.prod(shape) < 2000 and len(shape) < 7:
            self.samples[made] = np.zeros(shape)

    def model(self):
        shapes = {"x": ["B", 4, "S"], "z": ["B", 1, "S"]}
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
        chosen = dict.fromkeys([[*self.samples][-1], self.random.choice([*self.samples])])
        outputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * self.samples[n].ndim)
            for n in chosen
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", self.random.choice([14, 18]))],
            ir_version=8,
        )


@pytest.mark.filterwarnings("ignore:.*checker rejects the result, as it does a source")
@examples
@given(st.randoms(use_true_random=True), st.integers(1, 10))
def test_shape_arithmetic_and_runs_of_layout_operators(random, steps):
    writer = Writer(random)
    for _ in range(steps):
        writer.step()
    source = writer.model()
    result = onnxlink.simplify(source).to_proto()
    assert len(result.graph.node) <= len(source.graph.node)
    assert onnxlink.simplify(result).to_proto() == result
    for batch, length in SIZES:
        feeds = {"x": 3 * weights(0, batch, 4, length), "z": 3 * weights(1, batch, 1, length)}
        try:
            wanted = run(source, feeds, optimize=False)
        except RUN_FAILURES:
            continue
        assert_close(run(result, feeds, optimize=False), wanted)
