"""Inline one model and link two, then check both results against their sources by hand."""

import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

import onnxlink

MODELS = Path(__file__).parent / "models"


def run(path, **feeds):
    return InferenceSession(str(path)).run(None, feeds)


def show_match(name, got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    print(f"{name} matches: largest difference {np.abs(got - wanted).max():.2g}")


def inline_functions(folder, random):
    source, result = MODELS / "onnxscript_functions.onnx", folder / "flat.onnx"
    print(f"Inlining {source.name}")
    flat = onnxlink.inline(source)
    flat.save(result)
    print(flat.report)

    x = random.standard_normal((3, 8), np.float32)
    show_match("The inlined model", run(result, x=x)[0], run(source, x=x)[0])


def link_two_exporters(folder, random):
    pool, classifier = MODELS / "mean_pool.onnx", MODELS / "sklearn_classifier.onnx"
    print(f"\nChaining {pool.name} (PyTorch) and {classifier.name} (scikit-learn)")
    linked = onnxlink.chain(pool, classifier)
    linked.save(folder / "linked.onnx")
    print(linked.report)

    states = random.standard_normal((2, 5, 384), np.float32)
    feeds = {"last_hidden_state": states, "attention_mask": np.ones((2, 5), np.int64)}
    _, wanted = run(classifier, X=run(pool, **feeds)[0])
    _, got = run(folder / "linked.onnx", **feeds)
    show_match("The linked model", got, wanted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        inline_functions(Path(scratch), np.random.default_rng(0))
        link_two_exporters(Path(scratch), np.random.default_rng(0))
