"""Damages models in single ways, and measures how many `diff` catches and locates.

Run it for the manual's figures: `python tests/verifying/mutation.py [--each N] [MODEL...]`.
"""

import argparse
import random
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import onnxlink

MODELS = Path(__file__).parents[2] / "examples" / "models"
ALIKE = [
    "Add Sub Mul Div".split(),
    "Relu Tanh Sigmoid Erf Sin Cos Neg Sqrt Abs Reciprocal".split(),
    "Softmax LogSoftmax".split(),
    "ReduceMean ReduceMax ReduceMin".split(),
    "Less Greater Equal LessOrEqual GreaterOrEqual".split(),
    "And Or".split(),
    "Min Max".split(),
]


# Each kind of damage changes one node of a copy, and says if it could.


def swapped_inputs(graph, node, dice):
    first = int(node.op_type == "Where")
    pair = node.input[first : first + 2]
    if len(set(pair)) < 2 or node.op_type in ("Add", "Mul", "Equal", "And", "Or", "Reshape"):
        return False
    node.input[first : first + 2] = pair[::-1]
    return True


def another_operator(graph, node, dice):
    others = [op for group in ALIKE if node.op_type in group for op in group if op != node.op_type]
    node.op_type = dice.choice(others or [node.op_type])
    return bool(others)


def dropped_mask(graph, node, dice):
    """A node that joins a mask with something else passes on only the other."""
    masks = {value.name for value in graph.input if "mask" in value.name}
    data = {value.name for value in graph.input} - masks
    for earlier in graph.node:
        if earlier is node or earlier.output == node.output:
            break
        if earlier.op_type != "Shape":
            for known in (masks, data):
                known.update(() if known.isdisjoint(earlier.input) else earlier.output)
    kept = [name for name in node.input if name not in masks - data]
    if node.op_type == "Attention" and len(kept) < len(node.input):
        del node.input[3:]
        return True
    if node.op_type not in ("Add", "Mul", "And") or len(kept) != 1:
        return False
    node.op_type, node.input[:] = "Identity", kept
    return True


def part_of_a_weight(graph, node, dice):
    """A tenth of the rows, in a copy that only this node reads."""
    for position, name in enumerate(node.input):
        for tensor in graph.initializer:
            if tensor.name == name and np.prod(tensor.dims) >= 8:
                if tensor.data_type in (TensorProto.INT64, TensorProto.BOOL):
                    continue
                values = numpy_helper.to_array(tensor).copy()
                rows = values if len(values) > 1 else values.reshape(-1)
                start = dice.randrange(len(rows))
                part = rows[start : start + max(len(rows) // 10, 1)]
                part[...] = dice.choice([0 * part, -part, 2 * part])
                graph.initializer.append(numpy_helper.from_array(values, "damaged"))
                node.input[position] = "damaged"
                return True
    return False


def another_axis(graph, node, dice):
    for attribute in node.attribute:
        if attribute.name == "axis":
            attribute.i += dice.choice([-1, 1])
        elif attribute.name == "axes":
            attribute.ints[0] += dice.choice([-1, 1])
        elif attribute.name == "perm":
            attribute.ints[:] = dice.sample(attribute.ints[:], len(attribute.ints))
        else:
            continue
        return True
    return False


KINDS = swapped_inputs, another_operator, dropped_mask, part_of_a_weight, another_axis


def own_inputs(model, seed):
    """Inputs that owe nothing to the verifier's: all sizes 6, token ids up to 100, padded rows."""
    draw, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [d.dim_value or 6 * (1 + d.dim_param.count("+")) for d in tensor.shape.dim]
        if "mask" in value.name:
            array = np.arange(shape[-1]) < draw.integers(2, shape[-1] + 1, [*shape[:-1], 1])
        elif tensor.elem_type == TensorProto.INT64:
            array = draw.integers(0, 100 if "input_ids" in value.name else 2, shape)
        elif tensor.elem_type == TensorProto.UINT8:
            array = draw.integers(0, 256, shape)
        else:
            array = draw.standard_normal(shape)
        feeds[value.name] = array.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def outputs_of(model, draws):
    """None if the model does not run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        values = [value for feeds in draws for value in session.run(None, feeds)]
    except Exception:
        return None
    return [
        np.array([list(row.values()) for row in v]) if isinstance(v, list) else v for v in values
    ]


def has_moved(got, wanted):
    """By 1% of the output's largest magnitude."""
    if got.shape != wanted.shape:
        return True
    got, wanted = got.astype(float), wanted.astype(float)
    return not (np.abs(got - wanted) <= 0.01 * np.abs(wanted).max()).all()


def mutants(model, count, seed):
    """Copies that still run and whose outputs have moved, with the kinds taking turns."""
    dice, draws = random.Random(seed), [own_inputs(model, seed) for seed in range(2)]
    wanted = outputs_of(model, draws)
    positions = range(len(model.graph.node))
    untried = {kind: dice.sample(positions, len(positions)) for kind in KINDS}
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    while count and any(untried.values()) and wanted is not None:
        for kind, left in untried.items():
            while left and count:
                node = copy.graph.node[left.pop()]
                if not kind(copy.graph, node, dice):
                    continue
                damaged, copy = copy, onnx.ModelProto.FromString(model.SerializeToString())
                got = outputs_of(damaged, draws)
                if got is not None and any(map(has_moved, got, wanted)):
                    yield kind.__name__, node.output[:], damaged
                    count -= 1
                    break


def anonymous(model):
    """The model with other names for all its inner values."""
    graph = model.graph
    ends = {value.name for value in (*graph.input, *graph.output)} | {""}
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return model
    names = {}

    def renamed(name):
        return name if name in ends else names.setdefault(name, f"v{len(names)}")

    for holder in (*graph.initializer, *graph.value_info):
        holder.name = renamed(holder.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
    return model


def measure(path, count=None):
    """Every other mutant also loses its names. Returns the counts, and what went wrong."""
    model = onnx.load(path)
    if model.functions:
        model = onnxlink.inline(model).to_proto()
    count = count or (40 if len(model.graph.node) < 200 else 12)  # large models take longer
    tally, misses = Counter(), []
    for number, (kind, made, damaged) in enumerate(mutants(model, count, path.name)):
        found = onnxlink.diff(model, anonymous(damaged) if number % 2 else damaged)
        is_caught = not found.matches and found.first is not None
        tally.update(mutants=1, caught=is_caught, located=found.first in made)
        tally[kind] += 1
        if found.first not in made:
            misses.append(f"{path.name} {number}: {kind} at {made[0]}, found {found.first}")
    return tally, misses


def exact_transforms(path):
    flat = onnxlink.inline(path)
    yield "inline", flat
    yield "link", onnxlink.chain(flat)
    yield "rename", anonymous(flat.to_proto())
    for opset in (17, 21):
        try:
            yield f"opset {opset}", onnxlink.convert(flat, opset)
        except onnxlink.LinkError:
            continue


def alarms(path):
    """The number of exact transforms, and those that do not match the source."""
    original = path if outputs_of(onnx.load(path), []) is not None else onnxlink.inline(path)
    found = {name: onnxlink.diff(original, result) for name, result in exact_transforms(path)}
    return len(found), [f"{path.name} {name}:\n{each}" for name, each in found.items() if not each]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=sorted(MODELS.glob("*.onnx")))
    parser.add_argument("--each", type=int, help="the most mutants of one model")
    arguments, total = parser.parse_args(), Counter()
    warnings.simplefilter("ignore", onnxlink.LinkWarning)
    for path in arguments.models:
        tally, misses = measure(path, arguments.each)
        exact, raised = alarms(path)
        total.update(tally, exact=exact, alarms=len(raised))
        print(path.name, dict(tally), *misses, *raised, sep="\n  ", flush=True)
    print(dict(total))


if __name__ == "__main__":
    main()
