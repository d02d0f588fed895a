"""Every schema body and every rewrite, on hard values in onnxruntime."""

from contextlib import nullcontext, suppress

import onnx
import pytest
from support import operators, refused

import onnxlink
from onnxlink.graph import schemas
from opsets import body_cases, step_cases
from opsets.hard_values import CODES, Source, loads, model_of

pytestmark = pytest.mark.filterwarnings("ignore::onnxlink.LinkWarning")

NEWEST = onnx.defs.onnx_opset_version()
NEWEST_THAT_RUNS = next(
    opset
    for opset in range(NEWEST, 0, -1)
    if loads(model_of("(float x) => (float y) { y = Neg(x) }", opset))
)

IS_OLD_ONNX = NEWEST < 29
NEED_A_RECENT_REFERENCE = {"Attention", "MeanVarianceNormalization", "RMSNormalization"}
NEED_A_RECENT_REFERENCE |= {"Elu", "Selu", "Softplus"}  # the old one uses a plain exp

# The bodies that are refused, by operator and type, with a word of the reason.
REFUSED = {
    **{("Bernoulli", type_): "probability" for type_ in CODES},
    **{("LogCumSumExp", type_): "Log1p" for type_ in CODES},
    **{("ReduceLogSum", type_): "does not fit its types" for type_ in ("int32", "int64")},
}


def assert_as_accurate(result, source):
    result = result.to_proto()
    assert source.answers
    assert source.faults_of(result, optimize=False) == []
    assert source.faults_of(result, optimize=True) == []
    return result


def test_every_operator_with_a_body_has_a_case():
    covered = {case.name for case in body_cases.CASES}
    assert set(schemas.operators_with_bodies()) - covered == set()


@pytest.mark.parametrize(
    ("case", "type_"), [(case, t) for case in body_cases.CASES for t in case.types], ids=str
)
def test_a_body_is_as_accurate_as_its_operator(case, type_):
    if case.opset > NEWEST:
        pytest.skip("the installed onnx is older than this opset")
    if IS_OLD_ONNX and case.name in NEED_A_RECENT_REFERENCE:
        pytest.skip("the installed onnx's reference is no judge of this operator")
    undefined = body_cases.UNDEFINED.get(case.name, ())
    source = Source(case.text, case.opset, type_, case.sizes, case.given, undefined)
    opset = min(case.opset, NEWEST_THAT_RUNS)
    if reason := REFUSED.get((case.name, type_)):
        with refused(case.name, reason):
            onnxlink.inline(source.model, expand=case.name, opset=opset)
        return
    try:
        result = onnxlink.inline(source.model, expand=case.name, opset=opset)
    except onnxlink.LinkError as error:
        if IS_OLD_ONNX and "upgrade onnx" in str(error):
            pytest.skip(str(error))
        raise
    assert case.name not in operators(assert_as_accurate(result, source))

    if case.name == case.op_type and source.runs_in_onnxruntime and case.opset > 11:
        with suppress(onnxlink.LinkError) if case.name in body_cases.NOT_AT_11 else nullcontext():
            assert_as_accurate(onnxlink.convert(source.model, 11), source)


@pytest.mark.parametrize("case", step_cases.EXACT, ids=str)
def test_a_rewrite_is_as_accurate_as_its_source(case):
    if max(case.source, case.target) > NEWEST or case.target > NEWEST_THAT_RUNS:
        pytest.skip("the installed onnx or onnxruntime is older than this opset")
    for type_ in CODES if "{T}" in case.text else ["float"]:
        op_type = model_of(case.text, case.source, type_).graph.node[-1].op_type
        undefined = body_cases.UNDEFINED.get(op_type, ())
        source = Source(case.text, case.source, type_, {0, 1, *case.sizes}, undefined=undefined)
        assert_as_accurate(onnxlink.convert(source.model, case.target), source)
