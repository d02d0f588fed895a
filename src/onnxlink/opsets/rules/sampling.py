"""Upsample, Resize, RoiAlign and GridSample."""

from __future__ import annotations

import numpy as np

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array
from onnxlink.opsets.bodies.common import fixed_size
from onnxlink.opsets.rules.common import spread_over_axes
from onnxlink.rewrite.builder import Rewrite, require

_COORDINATES = "coordinate_transformation_mode"
_ROI, _SCALES, _SIZES = 1, 2, 3
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def upsample_up_10(node: Rewrite) -> None:
    node.rename("Resize")
    if node.get("mode") == "bilinear":
        node.set(mode="linear")
    if node.target > 10:  # only here is it known that no scale is below one
        _to_resize_11(node, "floor")
        node.version = 11


def resize_down_10(node: Rewrite) -> None:
    require((node.known(1, "scales") >= 1).all(), "Upsample, which came before it, cannot shrink")
    node.rename("Upsample")


def resize_up_11(node: Rewrite) -> None:
    """Nearest used to round down on an axis that grows, and up on one that shrinks."""
    scales = node.constant(1)
    if node.get("mode", "nearest") != "nearest" or (scales is not None and (scales >= 1).all()):
        _to_resize_11(node, "floor")
        return
    if scales is None or (scales > 1).any():
        if scales is None:
            one = node.literal(1, np.float32)
            grow, shrink = (node.before(op, node.input(1), one) for op in ("Max", "Min"))
        else:
            grow, shrink = (
                node.literal(f(scales, 1), np.float32) for f in (np.maximum, np.minimum)
            )
        modes = {_COORDINATES: "asymmetric", "nearest_mode": "floor"}
        node.after("Resize", _no_roi(node), grow, **modes)  # type: ignore[arg-type]
        node.set_input(1, shrink)
    _to_resize_11(node, "ceil")


def _to_resize_11(node: Rewrite, nearest_mode: str) -> None:
    node.node.input.insert(_ROI, _no_roi(node))
    node.set(**{_COORDINATES: "asymmetric"})
    if node.get("mode", "nearest") == "nearest":
        node.set(nearest_mode=nearest_mode)


def _no_roi(node: Rewrite) -> str:
    return node.literal([], np.float32)


def resize_down_11(node: Rewrite) -> None:
    mode, coordinates = node.get("mode", "nearest"), node.pop(_COORDINATES, "half_pixel")
    rounding = node.pop("nearest_mode", "round_prefer_floor")
    require(mode != "cubic", "the older operator has no cubic mode")
    by_sizes = bool(node.input(_SIZES))
    scales = _scales_from_sizes(node) if by_sizes else node.constant(_SCALES)
    if mode == "linear":
        require(coordinates == "asymmetric", f"the older operator has no {coordinates} coordinates")
    else:
        require(
            scales is not None and _picks_as_opset_10(scales, coordinates, rounding),
            f"the older operator cannot be shown to pick as {coordinates} with {rounding} does",
        )
    node.drop("cubic_coeff_a", "exclude_outside", "extrapolation_value")
    node.set_input(1, node.literal(scales, np.float32) if by_sizes else node.input(_SCALES))
    node.keep_inputs(2)


def _picks_as_opset_10(scales: Array, coordinates: str, rounding: str) -> bool:
    if coordinates == "asymmetric":
        allowed = {"floor": scales >= 1, "ceil": scales <= 1}.get(rounding, scales == 1)
        return bool(allowed.all())
    # At a whole scale, the nearest centre is the pixel that the output pixel lies in.
    centred = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    return centred and bool((scales % 1 == 0).all())


def _scales_from_sizes(node: Rewrite) -> Array:
    sizes, shape = node.known(_SIZES, "sizes"), node.known_shape(0)
    if not all(isinstance(size, int) and size > 0 for size in shape):
        raise Inexact("the older operator takes scales, and the input's size is not fixed")
    lengths = np.array(shape, np.float32)
    scales: Array = sizes.astype(np.float32) / lengths
    require(
        (scales.astype(np.float64) * lengths == sizes).all(), "no scales give its sizes exactly"
    )
    return scales


def resize_up_13(node: Rewrite) -> None:
    if node.get(_COORDINATES) == "tf_half_pixel_for_nn":
        is_floor = node.get("mode", "nearest") == "nearest" and node.get("nearest_mode") == "floor"
        require(is_floor, "tf_half_pixel_for_nn was removed")
        node.set(**{_COORDINATES: "half_pixel", "nearest_mode": "round_prefer_ceil"})
    if node.input(_SIZES):
        node.set_input(_SCALES, "")  # it had to be given empty, and must now be left out
    if node.get(_COORDINATES) != "tf_crop_and_resize" and node.constant(_ROI) is not None:
        node.set_input(_ROI, "")


def resize_down_13(node: Rewrite) -> None:
    for index in (_ROI, _SCALES):
        if not node.input(index):
            node.set_input(index, _no_roi(node))


def resize_down_18(node: Rewrite) -> None:
    if node.get("mode", "nearest") == "nearest":
        node.drop("antialias")
    if not node.input(_SIZES):
        node.drop("keep_aspect_ratio_policy")
    if not (axes := node.pop("axes")):
        return
    shape = node.known_shape(0)
    rank = len(shape)
    if node.get(_COORDINATES) == "tf_crop_and_resize":
        node.set_input(_ROI, spread_over_axes(node, _ROI, axes, [0] * rank + [1] * rank, rows=2))
    else:
        node.set_input(_ROI, "")
    if node.input(_SIZES):
        resized = {node.from_front(axis) for axis in axes}
        others = [0 if axis in resized else size for axis, size in enumerate(shape)]
        is_fixed = all(isinstance(size, int) for size in others)
        fill = others if is_fixed else node.before("Shape", node.input(0))
        node.set_input(_SIZES, spread_over_axes(node, _SIZES, axes, fill))
    else:
        node.set_input(_SCALES, spread_over_axes(node, _SCALES, axes, [1] * rank))


def resize_down_19(node: Rewrite) -> None:
    """The symmetric mode corrects for a rounded output size, so with none it is `half_pixel`."""
    if node.get(_COORDINATES) == "half_pixel_symmetric":
        require(_is_unrounded(node), "the older operator has no half_pixel_symmetric coordinates")
        node.set(**{_COORDINATES: "half_pixel"})


def _is_unrounded(node: Rewrite) -> bool:
    if node.input(_SIZES):
        return bool(node.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    if (scales := node.constant(_SCALES)) is None:
        return False
    lengths = [fixed_size(node, 0, axis) or 1 for axis in node.get("axes") or range(len(scales))]
    return bool((scales.astype(np.float64) * lengths % 1 == 0).all())


def roi_align_up_16(node: Rewrite) -> None:
    node.set(**{_COORDINATES: "output_half_pixel"})


def roi_align_down_16(node: Rewrite) -> None:
    coordinates = node.pop(_COORDINATES, "half_pixel")
    require(coordinates == "output_half_pixel", "the older operator has no half_pixel coordinates")


def grid_sample_up_20(node: Rewrite) -> None:
    if (mode := node.get("mode")) in _GRID_MODES:
        node.set(mode=_GRID_MODES[mode])


def grid_sample_down_20(node: Rewrite) -> None:
    require(len(node.shape(1) or node.known_shape(0)) == 4, "the older operator takes only images")
    for old, new in _GRID_MODES.items():
        if node.get("mode") == new:
            node.set(mode=old)
