"""Download MiniLM and put mean pooling behind it, so that one file gives sentence embeddings."""

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession

import onnxlink

# At MiniLM's own IR version and opset, although `chain` would convert it from any other.
MEAN_POOL = """
<ir_version: 6, opset_import: ["": 11]>
pool (float[batch, length, 384] last_hidden_state, int64[batch, length] attention_mask)
    => (float[batch, 384] embedding) {
  mask = Cast <to = 1> (attention_mask)
  weights = Unsqueeze <axes = [2]> (mask)
  masked = Mul (last_hidden_state, weights)
  total = ReduceSum <axes = [1], keepdims = 0> (masked)
  count = ReduceSum <axes = [1], keepdims = 0> (weights)
  embedding = Div (total, count)
}
"""


def main():
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    pool = onnx.parser.parse_model(MEAN_POOL)
    linked = onnxlink.chain(minilm, pool, share="attention_mask")
    print(linked.report)

    ids = np.array([[101, 7592, 2088, 102, 0, 0], [101, 2023, 2003, 1037, 3231, 102]])
    mask = (ids > 0).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    [got] = InferenceSession(linked.to_proto().SerializeToString()).run(None, feeds)

    [states] = InferenceSession(minilm).run(None, feeds)
    pooled = {"last_hidden_state": states, "attention_mask": mask}
    [wanted] = InferenceSession(pool.SerializeToString()).run(None, pooled)
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    print(f"The embeddings match: largest difference {np.abs(got - wanted).max():.2g}")


if __name__ == "__main__":
    main()
