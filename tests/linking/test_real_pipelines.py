"""Pipelines of real exporters' files, against their parts run one by one."""

import numpy as np
import onnx
import pytest
from support import (
    MODELS,
    ROOT,
    assert_close,
    cli,
    dims,
    names,
    opset_of,
    parse,
    python,
    run,
    save,
    weights,
)

import onnxlink

POOL = MODELS / "mean_pool.onnx"
IDS = np.array([[101, 7592, 2088, 102, 0], [101, 2023, 2003, 3231, 102]])
TEXT = {"input_ids": IDS, "attention_mask": (IDS > 0).astype(np.int64), "token_type_ids": IDS * 0}


def classified(encoder, classifier):
    pooled = run(POOL, run(encoder, TEXT), attention_mask=TEXT["attention_mask"])
    return run(classifier, X=pooled["embedding"])


@pytest.mark.download
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_in_one_command(file, download, here):
    encoder, classifier = (
        download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"),
        MODELS / "sklearn_classifier.onnx",
    )
    output = cli(
        "chain", encoder, POOL, classifier, "--share", "attention_mask", "--verify", "-o", "m.onnx"
    ).stdout
    assert "verified  probabilities" in output
    assert opset_of(onnx.load("m.onnx")) == 11
    assert_close(run("m.onnx", TEXT), classified(encoder, classifier), 1e-4)


@pytest.mark.download
@pytest.mark.parametrize("name", ["sklearn_classifier", "sklearn_classifier_zipmap"])
def test_minilm_from_a_recipe(name, minilm, here):
    classifier = MODELS / f"{name}.onnx"
    parts = f"[parts]\nencoder = '{minilm}'\npool = '{POOL}'\nclassifier = '{classifier}'"
    (here / "r.toml").write_text(f"chain = true\nshare = 'attention_mask'\nverify = true\n{parts}")
    assert cli("link", "r.toml", "-o", "m.onnx").stdout.count("verified  ") == 2
    assert_close(run("m.onnx", TEXT), classified(minilm, classifier), 1e-4)


@pytest.mark.download
@pytest.mark.usefixtures("minilm")
def test_the_minilm_example():
    done = python(ROOT / "examples" / "minilm_embeddings.py")
    assert "The embeddings match" in done.stdout, done.stderr


@pytest.mark.download
def test_quantized_kokoro_stays_at_its_opset_and_runs_optimized(download, here):
    kokoro = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    cli("chain", kokoro, MODELS / "audio_to_pcm.onnx", "-o", "m.onnx")
    assert opset_of(onnx.load("m.onnx")) == 20
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 0]]),
        "style": weights(0, 1, 256) / 9,
        "speed": np.ones(1, np.float32),
    }
    wanted = run(MODELS / "audio_to_pcm.onnx", audio=run(kokoro, feeds)["waveform"])
    assert_close(run("m.onnx", feeds), wanted)


def test_t5_at_unequal_lengths_with_the_embedding_stored_once(here):
    cli("link", ROOT / "examples" / "t5.toml", "-o", "m.onnx")
    source = {"input_ids": IDS % 1000, "attention_mask": TEXT["attention_mask"]}
    target = np.array([[0, 4], [0, 9]])
    states = run(MODELS / "t5_encoder.onnx", source)["last_hidden_state"]
    context = {"encoder_hidden_states": states, "encoder_attention_mask": source["attention_mask"]}
    wanted = run(MODELS / "t5_decoder.onnx", context, input_ids=target)["logits"]
    assert_close(run("m.onnx", source, decoder_input_ids=target), {"logits": wanted})
    embedding = max(
        (t.raw_data for t in onnx.load(MODELS / "t5_encoder.onnx").graph.initializer), key=len
    )
    assert (here / "m.onnx").read_bytes().count(embedding) == 1


def test_an_image_classifier_with_external_data_has_one_batch_dimension(here):
    nodes = "p = GlobalAveragePool(input) f = Flatten(p) scores = MatMul(f, w)"
    classifier = parse(
        f"net (float[batch, 3, 224, 224] input) => (float[batch, 1000] scores) {{ {nodes} }}",
        12,
        ir=7,
    )
    classifier.graph.initializer.append(onnx.numpy_helper.from_array(weights(0, 3, 1000), "w"))
    parts = (
        MODELS / "image_preprocess.onnx",
        save(classifier, here / "net.onnx", "net.bin"),
        MODELS / "top5.onnx",
    )
    onnxlink.chain(*parts, verify=True).save("m.onnx")
    graph = onnx.load("m.onnx").graph
    assert {dims(value)[0] for value in (*graph.input, *graph.output)} == {"N"}
    assert (names(graph.output), (here / "m.onnx.data").exists()) == (["scores", "classes"], True)
    image = np.random.default_rng(0).integers(0, 256, (2, 30, 40, 3), np.uint8)
    scores = run(parts[1], input=run(parts[0], image=image)["pixel_values"])["scores"]
    assert_close(run("m.onnx", image=image), run(parts[2], logits=scores))
