"""What `inspect` shows beyond the graph: sizes, metadata, values and scopes."""

import json

import onnx
from onnx import helper
from splitting.helpers import BRANCHING, HIDDEN, LLAMA, VIT, stack
from support import MODELS, cli, parse, save, unary


def data(*arguments):
    return json.loads(cli("inspect", *arguments, "--json").stdout)


def test_file_sizes_and_metadata(here):
    model = stack(32, 32, 32)
    model.doc_string = "two\nlines"
    helper.set_model_props(model, {"licence": "MIT", "vocabulary": "x" * 5000})
    path = save(model, here / "m.onnx", location="m.data")
    found = data(path)
    assert (found["file_bytes"], found["data_file_bytes"]) == (path.stat().st_size, 8192)
    assert found["metadata"]["props"] == {"licence": "MIT", "vocabulary": "x" * 5000}
    text = cli("inspect", path).stdout
    assert all(fact in text for fact in ("8.2 kB of external", "MIT", r"two\nlines", "5,000 char"))
    assert "Tree ensembles" not in text


def test_the_bytes_in_a_tree_ensemble(here):
    model = unary("Neg", ai_onnx_ml=3)
    trees = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", nodes_values=[0.5] * 10_000
    )
    model.graph.node[0].CopyFrom(trees)
    found = data(save(model, here / "m.onnx"))
    assert 40_000 <= found["tree_ensemble_bytes"] <= found["file_bytes"]
    assert "Tree ensembles: 50.0 kB" in cli("inspect", "m.onnx").stdout


def test_values_have_types_and_activations_come_first():
    rows = data(LLAMA, "--values", "*layers.1[./]*")["values"]
    [hidden] = [row for row in rows if row["name"] == HIDDEN]
    assert (hidden["type"], hidden["made_by"]) == ("float[batch,seq,32]", "Add")
    kinds = [row["is_weight"] for row in rows]
    assert kinds == sorted(kinds)
    assert set(kinds) == {False, True}
    assert "Did you mean 'logits'" in cli("inspect", LLAMA, "--values", "logit", code=1).output


def test_values_in_a_subgraph_are_marked(here):
    save(parse(BRANCHING), here / "m.onnx")
    lines = cli("inspect", "m.onnx", "--values", "*").stdout.splitlines()
    words = {line.split()[0]: " ".join(line.split()[1:]) for line in lines}
    assert (words["x"], words["y"]) == ("float[N] input", "float[N] Add output")
    assert words["inner"] == "float[N] Add inside the If node that makes 'chosen'"


def test_scopes_fold_repeats_and_count_nodes_and_bytes():
    for path, first in [(LLAMA, "/lm/model/layers.0"), (VIT, "m.vit.layers.0")]:
        text = cli("inspect", path, "--scopes").stdout
        assert f"{first} to layers.3" in text
        assert "layers.1" not in text
    rows = {row["name"]: row for row in data(VIT, "--scopes")["scopes"]}
    layers = rows["m.vit.layers.0"]
    assert (layers["nodes"], layers["class"], len(layers["repeats"])) == (120, "ViTLayer", 3)
    stored = [t for t in onnx.load(VIT).graph.initializer if t.name.startswith("m.classifier")]
    assert rows["m.classifier"]["weight_bytes"] == sum(len(t.raw_data) for t in stored) > 0


def test_numbered_scopes_that_differ_are_not_folded(here):
    text = cli("inspect", MODELS / "t5_decoder.onnx", "--scopes").stdout
    assert "block.0 to block.1" in text
    assert "layer.1/EncDecAttention" in text
    assert "no scopes" in cli("inspect", save(unary("Neg"), here / "m.onnx"), "--scopes").stdout
