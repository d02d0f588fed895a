"""One process of the `simplify` job.

simplifying.py TOOL SOURCE RESULT     prints the seconds from file to file, after start-up
simplifying.py run FILE...            prints each file's nodes and its best run time
"""

import importlib
import sys
import time

import onnx


def simplify(name, source, result):
    tool = importlib.import_module(name)
    work = tool.slim if name == "onnxslim" else tool.simplify  # onnxlink imports its modules here
    start = time.perf_counter()
    if name == "onnxlink":
        work(source).save(result)
    elif name == "onnxslim":
        work(source, result)
    else:
        onnx.save(work(onnx.load(source))[0], result)
    return time.perf_counter() - start


def count_nodes(graph):
    """With those of subgraphs. A Constant is a weight in another form, and does not count."""
    subgraphs = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    own = sum(node.op_type != "Constant" for node in graph.node)
    return own + sum(map(count_nodes, subgraphs))


def feeds_for(model):
    import numpy as np

    ids = np.random.default_rng(0).integers(1, 100, (1, 64))
    if model.graph.input[0].name == "input_ids":
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    without_noise = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([64]), "scales": without_noise}


def run(paths):
    import jobs
    import results

    models = [onnx.load(path) for path in paths]
    works = [results.running(model, feeds_for(model), 1) for model in models]
    for model, seconds in zip(models, jobs.best_seconds(works), strict=True):
        print(count_nodes(model.graph), seconds)


if __name__ == "__main__":
    if sys.argv[1] == "run":
        run(sys.argv[2:])
    else:
        print(simplify(*sys.argv[1:]))
