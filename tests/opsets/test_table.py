"""The table of steps against the schemas of the installed onnx."""

from itertools import pairwise

import onnx
import pytest
from support import parse, refused

import onnxlink
from onnxlink.graph import schemas
from onnxlink.opsets import route, steps
from onnxlink.opsets.versions import JUDGED


def all_steps():
    operators = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    for domain, name in sorted(operators):
        if domain in JUDGED:
            for older, newer in pairwise(schemas.history(domain, name)):
                if newer.since_version >= JUDGED[domain].start:
                    yield older, newer


def test_every_step_of_the_installed_onnx_is_judged():
    """If this fails, read the new steps' texts, list those that need it, and extend JUDGED."""
    unjudged = [
        (newer.name, newer.since_version)
        for older, newer in all_steps()
        if newer.since_version not in JUDGED[newer.domain]
        or (
            schemas.signature(older) != schemas.signature(newer)
            and (newer.domain, newer.name, newer.since_version) not in steps.STEPS
        )
    ]
    assert unjudged == []
    assert len(list(all_steps())) > 250


def test_the_table_names_only_real_steps():
    for domain, name, version in steps.STEPS:
        if version <= schemas.newest_version(domain) and schemas.history(domain, name):
            assert schemas.schema_at(domain, name, version).since_version == version, name


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="opset 29")
@pytest.mark.filterwarnings("ignore:.*onnxruntime loads no opset above")
def test_hamming_window_keeps_its_old_coefficients():
    from onnx.reference import ReferenceEvaluator
    from support import assert_close, run

    source = parse("g () => (float[7] y) <int64 n = {7}> { y = HammingWindow (n) }", 17)
    [got] = ReferenceEvaluator(onnxlink.convert(source, 29).to_proto()).run(None, {})
    assert_close(got, run(source)["y"])


def test_a_step_that_the_table_lacks_is_refused_if_it_changes_a_signature(monkeypatch, request):
    request.addfinalizer(route.route.cache_clear)
    route.route.cache_clear()
    monkeypatch.delitem(steps.STEPS, ("", "Reshape", 14))
    model = parse("g (float[2] x) => (float[2] y) <int64[1] s = {2}> { y = Reshape(x, s) }", 13)
    with refused("Reshape", "newer than this onnxlink"):
        onnxlink.convert(model, 14)
