"""Small files that ask for a huge amount of work get a result or a quick refusal."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import onnxlink
from faults.helpers import parse
from faults.samples import doubling_calls, ends_within_caps

STEP = "g (float[N] x) => (float[N] y) { a = Neg(x) y = Relu(a) }"


@pytest.mark.parametrize("command", ["convert --opset 13", "extract --to a", "edit --fix N=2"])
def test_calls_that_double_at_each_level_end_quickly(tmp_path, command):
    onnx.save(doubling_calls(40), tmp_path / "m.onnx")
    ends_within_caps(*command.split(), "m.onnx", "-o", "o.onnx", cwd=tmp_path)


def test_recipes_that_include_each_other_twice_end_quickly(tmp_path):
    onnx.save(parse(STEP), tmp_path / "m.onnx")
    for i in range(31):
        part = f"r{i - 1}.toml" if i else "m.onnx"
        (tmp_path / f"r{i}.toml").write_text(f'chain = true\n[parts]\na = "{part}"\nb = "{part}"\n')
    ends_within_caps("link", "r30.toml", "--dry-run", cwd=tmp_path)


def test_fixing_a_size_in_nested_loops_ends_quickly(tmp_path):
    model = parse("g (float[N] x) => (float[M] y) { y = Concat<axis = 0>(x, x) }")
    for _ in range(24):
        model = onnxlink.loop(model, carry={"y": "x"}, count=1)
    model.save(tmp_path / "m.onnx")
    ends_within_caps("edit", "m.onnx", "--fix", "N=1", "-o", "o.onnx", cwd=tmp_path)


def test_a_sparse_constant_with_a_huge_shape_is_not_made_dense(tmp_path):
    model = parse("g (float[N] x) => (float[M] y) { p = Constant() y = Pad(x, p) }")
    one = [from_array(np.int64([value]), "v") for value in (1, 0)]
    sparse = onnx.helper.make_sparse_tensor(*one, [10**11])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    onnx.save(model, tmp_path / "m.onnx")
    ends_within_caps("convert", "m.onnx", "--opset", "10", "-o", "o.onnx", cwd=tmp_path)
