"""Coverage-guided fuzzing with damaged files: `make fuzz-files`. Flags are libFuzzer's.

Any bytes must give a model or a LinkError, quickly and in bounded memory. A model must be the one
that protobuf parses, and must come back the same from being saved. Every function that
takes it must give a model that can be saved and loaded, or a LinkError.
"""

import random
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import onnx
from google.protobuf.message import DecodeError

with atheris.instrument_imports(include=["onnxlink"]):
    import onnxlink
    from onnxlink import LinkError, chain, convert, edit, inline, load
    from onnxlink.passes.edit import bind
    from onnxlink.showing import summary
    from onnxlink.storage import reader, writer

sys.path.insert(0, str(Path(__file__).parents[1]))
from lowering.runtime_cases import CASES
from storage.test_reader import weights_everywhere
from support import MODELS, ROOT, dense, parse, save

LIMITS = ["-timeout=20", "-rss_limit_mb=2048", "-max_len=40000"]
ODD_NUMBERS = (0, 1, 2, 3, 7, 8, 9, 11, 13, 16, 18, 21, 99, -1, -2, 2**31 - 1)
TRANSFORMS = (
    lambda model: inline(model, max_nodes=10_000),
    lambda model: convert(model, 11),
    lambda model: convert(model, 21),
    lambda model: chain(model),
    lambda model: chain(model, model),
    lambda model: onnxlink.switch("flag", then=model, otherwise=model),
    lambda model: onnxlink.for_each(model),
    lambda model: onnxlink.extract(model, outputs="*"),
    lambda model: onnxlink.split(model, stages=2)[-1],
    lambda model: edit(model, bind={"*": 1}, rename={"*": "new_*"}, strip=True),
    lambda model: edit(model, fix={"N": 2}),
    lambda model: edit(model, insert={"y": onnxlink.op("Identity")}),
    lambda model: onnxlink.outline(chain(model), scopes="*"),
    lambda model: onnxlink.replace(model, {"Add": onnxlink.op("Sub")}),
    lambda model: onnxlink.simplify(model),
    lambda model: onnxlink.lower(model),
    lambda model: onnxlink.lower(model, forbid="Gemm,Tanh,Where,Split,Expand,Unsqueeze"),
    lambda model: onnxlink.split(model, forbid="Add,MatMul")[-1],
    lambda model: edit(model, shapes={"*": first_axis_changed(model)}),
    lambda model: edit(model, types={"x": "int32"}),
    lambda model: edit(model, layouts={"x": "nc:cn"}),
)


def first_axis_changed(model):
    inputs = model.to_proto().graph.input
    rank = len(inputs[0].type.tensor_type.shape.dim) if inputs else 0
    return ["batch", *[None] * (rank - 1)]


def check(data, folder):
    source, copy = folder / "m.onnx", folder / "copy.onnx"
    source.write_bytes(data)
    with warnings.catch_warnings(record=True, action="always") as mended:
        try:
            skeleton, model = reader.read(source), load(source)  # as written, and repaired
        except LinkError:
            return
    summary.as_text(summary.summarize(skeleton))
    content = skeleton.copy().into_proto().SerializeToString()
    if not skeleton.had_external_data and not mended:
        assert content == onnx.ModelProto.FromString(data).SerializeToString()
    with suppress(LinkError):
        writer.write(skeleton, copy, writer.Options(False))
        assert onnx.ModelProto.FromString(copy.read_bytes()).SerializeToString() == content
    for transform in TRANSFORMS:
        check_transform(transform, model, copy)


def check_transform(transform, model, path):
    try:
        with warnings.catch_warnings(action="ignore"):
            result = transform(model)
        str(result.report)
        result.save(path)
    except LinkError:
        return
    load(path)


def mutate(data, max_size, seed):
    """Damage the bytes, or one field. Few changes to the bytes leave a model that parses."""
    rng = random.Random(seed)
    if rng.random() < 0.6:
        with suppress(DecodeError):
            model = onnx.ModelProto.FromString(data)
            if places := list(fields_of(model)):
                texts = [value for _, _, value in places if isinstance(value, str)]
                damage_field(*rng.choice(places), texts, rng)
                return model.SerializeToString()[:max_size]
    return atheris.Mutate(data, max_size)


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type is not None:
            for item in value if hasattr(value, "extend") else [value]:
                yield from fields_of(item)


def damage_field(message, field, value, texts, rng):
    """Drop it, repeat an item, or give it an odd number or a text from elsewhere in the model."""
    choices = {field.TYPE_STRING: ["", *texts], field.TYPE_BYTES: [b"", b"\xff", b"linear"]}
    other = rng.choice(choices.get(field.type, ODD_NUMBERS))
    is_scalar = field.message_type is None
    with suppress(ValueError, TypeError):  # not a value that the field can hold
        if not hasattr(value, "extend"):
            if is_scalar and rng.random() < 0.8:
                setattr(message, field.name, other)
            else:
                message.ClearField(field.name)
        elif is_scalar and rng.random() < 0.5:
            value[rng.randrange(len(value))] = other
        elif rng.random() < 0.5:
            value.append(rng.choice(value[:]))
        else:
            del value[rng.randrange(len(value))]


def write_seeds(corpus, folder):
    save(weights_everywhere(), corpus / "everywhere.onnx")
    save(dense(0, width=16), corpus / "dense.onnx")
    save(dense(0), folder / "seed.onnx", "w.bin").rename(corpus / "external.onnx")
    for case in {case.op_type: case for case in CASES}.values():
        save(case.model(17), corpus / f"{case}.onnx")
    flat = "g (float[1,2,3] x) => (float[1,6] y) <int64[2] to = {1,6}> { y = Reshape(x, to) }"
    save(parse(flat), corpus / "one_row.onnx")
    for path in [*MODELS.glob("*.onnx"), *ROOT.glob("tests/cases/*/*.onnxtxt")]:
        if path.stat().st_size < 12_000:
            with warnings.catch_warnings(action="ignore"):
                save(onnx.load(path), corpus / f"{path.parent.name}-{path.stem}.onnx")


def main():
    # A bound number fills any declared shape up to this size, which by default is past LIMITS.
    bind.MAX_MESSAGE_SIZE = 2**20
    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = Path(scratch, "model"), Path(scratch, "corpus")
        write_seeds(corpus, folder)
        arguments = [sys.argv[0], *LIMITS, *sys.argv[1:], str(corpus)]
        atheris.Setup(arguments, lambda data: check(data, folder), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
