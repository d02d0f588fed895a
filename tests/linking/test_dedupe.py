"""Equal weights are stored once."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_close, checked, dense, names, operators, parse, run, save, weights

from onnxlink import chain
from onnxlink.storage.files import SourceFile

ROWS = weights(9, 2, 32)


def as_constant(model):
    tensor = model.graph.initializer.pop()
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    return model


def in_typed_field(model):
    values = numpy_helper.to_array(model.graph.initializer.pop())
    model.graph.initializer.append(helper.make_tensor("w", 1, values.shape, values.ravel()))
    return model


def in_branch(model):
    branch = helper.make_graph(
        model.graph.node, "b", [], model.graph.output, model.graph.initializer
    )
    outer = parse("g (float[N, 32] x) => (float[N, 32] z) <bool c = {1}> { }")
    outer.graph.node.append(
        helper.make_node("If", ["c"], ["z"], then_branch=branch, else_branch=branch)
    )
    return outer


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("form", [lambda model: model, as_constant, in_typed_field, in_branch])
def test_wherever_and_however_they_are_stored(form, on_disk, tmp_path):
    parts = [form(dense(0)), dense(1), form(dense(0))]
    sources = [save(p, tmp_path / f"m{i}.onnx") for i, p in enumerate(parts)] if on_disk else parts
    result = chain(*sources)
    stored = checked(result).SerializeToString()
    assert [stored.count(weights(seed, 32, 32).tobytes()) for seed in (0, 1)] == [1, 1]
    assert result.report.bytes_saved // 4096 == (3 if form is in_branch else 1)
    assert_close(run(result, x=ROWS), run(chain(*sources, dedupe=False), x=ROWS), 1e-4)


def test_it_can_be_turned_off():
    assert len(chain(dense(0), dense(0), dedupe=False).to_proto().graph.initializer) == 2


@pytest.mark.parametrize("at", [0, 70_000, 300_000, -1])
def test_one_different_value_anywhere_keeps_them_apart(at, tmp_path):
    other = dense(0, width=600)
    values = weights(0, 600, 600)
    values.flat[at] += 1
    other.graph.initializer[0].raw_data = values.tobytes()
    parts = [
        save(p, tmp_path / f"m{i}.onnx") for i, p in enumerate([dense(0, width=600), other, other])
    ]
    assert len(chain(*parts).to_proto().graph.initializer) == 2


def test_equal_bytes_of_another_type_shape_or_sign_are_not_equal():
    text = "float[2] a = {0, 0}, int32[2] b = {0, 0}, float[1,2] c = {0, 0}, float[2] d = {-0.0, 0}, float[2] e = {0, 0}"
    model = parse(
        f"g () => (float[1,2] y) <{text}> {{ f = Cast <to = 1> (b) y = Sum(a, f, c, d, e) }}"
    )
    assert names(chain(model).to_proto().graph.initializer) == ["g/a", "g/b", "g/c", "g/d"]


def test_strings_are_compared_by_value():
    text = 'string[2] a = {"x", "y"}, string[2] b = {"x", "y"}, string[2] c = {"xy", ""}'
    model = parse(f"g () => (string[6] y) <{text}> {{ y = Concat <axis = 0> (a, b, c) }}")
    assert names(chain(model).to_proto().graph.initializer) == ["g/a", "g/c"]


def test_a_default_of_an_input_and_an_output_are_left_alone():
    overridable = dense(0, "y", "z")
    overridable.graph.input.append(
        helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [32, 32])
    )
    result = checked(chain(dense(0), overridable, outputs=["dense_2.z", "kept=dense.w"]))
    got = run(result, x=ROWS, w=np.eye(32, dtype=np.float32))
    assert_close(got, {"z": ROWS @ weights(0, 32, 32), "kept": weights(0, 32, 32)})


def test_scalars_and_shapes_stay_beside_their_readers():
    model = parse(
        "g (float[4] x) => (float[4] y) "
        "{ s = Constant <value = int64[2] {2, 2}> () r = Reshape(x, s) k = Constant <value = int64[1] {4}> () y = Reshape(r, k) }"
    )
    assert operators(chain(model, model).to_proto()).count("Constant") == 4


def test_only_real_candidates_are_read(tmp_path, monkeypatch):
    first, second = (save(dense(seed, width=600), tmp_path / f"m{seed}.onnx") for seed in (0, 1))
    sizes, read = [], SourceFile.read
    monkeypatch.setattr(
        SourceFile, "read", lambda file, at, size: sizes.append(size) or read(file, at, size)
    )
    assert chain(first, second, first).report.equal_weights == 1
    assert 0 < sum(sizes) < 10_000
