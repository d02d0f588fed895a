"""Dropout, the normalizations and the poolings."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from onnxlink.rewrite.builder import Rewrite, require

_MASK = "its mask is read, and runtimes fill that differently before and after opset 12"


def dropout_up_10(node: Rewrite) -> None:
    """The mask had the type of the data, and is now boolean."""
    if node.uses_output(1):
        node.after("Cast", output=1, to=helper.np_dtype_to_tensor_dtype(node.known_dtype(0)))
    else:
        del node.node.output[1:]


def dropout_down_10(node: Rewrite) -> None:
    if node.uses_output(1):
        node.after("Cast", output=1, to=TensorProto.BOOL)
    else:
        del node.node.output[1:]


def dropout_up_12(node: Rewrite) -> None:
    require(not node.uses_output(1), _MASK)
    if (ratio := node.pop("ratio")) is not None:
        node.set_input(1, node.literal(ratio, np.float32))


def dropout_down_12(node: Rewrite) -> None:
    require(not node.uses_output(1), _MASK)
    ratio = node.constant(1)
    if node.input(2) and node.known(2, "training_mode").any():
        require(ratio is not None and not ratio.any(), "the older operator has no training_mode")
    if ratio is not None:  # outside training the ratio has no effect, so an unknown one can go
        node.set(ratio=float(ratio.item()))
    node.drop("seed")
    node.keep_inputs(1)


def batch_norm_up_9(node: Rewrite) -> None:
    """With spatial=0, the statistics have a value for each feature and not each channel."""
    if node.pop("spatial", 1) or len(node.shape(1) or ()) == 1:
        return
    require(not any(node.node.output[1:]), "spatial=0 was removed, and it is in training mode")
    del node.node.output[1:]
    data, scale, bias, mean, variance = node.node.input
    epsilon = node.literal(node.get("epsilon", 1e-5), node.known_dtype(0))
    deviation = node.before("Sqrt", node.before("Add", variance, epsilon))
    normalized = node.before("Div", node.before("Sub", data, mean), deviation)
    node.become("Add", node.before("Mul", normalized, scale), bias)


def batch_norm_up_14(node: Rewrite) -> None:
    """Training was asked for by listing more outputs, two of which are gone."""
    if not any(node.node.output[1:]):
        del node.node.output[1:]
        return
    require(not node.uses_output(3) and not node.uses_output(4), "its saved statistics are read")
    node.set(training_mode=1)
    _fill_outputs(node, 3)


def batch_norm_down_14(node: Rewrite) -> None:
    _fill_outputs(node, 5 if node.pop("training_mode", 0) else 1)


def _fill_outputs(node: Rewrite, count: int) -> None:
    outputs = (node.node.output[:] + [""] * count)[:count]
    node.node.output[:] = [name or node.fresh("statistic") for name in outputs]


def group_norm_up_21(node: Rewrite) -> None:
    """Scale and bias had a value for each group, and now have one for each channel."""
    groups, shape = node.get("num_groups"), node.shape(0)
    channels = None if shape is None else shape[1]
    if node.dtype(0) == np.float64:
        node.set(stash_type=TensorProto.DOUBLE)  # it used to compute in the type of its input
    if channels == groups:
        return
    repeats = ""
    for index in (1, 2):
        value = node.constant(index)
        if isinstance(channels, int) and value is not None:
            spread = node.literal(np.repeat(value, channels // groups), value.dtype)
        elif isinstance(channels, int):
            group_of_channel = np.repeat(np.arange(groups), channels // groups)
            spread = node.before("Gather", node.input(index), node.literal(group_of_channel))
        else:
            repeats = repeats or node.before(
                "Div", node.before("Shape", node.input(0), start=1, end=2), node.literal([groups])
            )
            column = node.before("Reshape", node.input(index), node.literal([-1, 1]))
            spread = node.before(
                "Reshape", node.before("Expand", column, repeats), node.literal([-1])
            )
        node.set_input(index, spread)


def spell_out_axes(node: Rewrite) -> None:
    """onnx's checker rejects a MeanVarianceNormalization 13 that relies on its default axes."""
    node.set(axes=node.get("axes", [0, 2, 3]))


def mean_variance_up_29(node: Rewrite) -> None:
    require(node.get("axes") != [], "runtimes do not agree on what empty axes meant")


def no_dilations(node: Rewrite) -> None:
    require(set(node.pop("dilations", [])) <= {1}, "the older operator has no dilations")


def max_pool_down_8(node: Rewrite) -> None:
    node.drop("storage_order")  # it only orders the indices, which came with it


def pool_up_22(node: Rewrite) -> None:
    require(not any(_skips_a_window(node)), "a window starts in the padding, and no longer counts")


def pool_down_22(node: Rewrite) -> None:
    if node.get("auto_pad", "NOTSET").startswith("SAME"):
        node.drop("ceil_mode")  # the padding sets the size, but older inference adds a window
    skips = _skips_a_window(node)
    if any(skips):
        require(all(skips), "a window starts in the padding, and used to count")
        node.set(ceil_mode=0)


def _skips_a_window(node: Rewrite) -> list[bool]:
    """For each axis that `ceil_mode` may lengthen: whether the extra window starts past the end.

    Runtimes skip such a window at every opset. Shape inference does so only from 22 on, so the
    two disagree where the sizes are fixed.
    """
    if not node.get("ceil_mode", 0) or node.get("auto_pad", "NOTSET").startswith("SAME"):
        return []
    kernel = node.get("kernel_shape")
    ones, rank = [1] * len(kernel), len(kernel)
    pads = node.get("pads", [0] * 2 * rank)
    sizes = (node.shape(0) or (None,) * (rank + 2))[2:]
    skips = []
    for axis, size in enumerate(sizes):
        stride = node.get("strides", ones)[axis]
        span = (kernel[axis] - 1) * node.get("dilations", ones)[axis] + 1
        if not isinstance(size, int):
            skips += [False] * (stride > 1)
        elif (room := size + pads[axis] + pads[axis + rank] - span) % stride:
            skips.append((room // stride + 1) * stride >= size + pads[axis])
    return skips
