"""One process of measurement: `jobs.py JOB TOOL[,TOOL] SCALE`. Prints each tool's best seconds."""

import gc
import importlib
import sys
import time
from functools import partial

import workloads

IN_A_ROW, SECONDS_TO_SPEND = 5, 25
ANY_BATCH = {"x": ["batch", 8]}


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


def through_onnx_ir(*models):
    """onnx-ir neither merges nor converts. Any tool built on it pays at least this."""
    import onnx_ir

    return lambda: [onnx_ir.to_proto(onnx_ir.from_proto(model)) for model in models]


def merge(tool, first, second, wire=("y", "x")):
    if tool == "onnx-ir":
        return through_onnx_ir(first, second)
    compose = importlib.import_module(f"{tool}.compose")
    return lambda: compose.merge_models(first, second, [wire], prefix1="a_", prefix2="b_")


def merge_t5(tool):
    encoder, decoder = map(workloads.exported, ("t5_encoder", "t5_decoder"))
    return merge(tool, encoder, decoder, ("last_hidden_state", "encoder_hidden_states"))


def merge_minilm(tool):
    encoder = workloads.minilm()
    return merge(tool, encoder, workloads.pooling_head(encoder), ("last_hidden_state", "x"))


def convert(tool, model, opset):
    if tool == "onnx-ir":
        return through_onnx_ir(model)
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
    return convert(tool, workloads.changing_operators(scale, source), target)


def link_parts(count):
    import onnxlink

    parts = [workloads.small_part(seed) for seed in range(count)]
    return lambda: onnxlink.chain(*parts).to_proto()


def call(name, model, **options):
    import onnxlink

    return partial(getattr(onnxlink, name), model, **options)


def run(job, tool, scale):
    import results

    return getattr(results, job)(tool, scale)


def outline(scale):
    import outlining

    return outlining.outline(scale)


JOBS = {
    "inline-minilm": lambda tool, _: inline(tool, workloads.minilm_with_functions()),
    "merge-minilm": lambda tool, _: merge_minilm(tool),
    "convert-minilm": lambda tool, _: convert(tool, workloads.minilm(), 21),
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
    "simplify-nodes": lambda tool, scale: call("simplify", workloads.wasteful_layers(scale)),
    "lower-nodes": lambda tool, scale: call("lower", workloads.fused_layers(scale)),
    "batch-nodes": lambda tool, scale: call("edit", workloads.one_row(scale), shapes=ANY_BATCH),
    "split-nodes": lambda tool, scale: call("split", workloads.long_graph(scale), stages=4),
    "parts": lambda tool, scale: link_parts(100 * scale),
    "minilm": partial(run, "minilm"),
    "run-switch": partial(run, "switch"),
    "run-lowered": partial(run, "lowered"),
    "run-heads": partial(run, "two_heads"),
    "outline": lambda tool, scale: outline(scale),
}


def best_in_a_row(work):
    """A tool that runs again finds its heap warm, and onnx gains most from that."""
    times = []
    while len(times) < IN_A_ROW and sum(times) < SECONDS_TO_SPEND:
        gc.collect()
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def best_seconds(works):
    """Quick jobs get further rounds, so that all meet the same states of the machine."""
    rounds, start = [], time.perf_counter()
    while time.perf_counter() - start < 3:
        rounds.append(list(map(best_in_a_row, works)))
    return map(min, zip(*rounds, strict=True))


if __name__ == "__main__":
    job, tools, scale = sys.argv[1:]
    print(*best_seconds([JOBS[job](tool, int(scale)) for tool in tools.split(",")]))
