"""What the tests of reading share."""

import numpy as np
from support import run, weights

import onnxlink


def normal(*shape):
    return weights(0, *shape)


def assert_runs_as(model, feeds, wanted, tolerance=1e-5):
    for optimize in (True, False):
        got = run(model, feeds, optimize=optimize)
        for name, value in wanted.items():
            assert np.shape(got[name]) == np.shape(value), name
            np.testing.assert_allclose(got[name], value, rtol=tolerance, atol=tolerance)


def cut_at(model, value):
    p = onnxlink.Pipeline()
    return p.build(outputs={value: p.add("net", model)[value]})


def imports(model):
    proto = model.to_proto() if isinstance(model, onnxlink.Model) else model
    return {entry.domain: entry.version for entry in proto.opset_import}
