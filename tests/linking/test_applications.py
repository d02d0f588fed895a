"""The recipes in examples/, against their parts driven from Python."""

import numpy as np
import onnx
import pytest
from support import MODELS, ROOT, assert_close, cli, names, operators, parse, run, session, weights

EXAMPLES = ROOT / "examples"
LLAMA, VIT = MODELS / "llama_cached.onnx", MODELS / "vit_dynamo.onnx"
PROMPTS = [[5, 77, 200, 12], [9, 41], [250, 3, 8]]


def linked(name, folder, most_lines=40, changes=None):
    text = (EXAMPLES / f"{name}.toml").read_text()
    assert len(text.splitlines()) <= most_lines
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    (folder / "models").symlink_to(MODELS)
    (folder / "ensemble.toml").write_text((EXAMPLES / "ensemble.toml").read_text())
    (folder / "r.toml").write_text(text)
    assert not cli("link", folder / "r.toml", "-o", folder / "m.onnx").stderr
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    return folder / "m.onnx"


def next_logits(llama, tokens):
    """For one text, with no padding and no cache."""
    ids = np.array([tokens])
    feeds = {value.name: np.zeros((1, 2, 0, 8), np.float32) for value in llama.get_inputs()[3:]}
    feeds |= {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(len(tokens))[None],
    }
    return llama.run(["logits"], feeds)[0][0, -1]


def greedy(llama, prompt, end=None):
    made = []
    while len(made) < 20 and end not in made:
        made.append(int(next_logits(llama, prompt + made).argmax()))
    return made


def left_padded(prompts):
    ids = np.array([[0] * (4 - len(prompt)) + prompt for prompt in prompts])
    return {"input_ids": ids, "attention_mask": np.minimum(ids, 1)}


def test_greedy_generation_of_a_left_padded_batch(tmp_path):
    llama = session(LLAMA)
    end = greedy(llama, PROMPTS[0])[3]
    wanted = [greedy(llama, prompt, end) for prompt in PROMPTS]
    assert len(set(map(len, wanted))) > 1, "the rows must end at different steps"
    model = linked("generate", tmp_path, 35, {"end_token = {2}": f"end_token = {{{end}}}"})
    assert names(onnx.load(model).graph.input) == ["input_ids", "attention_mask"]
    width = max(map(len, wanted))
    for optimize in (True, False):
        got = run(model, left_padded(PROMPTS), optimize=optimize)
        assert got["tokens"].tolist() == [row + [0] * (width - len(row)) for row in wanted]
    assert run(model, left_padded(PROMPTS[:1]))["tokens"].tolist() == wanted[:1]


def test_sampling_keeps_to_the_top_five_and_is_greedy_when_cold(tmp_path):
    llama, model = (
        session(LLAMA),
        linked("sample", tmp_path, 35, {"end_token = {2}": "end_token = {-1}"}),
    )
    ranks = []
    for prompt, made in zip(
        PROMPTS, run(model, left_padded(PROMPTS))["tokens"].tolist(), strict=True
    ):
        for step, token in enumerate(made):
            logits = next_logits(llama, prompt + made[:step])
            ranks.append((logits > logits[token] + 1e-5).sum())
    assert 0 < max(ranks) < 5
    cold = run(model, left_padded(PROMPTS), temperature=np.array(1e-7, np.float32))["tokens"]
    assert cold.tolist() == [greedy(llama, prompt) for prompt in PROMPTS]


@pytest.mark.parametrize("size", [(32, 32), (75, 48)])
def test_an_image_of_any_size_to_five_labels(tmp_path, size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    resize = parse("""g (float[1,3,H,W] x) => (float[1,3,32,32] y) <int64[4] size = {1,3,32,32}> {
        y = Resize<mode = "linear", antialias = 1>(x, , , size) }""")
    small = run(resize, x=image.transpose(2, 0, 1)[None].astype(np.float32))["y"]
    logits = run(VIT, pixel_values=small / 127.5 - 1)["logits"][0]
    best = np.argsort(-logits)[:5]
    labels = "airplane automobile bird cat deer dog frog horse ship truck".split()
    got = run(linked("classify", tmp_path, 25), image=image)
    assert got["labels"].tolist() == [labels[at] for at in best]
    assert_close(got["scores"], (np.exp(logits) / np.exp(logits).sum())[best])


def test_a_classifier_for_one_row_on_every_crop_and_on_none(tmp_path):
    cli("edit", VIT, "--fix", "batch=1", "-o", tmp_path / "one.onnx")
    model = linked("crops", tmp_path, changes={"models/vit_dynamo.onnx": "one.onnx"})
    image = 3 * weights(0, 1, 3, 80, 90)
    corners = [(0, 0), (1, 1), (40, 8), (20, 45), (50, 40)]
    boxes = np.array([[[x, y, x + 32, y + 32] for x, y in corners]], np.float32)
    scores = np.array([[[0.9, 0.8, 0.7, 0.1, 0.95]]], np.float32)
    kept = [4, 0, 2]  # the second overlaps the first, and the fourth is too faint
    crops = [image[..., y : y + 32, x : x + 32] for x, y in (corners[at] for at in kept)]
    logits = np.concatenate(
        [run(tmp_path / "one.onnx", pixel_values=crop)["logits"] for crop in crops]
    )
    got = run(model, image=image, boxes=boxes, scores=scores)
    assert_close(got, {"boxes_kept": boxes[0, kept], "logits": logits}, 1e-4)
    nothing = run(model, image=image, boxes=boxes, scores=0 * scores)
    assert_close(nothing, {"boxes_kept": boxes[0, :0], "logits": logits[:0]})


def mean_with_mirror(images):
    return (
        run(VIT, pixel_values=images)["logits"]
        + run(VIT, pixel_values=images[..., ::-1].copy())["logits"]
    ) / 2


def test_the_mean_of_an_ensemble(tmp_path):
    images = weights(0, 2, 3, 32, 32)
    assert_close(
        run(linked("ensemble", tmp_path), pixel_values=images), {"logits": mean_with_mirror(images)}
    )


def test_a_cascade_computes_its_condition(tmp_path):
    model, images = linked("cascade", tmp_path), weights(0, 2, 3, 32, 32)
    quick = run(VIT, pixel_values=images)["logits"]
    sureness = (np.exp(quick) / np.exp(quick).sum(1, keepdims=True)).max(1).min()
    for margin, wanted in ((-0.01, quick), (0.01, mean_with_mirror(images))):
        threshold = np.array(sureness + margin, np.float32)
        assert_close(run(model, pixel_values=images, threshold=threshold), {"logits": wanted})


def test_two_heads_run_their_backbone_once(tmp_path):
    model = linked("two_heads", tmp_path)
    assert operators(onnx.load(model)).count("Softmax") == 2
    feeds = left_padded(PROMPTS)
    wanted = run(MODELS / "bert_topic.onnx", feeds) | run(MODELS / "bert_tags.onnx", feeds)
    for optimize in (True, False):
        assert_close(run(model, feeds, optimize=optimize), wanted)


@pytest.mark.parametrize("ending", ["mmd", "dot"])
def test_a_diagram_opens_up_loops_and_switches(tmp_path, ending):
    for recipe, inside in (
        ("generate", ["positions", "append", "next step"]),
        ("cascade", ["mirrored", "otherwise"]),
    ):
        cli("link", EXAMPLES / f"{recipe}.toml", "--dry-run", "--diagram", tmp_path / f"d.{ending}")
        text = (tmp_path / f"d.{ending}").read_text()
        assert [word for word in ("subgraph", *inside) if word not in text] == []
