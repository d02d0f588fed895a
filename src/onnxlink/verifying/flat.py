"""A model in the form that is easiest to study. No verdict rests on running it."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from onnxlink._errors import LinkError
from onnxlink.graph.calls import MOST_INLINED_NODES, function_id
from onnxlink.graph.index import Index
from onnxlink.graph.walk import reachable
from onnxlink.origins.artifact import Artifact
from onnxlink.passes.inline import Inlining, inline
from onnxlink.storage.skeleton import Skeleton

_flat: WeakKeyDictionary[Artifact, Skeleton] = WeakKeyDictionary()


def flat(model: Artifact) -> Skeleton:
    """A copy with sorted nodes, and with its functions inlined if they can be. Do not change it."""
    if model not in _flat:
        skeleton = model.skeleton.copy()
        if functions := set(map(function_id, skeleton.proto.functions)):
            try:
                inline(skeleton, {}, Inlining(functions, max_nodes=MOST_INLINED_NODES))
            except LinkError:
                skeleton = model.skeleton.copy()
        with suppress(LinkError):  # a cycle is for onnxruntime to report
            Index(skeleton.proto.graph).sort()
        _flat[model] = skeleton
    return _flat[model]


def given_sources(model: Artifact) -> list[Artifact]:
    """The models at the bottom of the history of `model`."""
    history = reachable([model], lambda each: each.origin.sources.values())
    return [each for each in history if not each.origin.sources]
