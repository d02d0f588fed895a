"""Files, strings, outputs and meanings that get lost without a word, and odd input."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import onnxlink
import onnxlink.utils
from faults.helpers import COMMAND, assert_same, cli, normal, parse, proto, run
from faults.samples import (
    NOISE,
    TWICE,
    X,
    attention,
    check_converted,
    check_refused_or_right,
    heads,
    holds,
    layer,
    made,
    on_windows,
    ones,
    save_linked_to_another_file,
    save_with_data,
    trained,
    two_layers,
    with_two_sparse_weights,
)
from faults.samples import folder as folder


def test_a_named_data_file_does_not_silently_change_the_model_beside_it(tmp_path):
    feeds = X
    onnxlink.convert(layer(1)).save(tmp_path / "first.onnx", external_data="weights.bin")
    want = run(tmp_path / "first.onnx", feeds)
    with suppress(onnxlink.LinkError):
        onnxlink.convert(layer(2)).save(tmp_path / "second.onnx", external_data="weights.bin")
    assert_same(run(tmp_path / "first.onnx", feeds), want)


def test_extract_keeps_the_positions_of_an_output_listed_twice():
    piece = made(lambda: onnxlink.extract(parse(TWICE), inputs="x"))
    assert piece is None or len(piece.to_proto().graph.output) == 3


def test_a_refusal_does_not_recommend_the_opset_that_lacks_the_operator():
    source = parse("g (float[N] x) => (float[N] y) { y = Gelu(x) }", opset=11)
    with pytest.raises(onnxlink.LinkError, match="no such operator") as raised:
        onnxlink.convert(source, 21)
    assert "nearest that works" not in str(raised.value)


def test_log_sum_exp_of_large_values_stays_finite_at_opset_28():
    source = parse("g (float[1,2] x) => (float[1,1] y) { y = ReduceLogSumExp<axes=[1]>(x) }")
    check_converted(source, 28, {"x": np.array([[1000, 999]], np.float32)})


def test_attention_with_a_mask_of_keys_still_runs_below_opset_25():
    feeds = {**heads(), "mask": np.array([[[[0, 0, -np.inf]]]], np.float32)}
    check_converted(attention(25, "float[1,1,1,3]"), 24, feeds)


def test_the_indices_of_an_old_one_hot_load_beside_a_data_file(tmp_path):
    source = parse(
        """g (float[200,4] x) => (float[200,4] y) <float depth = {4}, float[2] values = {0, 1}> {
            h = OneHot(indices, depth, values)  y = Add(h, x) }""",
        9,
        ir=4,
    )
    source.graph.initializer.append(from_array(np.arange(200) % 4, "indices"))
    onnxlink.convert(source).save(tmp_path / "m.onnx", external_data=True)
    feeds = {"x": normal(200, 4)}
    assert_same(run(tmp_path / "m.onnx", feeds), run(source, feeds))


def test_a_glob_is_not_matched_against_files_on_windows(tmp_path):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "notes.txt").write_text("")
    done = on_windows("inspect", "m.onnx", "--values", "*", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_model_survives_a_data_file_in_use_where_there_are_no_hard_links(tmp_path, monkeypatch):
    """Windows does not replace a file that a session has mapped, and exFAT has no hard links."""
    source = parse("g (float[512] x) => (float[512] y) { y = Add(x, w) }")
    source.graph.initializer.append(from_array(normal(512), "w"))
    path, feeds, replace = tmp_path / "m.onnx", {"x": normal(512, seed=1)}, os.replace
    onnxlink.convert(source).save(path, external_data="weights.bin")

    def no_link(*_, **__):
        raise OSError(22, "Incorrect function")

    def replace_unless_in_use(old, new):
        if str(tmp_path / "weights.bin") in (str(old), str(new)):
            raise PermissionError(13, "Access is denied")
        replace(old, new)

    monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(os, "replace", replace_unless_in_use)
    with suppress(onnxlink.LinkError):
        onnxlink.convert(path, 18).save(path, external_data="weights.bin")
    assert path.exists()
    assert_same(run(path, feeds), run(source, feeds))


def test_utils_has_the_extractor_of_onnx():
    source = parse("g (float[2] x) => (float[2] y) <float[2] n> { n = Neg(x)  y = Abs(n) }")
    piece = onnxlink.utils.Extractor(source).extract_model(["x"], ["n"])
    assert_same(run(piece, {"x": normal(2)}), {"n": -normal(2)})


def test_for_each_passes_every_string_of_a_row():
    step = parse("g (string[1, 2] row) => (string[1, 2] same) { same = Identity(row) }")
    rows = np.array([["red", "small"], ["blue", "large"]], object)
    assert run(onnxlink.for_each(step), {"row": rows})["same"].tolist() == rows.tolist()


def test_replace_passes_no_attribute_whose_meaning_has_changed():
    source = parse(
        "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis=1>(x) }", opset=11
    )
    feeds = {"x": normal(2, 3, 4)}
    want = {"y": np.log(run(source, feeds)["y"])}
    part = onnxlink.op("LogSoftmax")
    check_refused_or_right(lambda: onnxlink.replace(source, {"Softmax": part}), feeds, want)


def test_a_number_in_text_that_its_type_cannot_hold():
    text = "(float[1] x) => (y) <uint8 k = {300}> { c = Cast<to=1>(k)  y = Mul(x, c) }"
    check_refused_or_right(
        lambda: onnxlink.parse(text), {"x": np.ones(1, np.float32)}, {"y": [300]}
    )


def test_edit_does_not_write_over_the_recipe_that_it_reads(folder):
    recipe = '[parts]\nm = "m.onnx"\n'
    (folder / "r.toml").write_text(recipe)
    cli("edit", "r.toml", "--strip", "-o", "r.toml", cwd=folder)
    assert (folder / "r.toml").read_bytes() == recipe.encode()


def test_split_keeps_a_recipe_that_no_split_wrote(folder):
    recipe = '# written by hand\n[parts]\nm = "m.onnx"\n'
    (folder / "link.toml").write_text(recipe)
    cli("split", "m.onnx", "--after", "a", "-o", ".", cwd=folder)
    assert (folder / "link.toml").read_text() == recipe


def test_bind_an_npy_of_records(folder):
    np.save(folder / "x.npy", np.zeros(2, [("a", "f4"), ("b", "f4")]))
    code, _ = cli("edit", "m.onnx", "--bind", "x=x.npy", "-o", "out.onnx", cwd=folder)
    assert code == 1


@pytest.mark.filterwarnings("ignore::onnxlink.LinkWarning")
def test_split_a_model_with_a_sparse_weight_in_each_stage():
    source, feeds = with_two_sparse_weights(), {"x": normal(4)}
    first, second = onnxlink.split(source, after="a")
    assert_same(run(second, run(first, feeds)), run(source, feeds))


def test_converting_in_place_keeps_the_weights_of_a_backup(tmp_path):
    save_with_data(layer(), tmp_path / "m.onnx")
    shutil.copy(tmp_path / "m.onnx", tmp_path / "backup.onnx")
    cli("convert", "m.onnx", "--opset", 18, "-o", "m.onnx", cwd=tmp_path)
    assert_same(run(tmp_path / "backup.onnx", X), run(layer(), X))


def test_split_keeps_a_model_that_no_split_wrote(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    onnx.save(layer(1), tmp_path / "stage_0.onnx")
    cli("split", "m.onnx", "--after", "a", "-o", ".", cwd=tmp_path)
    assert (tmp_path / "stage_0.onnx").read_bytes() == layer(1).SerializeToString()


def test_edit_does_not_write_over_the_array_that_it_binds(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    np.save(tmp_path / "w.npy", ones(32, 32))
    cli("edit", "m.onnx", "--bind", "w=w.npy", "-o", "w.npy", cwd=tmp_path)
    assert (tmp_path / "w.npy").read_bytes().startswith(b"\x93NUMPY")


def test_a_file_from_elsewhere_is_not_copied_through_a_hard_link(tmp_path):
    path = save_linked_to_another_file(tmp_path)
    with pytest.raises(onnxlink.LinkError, match="more hard links"):
        onnxlink.convert(path, 18)


def test_the_copy_of_a_private_model_is_private(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    (tmp_path / "m.onnx").chmod(0o600)
    umask = os.umask(0o022)
    try:
        onnxlink.convert(tmp_path / "m.onnx", 18).save(tmp_path / "out.onnx")
    finally:
        os.umask(umask)
    assert not (tmp_path / "out.onnx").stat().st_mode & 0o077


def test_strip_leaves_no_path_in_the_metadata_of_a_graph():
    model = layer()
    model.graph.metadata_props.add(key="pkg.exporter.source", value="/home/me/train.py")
    assert not holds(onnxlink.edit(model, strip=True), b"/home/me")


def test_fixing_a_size_does_not_drop_the_training_info():
    edited = made(lambda: onnxlink.edit(trained(), fix={"N": 1}))
    assert edited is None or edited.to_proto().training_info


def test_outline_keeps_the_metadata_in_which_layers_differ():
    model = two_layers()
    for node, place in zip(model.graph.node, ["first gpu"] * 2 + ["second gpu"] * 2):
        node.metadata_props.add(key="layer_ann", value=place)
    outlined = onnxlink.outline(model)
    assert holds(outlined, b"first gpu") and holds(outlined, b"second gpu")


def test_a_bound_epsilon_does_not_become_zero():
    source = parse(
        "g (float16[1] x, float16[1] eps) => (float16[1] y) { d = Add(x, eps)  y = Div(x, d) }"
    )
    bound = made(lambda: onnxlink.edit(source, bind={"eps": 1e-12}))
    assert bound is None or run(bound, {"x": np.zeros(1, np.float16)})["y"] == 0


def test_a_link_that_would_not_load_is_refused():
    product = parse(
        "p (float[2] y) => (float[2] z) <int64 a = {0}> { z = CumProd(y, a) }", 26, ir=13
    )
    run(product, run(parse(NOISE), {"x": ones(2)}))
    if (linked := made(lambda: onnxlink.chain(parse(NOISE), product))) is not None:
        assert_same(run(linked, {"x": ones(2)}), {"z": [1, 1]})


def test_a_link_does_not_lower_a_part_to_an_opset_without_its_kernel():
    image = parse(
        "a (uint8[1, 4, 1, 1] x) => (uint8[1, 1, 2, 2] s) { s = DepthToSpace<blocksize=2>(x) }", 13
    )
    net = parse(
        "b (uint8[1, 1, 2, 2] s) => (float[1, 64] y) { c = Cast<to=1>(s)  f = Flatten(c)  y = MatMul(f, w) }",
        10,
    )
    net.graph.initializer.append(from_array(normal(4, 64), "w"))
    feeds = {"x": np.ones((1, 4, 1, 1), np.uint8)}
    assert_same(run(onnxlink.chain(image, net), feeds), run(net, run(image, feeds)))


STEP = "g (float[N] x) => (float[N] y) { a = Neg(x) y = Relu(a) }"


def test_binding_a_weight_of_a_link_leaves_its_equal_twin_alone():
    text = "a (float[2] x) => (float[2] y) <float[2] bias = {1, 1}, float[2] scale = {1, 1}>"
    linked = onnxlink.chain(
        parse(text + "{ t = Mul(x, scale) y = Add(t, bias) }"), onnxlink.op("Relu")
    )
    with suppress(onnxlink.LinkError):
        edited = onnxlink.edit(linked, bind={"a/bias": 0})
        assert run(edited, {"x": np.float32([2, 2])})["Y"].tolist() == [2, 2]


def test_outline_keeps_the_node_names_of_a_branch_distinct():
    source = parse("""g (float[2] x, bool c) => (float[2] y) { ["/layers.0/If"] y = If(c) <
        then_branch = t () => (float[2] b) { ["/layers.0/Sin"] a = Sin(x) ["Sin"] b = Sin(a) },
        else_branch = e () => (float[2] d) { d = Neg(x) }> }""")
    feeds = {"x": normal(2), "c": np.array(True)}
    want = run(source, feeds)
    assert_same(run(onnxlink.outline(source, scopes="*layers.0"), feeds), want)


def test_a_closed_terminal_leaves_no_hidden_copy_of_the_model(tmp_path):
    onnx.save(parse(STEP), tmp_path / "m.onnx")
    job = subprocess.Popen(
        [COMMAND, "convert", "m.onnx", "--verify", "-o", "o.onnx"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    while job.poll() is None and not list(tmp_path.glob(".onnxlink-*/o.onnx")):
        time.sleep(0.001)
    job.send_signal(signal.SIGHUP)
    job.wait(60)
    assert not list(tmp_path.glob(".onnxlink-*"))


def test_a_text_model_as_powershell_saves_it(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(onnx.printer.to_text(parse(STEP)), encoding="utf-16")
    assert run(onnxlink.load(tmp_path / "m.onnxtxt"), {"x": np.float32([-2])})["y"].tolist() == [2]


def test_a_loop_body_that_lists_its_weight_as_an_input_goes_past_ir_3():
    """IR 3 wants every weight listed, in a subgraph too."""
    source = parse(
        """g (float[2] x, int64 n, bool go) => (float[2] y) {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] v, float[2] step) => (bool more, float[2] next) {
            more = Identity(c)  next = Add(v, step) }> }""",
        8,
        ir=3,
    )
    source.graph.node[0].attribute[0].g.initializer.append(from_array(np.float32([1, 2]), "step"))
    onnx.checker.check_model(source, full_check=True)
    converted = proto(onnxlink.convert(source, 13))
    onnx.checker.check_model(converted, full_check=True)
    feeds = {"x": np.float32([10, 20]), "n": np.array(3), "go": np.array(True)}
    assert_same(run(converted, feeds), {"y": [13, 26]})


@pytest.mark.parametrize("op", ["Elu", "Softplus", "Mish"])
def test_an_activation_on_doubles_at_opset_22(op):
    source = parse(f"g (double[3] x) => (double[3] y) {{ y = {op}(x) }}", 18)
    check_converted(source, 22, {"x": np.arange(-1.0, 2)})


def test_repeating_a_command_gives_the_same_files(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    for _ in range(2):
        assert cli("convert", "m.onnx", "--external-data", "-o", "a.onnx", cwd=tmp_path)[0] == 0
        assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "a.onnx", "a.onnx.data"}


def test_an_operator_in_place_of_a_scope_takes_its_bias_too():
    source = parse("""g (float[1, 4] x) => (float[1, 4] y) <float[4] w = {1, 2, 3, 4}, float[4] b = {10, 20, 30, 40}> {
        m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  s = Mul(d, d)  v = ReduceMean<axes=[-1]>(s)
        r = Sqrt(v)  n = Div(d, r)  t = Mul(n, w)  y = Add(t, b) }""")
    for number, node in enumerate(source.graph.node):
        node.name = f"/norm/{node.op_type}_{number}"
    replaced, feeds = (
        onnxlink.replace(source, {"*norm": onnxlink.op("LayerNormalization")}),
        {"x": normal(1, 4)},
    )
    assert_same(run(replaced, feeds), run(source, feeds), 1e-3)
