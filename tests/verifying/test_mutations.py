"""The bundled exports, damaged in single ways. `mutation.py` has the method."""

from collections import Counter

import onnx
import pytest
from support import MODELS

from verifying import mutation

KNOWN = [
    path
    for path in sorted(MODELS.glob("*.onnx"))
    if max(entry.version for entry in onnx.load(path).opset_import)
    <= onnx.defs.onnx_opset_version()
]


@pytest.mark.exhaustive
def test_damage_is_caught_and_located():
    total, misses = Counter(), []
    for path in KNOWN:
        tally, missed = mutation.measure(path)
        total, misses = total + tally, misses + missed
    assert total["mutants"] >= 200
    assert all(total[kind.__name__] >= 8 for kind in mutation.KINDS), total
    assert total["caught"] >= 0.98 * total["mutants"], misses
    assert total["located"] >= 0.9 * total["mutants"], misses


@pytest.mark.filterwarnings("ignore::onnxlink.LinkWarning")
@pytest.mark.parametrize("path", KNOWN, ids=lambda path: path.stem)
def test_no_exact_transform_raises_an_alarm(path):
    count, raised = mutation.alarms(path)
    assert count >= 3
    assert raised == []
