"""Every command ends quickly on small files whose work would double at each level."""

from functools import cache

import onnx
import pytest
from support import function, parse

import onnxlink
from faults.samples import ends_within_caps

COMMANDS = [
    "inspect m.onnx --values * --scopes",
    "diff m.onnx m.onnx",
    "convert m.onnx --opset 11 --verify -o o.onnx",
    "inline m.onnx --keep * --expand Softplus -o o.onnx",
    "chain m.onnx m.onnx op:Neg --merge-common --verify -o o.onnx",
    "chain m.onnx --each m -o o.onnx",
    "switch c m.onnx m.onnx -o o.onnx",
    "split m.onnx --stages 2 -o stages",
    "edit m.onnx --fix N=2 --insert x=op:Neg --verify -o o.onnx",
    "replace m.onnx Softplus=op:Abs -o o.onnx",
    "outline m.onnx --scope * -o o.onnx",
]


def doubling(leaf, depth=40):
    text = f"g (float[N] x) => (float[M] y) {{ a = local.F{depth}(x)  y = Softplus(a) }}"
    text += function(f"F0 (x) => (y) {{ t = Softplus(x)  {leaf} }}")
    for level in range(depth):
        text += function(
            f"F{level + 1} (x) => (y) {{ a = local.F{level}(x)  y = local.F{level}(a) }}"
        )
    return parse(text)


@cache
def nested_loops():
    model = parse("g (float[N] x) => (float[M] y) { t = Softplus(x)  y = Concat<axis=0>(t, t) }")
    for _ in range(24):
        model = onnxlink.loop(model, carry={"y": "x"}, count=1)
    return onnxlink.chain(model, onnxlink.op("Abs")).to_proto()


MODELS = {
    "equal calls": lambda: doubling("y = Neg(t)"),
    "a new size at each call": lambda: doubling(
        "k = Constant<value_floats=[1.0]>()  y = Concat<axis=0>(t, k)"
    ),
    "nested loops": nested_loops,
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_result_or_a_quick_refusal(make, command, tmp_path):
    onnx.save(make(), tmp_path / "m.onnx")
    ends_within_caps(*command.split(), cwd=tmp_path)
