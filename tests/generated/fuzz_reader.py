"""Coverage-guided fuzzing of the file reader: `make fuzz-reader`. Flags are libFuzzer's.

Any bytes must give a model or a LinkError, quickly and in bounded memory. A model must be the one
that protobuf parses, and must come back the same from being saved.
"""

import sys
import tempfile
from pathlib import Path

import atheris
import onnx

with atheris.instrument_imports(include=["onnxlink"]):
    from onnxlink import LinkError, load
    from onnxlink.showing import summary

sys.path.insert(0, str(Path(__file__).parents[1]))
from storage.test_reader import weights_everywhere
from support import MODELS, dense, save

LIMITS = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=40000"]


def check(data):
    source, copy = folder / "m.onnx", folder / "copy.onnx"
    source.write_bytes(data)
    try:
        model = load(source)
    except LinkError:
        return
    skeleton = model._artifact.skeleton
    summary.as_text(summary.summarize(skeleton))
    content = model.to_proto().SerializeToString()
    if not skeleton.had_external_data:
        assert content == onnx.ModelProto.FromString(data).SerializeToString()
    try:
        model.save(copy, external_data=False)
    except LinkError:
        return
    assert onnx.ModelProto.FromString(copy.read_bytes()).SerializeToString() == content


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = Path(scratch, "model"), Path(scratch, "corpus")
        save(weights_everywhere(), corpus / "everywhere.onnx")
        save(dense(0, width=16), corpus / "dense.onnx")
        save(dense(0), folder / "seed.onnx", "w.bin").rename(corpus / "external.onnx")
        for path in MODELS.glob("onnxscript*"):
            (corpus / path.name).write_bytes(path.read_bytes())
        atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)], check)
        atheris.Fuzz()
