"""Edits keep the outputs of generated models, with their branches, loops and functions."""

import numpy as np
import pytest
from generated.strategies import models
from generated.test_properties import X, assert_computes, examples, like, unchanged
from hypothesis import given
from hypothesis import strategies as st

import onnxlink

pytestmark = pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a")


@examples
@given(models(graph_arguments=True), st.sampled_from([True, False, None]))
def test_fixing_the_shape_and_binding_the_condition(model, condition):
    data, flag = (value.name for value in model.graph.input)
    bind = {} if condition is None else {flag: condition}
    with unchanged(model):
        result = onnxlink.edit(model, shapes={data: X.shape}, bind=bind)
    wanted = like(model)
    assert_computes(result, wanted if condition is None else lambda _: wanted(np.array(condition)))
