"""Every size rule against onnxruntime, on random nodes. Unknown is allowed; false is not."""

import os
import zlib

import numpy as np
import onnx
import pytest

from inference.judging import facts_of, falsehoods
from inference.random_nodes import run_all, seeds, trial
from onnxlink.graph.runtime_operators import SIGNATURES
from onnxlink.infer.declared import input_dimensions
from onnxlink.infer.rules import ONNX_IS_RIGHT, RULES

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})
TRIALS = int(os.environ.get("ONNXLINK_TRIALS", 120))
# Those whose sizes take arithmetic get more.
HARD = "AveragePool Conv ConvTranspose Einsum LpPool MaxPool Pad Range Reshape Resize STFT Slice Split".split()


def check(op_type, count):
    """Returns how many trials ran, and how many of their outputs had a known shape."""
    random = np.random.default_rng([zlib.crc32(op_type.encode()), count])
    trials = [trial(op_type, random) for _ in range(count)]
    run_all(trials)
    trials = [each for each in trials if each.outputs is not None]
    wrong, known = [], 0
    for each in trials:
        values = dict(
            zip((value.name for value in each.model.graph.output), each.outputs, strict=True)
        )
        if op_type == "Concat" and _passes_only_by_being_empty(each):
            continue
        facts = facts_of(each.model)
        found, complete = falsehoods(facts, each.feeds, values)
        if not input_dimensions(each.model.graph):
            found += _unnoticed_faults_of_onnx(each.model, facts, values)
        known += complete
        if found:
            sizes = {name: array.shape for name, array in each.feeds.items()}
            wrong.append(f"{found[0]}\n{sizes}\n{onnx.printer.to_text(each.model)}")
    assert not wrong, f"{len(wrong)} of {len(trials)}\n" + "\n".join(sorted(wrong, key=len)[:3])
    return len(trials), known


def _passes_only_by_being_empty(trial):
    """A free axis is taken to obey the specification, which onnxruntime waives for empty inputs."""
    ports = [value.type.tensor_type.shape.dim for value in trial.model.graph.input]
    axis, result = trial.model.graph.node[0].attribute[0].i, np.array(trial.outputs[0].shape)
    return any(
        any(d.dim_param for d in port) and np.delete(result != array.shape, axis).any()
        for port, array in zip(ports, trial.feeds.values(), strict=True)
    )


def _unnoticed_faults_of_onnx(model, facts, values):
    """onnxruntime folds a Shape on what onnx infers, so the engine must know where that is wrong."""
    for output in onnx.shape_inference.infer_shapes(model).graph.output:
        dimensions, value = output.type.tensor_type.shape.dim, values[output.name]
        inferred = tuple(
            d.dim_value for d in dimensions if d.HasField("dim_value") and d.dim_value >= 0
        )
        if inferred and len(inferred) == len(dimensions) and inferred != value.shape:
            known = facts.known(output.name)
            if known.onnx_shape is None or known.shape != value.shape:
                yield f"onnx infers {inferred} for {value.shape}, and the engine {known}"


@pytest.mark.exhaustive
@pytest.mark.parametrize("op_type", OPERATORS)
def test_no_rule_is_false(op_type):
    if op_type not in seeds():
        pytest.skip("no case with plain tensors")
    check(op_type, TRIALS * (8 if op_type in HARD else 1))


@pytest.mark.parametrize("op_type", HARD)
def test_the_hard_rules_know_most_sizes(op_type):
    ran, known = check(op_type, 60)
    assert ran >= 10
    assert known >= ran / 2


def test_the_tables_name_only_operators():
    newer = "BitCast CumProd Expm1 Log1p LogCumSumExp Swish TensorScatter".split()
    assert {name for _, name in RULES.keys() - SIGNATURES.keys()}.union(ONNX_IS_RIGHT) <= {
        *OPERATORS,
        *newer,
    }
