"""Inputs for the bundled exports, and what `simplify` must achieve on each."""

from collections import Counter

import numpy as np
import onnx
from faults.helpers import proto, run
from onnx import helper
from support import nodes_of

import onnxlink

PROMPT, NEXT_TOKEN, MORE_TOKENS = (2, 6, 0), (2, 1, 7), (1, 3, 5)  # rows, new tokens, cached tokens


def operators(model):
    return Counter(
        node.op_type for node in nodes_of(proto(model).graph) if node.op_type != "Constant"
    )


def dims(value):
    return [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]


def size_of(name, axis, rank, rows, new, cached):
    if axis == 0 and not name.startswith("seq"):
        return rows
    if "total" in name or "+" in name:
        return cached + new
    if "past" in name:
        return cached
    if name == "kv_cache_dim":
        return 16
    return 32 * (new % 3 + 2) if rank == 4 and "seq" not in name else new


def feeds_for(model, rows, new, cached, padding=0):
    """Inputs by the usual names. The last row of a mask ends in `padding` zeros."""
    rng, feeds = np.random.default_rng(rows + new), {}
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in (v for v in model.graph.input if v.name not in weights):
        declared = dims(value)
        shape = [
            size
            if isinstance(size, int) and size > 0
            else size_of(str(size), axis, len(declared), rows, new, cached)
            for axis, size in enumerate(declared)
        ]
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        if "mask" in value.name:
            array = np.ones(shape)
            array[-1, shape[1] - padding :] = 0
        elif "position" in value.name:
            array = np.broadcast_to(np.arange(cached, cached + new), shape)
        elif dtype.kind == "i":
            array = rng.integers(0, 2 if "type" in value.name else 100, shape)
        else:
            array = rng.normal(size=shape)
        feeds[value.name] = np.array(array, dtype)
    return feeds


def assert_close(got, want, share):
    """Within a share of each output's largest value."""
    for name, value in want.items():
        assert (got[name].shape, got[name].dtype) == (value.shape, value.dtype), name
        scale = np.abs(value.astype(float)).max(initial=0)
        np.testing.assert_allclose(
            got[name].astype(float), value.astype(float), rtol=0, atol=share * scale, err_msg=name
        )


def assert_same_ports(result, source):
    for side in ("input", "output"):
        ports = [
            [(v.name, v.type.tensor_type.elem_type) for v in getattr(m.graph, side)]
            for m in (result, source)
        ]
        assert ports[0] == ports[1]


def check_simplified(path, most, fixed=False):
    source = onnx.load(path)
    settings = [MORE_TOKENS] if fixed else [PROMPT, NEXT_TOKEN, MORE_TOKENS]
    shapes = {name: array.shape for name, array in feeds_for(source, *MORE_TOKENS).items()}
    simple = onnxlink.simplify(onnxlink.edit(path, shapes=shapes) if fixed else path)
    result = simple.to_proto()
    assert_same_ports(result, source)
    for setting in settings:
        feeds = feeds_for(source, *setting)
        for optimize in (False, True):
            assert_close(run(result, feeds, optimize), run(source, feeds, optimize), 1e-4)
    assert operators(result).total() <= most
    assert operators(onnxlink.simplify(simple)) == operators(result)
    return result
