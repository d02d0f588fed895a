import onnx
from support import MODELS, function, parse

from onnxlink.analysis.regions import Region, Regions
from onnxlink.analysis.scopes import Scopes
from onnxlink.graph import types
from onnxlink.graph.binding import body_graph
from onnxlink.infer.context import Context
from onnxlink.infer.facts import Facts
from onnxlink.infer.surroundings import Surroundings
from onnxlink.storage.skeleton import Skeleton

BRANCHING = """g (float[N] x, bool c) => (float[N] y, float[N] a) <float[1] w = {2}> {
    v = Identity(w)  a = Mul(v, x)  b = Neg(a)
    y = If(c) <
        then_branch = t () => (float[N] r) { u = Transpose(v)  s = Add(u, b)  r = Neg(s) },
        else_branch = e () => (float[N] q) { q = Abs(x) }> }"""


def regions_of(model):
    return Regions(Facts.of_model(Skeleton.borrowing(model)))


def test_a_boundary_has_what_subgraphs_read_in_the_order_of_first_use():
    regions = regions_of(parse(BRANCHING))
    assert regions.of([3]) == Region([3], ["c", "b", "x"], ["v"], ["y"])
    assert regions.of([2, 1]) == Region([1, 2], ["x"], ["v"], ["a", "b"])
    assert regions.of(regions.index.upstream(["y"], {"a"})) == Region(
        [0, 2, 3], ["a", "c", "x"], ["w"], ["v", "y"]
    )


def test_a_subgraph_knows_the_weights_and_types_around_it():
    outer = regions_of(parse(BRANCHING))
    regions = Regions(outer.facts.inner(outer.index.nodes[3])[0], outer)
    assert regions.of([1]) == Region([1], ["b"], ["u"], ["s"])
    assert regions.of([0, 1, 2]).activations + regions.of([0, 1, 2]).weights == ["b", "v"]
    assert types.describe(regions.facts.type_of("s")) == "float[N]"


def test_an_input_of_a_body_hides_an_outer_weight():
    outer = regions_of(
        parse("""g (int64 n) => (float y) <float w = {2}> { y = Loop(n, "", w) <
            body = b (int64 i, bool c, float w) => (bool c, float r) { r = Identity(w) }> }""")
    )
    assert Regions(outer.facts.inner(outer.index.nodes[0])[0], outer).of([0]).activations == ["w"]


def test_the_body_of_a_function():
    model = parse(
        "g (float x) => (float y) { y = local.F(x) }"
        + function("F (a) => (r) { k = Constant<value_float=1.0>() t = Add(k, a) r = Neg(t) }")
    )
    context = Context(Skeleton.borrowing(model))
    regions = Regions(Facts(body_graph(model.functions[0]), {"": 18}, context, Surroundings()))
    assert regions.of([1, 2]) == Region([1, 2], ["a"], ["k"], ["r"])


def test_what_is_computed_from_weights_is_no_weight():
    regions = regions_of(
        parse("""g (float[2] listed, float[N] absent) => (float[2] y)
            <float[2] listed = {1, 2}, float[0] absent = {}> {
            half = Cast<to=10>(listed)  noise = RandomNormalLike(listed)  y = Add(listed, listed) }""")
    )
    names = ["listed", "absent", "half", "noise", "y"]
    assert list(filter(regions.is_weight, names)) == ["listed", "half"]


def test_a_type_has_only_the_symbols_of_the_inputs():
    regions = regions_of(
        parse(
            """g (float[N, 3] x) => (float[N, 3] y) {
            found = NonZero(x)  t = Neg(x)  u = my.Op(t)  y = Relu(u)  lost = my.Op(t) }""",
            my=1,
        )
    )
    assert types.describe(regions.facts.type_of("t")) == "float[N,3]"
    assert types.describe(regions.facts.type_of("found")) == "int64[2,?]"
    assert types.describe(regions.facts.type_of("u")) == "float"
    assert regions.facts.type_of("lost") is None


def test_the_ports_of_a_real_layer():
    regions = regions_of(onnx.load(MODELS / "vit_dynamo.onnx"))
    [layer] = Scopes(regions.index).matching("*layers.0")
    region = regions.of(layer.positions())
    assert (region.activations, region.outputs) == (["add_17", "where"], ["add_178"])
    assert region.weights[0] == "m.vit.layers.0.layernorm_before.weight"
    assert types.describe(regions.facts.type_of("add_178")).endswith(",17,32]")
