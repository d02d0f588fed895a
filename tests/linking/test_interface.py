"""Inputs, defaults and descriptions on their way through chain, switch and loop."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from support import X, assert_close, checked, cli, function, names, parse, run, save, unary

import onnxlink
from onnxlink import LinkWarning, chain, loop, switch

ONE = np.ones(1, np.float32)


def times(factor):
    """A model that lists its weight as an input, as some exporters do."""
    return parse(f"net (float[1] x, float[1] w = {{{factor}}}) => (float[1] y) {{ y = Mul(x, w) }}")


def test_weights_listed_as_inputs_survive_relinking_on_either_side():
    before = after = times(2)
    for factor in (3, 5, 7, 11):
        before, after = chain(times(factor), before), chain(after, times(factor))
    for linked in (before, after):
        assert len(checked(linked).graph.input) == 6
        assert_close(run(linked, x=ONE), {"y": 2310 * ONE})


def test_weights_listed_as_inputs_survive_switches():
    inner = switch("b", then=times(2), otherwise=times(3), verify=True)
    assert names(checked(inner).graph.input) == ["b", "x", "then.w", "otherwise.w"]
    other = switch("b", then=times(5), otherwise=times(3))
    outer = switch("a", then=inner, otherwise=other, verify=True)
    flags = [(np.array(a), np.array(b)) for a in (True, False) for b in (True, False)]
    assert [run(outer, a=a, b=b, x=ONE)["y"].item() for a, b in flags] == [2, 3, 5, 3]


def test_a_default_that_only_one_branch_has_is_warned_of():
    needs = parse("net (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }")
    with pytest.warns(LinkWarning, match="'w' has a default in then only"):
        linked = switch("c", then=times(2), otherwise=needs)
    assert_close(run(linked, c=np.array(True), x=ONE, w=4 * ONE), {"y": 4 * ONE})


def test_a_loop_keeps_the_defaults_of_carried_and_constant_inputs():
    text = "g (float[1] x = {3}, float[1] w = {2}) => (float[1] y) { y = Mul(x, w) }"
    looped = checked(loop(parse(text), carry={"y": "x"}, count=2, verify=True))
    assert_close([run(looped)["y"], run(looped, x=ONE, w=5 * ONE)["y"]], [12 * ONE, 25 * ONE])


def test_an_output_gets_a_fresh_name_on_every_relinking():
    text = "g (float[N] x) => (float[N] y, float[N] aux) { y = Neg(x)  aux = Abs(x) }"
    linked = parse(text)
    for _ in range(4):
        p = onnxlink.Pipeline()
        p.add("b", parse(text), {"x": p.add("a", linked).inputs["x"]})
        linked = p.build()
    assert len(run(linked, x=X)) == 10


def test_chain_makes_a_wire_that_skips_a_part_from_the_nearest_output():
    a = parse("a (float[N] x) => (float[N] h, float[N] mask) { h = Relu(x)  mask = Neg(x) }")
    c = parse("c (float[N] g, float[N] mask) => (float[N] y) { y = Add(g, mask) }")
    for middle in (unary("Exp", "h", "g"), unary("Exp", "u", "v", "float[N]")):
        first = a if middle.graph.input[0].name == "h" else chain(a, unary("Abs", "h", "u"))
        linked = checked(chain(first, middle, c, verify=True))
        assert names(linked.graph.input) == ["x"]
        assert_close(run(linked, x=X), {"y": np.exp(X.clip(0)) - X})


def test_a_name_that_recurs_by_chance_does_not_leave_a_part_out():
    linked = chain(unary("Neg", "x", "h"), unary("Relu", "h", "g"), unary("Exp", "h", "y"))
    assert_close(run(linked, x=X), {"y": np.exp((-X).clip(0))})
    assert "exp.h takes relu.g" in str(linked.report)


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_switch_keeps_what_either_branch_says_of_a_value(side):
    then, otherwise = unary("Neg"), unary("Abs")
    getattr(then.graph, side)[0].doc_string = "in volts"
    getattr(otherwise.graph, side)[0].doc_string = "one per sensor"
    getattr(otherwise.graph, side)[0].metadata_props.add(key="rate", value="50 Hz")
    value = getattr(checked(switch("c", then=then, otherwise=otherwise)).graph, side)[-1]
    assert value.doc_string == "in volts\none per sensor"
    assert [entry.value for entry in value.metadata_props] == ["50 Hz"]


def test_a_wire_keeps_what_both_its_ends_say():
    first, second = unary("Neg"), unary("Abs", "y", "z")
    first.graph.output[0].doc_string, second.graph.input[0].doc_string = "made", "taken"
    (wire,) = checked(chain(first, second)).graph.value_info
    assert wire.doc_string == "made\ntaken"


def stamped(op_type, version):
    model = unary(op_type)
    model.producer_name, model.domain, model.model_version = "trainer", "com.acme", version
    return model


@pytest.mark.parametrize("link", [chain, lambda model: loop(model, carry={"y": "x"}, count=1)])
def test_a_link_of_one_part_keeps_its_producer_domain_and_version(link):
    result = checked(link(stamped("Neg", 7)))
    assert (result.producer_name, result.domain, result.model_version) == ("trainer", "com.acme", 7)


def test_versions_that_differ_go_into_the_metadata():
    result = checked(chain(stamped("Neg", 7), stamped("Abs", 9)))
    assert (result.producer_name, result.domain, result.model_version) == (
        "onnxlink",
        "com.acme",
        0,
    )
    entries = {entry.key: entry.value for entry in result.metadata_props}
    assert entries == {"neg.model_version": "7", "abs.model_version": "9"}


@pytest.mark.parametrize(
    "link",
    [
        lambda model: chain(model, outputs="neg.y"),
        lambda model: switch("c", then=model, otherwise=unary("Abs")),
        lambda model: loop(model, carry={"y": "x"}, count=1),
    ],
)
def test_a_node_without_outputs_survives(link):
    model = unary("Neg", acme=1)
    model.graph.node.add(op_type="Log", domain="acme", input=["y"], name="logger")
    assert b"logger" in link(model).to_proto().SerializeToString()


def test_the_node_count_of_a_loop_includes_its_body(here):
    save(parse("g (float[2] x) => (float[2] y) { a = Exp(x)  y = Tanh(a) }"), here / "g.onnx")
    (here / "r.toml").write_text('[loop]\nstep = "g.onnx"\ncount = 3\ncarry = { y = "x" }')
    said = cli("link", "r.toml", "-o", "o.onnx", "--json").stdout
    (node,) = onnx.load("o.onnx").graph.node
    assert json.loads(said)["nodes"] == 1 + len(node.attribute[0].g.node)


@pytest.mark.parametrize("change", [onnxlink.convert, chain])
def test_a_report_names_a_change_of_opset_whoever_made_it(change):
    text = "g (float[N] x) => (float[N] y) { y = local.F(x) }"
    body = function("F (a) => (b) { b = ai.onnx.ml.Binarizer(a) }", 13)
    model = parse(text + body.replace('"local": 1', '"ai.onnx.ml": 1'), opset=13)
    assert str(change(model, opset=18).report) == "note      no node changed from opset 13 to 18"


def test_a_report_includes_what_was_done_to_its_parts():
    mean = parse("g (float[N] x) => (float[1] y) { y = ReduceMean <axes = [0]> (x) }", opset=13)
    linked = chain(onnxlink.convert(mean, 19), unary("Neg", opset=19))
    assert "opset 13 to 19 (1 ReduceMean rewritten)" in str(linked.report)


def test_an_input_that_stays_is_not_reported_as_dropped(here):
    save(unary("Neg", "pixels"), here / "g.onnx")
    flags = ["--share", "pixels", "--output", "a.y", "--dry-run", "--json"]
    plan = json.loads(cli("link", "a=g.onnx", "b=g.onnx", *flags).stdout)
    assert [value["name"] for value in plan["inputs"]] == ["pixels"]
    assert "pixels" not in str(plan["dropped"])


def test_weights_that_are_nearly_equal_are_not_all_read_into_memory(here):
    source = parse("g (float[262144] x) => (float[262144] y) { y = Sum(x) }")
    for k in range(60):  # 1 MiB each, and zero but for one value
        values = np.zeros(2**18, np.float32)
        values[1000] = k
        source.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{k}"))
        source.graph.node[0].input.append(f"w{k}")
    path = save(source, here / "g.onnx")
    chain(unary("Neg"))  # so that imports are not counted
    tracemalloc.start()
    try:
        linked = chain(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert run(linked, x=np.zeros(2**18, np.float32))["y"][1000] == sum(range(60))
    assert peak < 30 * 2**20


def test_a_part_that_shares_all_its_inputs_starts_a_side_branch():
    add = parse("add (float[N] y, float[N] z) => (float[N] sum) { sum = Add(y, z) }")
    linked = chain(unary("Neg"), unary("Exp", "x", "z"), add, share="x")
    assert_close(run(linked, x=X), {"sum": np.exp(X) - X})


def test_an_earlier_namesake_of_another_type_is_passed_over():
    a = parse("a (float[N] x) => (float[N] h, int64[1] k) { h = Relu(x)  k = Shape(x) }")
    c = parse("c (float[N] g, float[N] k) => (float[N] y) { y = Add(g, k) }")
    linked = chain(a, unary("Neg", "h", "g"), c)
    assert_close(run(linked, x=X, k=X)["y"], X - X.clip(0))
    assert "c.k does not take a.k" in str(linked.report)
