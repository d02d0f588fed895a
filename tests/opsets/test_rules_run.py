"""Every rule of the table is seen at work in some case."""

from contextlib import suppress

import pytest
from support import needs_opset

import onnxlink
from onnxlink._errors import Inexact
from onnxlink.opsets import route, steps
from opsets import test_ml, test_table
from opsets.hard_values import model_of
from opsets.step_cases import EXACT, INEXACT


@pytest.fixture
def seen(monkeypatch):
    """The rules that have changed a node, and those that have refused one."""
    seen = {"changed": set(), "refused": set()}

    def watched(rule):
        def watcher(node):
            before = node.node.SerializeToString()
            try:
                rule(node)
            except Inexact:
                seen["refused"].add(rule)
                raise
            if node.is_restructured or node.node.SerializeToString() != before:
                seen["changed"].add(rule)

        return rule and watcher

    for key, step in list(steps.STEPS.items()):
        monkeypatch.setitem(steps.STEPS, key, steps.Step(watched(step.up), watched(step.down)))
    route.route.cache_clear()
    yield seen
    route.route.cache_clear()


# Each rule, under the last of the operators that share it.
RULES = {
    rule: (name, version, direction)
    for (_, name, version), step in steps.STEPS.items()
    for direction, rule in (("up", step.up), ("down", step.down))
    if rule
}

# These never change a node: they let it pass, or refuse it.
GUARDS = {
    ("CastLike", 24, "up"),
    ("GroupNormalization", 21, "down"),
    ("If", 11, "down"),
    ("LabelEncoder", 4, "up"),
    ("MaxPool", 22, "up"),
    ("MeanVarianceNormalization", 29, "down"),
    ("MeanVarianceNormalization", 29, "up"),
    ("Mod", 28, "down"),
    ("OneHot", 11, "up"),
    ("Pad", 19, "down"),
    ("ScatterND", 18, "down"),
    ("ScatterND", 29, "down"),
}


@needs_opset(29)
@pytest.mark.filterwarnings("ignore:The model is exact at .*, but")
@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
def test_every_rule_rewrites_a_node_in_a_case_that_is_run_or_else_refuses_one(seen):
    for case in EXACT:
        onnxlink.convert(model_of(case.text, case.source), case.target)
    test_table.test_hamming_window_keeps_its_old_coefficients()
    test_ml.test_regressor_becomes_tree_ensemble_and_back(1, {})
    test_ml.test_classifier_becomes_tree_ensemble(
        "int64", {"classlabels_int64s": [7, 3, 5]}, "NONE"
    )
    test_ml.test_double_thresholds_go_down_only_if_they_fit()
    test_ml.test_label_encoder_up_and_down("(int64[N] x) => (string[N] y)", [1, 7, 0])
    test_ml.test_label_encoder_tensors_become_lists()
    assert {RULES[rule] for rule in RULES.keys() - seen["changed"]} == GUARDS

    for source, target, text, _ in INEXACT:
        with suppress(onnxlink.LinkError):
            onnxlink.convert(model_of(text, source), target)
    test_ml.test_label_encoder_with_a_repeated_key_is_refused()
    assert {RULES[rule] for rule in seen["refused"]} >= GUARDS
