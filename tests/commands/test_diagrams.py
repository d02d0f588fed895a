import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import MODELS, cli, save, unary

import onnxlink

HOSTILE = 'a"]; n9 --> n8 <img src=x> \\N &amp; `b` **c** %% $$ fa:fa-car [d](e)'
T5 = "link", MODELS.parent / "t5.toml", "--no-verify", "--dry-run"


@pytest.fixture
def hostile(here):
    model = unary("Neg")
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    return save(model, here / "m.onnx")


def test_mermaid_shows_the_parts_and_their_typed_wires(here):
    cli(*T5, "--diagram", "d.mmd")
    text = Path("d.mmd").read_text()
    assert text.startswith("flowchart TD\n")
    assert 'n0["encoder<br>301 nodes, opset 17' in text
    assert 'n0 -->|"last_hidden_state → encoder_hidden_states: float[batch,seq,32]"| n1' in text


def test_names_stay_text_in_mermaid(hostile):
    cli("chain", hostile, "--dry-run", "--diagram", "d.mmd")
    [label] = re.findall(r'n1\("(.*)"\):::input', Path("d.mmd").read_text())
    assert re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label) == f"{HOSTILE}: float[N]"
    assert not re.search(r'["<>`*%$\\&(]|fa:', label)


@pytest.mark.usefixtures("graphviz")
def test_names_stay_text_in_graphviz(hostile):
    cli("chain", hostile, "--dry-run", "--diagram", "d.svg")
    texts = [
        element.text
        for element in ElementTree.parse("d.svg").iter()
        if element.tag.endswith("text")
    ]
    assert f"{HOSTILE}: float[N]" in texts


@pytest.mark.usefixtures("graphviz")
def test_png(here):
    cli(*T5, "--diagram", "d.png")
    assert Path("d.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["image/svg+xml", "text/markdown"])
def test_a_pipeline_shows_its_picture_in_a_notebook(kind, monkeypatch, request):
    if kind == "text/markdown":
        monkeypatch.setattr(shutil, "which", lambda _: None)
    else:
        request.getfixturevalue("graphviz")
    p = onnxlink.Pipeline()
    p.add("second", unary("Abs"), {"x": p.add("first", unary("Neg"))["y"]})
    assert "y → x: float[N]" in p._repr_mimebundle_(include=None)[kind]


def test_without_graphviz_the_error_says_what_to_do(hostile, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert (
        "Graphviz" in cli("inline", hostile, "-o", "out.onnx", "--diagram", "d.png", code=1).stderr
    )
    assert not Path("out.onnx").exists()
