"""Transformations keep the outputs of generated models.

The usual run is seeded and short. ONNXLINK_EXAMPLES (`make fuzz`) asks for that many new ones.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, given, reject, settings
from hypothesis import strategies as st
from support import checked, names, nodes_of, run, weights

import onnxlink
from generated import twins
from generated.oracle import evaluate
from generated.strategies import OPSETS, models
from onnxlink import compose, inliner
from onnxlink.fast import stamps
from onnxlink.graph import binding

PROPERTIES = 23  # in all of tests/, without one that runs out of new examples
LONG_RUN = int(os.environ.get("ONNXLINK_EXAMPLES", 0))
examples = settings(
    max_examples=LONG_RUN // PROPERTIES or 120,
    derandomize=not LONG_RUN,
    phases=[Phase.generate, Phase.shrink] if LONG_RUN else [Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=[
        HealthCheck.too_slow,
        HealthCheck.data_too_large,
        HealthCheck.large_base_example,
    ],
)
any_model = models(mixed_opsets=True, graph_arguments=True)
pytestmark = pytest.mark.filterwarnings(
    "ignore:onnx's checker rejects the result, as it does a source",
    "ignore:Dropped the function .*, which nothing calls",
)

X = weights(0, 3, 2, 2)


def assert_near(got, wanted):
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-4 * max(1, np.abs(wanted).max()))


def hides_a_name(graph, around=frozenset()):
    """onnxruntime's optimizer confuses a body's input with an outer value of the same name."""
    own = {
        *names(graph.input),
        *names(graph.initializer),
        *(n for node in graph.node for n in node.output),
    }
    bodies = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return bool(own & around) or any(hides_a_name(body, around | own) for body in bodies)


def has_constant_if(graph):
    """onnxruntime's optimizer may crash as it folds nested Ifs that hold an unread Loop."""
    constants = set(names(graph.initializer))
    return any(node.op_type == "If" and node.input[0] in constants for node in graph.node)


def assert_computes(result, wanted_for):
    """By the oracle and, once the functions are gone, by the checker and onnxruntime.

    Those two have faults of their own around calls.
    """
    result = result.to_proto() if isinstance(result, onnxlink.Model) else result
    flat = checked(inliner.inline_local_functions(result) if result.functions else result)
    may_optimize = not hides_a_name(flat.graph) and not has_constant_if(flat.graph)
    for flag in map(np.array, (True, False)):
        feeds = {v.name: X if v.type.tensor_type.shape.dim else flag for v in result.graph.input}
        assert_near(evaluate(result, *feeds.values())[0], wanted_for(flag))
        [got] = run(flat, feeds, optimize=bool(flag) and may_optimize).values()
        assert_near(got, wanted_for(flag))


def like(model):
    return lambda flag: evaluate(model, X, flag)[0]


@contextmanager
def unchanged(*arguments):
    before = [model.SerializeToString() for model in arguments]
    try:
        yield
    except onnxlink.LinkError as error:
        # Hypothesis fails the test if this throws most examples away.
        is_unproven = "is not known" in str(error) or "may give different shapes" in str(error)
        if "Cannot convert" in str(error) and is_unproven:
            reject()
        raise
    assert [model.SerializeToString() for model in arguments] == before


def check_inlining(model):
    with unchanged(model):
        result = inliner.inline_local_functions(model, convert_version=True)
    assert not result.functions
    assert_computes(result, like(model))
    assert inliner.inline_local_functions(result) == result


@examples
@given(any_model)
def test_inlining_keeps_outputs_and_twice_equals_once(model):
    check_inlining(model)


@examples
@given(models(graph_arguments=True))
def test_simplifying_keeps_outputs_and_twice_equals_once(model):
    with unchanged(model):
        result = onnxlink.simplify(model).to_proto()
    assert_computes(result, like(model))
    assert onnxlink.simplify(result).to_proto() == result


@examples
@given(any_model, st.data())
def test_inlining_some_functions(model, data):
    ids = sorted({(function.domain, function.name) for function in model.functions})
    kept = [id_ for id_ in ids if data.draw(st.booleans())]
    with unchanged(model):
        at_one_opset = inliner.inline_selected_functions(model, kept, True, convert_version=True)
        inliner.inline_local_functions(at_one_opset, convert_version=True)
    for flag in map(np.array, (True, False)):
        assert_near(evaluate(at_one_opset, X, flag)[0], like(model)(flag))
    assert_computes(inliner.inline_local_functions(at_one_opset, True), like(model))


@examples
@given(models(graph_arguments=True))
def test_the_fast_routes_agree_with_their_plain_twins(model):
    with mock.patch.multiple(stamps, _USES_BEFORE_STAMPING=0, _COPIES_FOR_A_MATRIX=1):
        stamped = inliner.inline_local_functions(model)
    assert stamped == inliner.inline_local_functions(model)
    with twins.in_place_of_the_fast_routes():
        assert stamped == inliner.inline_local_functions(model)
    for owner in (model.graph, *model.functions):
        twins.assert_scan_agrees(owner)


@examples
@given(
    models(graph_arguments=True),
    st.sampled_from(["p_", "F/", "t"]),
    st.lists(st.booleans(), min_size=7, max_size=7),
)
def test_prefixing(model, prefix, flags):
    interface = names([*model.graph.input, *model.graph.output])
    if flags[2] != flags[3] and any(prefix + name in interface for name in interface):
        reject()
    with unchanged(model):
        result = compose.add_prefix(model, prefix, *flags)
    assert names(result.graph.input) == [prefix * flags[2] + name for name in interface[:2]]
    assert_computes(result, like(model))


@examples
@given(any_model, st.sampled_from(OPSETS))
def test_converting(model, opset):
    with unchanged(model):
        result = onnxlink.convert(model, opset).to_proto()
    assert {f.opset_import[0].version for f in (result, *result.functions)} == {opset}
    assert_computes(result, like(model))


@examples
@given(models(), st.sampled_from([13, 18]))
def test_expanding(model, opset):
    with unchanged(model):
        result = onnxlink.inline(model, opset=opset).to_proto()
        result = inliner.inline_selected_functions(result, [], True, inline_schema_functions=True)
    assert "Softmax" not in [node.op_type for node in nodes_of(result.graph)]
    for flag in map(np.array, (True, False)):
        feeds = dict(zip(names(model.graph.input), (X, flag), strict=True))
        [got] = run(checked(result), feeds, optimize=False).values()
        assert_near(got, like(model)(flag))


def in_a_row(first, second):
    return lambda flag: evaluate(second, like(first)(flag), flag)[0]


@examples
@given(models(graph_arguments=True), models(graph_arguments=True))
def test_merging(first, second):
    io_map = [(first.graph.output[0].name, second.graph.input[0].name)]
    flags = {model.graph.input[1].name for model in (first, second)}
    shared = flags if len(flags) == 1 else []
    ends = [
        *names(first.graph.input),
        second.graph.output[0].name,
        *([] if shared else [second.graph.input[1].name]),
    ]
    prefix = "m2_" * (len(set(ends)) < len(ends))
    with unchanged(first, second):
        result = compose.merge_models(
            first, second, io_map, prefix2=prefix, shared_inputs=shared, reconcile=True
        )
    assert_computes(result, in_a_row(first, second))


def as_step(model):
    """The model with the inputs `in` and `flag`, and the output `out`."""
    p = onnxlink.Pipeline()
    part = p.add(
        "g", model, dict(zip(names(model.graph.input), map(p.input, ("in", "flag")), strict=True))
    )
    return p.build(outputs={"out": part[model.graph.output[0].name]})


@examples
@given(any_model, models())
def test_chaining(first, second):
    with unchanged(first, second):
        result = onnxlink.chain(as_step(first), as_step(second), as_step(first), share="flag")
    assert_computes(result, lambda flag: evaluate(first, in_a_row(first, second)(flag), flag)[0])


@examples
@given(models(), models())
def test_a_loop_in_a_switch(first, second):
    with unchanged(first, second):
        twice = onnxlink.loop(as_step(first), carry={"out": "in"}, count=2)
        result = onnxlink.switch("which", then=twice, otherwise=as_step(second))
    assert_computes(result, lambda flag: (in_a_row(first, first) if flag else like(second))(flag))


@examples
@given(any_model, st.booleans())
def test_saving_and_loading_is_lossless(model, external_data):
    with tempfile.TemporaryDirectory() as folder:
        source, copy, again = (Path(folder, name) for name in ("a.onnx", "b.onnx", "c.onnx"))
        onnx.save(model, source)
        onnxlink.load(source).save(copy, external_data=external_data)
        onnxlink.load(copy).save(again, external_data=False)
        assert onnx.load(copy) == onnx.load(again)
        # Data that has been external says so afterwards that it no longer is.
        assert (
            str(onnx.load(again)).replace("data_location: DEFAULT", "").split()
            == str(model).split()
        )


def test_the_properties_fail_when_a_scope_rule_is_broken():
    """A body's subgraphs keep their own names, which may then capture the caller's values."""

    @settings(examples, max_examples=2000, phases=[Phase.generate], report_multiple_bugs=False)
    @given(models())
    def inlining_keeps_outputs(model):
        check_inlining(model)

    with (
        mock.patch.object(binding, "each_local", return_value=lambda graph: {}),
        pytest.raises((AssertionError, onnx.checker.ValidationError)),
    ):
        inlining_keeps_outputs()
