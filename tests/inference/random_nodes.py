"""Single nodes with random attributes and sizes, and what onnxruntime makes of them.

Each starts from one of onnx's own cases for its operator, or from a seed here, and is then changed.
"""

import multiprocessing
import signal
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from support import session

import onnxlink

# The inference of onnx 1.18 does, and a conversion runs it before onnxruntime has sorted them out.
CRASHES_ON_BAD_NODES = onnx.__version__.startswith("1.18.")
SIZES = [0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 10, 12]
FAR = [2**31 - 1, 2**63 - 1, -(2**63), -(2**63) + 1, 1000, -1000]
SCALES = [0.3, 0.5, 0.6, 0.7, 1.0, 1.1, 1.5, 2.0, 2.3, 3.0]
CHOICES = {
    "auto_pad": ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "direction": ["forward", "reverse", "bidirectional", "LEFT"],
    "reduction": ["none", "sum", "mean"],
    "equation": "ij,j->ij bij,bjk->bik ij,jk ...ij,...jk ...i,i->... ii->i Ab,bC ij->ji i,i ij,ij->i".split(),
}
# For each spatial axis, so many numbers from these.
WINDOW = {
    "kernel_shape": (1, [1, 2, 3]),
    "strides": (1, [1, 2, 3]),
    "dilations": (1, [1, 1, 2, 3]),
    "pads": (2, [0, 0, 1, 2]),
    "output_padding": (1, [0, 1]),
}
FLAGS = "keepdims ceil_mode allowzero noop_with_empty_axes transA transB onesided inverse layout fmod".split()
TREE = 'nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"], nodes_values=[0.0], nodes_truenodeids=[0], nodes_falsenodeids=[0]'
# Operators for which onnx has no case, each with the shapes of its inputs.
SEEDS = {
    "y = GlobalLpPool(a)": [(2, 3, 4, 5)],
    "y = Multinomial<sample_size=3>(a)": [(2, 4)],
    "y = RandomNormal<shape=[2, 3]>()": [],
    "y = RandomUniform<shape=[2, 3]>()": [],
    "y = RandomNormalLike(a)": [(2, 3)],
    "y = MaxRoiPool<pooled_shape=[2, 3]>(a, b)": [(1, 3, 6, 6), (2, 5)],
    "y = ai.onnx.ml.Scaler<scale=[2.0], offset=[1.0]>(a)": [(2, 3)],
    "y = ai.onnx.ml.Normalizer(a)": [(2, 3)],
    "y = ai.onnx.ml.Imputer<imputed_value_floats=[1.0]>(a)": [(2, 3)],
    "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0, 1, 2]>(a)": [(2, 4)],
    "y = ai.onnx.ml.LinearRegressor<targets=2, coefficients=[1.0, 2.0, 3.0, 4.0]>(a)": [(3, 2)],
    "y, z = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1], coefficients=[1.0, 2.0], intercepts=[0.0]>(a)": [(3, 2)],
    "y, z = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1, 2], coefficients=[1.0, 2.0, 3.0], intercepts=[0.0, 0.0, 0.0]>(a)": [(3, 1)],
    "y = ai.onnx.ml.SVMRegressor<coefficients=[1.0, 2.0], rho=[0.0], kernel_params=[1.0, 0.0, 1.0]>(a)": [(3, 2)],
    f"y = ai.onnx.ml.TreeEnsembleRegressor<{TREE}, n_targets=2, target_treeids=[0], target_nodeids=[0], target_ids=[1], target_weights=[1.0]>(a)": [(3, 2)],
    f"y, z = ai.onnx.ml.TreeEnsembleClassifier<{TREE}, classlabels_int64s=[0, 1], class_treeids=[0], class_nodeids=[0], class_ids=[0], class_weights=[1.0]>(a)": [(3, 2)],
}  # fmt: skip


@dataclass
class Trial:
    model: onnx.ModelProto
    feeds: dict
    outputs: list | None = None


@cache
def seeds():
    """By operator: nodes, each with its opsets and its inputs."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    found = defaultdict(list)
    for case in cases:
        graph, arrays = case.model.graph, case.data_sets[0][0]
        is_plain = all(
            isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "biufO" for a in arrays
        )
        if len(graph.node) == 1 and is_plain and all(a.size < 20_000 for a in arrays):
            inputs = {
                value.name: np.asarray(a) for value, a in zip(graph.input, arrays, strict=True)
            }
            versions = {entry.domain: entry.version for entry in case.model.opset_import}
            found[graph.node[0].op_type].append((graph.node[0], versions, inputs))
    for text, shapes in SEEDS.items():
        node = onnx.parser.parse_node(text)
        inputs = {
            name: np.zeros(shape, np.float32)
            for name, shape in zip(node.input, shapes, strict=True)
        }
        found[node.op_type].append((node, {"": 17, "ai.onnx.ml": 3}, inputs))
    return found


def trial(op_type, random):
    options = seeds()[op_type]
    seed, versions, inputs = options[random.integers(len(options))]
    node = onnx.NodeProto.FromString(seed.SerializeToString())
    rate = random.choice([0.1, 0.3, 0.6])
    inputs = _changed_inputs(inputs, random, rate)
    schema = onnx.defs.get_schema(op_type, versions[node.domain], node.domain)
    _change_attributes(node, schema, inputs, random, rate)
    stored = [
        n
        for n, a in inputs.items()
        if a.size <= 64 and random.random() < (0.85 if a.ndim < 2 else 0.3)
    ]
    is_free = random.random() < 0.5
    ports = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [
                f"s{at}_{k}" if is_free and random.random() < 0.7 else n
                for k, n in enumerate(array.shape)
            ],
        )
        for at, (name, array) in enumerate(inputs.items())
        if name not in stored
    ]
    weights = [numpy_helper.from_array(inputs[name], name) for name in stored]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    versions = versions | {"": min(versions.get("", 17), random.choice([21, 23, 26]))}
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    graph = helper.make_graph([node], "g", ports, outputs, weights)
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    if random.random() < 0.3 and not CRASHES_ON_BAD_NODES:
        with suppress(onnxlink.LinkError), warnings.catch_warnings(action="ignore"):
            model = onnxlink.version_converter.convert_version(model, int(random.integers(7, 18)))
    return Trial(model, {name: array for name, array in inputs.items() if name not in stored})


def _changed_inputs(inputs, random, rate):
    """Equal sizes mostly stay equal, since the operator may need them to be."""
    new_sizes = defaultdict(lambda: random.choice(SIZES) if random.random() < rate else None)
    as_integers = random.random() < 0.15
    changed = {}
    for position, (name, array) in enumerate(inputs.items()):
        is_setting = array.ndim <= 1 and array.size <= 8 and array.dtype.kind in "if"
        if (
            is_setting
            and (position or array.dtype.kind == "i" or not array.ndim)
            and random.random() < 0.8
        ):
            values = [
                _changed_number(v, random) if random.random() < rate else v for v in array.flat
            ]
            changed[name] = np.array(values).astype(array.dtype).reshape(array.shape)
            continue
        shape = [n if new_sizes[n] is None else new_sizes[n] for n in array.shape]
        shape = [random.choice(SIZES) if random.random() < rate / 4 else n for n in shape]
        if random.random() < rate / 4:
            shape = shape[1:] if random.random() < 0.5 else [random.choice(SIZES), *shape]
        changed[name] = np.resize(
            array if array.size else np.full(1, "" if array.dtype == object else 0, array.dtype),
            shape,
        )
        if as_integers and array.dtype == np.float32:
            changed[name] = random.integers(-4, 9, shape)
    return changed


def _changed_number(number, random):
    if isinstance(number, float | np.floating):
        return random.choice(SCALES)
    return int(random.choice(FAR) if random.random() < 0.1 else random.integers(-4, 7))


def _change_attributes(node, schema, inputs, random, rate):
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    spatial = max(next(iter(inputs.values())).ndim - 2, 1) if inputs else 1
    for name, declared in sorted(schema.attributes.items()):
        if random.random() > rate:
            continue
        if name in CHOICES:
            values[name] = str(random.choice(CHOICES[name]))
        elif name in WINDOW and (name != "kernel_shape" or "Pool" in node.op_type):
            values[name] = random.choice(WINDOW[name][1], WINDOW[name][0] * spatial).tolist()
        elif name in FLAGS:
            values[name] = int(random.integers(2))
        elif name in ("axis", "start", "end", "batch_dims", "blocksize", "group", "output_height"):
            values[name] = int(random.integers(-3, 4))
        elif declared.type == AttributeProto.INTS and values.get(name) and "_" not in name:
            values[name] = random.permutation(values[name]).tolist()
        elif name in values and not declared.required:
            del values[name]
    del node.attribute[:]
    for name, value in values.items():
        node.attribute.append(
            helper.make_attribute(name, value, attr_type=int(schema.attributes[name].type))
        )


def run_all(trials):
    """Fill in the outputs. onnxruntime may crash on a bad node, so it runs in another process."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(trials):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(trials[done:], sender))
        process.start()
        sender.close()
        with suppress(EOFError), receiver:
            while done < len(trials):
                trials[done].outputs = receiver.recv()
                done += 1
        process.join()
        done += 1


def _serve(trials, sender):
    import faulthandler
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    for each in trials:
        signal.alarm(3)
        try:
            outputs = session(each.model, optimize=False).run(None, each.feeds)
        except Exception:
            outputs = None
        is_small = all(
            np.size(output) < 10**6 for output in outputs or () if not isinstance(output, list)
        )
        sender.send(outputs if is_small else None)
