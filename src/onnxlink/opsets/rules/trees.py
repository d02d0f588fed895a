"""The tree ensembles of ai.onnx.ml, which version 5 folded into one operator."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxlink.graph.constants import Array
from onnxlink.graph.imports import ML
from onnxlink.opsets.rules.labels import tensor_attribute
from onnxlink.rewrite.builder import Rewrite, require

_MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
_AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
_TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
# onnxruntime swaps the codes of SOFTMAX and LOGISTIC in TreeEnsemble, so these become nodes.
_LAST_TRANSFORM = {"NONE": None, "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}
_SIDES = ("true", "false")


def down_3(node: Rewrite) -> None:
    """Thresholds and weights could not be doubles."""
    for name in [a.name for a in node.node.attribute if a.name.endswith("_as_tensor")]:
        if (values := tensor_attribute(node, name)) is not None and values.size:
            _set_floats(node, name.removesuffix("_as_tensor"), values)


def _set_floats(node: Rewrite, name: str, values: Array) -> None:
    with np.errstate(over="ignore"):
        fits = np.array_equal(values.astype(np.float32), values, equal_nan=True)
    require(fits, f"its {name} would be rounded to 32 bits")
    node.set(**{name: values.astype(np.float32)})


def regressor_up_5(node: Rewrite) -> None:
    transform, base = node.get("post_transform", "NONE"), _numbers(node, "base_values")
    targets = node.get("n_targets")
    require(targets, "it has no n_targets, which the newer operator needs")
    require(targets > 1 or transform == "NONE", "runtimes differ on transforming a single score")
    attributes = _ensemble(node, "target", targets)
    attributes["aggregate_function"] = _AGGREGATES.index(node.get("aggregate_function", "SUM"))
    if transform not in _LAST_TRANSFORM:
        require(not base.any(), f"{transform} cannot follow base values there")
        attributes["post_transform"], transform = _TRANSFORMS.index(transform), "NONE"
    node.become(f"{ML}.TreeEnsemble", node.input(0), **attributes)
    if base.any():
        node.after("Add", node.literal(base, node.known_dtype(0)))
    if last := _LAST_TRANSFORM[transform]:
        node.after(last)
    if node.known_dtype(0) != np.float32:
        node.after("Cast", to=TensorProto.FLOAT)


def classifier_up_5(node: Rewrite) -> None:
    strings = node.get("classlabels_strings")
    labels = strings or node.get("classlabels_int64s")
    transform, base = node.get("post_transform", "NONE"), _numbers(node, "base_values")
    require(len(labels) > 2, "runtimes have rules of their own for two classes")
    require(transform in _LAST_TRANSFORM, f"{transform} has no standard operator")
    # A class that no leaf scores cannot win in the old operator; as a zero it could in the new.
    weights = _numbers(node, "class_weights")
    trees = set(node.get("class_treeids"))
    leaves = set(zip(node.get("class_treeids"), node.get("class_nodeids"), strict=True))
    all_scored = base.size or (trees and len(weights) == len(leaves) * len(labels))
    require(all_scored or (weights > 0).all(), "a class without a score could win there")
    scores = node.before(
        f"{ML}.TreeEnsemble", node.input(0), **_ensemble(node, "class", len(labels))
    )
    if base.any():
        scores = node.before("Add", scores, node.literal(base, node.known_dtype(0)))
    best = node.before("ArgMax", scores, axis=1, keepdims=0)
    if node.known_dtype(0) != np.float32:
        scores = node.before("Cast", scores, to=TensorProto.FLOAT)
    node.take_last_output(_LAST_TRANSFORM[transform] or "Identity", scores)
    names = {"values_strings" if strings else "values_int64s": labels}
    node.become(f"{ML}.LabelEncoder", best, keys_int64s=list(range(len(labels))), **names)


def _numbers(node: Rewrite, name: str) -> Array:
    tensor = node.get(f"{name}_as_tensor")
    values = None if tensor is None else node.facts.array_of(tensor)
    return np.asarray(node.get(name, []) if values is None else values, np.float64)


def _ensemble(node: Rewrite, leaf_prefix: str, targets: int) -> dict[str, Any]:
    """The attributes of a TreeEnsemble. A leaf scores one target, so each gets its own trees."""
    dtype = node.known_dtype(0)
    require(dtype.kind == "f" and len(node.shape(0) or "2d") == 2, "it takes only float matrices")
    ids = list(zip(node.get("nodes_treeids"), node.get("nodes_nodeids"), strict=True))
    modes = [mode.decode() for mode in node.get("nodes_modes")]
    require({*modes} <= {*_MODES, "LEAF"}, "it has a kind of branch that is not standard")
    splits = _numbers(node, "nodes_values")
    require(np.array_equal(splits.astype(dtype), splits, True), "its thresholds would be rounded")
    features = node.get("nodes_featureids")
    missing = node.get("nodes_missing_value_tracks_true") or [0] * len(ids)
    children = {side: node.get(f"nodes_{side}nodeids") for side in _SIDES}

    scores: dict[int, dict[int, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    columns = [node.get(f"{leaf_prefix}_{name}") for name in ("treeids", "nodeids", "ids")]
    for tree, leaf, target, weight in zip(
        *columns, _numbers(node, f"{leaf_prefix}_weights"), strict=True
    ):
        scores[tree][target][leaf] = scores[tree][target].get(leaf, 0.0) + weight
    rows_of: dict[int, list[int]] = defaultdict(list)
    for row, (tree, _) in enumerate(ids):
        rows_of[tree].append(row)
    if node.get("aggregate_function", "SUM") != "SUM":
        is_plain = all(
            [len(leaves) for leaves in scores[tree].values()]
            == [sum(modes[r] == "LEAF" for r in rows)]
            for tree, rows in rows_of.items()
        )
        require(is_plain, "only a sum can take trees that score several targets")

    new: dict[str, list[Any]] = defaultdict(list)
    for tree, rows in rows_of.items():
        branches = [row for row in rows if modes[row] != "LEAF"]
        for target, weights in scores[tree].items():
            first = len(new["nodes_modes"])
            position = {ids[row][1]: first + index for index, row in enumerate(branches)}
            new["tree_roots"].append(first)
            # A tree that is one leaf becomes a branch with that leaf on both sides.
            for row in branches or rows[:1]:
                new["nodes_modes"].append(_MODES.index(modes[row]) if branches else 0)
                new["nodes_splits"].append(splits[row])
                new["nodes_featureids"].append(features[row] if branches else 0)
                new["nodes_missing_value_tracks_true"].append(missing[row])
                below = {side: children[side][row] if branches else ids[row][1] for side in _SIDES}
                # onnxruntime 1.22 takes a branch for a leaf if both its sides have one number.
                if len(new["leaf_weights"]) in map(position.get, below.values()):
                    new["leaf_weights"].append(0.0)
                    new["leaf_targetids"].append(target)
                for side, child in below.items():
                    new[f"nodes_{side}leafs"].append(int(child not in position))
                    new[f"nodes_{side}nodeids"].append(
                        position.get(child, len(new["leaf_weights"]))
                    )
                    if child not in position:
                        new["leaf_weights"].append(weights.get(child, 0.0))
                        new["leaf_targetids"].append(target)
    as_tensors: dict[str, Any] = {
        "nodes_modes": np.uint8,
        "nodes_splits": dtype,
        "leaf_weights": dtype,
    }
    tensors = {k: numpy_helper.from_array(np.array(new[k], t)) for k, t in as_tensors.items()}
    return {**new, **tensors, "n_targets": targets}


def ensemble_down_5(node: Rewrite) -> None:
    """Write a TreeEnsemble as a TreeEnsembleRegressor."""
    require(node.known_dtype(0) == np.float32, "the older operator gives only floats")
    targets, transform = node.get("n_targets"), _TRANSFORMS[node.get("post_transform", 0)]
    require(targets > 1 or transform == "NONE", "runtimes differ on transforming a single score")
    require(not _LAST_TRANSFORM.get(transform), "runtimes differ on what its post_transform means")
    modes, splits, weights = (
        np.ravel(tensor_attribute(node, name)).tolist()  # type: ignore[arg-type]
        for name in ("nodes_modes", "nodes_splits", "leaf_weights")
    )
    require(max(modes) < len(_MODES), "the older operator has no BRANCH_MEMBER")
    features, leaf_targets = node.get("nodes_featureids"), node.get("leaf_targetids")
    missing = node.get("nodes_missing_value_tracks_true") or [0] * len(modes)
    children = {s: (node.get(f"nodes_{s}leafs"), node.get(f"nodes_{s}nodeids")) for s in _SIDES}

    old: dict[str, list[Any]] = defaultdict(list)
    for tree, root in enumerate(node.get("tree_roots")):
        queue = [(False, root)]
        for number, (is_leaf, row) in enumerate(queue):  # grows as it is read
            require(number <= 2 * len(modes), "its branches do not form trees")
            old["nodes_treeids"].append(tree)
            old["nodes_nodeids"].append(number)
            old["nodes_modes"].append("LEAF" if is_leaf else _MODES[modes[row]])
            old["nodes_values"].append(0.0 if is_leaf else splits[row])
            old["nodes_featureids"].append(0 if is_leaf else features[row])
            old["nodes_missing_value_tracks_true"].append(0 if is_leaf else missing[row])
            for side, (are_leaves, rows) in children.items():
                old[f"nodes_{side}nodeids"].append(0 if is_leaf else len(queue))
                queue += [] if is_leaf else [(are_leaves[row], rows[row])]
            if is_leaf:
                old["target_treeids"].append(tree)
                old["target_nodeids"].append(number)
                old["target_ids"].append(leaf_targets[row])
                old["target_weights"].append(weights[row])
    aggregate = _AGGREGATES[node.get("aggregate_function", 1)]
    settings = {"n_targets": targets, "post_transform": transform, "aggregate_function": aggregate}
    node.become(f"{ML}.TreeEnsembleRegressor", node.input(0), **old, **settings)
