import numpy as np
import onnx
import onnx.inliner
import pytest
from onnx import helper, numpy_helper
from support import (
    MODELS,
    X,
    assert_close,
    checked,
    function,
    names,
    nodes_of,
    operators,
    parse,
    refused,
    run,
    unary,
    weights,
)

import onnxlink
from onnxlink import inliner

SQUARE = function("Square (p) => (q) { t = Mul(p, p) q = Neg(t) }")
OUTER = function("Outer (p) => (q) { [inner] s = local.Square(p) q = Abs(s) }")


def calling(nodes, *functions):
    return parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}{''.join(functions)}")


def tower(height, calls_per_floor):
    floors = [function("F0 (p) => (q) { q = Neg(p) }")]
    for level in range(1, height):
        nodes = (
            f"t = local.F{level - 1}(p) q = local.F{level - 1}(t)"
            if calls_per_floor == 2
            else f"q = local.F{level - 1}(p)"
        )
        floors.append(function(f"F{level} (p) => (q) {{ {nodes} }}"))
    return calling(f"y = local.F{height - 1}(x)", *floors)


@pytest.mark.parametrize("name", ["bert_functions", "jax_functions", "onnxscript_functions"])
def test_real_exporters_files(name):
    source = MODELS / f"{name}.onnx"
    result = checked(onnxlink.inline(source))
    assert not result.functions
    ids = np.array([[5, 7, 3], [9, 1, 0]])
    feeds = {
        v.name: ids.clip(0, 1 if "mask" in v.name else 9) if name[0] == "b" else weights(0, 2, 8)
        for v in result.graph.input
    }
    assert_close(run(result, feeds), run(source, feeds))


def test_a_missing_import_is_mended():
    result = checked(onnxlink.inline(MODELS / "onnxscript_missing_import.onnx"))
    x = weights(0, 2, 8)
    assert_close(run(result, x=x), run(MODELS / "onnxscript_functions.onnx", x=x))


@pytest.mark.parametrize(
    "call",
    [
        lambda module, model: module.inline_local_functions(model),
        lambda module, model: module.inline_selected_functions(model, [("local", "Square")]),
        lambda module, model: module.inline_selected_functions(model, [("local", "Outer")], True),
    ],
)
def test_the_same_as_onnx_where_that_is_right(call):
    model = calling(
        "a = local.Outer(x) b = Relu(x) c = local.Square(b) y = Add(a, c)", SQUARE, OUTER
    )
    ours, theirs = call(inliner, model), call(onnx.inliner, model)
    assert operators(ours) == operators(theirs)
    assert names(ours.functions) == names(theirs.functions)
    for field in ("input", "output"):
        assert getattr(ours.graph, field) == getattr(theirs.graph, field)
    assert ours.opset_import == theirs.opset_import


def test_names_follow_the_call_path():
    result = inliner.inline_local_functions(
        calling("[block] a = local.Outer(x) y = local.Square(a)", SQUARE, OUTER)
    )
    assert names(result.graph.node) == [
        "block/inner/Mul",
        "block/inner/Neg",
        "block/Abs",
        "Square/Mul",
        "Square/Neg",
    ]
    assert [node.output[0] for node in result.graph.node] == [
        "block/inner/t",
        "block/s",
        "a",
        "Square/t",
        "y",
    ]


@pytest.mark.parametrize("labels", [("a", "a/inner"), ("a/inner", "a"), ("a", "a"), ("taken", "b")])
def test_labels_that_nest_or_repeat_still_give_distinct_names(labels):
    model = calling(
        'a = local.Outer(x) "taken/s" = local.Square(a) y = Add(a, "taken/s")', SQUARE, OUTER
    )
    model.graph.node[0].name, model.graph.node[1].name = labels
    result = checked(inliner.inline_local_functions(model))
    assert_close(run(result, x=X)["y"], X**2 - X**4)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"only": "Square"}, ["Outer"]),
        ({"only": ["local.Out*"]}, ["Square"]),
        ({"keep": "S*"}, ["Square"]),
        ({"only": "*", "keep": ["Outer"]}, ["Outer"]),
    ],
)
def test_only_and_keep(options, left):
    result = checked(onnxlink.inline(calling("y = local.Outer(x)", SQUARE, OUTER), **options))
    assert names(result.functions) == left
    assert_close(run(result, x=X)["y"], X**2)


def test_unknown_names_get_the_closest():
    model = calling("y = local.Square(x)", SQUARE)
    with refused("'Sqare'", "Did you mean 'Square'"):
        onnxlink.inline(model, keep="Sqare")
    with pytest.warns(onnxlink.LinkWarning, match="Did you mean 'local.Square'") as caught:
        assert inliner.inline_selected_functions(model, [("local", "Sqare")]).functions
    assert caught[0].filename == __file__


def test_call_annotations_go_onto_the_nodes_that_replace_it():
    model = calling("y = local.Square(x)", SQUARE)
    call = model.graph.node[0]
    call.doc_string = "why"
    call.metadata_props.add(key="scope", value="outer")
    model.functions[0].node[0].metadata_props.add(key="scope", value="inner")
    call.device_configurations.add(configuration_id="gpus", pipeline_stage=2).sharding_spec.add(
        tensor_name="y"
    )
    first, second = inliner.inline_local_functions(model).graph.node
    assert {e.key: e.value for e in first.metadata_props} == {
        "scope": "inner",
        "Square.scope": "outer",
    }
    assert {e.key: e.value for e in second.metadata_props} == {"scope": "outer"}
    assert [node.doc_string for node in (first, second)] == ["why", "why"]
    assert [len(node.device_configurations[0].sharding_spec) for node in (first, second)] == [0, 1]


def test_fields_from_a_newer_onnx_survive():
    unknown = b"\xfa\x3f\x03new"
    model = calling("a = Abs(x) y = local.Square(a)", SQUARE)
    model.graph.initializer.append(numpy_helper.from_array(weights(0, 999), "w"))
    for message in (
        model,
        model.graph,
        model.graph.node[0],
        model.functions[0].node[0],
        model.graph.initializer[0],
    ):
        message.MergeFromString(unknown)
    assert inliner.inline_local_functions(model).SerializeToString().count(unknown) == 5


def test_a_large_constant_in_a_body_reaches_every_call():
    model = calling(
        "a = local.Scale(x) y = local.Scale(a)",
        function("Scale (p) => (q) { s = ReduceSum(w) q = Mul(p, s) }"),
    )
    tensor = numpy_helper.from_array(np.full(512, 1 / 256, np.float32))
    model.functions[0].node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    assert_close(run(checked(inliner.inline_local_functions(model)), x=X)["y"], 4 * X)


def test_unloaded_external_data_passes_through_untouched():
    model = calling("y = local.Square(w)", SQUARE)
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[3], data_location=1)
    tensor.external_data.add(key="location", value="elsewhere.bin")
    assert inliner.inline_local_functions(model).graph.initializer[0] == tensor
    with refused("elsewhere.bin", "path"):
        onnxlink.inline(model)


def test_a_default_stays_alive_behind_a_kept_functions_reference():
    leaky = function("Leaky <a: float = 0.5> (p) => (q) { q = LeakyRelu <alpha: float = @a> (p) }")
    middle = function("Middle <m> (p) => (q) { q = local.Leaky <a: float = @m> (p) }")
    kept = function("Kept <k> (p) => (q) { q = local.Middle <m: float = @k> (p) }")
    unused = function("Old <ax> (p) => (q) { q = ReduceMax <axes: ints = @ax> (p) }", 13)
    model = calling("a = local.Kept(x) y = local.Kept <k = 0.25> (a)", leaky, middle, kept, unused)
    result = checked(onnxlink.inline(model, keep="Kept"))
    assert_close(run(result, x=X)["y"], np.where(X < 0, X / 8, X))


def test_a_cycle_is_named_and_is_a_validation_error():
    loop = [function(f"{a} (p) => (q) {{ q = local.{b}(p) }}") for a, b in ("AB", "BC", "CA")]
    with refused("local.A -> local.B", "local.C -> local.A", error=onnx.checker.ValidationError):
        inliner.inline_local_functions(calling("y = local.A(x)", *loop))


@pytest.mark.parametrize("call", ["y = local.Square(x, x)", "y, z = local.Square(x)"])
def test_too_many_arguments_are_also_the_error_that_onnx_raises(call):
    for error in (onnxlink.InvalidModelError, RuntimeError):
        with refused("local.Square", "has 2", "only 1", error=error):
            inliner.inline_local_functions(calling(call, SQUARE))


def test_an_explosion_is_refused_before_it_is_made():
    with refused(f"{2**59:,} nodes", "--max-nodes"):
        inliner.inline_local_functions(tower(60, 2))
    with refused("16 nodes", "limit is 15"):
        onnxlink.inline(tower(5, 2), max_nodes=15)
    assert len(onnxlink.inline(tower(5, 2), max_nodes=16).to_proto().graph.node) == 16


def test_an_explosion_of_graph_arguments_is_counted_too():
    floors = [
        function(
            "G0 <g> (c) => (q) { q = If(c) <then_branch: graph = @g, else_branch: graph = @g> }"
        )
    ]
    for level in range(1, 40):
        call = f"local.G{level - 1} <g: graph = @g> (c)"
        floors.append(
            function(f"G{level} <g> (c) => (q) {{ a = {call} q = Identity(a) b = {call} }}")
        )
    text = "g (bool c) => (bool y) { y = local.G39 <g = t () => (bool r) { r = Not(c) }> (c) }"
    with refused(f"{2**39 * 3 + 2**39 - 1:,} nodes"):
        inliner.inline_local_functions(parse(text + "".join(floors)))


def test_a_hundred_nested_calls_work_and_more_are_refused():
    deep = tower(100, 1)
    assert_close(run(inliner.inline_local_functions(deep), x=X)["y"], -X)
    assert len(onnxlink.convert(deep, 13).to_proto().functions) == 100
    with refused("more than 100 deep"):
        inliner.inline_local_functions(tower(3000, 1))


def test_subgraphs_that_would_nest_too_deep_are_refused():
    floors = [function("F0 (c) => (q) { q = Not(c) }")]
    for level in range(1, 50):
        branches = f"then_branch = t () => (bool a) {{ a = local.F{level - 1}(c) }}, else_branch = e () => (bool b) {{ b = Not(c) }}"
        floors.append(function(f"F{level} (c) => (q) {{ q = If(c) <{branches}> }}"))
    with refused("deeper than protobuf reads"):
        inliner.inline_local_functions(
            parse("g (bool c) => (bool y) { y = local.F49(c) }" + "".join(floors))
        )


def test_a_long_chain_of_nodes_needs_no_recursion():
    model = unary("Neg", "v0", "v1", opset=13)
    model.graph.node.extend(
        helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(1, 5000)
    )
    model.graph.output[0].name = "v5000"
    linked = onnxlink.chain(onnxlink.inline(model, opset=11), unary("Abs"), outputs="abs.y")
    assert len(list(nodes_of(linked.to_proto().graph))) == 5001


def test_a_name_that_is_not_utf8_is_an_invalid_model():
    data = calling("marker = Abs(x) y = local.Square(marker)", SQUARE).SerializeToString()
    with refused("UTF-8", error=onnxlink.InvalidModelError):
        inliner.inline_local_functions(
            onnx.ModelProto.FromString(data.replace(b"marker", b"ma\xff\xfeer"))
        )


@pytest.mark.parametrize(
    "arguments", [("model.onnx", []), (unary("Neg"), ["ab"]), (unary("Neg"), ("local", "F"))]
)
def test_wrong_kinds_of_argument_are_type_errors(arguments):
    with pytest.raises(TypeError):
        inliner.inline_selected_functions(*arguments)
