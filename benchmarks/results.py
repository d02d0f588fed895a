"""The speed of what onnxlink makes: each job runs a result, or its sources, in onnxruntime."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import workloads

import onnxlink


def running(model, feeds, times):
    """One thread, as idle threads spin and would slow the session whose turn is next."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: [session.run(None, feeds) for _ in range(times)]


def images(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def switch(tool, scale):
    model, feeds = workloads.residual_network(), {"x": images((scale, 3, 224, 224))}
    if tool == "onnxlink":
        other = workloads.residual_network(seed=1)
        model = onnxlink.switch("first", then=model, otherwise=other).to_proto()
        feeds["first"] = np.array(True)
    return running(model, feeds, 2)


def lowered(tool, scale):
    model = workloads.exported("vit_dynamo")
    [pixels] = model.graph.input
    shape = [size.dim_value or 8 for size in pixels.type.tensor_type.shape.dim]
    if tool == "onnxlink":
        model = onnxlink.convert(model, opset=11).to_proto()
    return running(model, {pixels.name: images(shape)}, 100 * scale)


def two_heads(tool, scale):
    model = workloads.exported("bert_topic")
    if tool == "onnxlink":
        with tempfile.TemporaryDirectory() as folder:
            recipe, path = workloads.MODELS.parent / "two_heads.toml", Path(folder, "out.onnx")
            command = [sys.executable, "-m", "onnxlink", "link", recipe, "-o", path]
            subprocess.run(command, check=True, capture_output=True)
            model = onnxlink.load(path).to_proto()
    ids = np.random.default_rng(0).integers(1, 50, (8, 16))
    return running(model, {"input_ids": ids, "attention_mask": np.ones_like(ids)}, 100 * scale)


def minilm(tool, scale):
    """Embed and classify a batch, with one linked model or with the three that it came from."""
    from huggingface_hub import hf_hub_download

    paths = [
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        str(workloads.MODELS / "mean_pool.onnx"),
        str(workloads.MODELS / "sklearn_classifier.onnx"),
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
