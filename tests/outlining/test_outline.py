from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    cli,
    names,
    nodes_of,
    operators,
    parse,
    refused,
    run,
    save,
    weights,
)

import onnxlink

LLAMA, VIT = MODELS / "llama_cached.onnx", MODELS / "vit_dynamo.onnx"
IDS = np.arange(6).reshape(2, 3)
CACHE = {
    f"past_key_values.{i}.{kind}": weights(i, 2, 2, 1, 8)
    for i in range(4)
    for kind in ("key", "value")
}


def feeds_for(path):
    inputs = names(onnx.load(path).graph.input)
    known = CACHE | {
        "input_ids": IDS,
        "attention_mask": np.ones((2, 4), np.int64),
        "position_ids": IDS,
    }
    return {name: known.get(name, weights(0, 2, 3, 32, 32)) for name in inputs}


def calls(model):
    return [node for node in nodes_of(model.graph) if node.domain == "outlined"]


def outlined(source, feeds=None, **options):
    """The result, once it is known to be valid and to compute the same, inlined again too."""
    feeds = feeds or {"x": X}
    result = onnxlink.outline(source, **options)
    proto, wanted = checked(result), run(source, feeds, optimize=False)
    for optimize in (True, False):
        assert_close(run(proto, feeds, optimize=optimize), wanted)
    assert_close(run(checked(onnxlink.inline(result)), feeds, optimize=False), wanted)
    return proto


def layers(*bodies, start="", opset=18):
    """Each body makes `h{i}` from `h{i-1}`, written as `o` and `i`, in the scope `net/layer.{i}`."""
    lines = []
    for number, body in enumerate(bodies):
        for step, line in enumerate(body.split(";")):
            line = (
                line.replace("$i", f"h{number}")
                .replace("$o", f"h{number + 1}")
                .replace("$", f"t{number}_")
            )
            lines.append(f'["net/layer.{number}/n{step}"] {line}')
    last = f"h{len(bodies)}"
    return parse(
        f"g (float[3] x) => (float[3] y) {start} {{ h0 = Neg(x) {' '.join(lines)} y = Abs({last}) }}",
        opset,
        com_microsoft=1,
    )


@pytest.mark.parametrize(
    ("path", "scopes", "functions"),
    [
        (LLAMA, (), {"layers": 3, "layers_1": 1}),
        (LLAMA, "*layers.*", {"layers": 3, "layers_1": 1}),
        (VIT, (), {"ViTLayer": 4}),
        (VIT, "*layers.*", {"ViTLayer": 4}),
        (VIT, "ViTLayer", {"ViTLayer": 4}),
    ],
    ids=str,
)
def test_the_layers_of_an_export_share_a_function(path, scopes, functions):
    result = outlined(path, feeds_for(path), scopes=scopes)
    assert Counter(call.op_type for call in calls(result)) == functions
    assert [call.name[-8:] for call in calls(result)] == [f"layers.{i}" for i in range(4)]
    before, after = (
        Counter(operators(m)) for m in (onnx.load(path), onnxlink.inline(result).to_proto())
    )
    del before["Constant"], after["Constant"]
    assert after == before
    held = [a.t for function in result.functions for node in function.node for a in node.attribute]
    assert max(np.prod(tensor.dims) for tensor in held) <= 16


def test_inlining_restores_names_and_scopes():
    flat = onnxlink.inline(onnxlink.outline(LLAMA, scopes=["*layers.*", "*self_attn"]))
    before, after = (
        {n.name for n in m.graph.node if n.op_type != "Constant"}
        for m in (onnx.load(LLAMA), flat.to_proto())
    )
    assert after == before
    flat = onnxlink.inline(onnxlink.outline(VIT))
    assert "m.vit.layers.2/mlp/activation_fn/node_gelu" in names(flat.to_proto().graph.node)
    assert (
        names(calls(onnxlink.outline(flat, scopes="ViTMLP").to_proto()))[2] == "m.vit.layers.2/mlp"
    )


def test_globs_nest_at_once_or_in_turn():
    at_once = outlined(VIT, feeds_for(VIT), scopes=["ViTLayer", "*attention"])
    in_turn = outlined(onnxlink.outline(VIT).to_proto(), feeds_for(VIT), scopes="ViTAttention")
    for result in (at_once, in_turn):
        bodies = {function.name: names(function.node) for function in result.functions}
        assert sorted(bodies) == ["ViTAttention", "ViTLayer"]
        assert "attention" in bodies["ViTLayer"]
    kept = onnxlink.inline(at_once, keep="ViTAttention").to_proto()
    assert names(calls(kept)) == [f"m.vit.layers.{i}/attention" for i in range(4)]


def test_branches_and_loop_bodies_are_outlined():
    block = "$a = Add($i, w); $o = Mul($a, k)"
    source = layers(block, block, start="<float[3] w = {1, 2, 3}, float k = {0.5}>")
    switch = onnxlink.switch(
        "flag", then=source, otherwise=onnxlink.chain(source, source)
    ).to_proto()
    for flag in (True, False):
        result = outlined(switch, {"x": X, "flag": np.array(flag)}, scopes="*layer.*")
        assert (len(result.functions), len(calls(result))) == (1, 6)
    result = outlined(onnxlink.loop(source, carry={"y": "x"}, count=3).to_proto())
    assert (len(result.functions), len(calls(result))) == (1, 2)


def test_a_subgraph_inside_a_layer_moves_with_it():
    block = """$s = ReduceSum<keepdims=0>($i); $c = Greater($s, k); $o = If($c) <
        then_branch = $t () => (float[3] $u) { $u = Mul($i, k) }, else_branch = $e () => (float[3] $v) { $v = Sub($i, x) }>"""
    result = outlined(
        layers(block, block, block.replace("Sub($i, x)", "Sub(x, $i)"), start="<float k = {-3}>")
    )
    assert [call.op_type for call in calls(result)] == ["layer", "layer", "layer_1"]


@pytest.mark.parametrize(
    ("first", "second", "functions"),
    [
        (
            "$a = Sin($i); $b = Cos($i); $o = Sub($a, $b)",
            "$b = Cos($i); $a = Sin($i); $o = Sub($a, $b)",
            1,
        ),
        (
            "$a = Sin($i); $b = Cos($i); $o = Sub($a, $b)",
            "$a = Sin($i); $b = Cos($i); $o = Sub($b, $a)",
            2,
        ),
        ("$a = Mul($i, v); $o = Add($a, v)", "$a = Mul($i, v); $o = Add($a, w)", 1),
        ("$o = Mul($i, half)", "$o = Mul($i, two)", 1),
        ("$o = Elu<alpha=1.0>($i)", "$o = Elu<alpha=2.0>($i)", 2),
        ("$o = Gather($i, up)", "$o = Gather($i, down)", 2),
        ("$o = Gather($i, up)", "$k = Constant<value_ints=[0, 1, 2]>(); $o = Gather($i, $k)", 1),
        (
            "$k = Constant<value_float=2.0>(); $o = Mul($i, $k)",
            "$k = Constant<value_float=3.0>(); $o = Mul($i, $k)",
            2,
        ),
        ("$o = Clip($i, half)", '$o = Clip($i, "", half)', 2),
        (
            "$a, $b = TopK($i, three); $o = Cast<to=1>($a)",
            "$a, $b = TopK($i, three); $o = Cast<to=1>($b)",
            2,
        ),
    ],
)
def test_what_makes_bodies_equal(first, second, functions):
    constants = """<float[3] v = {1, 2, 3}, float[3] w = {4, 5, 6}, float half = {0.5}, float two = {2},
        int64[3] up = {0, 1, 2}, int64[3] down = {2, 1, 0}, int64[1] three = {3}>"""
    assert len(outlined(layers(first, second, start=constants)).functions) == functions


def test_what_the_first_layer_computes_for_all_is_computed_once():
    result = outlined(layers("s = Sin(x); $o = Add($i, s)", *["$o = Add($i, s)"] * 2))
    assert Counter(operators(result)) == {
        "Neg": 1,
        "Abs": 1,
        "Sin": 1,
        "Add": 2,
        "layer": 2,
        "layer_1": 1,
    }


def test_a_value_that_only_one_layer_shows_does_not_set_it_apart():
    source = layers(*["$a = Sin($i); $o = Add($a, $i)"] * 3)
    source.graph.output.append(helper.make_tensor_value_info("t1_a", 1, [3]))
    assert len(outlined(source).functions) == 1


def test_weights_in_constant_nodes_and_defaults_are_arguments():
    source = layers(
        *["$w = Constant<value_float=0.0>(); $m = ReduceMax($w); $a = Add($i, $m); $o = Mul($a, k)"]
        * 2,
        start="<float k = {2}>",
    )
    source.graph.input.append(helper.make_tensor_value_info("k", 1, []))
    for seed, node in enumerate(n for n in source.graph.node if n.op_type == "Constant"):
        node.attribute[0].CopyFrom(
            helper.make_attribute("value", numpy_helper.from_array(weights(seed, 400)))
        )
    result = outlined(source, {"x": X, "k": np.array(7, np.float32)})
    assert [call.input[1:] for call in calls(result)] == [["t0_w", "k"], ["t1_w", "k"]]


def test_a_scope_that_is_entered_again_becomes_several_calls():
    source = parse("""g (float[3] x) => (float[3] y) {
        ["a/1"] p = Sin(x)  ["b/1"] q = Cos(x)  ["a/2"] r = Add(p, q)  ["b/2"] s = Add(p, q)  t = Mul(r, s)  ["a/3"] y = Neg(t) }""")
    assert names(calls(outlined(source, scopes=["a", "b"]))) == ["a", "b", "a_1", "a_2"]


def test_interleaved_scopes_stay_whole():
    source = parse("""g (float[3] x) => (float[3] y) {
        ["a/1"] p = Sin(x)  ["b/1"] q = Cos(x)  ["b/2"] s = Neg(q)  t = Abs(s)  ["a/2"] y = Add(p, t) }""")
    assert names(calls(outlined(source, scopes=["a", "b"]))) == ["b", "a"]


def test_annotations_survive():
    source = layers(*["$a = com.microsoft.SampleOp($i); $o = Sin($a)"] * 2)
    for node in source.graph.node[1:-1]:
        helper.set_metadata_props(node, {"same": "1", "own": node.name})
    source.graph.value_info.extend(
        helper.make_tensor_value_info(f"t{i}_a", 1, [3]) for i in range(2)
    )
    source.graph.quantization_annotation.add(tensor_name="t1_a")
    result = outlined(source)
    [function] = result.functions
    assert [entry.key for entry in function.node[0].metadata_props] == ["same"]
    kept = [entry.value for call in calls(result) for entry in call.metadata_props]
    assert kept == names(source.graph.node[1:-1])
    assert (len(function.value_info), "t1_a" in calls(result)[1].output) == (1, True)


def test_custom_operators_need_no_declared_types():
    source = layers(*["$a = Sin($i); $o = com.microsoft.SampleOp($a)"] * 3)
    result = onnxlink.outline(source, verify=True).to_proto()
    assert [call.op_type for call in calls(result)] == ["layer"] * 3


def test_an_old_model_keeps_its_integer_weights_as_arguments():
    source = layers(*["$o = Reshape($i, shape)"] * 2, start="<int64[1] shape = {3}>", opset=8)
    source.ir_version = 3
    source.graph.input.append(helper.make_tensor_value_info("shape", 7, [1]))
    assert [call.input[1] for call in calls(outlined(source))] == ["shape", "shape"]


def test_weights_stay_on_disk(tmp_path):
    source = onnxlink.load(save(onnx.load(VIT), tmp_path / "vit.onnx", "vit.data"))
    result = onnxlink.outline(source)
    assert result._artifact.skeleton.weights == source._artifact.skeleton.weights != {}
    assert result._artifact.skeleton.proto.ByteSize() < source._artifact.skeleton.proto.ByteSize()


def test_the_command(here):
    said = cli(
        "outline", LLAMA, "-o", "out.onnx", "--scope", "*layers.*", "--scope", "*mlp", "--verify"
    ).output
    assert "mlp (4 calls, 6 nodes)" in said
    assert "verified  logits" in said
    assert "ViTLayer" in cli("outline", VIT, "-o", "no.onnx", "--scope", "VitLayer", code=1).output
    assert [path.name for path in here.iterdir()] == ["out.onnx"]


def test_a_model_without_scopes_or_repeats_says_so():
    plain = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    for scopes in ((), "*"):
        with refused("has no scopes"):
            onnxlink.outline(plain, scopes=scopes)
    with refused("No scope repeats", "--scope"):
        onnxlink.outline(layers("$o = Sin($i)"))
