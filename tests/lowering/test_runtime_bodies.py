"""The size rule and the body of each of onnxruntime's operators, against its kernel."""

import copy

import numpy as np
import onnx
import pytest
from inference.judging import facts_of, falsehoods
from onnxruntime.capi._pybind_state import get_all_operator_schema
from support import opset_of, refused, session

import onnxlink
from lowering.runtime_cases import CASES, f
from onnxlink.graph.runtime_operators import SIGNATURES, runtime_schema
from onnxlink.infer.rules import RULES
from onnxlink.opsets.bodies.runtime import ROWS

SCHEMAS = {
    (s.domain, s.name): s
    for s in get_all_operator_schema()
    if (s.domain, s.name) in SIGNATURES and s.since_version == 1
}
SETTINGS = [(13, False), (16, True), (22, True), (23, False)]


def hard_feeds(case):
    yield case.fed
    name, x = next(iter(case.fed.items()))
    if x.dtype.kind != "f" or "LSTM" in case.op_type:
        return
    for hard in (x + 8, x * 15, x * 0, x * 1e-3):
        yield case.fed | {name: hard.astype(x.dtype)}
    if "Gelu" in case.op_type or "Normalization" in case.op_type:
        yield case.fed | {name: np.where(np.arange(x.size).reshape(x.shape) == 1, np.nan, x)}
        yield {
            key: value[:0] if value.shape == x.shape else value for key, value in case.fed.items()
        }


def assert_like_the_kernel(got, wanted, tolerance):
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        scale = np.abs(np.nan_to_num(theirs)).max(initial=0) if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance * scale + 1e-7
        )


def resident(length, capacity, window):
    while length > capacity:
        length -= capacity - window + 1
    return length


def typed(model, outputs):
    for port, value in zip(model.graph.output, outputs, strict=True):
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, [None] * value.ndim))
    return model


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_body_computes_what_its_kernel_does(case):
    kernel = session(case.model(16, is_free=True), optimize=False)
    answers = [(feeds, kernel.run(None, feeds)) for feeds in hard_feeds(case)]
    for _, (_, *caches) in answers if case.attributes.get("sliding_window_cache") else ():
        for cache in caches:  # the kernel may leave the spare places unwritten
            for row, last in zip(cache, case.fed["seqlens_k"], strict=True):
                row[:, resident(last + 1, row.shape[1], case.attributes["local_window_size"]) :] = 0
    for opset, is_free in SETTINGS:
        if case.op_type == "LayerNormalization" and opset > 16:
            continue
        result = onnxlink.lower(typed(case.model(opset, is_free=is_free), answers[0][1])).to_proto()
        onnx.checker.check_model(result, full_check=True)
        assert [entry.domain for entry in result.opset_import] == [""]
        assert opset_of(result) in (opset, 21)
        for optimize in (False, True):
            runner = session(result, optimize=optimize)
            for feeds, wanted in answers:
                if is_free or all(value.size for value in feeds.values()) or feeds is case.fed:
                    assert_like_the_kernel(runner.run(None, feeds), wanted, case.tolerance)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_size_rule_is_true(case):
    runner = session(case.model(16), optimize=False)
    values = {f"out{at}": value for at, value in enumerate(runner.run(None, case.fed))}
    for is_free in (False, True):
        facts = facts_of(case.model(16, is_free=is_free))
        assert falsehoods(facts, case.fed, values)[0] == []
        assert all(facts.shape_of(name) is not None for name in values)
        assert not facts.misfits


@pytest.mark.parametrize("operator", SIGNATURES, ids=".".join)
def test_all_that_a_schema_has_is_tried_or_refused(operator):
    schema, own, row = SCHEMAS[operator], runtime_schema(*operator), ROWS[operator]
    assert operator in RULES
    cases = [case for case in CASES if (case.domain, case.op_type) == operator]
    taken = {word.partition("=")[0] for word in row.attributes.split()}
    assert taken == {name for case in cases for name in case.attributes}
    for name in schema.attributes.keys() - taken:
        changed = copy.copy(cases[0])
        changed.attributes = cases[0].attributes | {name: 1}
        with refused(f"{name}=1"):
            onnxlink.lower(changed.model(16))

    assert (len(own.inputs), len(own.outputs)) == (len(schema.inputs), len(schema.outputs))
    tried = {name for case in cases for name in case.fed | case.stored}
    tried |= {each.name for case in cases for each in own.outputs[: case.outputs]}
    assert {each.name for each in (*own.inputs, *own.outputs)} - tried == set(row.refused.split())
    for name in {each.name for each in own.inputs} - tried:
        changed = copy.copy(cases[0])
        changed.fed = cases[0].fed | {name: f(1)}
        with refused(f"the input {name}"):
            onnxlink.lower(changed.model(16))


@pytest.mark.parametrize(
    ("op_type", "name"),
    [
        (op_type, word.partition("=")[0])
        for (_, op_type), row in ROWS.items()
        for word in row.attributes.split()
        if "=" in word
    ],
)
def test_another_value_than_the_neutral_one_is_refused(op_type, name):
    case = copy.copy(next(case for case in CASES if case.op_type == op_type))
    case.attributes = case.attributes | {name: 2}
    with refused(op_type, f"{name}=2", "replace"):
        onnxlink.lower(case.model(16))


def test_a_further_input_or_a_refused_output_is_named():
    case = copy.copy(CASES[0])
    case.outputs = 4
    with refused("the output output_qk"):
        onnxlink.lower(case.model(16))
    gelu = next(case for case in CASES if case.op_type == "Gelu")
    with refused("the input number 1"):
        onnxlink.lower(gelu.model(16, inputs=["X", "X"]))


def test_a_zero_point_that_is_left_out_is_zero():
    """onnxruntime's schemas allow that, and it crashes on it."""
    case = copy.copy(next(case for case in CASES if case.op_type == "QLinearLeakyRelu"))
    scales = {name: value for name, value in case.stored.items() if "scale" in name}
    case.stored = scales | {f"{name}_zero_point": np.zeros((), np.uint8) for name in "XY"}
    wanted = session(case.model(16)).run(None, case.fed)
    case.stored = scales
    result = onnxlink.lower(typed(case.model(16), wanted))
    assert_like_the_kernel(session(result).run(None, case.fed), wanted, 1)
