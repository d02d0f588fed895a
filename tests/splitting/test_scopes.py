import onnx
import pytest
from support import MODELS, parse, refused

from onnxlink.analysis.scopes import Scopes, require_matches
from onnxlink.graph.index import Index


def scopes_of(name):
    return Scopes(Index(onnx.load(MODELS / f"{name}.onnx").graph))


def named(*node_names, metadata=None):
    graph = onnx.GraphProto()
    for number, name in enumerate(node_names):
        node = graph.node.add(op_type="Neg", name=name, output=[f"v{number}"])
        for key, value in (metadata or {}).items():
            node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return Scopes(Index(graph))


def matching(scopes, glob):
    return [scope.name for scope in scopes.matching(glob)]


def test_a_glob_selects_the_outermost_folders():
    scopes = scopes_of("llama_cached")
    assert matching(scopes, "*layers.*") == [f"/lm/model/layers.{n}" for n in range(4)]
    assert matching(scopes, "*.2/self_attn") == ["/lm/model/layers.2/self_attn"]
    assert [scope.label for scope in scopes.matching("*layers.[01]")] == ["layers.0", "layers.1"]


@pytest.mark.parametrize(
    "glob", ["*layers.*", "ViTLayer", "transformers.models.vit.modeling_vit.ViTLayer"]
)
def test_modules_are_selected_by_name_or_class(glob):
    found = scopes_of("vit_dynamo").matching(glob)
    assert [scope.name for scope in found] == [f"m.vit.layers.{n}" for n in range(4)]
    assert {scope.class_name for scope in found} == {"ViTLayer"}
    assert len({len(scope.positions()) for scope in found}) == 1


@pytest.mark.parametrize("model", ["llama_cached", "vit_dynamo"])
def test_the_layers_are_what_repeats(model):
    scopes = scopes_of(model)
    assert scopes.repeating() == [scopes.matching("*layers.*")]
    assert scopes.root.positions() == list(range(len(scopes.of_node)))


def test_a_glob_does_not_look_into_the_path_of_a_class():
    metadata = {
        "name_scopes": "['', 'embed', 'conv']",
        "class_hierarchy": "['M', 'a.layers.E', 'c']",
    }
    scopes = named("n", metadata=metadata)
    assert (matching(scopes, "*layers.*"), matching(scopes, "E")) == ([], ["embed"])
    assert scopes.names() == ["embed", "E"]


def test_equal_modules_of_two_parts_stay_apart():
    scopes = named("a/n", "b/n", metadata={"name_scopes": "['', 'fc', 'linear']"})
    assert [scope.positions() for scope in scopes.matching("fc")] == [[0], [1]]
    assert matching(scopes, "*") == ["a", "b"]


@pytest.mark.parametrize("text", ["", "[", "[1, 2, 3]", "['a' + f(), 'b']", "[" * 500 + ","])
def test_unreadable_metadata_leaves_the_folders(text):
    assert named("a//b/n", metadata={"name_scopes": text}).names() == ["a", "a//b"]


def test_a_name_with_brackets_selects_itself():
    assert matching(named("cell[0]/n"), "cell[0]") == ["cell[0]"]


def test_unscoped_constants_go_with_their_readers():
    model = parse("""g (float x) => (float y) {
        one = Constant<value_float=1.0>()  alias = Identity(one)  two = Constant<value_float=2.0>()
        a = Add(x, alias)  b = Add(a, two)  y = Add(b, two) }""")
    for node, name in zip(model.graph.node[3:], ["m/p/Add", "m/p/Add_1", "m/q/Add"], strict=True):
        node.name = name
    found = [scope.name for scope in Scopes(Index(model.graph)).of_node]
    assert found == ["m/p", "m/p", "m", "m/p", "m/p", "m/q"]


def test_a_glob_must_match_in_some_graph():
    require_matches(["a", "b"], [named("a/n"), named("b/n")])
    with refused("No scope matches 'layers.2'", "'/lm/model/layers.2'", "inspect --scopes"):
        require_matches("layers.2", [scopes_of("llama_cached")])
    with refused("has no scopes"):
        require_matches("*", [named("n")])


@pytest.mark.parametrize("model", ["vit_dynamo", "llama_cached"])
def test_a_plain_name_selects_what_the_same_glob_does(model):
    scopes = scopes_of(model)
    for name in scopes.names():
        assert scopes.matching(name) == scopes.matching(f"[{name[0]}]{name[1:]}") != []


def test_a_class_inside_itself_selects_the_outer_module():
    modules = {"name_scopes": "['a', 'a.b', 'neg']", "class_hierarchy": "['m.Net', 'm.Net', 'op']"}
    assert matching(named("neg", metadata=modules), "Net") == ["a"]
