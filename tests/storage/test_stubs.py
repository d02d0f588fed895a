"""A stub keeps its own weight, and what a pass changes on it."""

import onnx
import pytest
from support import dense, refused, save, weights

from onnxlink.storage import reader, writer
from onnxlink.storage.skeleton import Skeleton


@pytest.fixture(params=["proto", "typed proto", "file", "data file"])
def skeleton(request, here):
    model = dense(0)
    if request.param == "typed proto":
        model.graph.initializer[0].ClearField("raw_data")
        model.graph.initializer[0].float_data.extend(weights(0, 32, 32).ravel())
    model.graph.initializer[0].doc_string = "old"
    if "proto" in request.param:
        return Skeleton.borrowing(model)
    return reader.read(save(model, here / "m.onnx", "w.bin" if "data" in request.param else None))


@pytest.mark.parametrize("doc_string", ["new", ""])
@pytest.mark.parametrize("external_data", [None, False, True])
def test_edits_to_a_large_tensor_are_kept(skeleton, doc_string, external_data):
    [stub] = skeleton.proto.graph.initializer
    stub.name, stub.doc_string, stub.dims[:] = "v", doc_string, [4, 256]
    if external_data is None:
        result = skeleton.into_proto()
    else:
        writer.write(skeleton, "out.onnx", writer.Options(external_data))
        result = onnx.load("out.onnx")
    [tensor] = result.graph.initializer
    assert (tensor.name, tensor.doc_string) == ("v", doc_string)
    assert onnx.numpy_helper.to_array(tensor).tolist() == weights(0, 4, 256).tolist()


def test_dims_that_no_longer_fit_the_values_are_refused(skeleton):
    skeleton.proto.graph.initializer[0].dims[:] = [32, 33]
    for use in (lambda: writer.write(skeleton, "out.onnx"), skeleton.into_proto):
        with refused("'w'", "[32, 33]"):
            use()
