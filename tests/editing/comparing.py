"""Judging an edit by onnxruntime's run of the source."""

import numpy as np
from support import assert_close, checked, run

import onnxlink
from onnxlink.graph import types
from onnxlink.graph.walk import all_graphs, declarations


def shapes(values):
    return {value.name: types.shape_of(value.type) for value in values}


def free_sizes(model):
    declared = [value for graph in all_graphs(model.graph) for value in declarations(graph)]
    return [s for v in declared for s in types.shape_of(v.type) or () if not isinstance(s, int)]


def edited(source, feeds, **changes):
    """The edited proto, which gives the source's outputs and declares no size that they lack."""
    wanted = run(source, feeds, optimize=False)
    result = checked(onnxlink.edit(source, **changes))
    inputs = {value.name for value in result.graph.input}
    for optimize in (False, True):
        got = run(result, {n: v for n, v in feeds.items() if n in inputs}, optimize=optimize)
        assert_close(got, wanted)
    for name, shape in shapes(result.graph.output).items():
        if isinstance(wanted[name], np.ndarray):
            pairs = zip(shape, wanted[name].shape, strict=True)
            assert all(size == real for size, real in pairs if isinstance(size, int)), name
    return result


def llama_feeds(batch=1, seq=4, past=6):
    random = np.random.default_rng(0)
    feeds = {
        "input_ids": random.integers(0, 300, (batch, seq)),
        "attention_mask": np.ones((batch, past + seq), np.int64),
        "position_ids": np.tile(np.arange(past, past + seq), (batch, 1)),
    }
    feeds["attention_mask"][:, 0] = past == 0
    for layer in range(4):
        for kind in ("key", "value"):
            cache = random.standard_normal((batch, 2, past, 8), np.float32)
            feeds[f"past_key_values.{layer}.{kind}"] = cache
    return feeds
