"""A model in the form that is easiest to study. No verdict rests on running it."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

from onnxlink._errors import LinkError
from onnxlink.graph.calls import MOST_INLINED_NODES, function_id
from onnxlink.graph.index import Index
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Transformed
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


def variant(model: Artifact, skeleton: Skeleton) -> Artifact:
    """A changed copy of `model`, in the form that a runtime takes."""
    return Artifact(skeleton, Transformed(model), model.name)


def given_sources(model: Artifact) -> list[Artifact]:
    """The models at the bottom of the history of `model`."""
    seen, pending = {model: None}, [model]
    while pending:
        for source in pending.pop().origin.sources.values():
            if source not in seen:
                seen[source] = None
                pending.append(source)
    return [each for each in seen if not each.origin.sources]
