"""One process of measurement: `jobs.py JOB TOOL[,TOOL] SCALE`. Prints each tool's best seconds."""

import gc
import importlib
import sys
import time
from pathlib import Path

import numpy as np
import outlining
import workloads

MODELS = Path(__file__).parents[1] / "examples" / "models"
REPEATS, SECONDS_TO_SPEND = 9, 6


def inline(tool, model, **options):
    if tool == "onnx-ir":
        import onnx_ir
        from onnx_ir.passes.common import InlinePass

        return lambda: onnx_ir.to_proto(InlinePass()(onnx_ir.from_proto(model)).model)
    inliner = importlib.import_module(f"{tool}.inliner")
    return lambda: inliner.inline_local_functions(model, **options)


def expand(tool, model):
    inliner = importlib.import_module(f"{tool}.inliner")
    chosen = [("", "LayerNormalization")]
    return lambda: inliner.inline_selected_functions(model, chosen, inline_schema_functions=True)


def merge(tool, first, second):
    compose = importlib.import_module(f"{tool}.compose")
    return lambda: compose.merge_models(first, second, [("y", "x")], prefix1="a_", prefix2="b_")


def link_parts(count):
    import onnxlink

    parts = [workloads.small_part(seed) for seed in range(count)]
    return lambda: onnxlink.chain(*parts).to_proto()


def split(model):
    import onnxlink

    return lambda: onnxlink.split(model, stages=4)


def run_minilm(tool, scale):
    """Embed and classify a batch, with one linked model or with the three that it came from."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    import onnxlink

    paths = [
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        str(MODELS / "mean_pool.onnx"),
        str(MODELS / "sklearn_classifier.onnx"),
    ]
    ids = np.random.default_rng(0).integers(1000, 2000, (4 * scale, 32))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    if tool == "onnxlink":
        linked = onnxlink.chain(*paths, share="attention_mask").to_proto().SerializeToString()
        session = onnxruntime.InferenceSession(linked)
        return lambda: [session.run(None, feeds) for _ in range(10)]
    encoder, pool, classifier = map(onnxruntime.InferenceSession, paths)

    def in_sequence():
        [states] = encoder.run(None, feeds)
        pooled = {"last_hidden_state": states, "attention_mask": feeds["attention_mask"]}
        return classifier.run(None, {"X": pool.run(None, pooled)[0]})

    return lambda: [in_sequence() for _ in range(10)]


JOBS = {
    "nested": lambda tool, scale: inline(tool, workloads.nested_calls(scale)),
    "small": lambda tool, scale: inline(tool, workloads.small_calls(scale)),
    "distinct": lambda tool, scale: inline(tool, workloads.distinct_functions(scale)),
    "weights": lambda tool, scale: inline(tool, workloads.heavy_calls(scale)),
    "convert": lambda tool, scale: inline(
        tool, workloads.converted_calls(scale), convert_version=True
    ),
    "expand": lambda tool, scale: expand(tool, workloads.layer_norms(scale)),
    "merge-weights": lambda tool, scale: merge(
        tool, workloads.heavy(192 * scale), workloads.heavy(192 * scale, seed=1)
    ),
    "merge-nodes": lambda tool, scale: merge(
        tool, workloads.long_graph(scale), workloads.long_graph(scale)
    ),
    "split-nodes": lambda tool, scale: split(workloads.long_graph(scale)),
    "parts": lambda tool, scale: link_parts(100 * scale),
    "minilm": run_minilm,
    "outline": lambda tool, scale: outlining.outline(scale),
}


def best_seconds(works):
    """The best time of each. They take turns, so that all meet the same state of the machine."""
    times = [[] for _ in works]
    while len(times[0]) < REPEATS and sum(map(sum, times)) < SECONDS_TO_SPEND * len(works):
        for work, own in zip(works, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            result = work()
            own.append(time.perf_counter() - start)
            del result
    return map(min, times)


if __name__ == "__main__":
    job, tools, scale = sys.argv[1:]
    print(*best_seconds([JOBS[job](tool, int(scale)) for tool in tools.split(",")]))
