"""Holding what the engine says against what a run gave."""

import numpy as np
from onnx import helper

from onnxlink.infer import formulas
from onnxlink.infer.facts import Facts
from onnxlink.infer.sizes import UNKNOWN, Expression, substitute
from onnxlink.storage.skeleton import Skeleton


def facts_of(model):
    return Facts.of_model(Skeleton.borrowing(model))


def falsehoods(facts, feeds, values):
    """What is false of the `values` of one run, and how many of them have a known shape."""

    def number(size):
        if not isinstance(size, Expression):
            return size
        return substitute(size, lambda s: feeds[s.axis[0]].shape[s.axis[1]] if s.axis else UNKNOWN)

    ports = {value.name: value.type.tensor_type.shape.dim for value in facts.graph.input}
    names = {d.dim_param: n for v in feeds for d, n in zip(ports[v], feeds[v].shape, strict=True)}
    found, complete = [], 0
    for name, value in values.items():
        known = facts.known(name)
        arrays = [a for a in (value if isinstance(value, list) else [value]) if hasattr(a, "shape")]
        for array in arrays if known.shape is not None else ():
            shape = list(map(number, known.shape))
            # As `inspect` prints it. A symbol without a name prints as a question mark.
            texts = [formulas.describe(size) for size in known.shape]
            printed = [UNKNOWN if text == "?" else eval(text, dict(names)) for text in texts]
            for sizes in (shape, printed):
                if len(sizes) != array.ndim or _differ(sizes, array.shape):
                    found.append(f"{name} is {array.shape}, not {known.describe()} {sizes}")
            if known.values is not None and _differ(map(number, known.values), array.flat):
                found.append(f"{name} is {array.tolist()}, not {known.values}")
            complete += UNKNOWN not in shape
        for array in arrays if known.element else ():
            if array.dtype.kind in "bi" or array.dtype in (np.float32, np.float64):
                element = helper.np_dtype_to_tensor_dtype(array.dtype)
                found += [f"{name} is no {known.describe()}"] * (element != known.element)
    found += [f"{node.op_type} runs, though {reason}" for node, reason in facts.misfits]
    return found, complete


def _differ(said, real):
    return any(a is not UNKNOWN and a != b for a, b in zip(said, real, strict=True))
