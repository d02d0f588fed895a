"""LabelEncoder, of ai.onnx.ml."""

from __future__ import annotations

import numpy as np

from onnxlink._errors import Inexact
from onnxlink.graph.constants import Array
from onnxlink.rewrite.builder import Rewrite, require

_LISTS = {"float32": "float", "int64": "int64", "object": "string"}


def up_2(node: Rewrite) -> None:
    """One list of strings, mapped to or from their positions, became keys and values."""
    classes = node.pop("classes_strings", [])
    require(classes and len(set(classes)) == len(classes), "its classes are empty or repeat")
    positions = list(range(len(classes)))
    if node.known_dtype(0) == np.int64:
        node.set(keys_int64s=positions, values_strings=classes)
    else:
        node.set(keys_strings=classes, values_int64s=positions)


def down_2(node: Rewrite) -> None:
    strings = node.pop("keys_strings") or node.pop("values_strings")
    numbers = node.pop("keys_int64s") or node.pop("values_int64s")
    are_positions = strings and numbers and sorted(numbers) == list(range(len(strings)))
    require(
        are_positions and len(set(strings)) == len(strings),
        "the older operator maps only between strings and their positions",
    )
    node.drop("default_float")
    node.set(classes_strings=[string for _, string in sorted(zip(numbers, strings, strict=True))])


def up_4(node: Rewrite) -> None:
    """Version 4 settles what a NaN key and a repeated key mean."""
    for kind in _LISTS.values():
        keys = node.get(f"keys_{kind}s", [])
        is_plain = len(set(keys)) == len(keys) and all(key == key for key in keys)
        require(is_plain, "a key is NaN or repeats, and the versions differ on that")


def down_4(node: Rewrite) -> None:
    for role in ("keys", "values", "default"):
        if (values := tensor_attribute(node, f"{role}_tensor")) is None:
            continue
        kind = _LISTS.get(values.dtype.name)
        require(kind, f"the older operator has no {role} of type {values.dtype}")
        items = values.ravel().tolist()
        node.set(
            **{f"default_{kind}": items[0]} if role == "default" else {f"{role}_{kind}s": items}
        )
    up_4(node)


def tensor_attribute(node: Rewrite, name: str) -> Array | None:
    """Take a tensor attribute off the node."""
    if (tensor := node.pop(name)) is None:
        return None
    if (values := node.facts.array_of(tensor)) is None:
        raise Inexact(f"its {name} cannot be read")
    return values
