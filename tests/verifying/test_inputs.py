"""Made-up inputs reach what a fault may hide behind."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import from_array
from support import MODELS, cli, parse, save

import onnxlink
from verifying.kit import check_told_apart, needs_narrow_arrays, normal, with_weight

IF = "If(c) <then_branch = a () => (float[N] r) { r = Neg(x) }, else_branch = b () => (float[N] s) { s = Sin(x) }>"


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("(int64 mode, float[N] x) => (float[N] y) <int64 k = {77}> { c = Equal(mode, k)  y = " + IF + "}", "Neg", "Abs"),
        ("(float t, float[N] x) => (float[N] y) <float k = {1e6}> { c = Less(t, k)  y = " + IF + "}", "Sin", "Cos"),
        ("(bool[B] c, float[B] x) => (float[B] y) { n = Neg(x)  y = Where(c, x, n) }", "(c, x, n)", "(c, x, x)"),
        ("(float[N] x) => (float[N] y) <float k = {60}> { y = Min(x, k) }", "{60}", "{61}"),
        ("(float[N] x, float[N] z) => (float[N] y) { y = Sub(x, z) }", "(x, z)", "(z, x)"),
        ("(int8[N] x) => (int8[N] y) { y = Abs(x) }", "Abs", "Identity"),
        ("(int64[N] x) => (int64[N] y) { y = Abs(x) }", "Abs", "Identity"),
        ("(double[N] x) => (double[N] y) <double k = {1.0001}> { y = Mul(x, k) }", "1.0001", "1"),
        ("(float[N] x, float[1] w = {2}) => (float[N] y) <float[1] two = {2}> { y = Mul(x, w) }", "(x, w)", "(x, two)"),
        ("(float[N] x, bool c = {1}) => (float[N] y) { y = " + IF + "}", "{1}", "{0}"),
        ("(float[N] x) => (float[M] y) <float[1] f = {-1e9}> { s = Sin(x)  y = Concat<axis=0>(s, f) }", "Sin", "Cos"),
        ("(float[N] x) => (float[M] y) <float[1] f = {0}> { i = Log(f)  n = Sqrt(i)  y = Concat<axis=0>(x, i, n) }", "i, n)", "n, i)"),
        ('(string[N] x) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder<keys_strings=["Oslo", "Lima", "Pune"], values_int64s=[1, 2, 3]>(x) }', "2, 3", "2, 4"),
        ("(int64[N] x) => (float[N,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s=[700, 900], zeros=0>(x) }", "700, 900", "900, 700"),
        ('(map(string, float) x) => (float[1,2] y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["p", "q"]>(x) }', '"p", "q"', '"q", "p"'),
    ],
    ids="mode threshold where clip swap int8 int64 double override default filler nan labels one-hot map".split(),
)  # fmt: skip
def test_a_hidden_fault_is_found(text, old, new):
    assert old in text
    check_told_apart(*(parse(f"g {t}", ai_onnx_ml=2) for t in (text, text.replace(old, new))))


def test_a_variance_that_cancels_is_found():
    text = """g (float[B,64] x) => (float[B,1] y) <int64[1] k = {1}> { m = ReduceMean(x, k)  %s }"""
    sound = "d = Sub(x, m)  q = Mul(d, d)  y = ReduceMean(q, k)"
    cancelling = "s = Mul(x, x)  e = ReduceMean(s, k)  mm = Mul(m, m)  y = Sub(e, mm)"
    check_told_apart(parse(text % sound), parse(text % cancelling))


def test_the_last_row_of_a_large_table_is_read():
    text = "g (int64[B,S] ids) => (float[B,S,2] y) { i = Cast<to=6>(ids)  y = Gather(w, i) }"
    w = normal(50_000, 2)
    check_told_apart(with_weight(text, w), with_weight(text, np.vstack([w[:-1], w[:1]])))


def test_every_leaf_of_a_tree_of_switches_is_run():
    def tree(last):
        model = parse(f"g (float[N] x) => (float[N] y) {{ y = {last}(x) }}")
        for k, side in enumerate("TTFTFFT"):
            other = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")
            then, otherwise = (model, other) if side == "T" else (other, model)
            model = onnxlink.switch(f"c{k}", then=then, otherwise=otherwise)
        return model

    assert onnxlink.verify(tree("Sin"))
    check_told_apart(tree("Sin"), tree("Cos"))


def test_sizes_and_rates_of_a_speech_detector_are_found():
    """As Silero VAD has them: no size has a name, and each rate takes one length."""
    text = """g (float[?,?] sound, float[2,?,4] state, int64 sr) => (float[2,?,4] y)
        <int64 high = {16000}, int64[1] k = {1}> {
        c = Equal(sr, high)
        level = If(c) <
            then_branch = a () => (float[?,1] r) { p = MatMul(sound, w)  r = ReduceMean(p, k) },
            else_branch = b () => (float[?,1] s) { q = MatMul(sound, v)  s = ReduceMax(q, k) }>
        y = Add(state, level) }"""
    models = [with_weight(t, normal(576, 3)) for t in (text, text.replace("Max", "Min"))]
    for model in models:
        model.graph.initializer.append(from_array(normal(288, 3), "v"))
    assert "took then and else" in str(onnxlink.verify(onnxlink.chain(models[0])))
    check_told_apart(*models)


def test_the_size_of_an_image_is_found():
    text = """g (float[N,C,H,W] x) => (float[N,P] y) <float[49] positions = {%s}> {
        patches = Conv<strides=[32, 32]>(x, w)  f = Flatten(patches)  y = PRelu(f, positions) }"""
    model = with_weight(text % ",".join("2" * 49), normal(1, 3, 32, 32))
    assert onnxlink.verify(onnxlink.chain(model))


def test_a_setting_that_decides_a_size_stays_small():
    text = "g (float[1,1,4,4] x, float[4] s) => (float[?,?,?,?] y) { y = Resize(x, , s) }"
    assert onnxlink.verify(onnxlink.chain(parse(text)))


@needs_narrow_arrays
@pytest.mark.parametrize("type_", ["bfloat16", "float8e4m3fn", "float8e5m2", "int4", "uint4"])
def test_narrow_types_are_fed_and_read(type_):
    reading = "Cast<to=1>(x)" if "float" in type_ else "DequantizeLinear(x, one)"
    writing = f"Cast<to={getattr(onnx.TensorProto, type_.upper())}>(f)"
    if "int" in type_:
        writing = writing.replace("Cast<to", "QuantizeLinear<output_dtype").replace("f)", "f, one)")
    text = f"g ({type_}[N] x) => ({type_}[N] y) <float one = {{1}}> {{ r = {reading}  f = Add(r, one)  y = {writing} }}"
    model = parse(text, opset=21)
    assert onnxlink.verify(onnxlink.chain(model, model))
    assert check_told_apart(model, parse(text.replace("Add", "Sub"), opset=21)).first == "f"


def test_a_size_that_is_small_only_at_the_input_is_refused():
    model = onnxlink.chain(MODELS / "t5_encoder.onnx")
    with pytest.warns(onnxlink.LinkWarning, match="'seq' is too large"):
        assert not onnxlink.verify(model, dims={"seq": 30_000})


def test_a_link_with_a_tokenizer_in_front_verifies(here):
    extensions = pytest.importorskip("onnxruntime_extensions")
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    tokenizer = parse(
        """g (string[1] text) => (int64[1,L] input_ids, int64[1,L] attention_mask)
        <int64[1] k = {0}> { ids, kinds, mask = ai.onnx.contrib.BertTokenizer(text)
        input_ids = Unsqueeze(ids, k)  attention_mask = Unsqueeze(mask, k) }""",
        ai_onnx_contrib=1,
    )
    tokenizer.graph.node[0].attribute.append(helper.make_attribute("vocab_file", "\n".join(words)))
    arguments = "chain", save(tokenizer, here / "t.onnx"), MODELS / "bert_topic.onnx", "--strict"
    assert "verified  topic" in cli(*arguments, "-o", "a.onnx").stdout
    library = "--custom-ops", extensions.get_library_path()
    assert "verified  topic" in cli(*arguments, "-o", "b.onnx", *library).stdout
    assert "the models match" in cli("diff", "a.onnx", "b.onnx", *library).stdout
