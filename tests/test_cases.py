"""The small models in cases/, each of which stands for a kind of fault that other tools have.

A case's JSON has `call` and `kwargs`; then `feeds` and `expect`, or `error_mentions`; and perhaps
`absent_ops`, `functions_left` and `must_contain`.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import HAS_SOUND_ATTENTION, assert_close, checked, operators, run

import onnxlink

CASES = sorted((Path(__file__).parent / "cases").iterdir())


def arrays(specs):
    return {name: np.array(spec["value"], spec["dtype"]) for name, spec in specs.items()}


@pytest.mark.filterwarnings("ignore::onnxlink.LinkWarning")
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder):
    if folder.name == "schema-attention" and not HAS_SOUND_ATTENTION:
        pytest.skip("this onnx has a faulty body for Attention")
    case = json.loads((folder / "case.json").read_text())
    models = [onnx.load(path) for path in sorted(folder.glob("m*"))]
    before = [model.SerializeToString() for model in models]
    module = onnxlink.compose if case["call"] == "merge_models" else onnxlink.inliner
    call = getattr(module, case["call"])

    if "error_mentions" in case:
        with pytest.raises(onnxlink.LinkError) as raised:
            call(*models, **case["kwargs"])
        assert [
            w for w in case["error_mentions"] if w.lower() not in str(raised.value).lower()
        ] == []
    else:
        result = checked(call(*models, **case["kwargs"]))
        assert set(operators(result)).isdisjoint(case.get("absent_ops", ()))
        assert len(result.functions) == case.get("functions_left", len(result.functions))
        assert [text for text in case.get("must_contain", ()) if text not in str(result)] == []
        for feeds, expected in zip(case["feeds"], case["expect"], strict=True):
            for optimize in (False, True):
                got = run(result, arrays(feeds), optimize=optimize)
                assert_close({name: got[name] for name in expected}, arrays(expected))
    assert [model.SerializeToString() for model in models] == before
