"""One process of measurement: `jobs.py JOB TOOL[,TOOL] SCALE`. Prints each tool's best seconds."""

import gc
import importlib
import sys
import time
from functools import partial

import workloads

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


def merge(tool, first, second, wire=("y", "x")):
    compose = importlib.import_module(f"{tool}.compose")
    return lambda: compose.merge_models(first, second, [wire], prefix1="a_", prefix2="b_")


def merge_t5(tool):
    encoder, decoder = map(workloads.exported, ("t5_encoder", "t5_decoder"))
    return merge(tool, encoder, decoder, ("last_hidden_state", "encoder_hidden_states"))


def convert(tool, model, opset):
    converter = importlib.import_module(f"{tool}.version_converter")
    return lambda: converter.convert_version(model, opset)


def infer_sizes(tool, model):
    if tool == "onnxruntime":
        from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

        return lambda: SymbolicShapeInference.infer_shapes(model, auto_merge=True)
    from onnxlink.infer.facts import Facts
    from onnxlink.storage.skeleton import Skeleton

    return lambda: Facts.of_model(Skeleton.borrowing(model)).infer_all()


def convert_nodes(tool, scale, source, target):
    import onnxlink

    model = workloads.changing_operators(scale, source)
    if tool == "onnxlink":  # by the function that every version has
        return lambda: onnxlink.convert(model, opset=target).to_proto()
    return convert(tool, model, target)


def link_parts(count):
    import onnxlink

    parts = [workloads.small_part(seed) for seed in range(count)]
    return lambda: onnxlink.chain(*parts).to_proto()


def split(model):
    import onnxlink

    return lambda: onnxlink.split(model, stages=4)


def simplify(model):
    import onnxlink

    return lambda: onnxlink.simplify(model)


def run(job, tool, scale):
    import results

    return getattr(results, job)(tool, scale)


def outline(scale):
    import outlining

    return outlining.outline(scale)


JOBS = {
    "inline-bert": lambda tool, _: inline(tool, workloads.exported("bert_functions")),
    "merge-t5": lambda tool, _: merge_t5(tool),
    "convert-t5": lambda tool, _: convert(tool, workloads.exported("t5_decoder"), 21),
    "infer-llama": lambda tool, _: infer_sizes(tool, workloads.exported("llama_cached")),
    "convert-up": lambda tool, scale: convert_nodes(tool, scale, 12, 18),
    "convert-down": lambda tool, scale: convert_nodes(tool, scale, 18, 12),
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
    "simplify-nodes": lambda tool, scale: simplify(workloads.wasteful_layers(scale)),
    "split-nodes": lambda tool, scale: split(workloads.long_graph(scale)),
    "parts": lambda tool, scale: link_parts(100 * scale),
    "minilm": partial(run, "minilm"),
    "run-switch": partial(run, "switch"),
    "run-lowered": partial(run, "lowered"),
    "run-heads": partial(run, "two_heads"),
    "outline": lambda tool, scale: outline(scale),
}


def needs_more(repeats, seconds):
    """A quick job is repeated for a second, and a slow one only until its time is spent."""
    return seconds < (SECONDS_TO_SPEND if repeats < REPEATS else 1)


def best_seconds(works):
    """The best time of each. They take turns, so that all meet the same state of the machine."""
    times = [[] for _ in works]
    while needs_more(len(times[0]), sum(map(sum, times)) / len(works)):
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
