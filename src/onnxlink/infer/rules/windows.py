"""Convolutions, pools and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from onnxlink.infer.known import fixed
from onnxlink.infer.node import Misfit, Node, Shapes
from onnxlink.infer.sizes import UNKNOWN, Size, at_most, ceil_divide, maximum, minimum

# A free size times such a scale is not rounded, below some millions of elements on the axis.
_MOST_EXACT_SCALE = 64


class _Window(NamedTuple):
    """One spatial axis."""

    size: Size
    span: Size  # of the dilated kernel
    stride: int
    before: int
    after: int

    @property
    def room(self) -> Size:
        """How far the kernel can move."""
        return self.size + self.before + self.after - self.span


def _windows(node: Node, kernel: Sequence[Size]) -> list[_Window]:
    sizes, rank = node.shape()[2:], len(kernel)
    if len(sizes) != rank:
        raise Misfit(f"its kernel has {rank} axes")
    dilations, strides = (node.get(name) or [1] * rank for name in ("dilations", "strides"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads = (node.get("pads") if node.get("auto_pad") != "VALID" else None) or [0] * 2 * rank
    return [
        _Window(*row) for row in zip(sizes, spans, strides, pads[:rank], pads[rank:], strict=True)
    ]


def _keeps_size(node: Node) -> bool:
    return node.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def conv(node: Node) -> Shapes:
    filters, channels, *kernel = node.shape(3 if node.op_type == "QLinearConv" else 1)
    if node.input(0).shape is None:
        return [(UNKNOWN, filters, *[UNKNOWN] * len(kernel))]
    result = [node.shape()[0], filters]
    for window in _windows(node, kernel):
        if _keeps_size(node):
            result.append(ceil_divide(window.size, window.stride))
        else:
            result.append(window.room // window.stride + 1)
    node.same(node.shape()[1], channels * node.get("group", 1))
    return [result]


def pool(node: Node) -> Shapes:
    kernel = node.get("kernel_shape")
    result = list(node.shape()[:2])
    for window, length in zip(_windows(node, kernel), kernel, strict=True):
        if _keeps_size(node):
            # onnxruntime works out the padding as if the kernel were not dilated.
            covered = (ceil_divide(window.size, window.stride) - 1) * window.stride + length
            window = window._replace(size=covered, before=0, after=0)
        if node.get("ceil_mode"):
            # A last window that starts in the padding is dropped.
            inside = ceil_divide(window.size + window.before, window.stride)
            result.append(minimum(ceil_divide(window.room, window.stride) + 1, inside))
        else:
            result.append(_steps(window) + 1)
    return [result]


def _steps(window: _Window) -> Size:
    """A pool's division rounds towards zero, so its kernel may be somewhat larger than the axis."""
    steps, least_room = window.room // window.stride, window._replace(size=1).room
    if at_most(0, least_room):
        return steps
    if at_most(1 - window.stride, least_room):
        return maximum(steps, 0)
    return maximum(steps, minimum(ceil_divide(window.room, window.stride), 0))


def conv_transpose(node: Node) -> Shapes:
    channels, filters, *kernel = node.shape(1)
    windows = _windows(node, kernel)
    node.same(node.shape()[1], channels)
    result = [node.shape()[0], filters * node.get("group", 1)]
    if stated := node.get("output_shape"):
        return [result + stated[-len(kernel) :]]
    for window, extra in zip(windows, node.get("output_padding") or [0] * len(kernel), strict=True):
        full = (window.size - 1) * window.stride + window.span + extra
        if _keeps_size(node):
            result.append(minimum(full, window.size * window.stride))
        else:
            result.append(full - window.before - window.after)
    return [result]


def resize(node: Node, precision: type = np.float32) -> Shapes:
    """onnxruntime multiplies in single precision."""
    result = list(node.shape())
    axes = node.get("axes") or range(len(result))
    if wanted := node.values(3):
        if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            wanted = _keeping_ratio(node, [result[axis] for axis in axes], wanted)
    else:
        scales = node.values(1 if len(node.inputs) < 3 else 2, "scales")
        wanted = [_scaled(result[at], by, precision) for at, by in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, wanted, strict=True):
        result[axis] = size
    return [result]


def _scaled(size: Size, scale: Any, precision: type) -> Size:
    if not isinstance(scale, float):
        return UNKNOWN
    if isinstance(size, int):
        return int(precision(size) * precision(scale))
    ratio = Fraction(scale)
    is_exact = max(ratio.numerator, ratio.denominator) <= _MOST_EXACT_SCALE
    return size * ratio.numerator // ratio.denominator if is_exact else UNKNOWN


def _keeping_ratio(node: Node, sizes: list[Size], wanted: list[Size]) -> list[Size]:
    own, limits = fixed(sizes), fixed(wanted)
    if own is None or limits is None or 0 in own:
        return [UNKNOWN] * len(sizes)
    scales = np.array(limits, np.float32) / np.array(own, np.float32)
    scale = scales.min() if node.get("keep_aspect_ratio_policy") == "not_larger" else scales.max()
    return [int(float(scale * np.float32(size)) + 0.5) for size in own]


def stft(node: Node) -> Shapes:
    """The signal may lack its last axis, as PyTorch exports it."""
    batch, samples = node.shape()[:2]
    length = node.values(3)[0] if node.has(3) else node.shape(2)[0]
    frames = (samples - length) // node.values(1)[0] + 1
    return [(batch, frames, length // 2 + 1 if node.get("onesided", 1) else length, 2)]
