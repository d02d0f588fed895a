"""The pass that states the true sizes where onnx infers others than onnxruntime computes.

onnxruntime believes onnx: it folds a later Shape to the wrong number, or refuses a later node.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import zip_longest

from onnx import GraphProto, NodeProto, TypeProto

from onnxlink._errors import LinkError, listing
from onnxlink._report import Report
from onnxlink.check.faults import new_misfit
from onnxlink.fast import NameScan
from onnxlink.graph import types
from onnxlink.graph.calls import callee_id
from onnxlink.graph.edit import copy_of
from onnxlink.graph.imports import require_ir_version, versions_of
from onnxlink.graph.walk import declarations, model_nodes, owners
from onnxlink.infer.context import Context
from onnxlink.infer.declared import is_refuted
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known, declaration_of, fixed
from onnxlink.infer.rules import ONNX_MAY_BE_WRONG, SHAPE_READERS
from onnxlink.infer.sizes import UNKNOWN, Symbol
from onnxlink.passes.redeclare import correct_values
from onnxlink.passes.stale_shapes import drop_stale_shapes
from onnxlink.rewrite.builder import Rewrite
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep
from onnxlink.storage.skeleton import Skeleton

_FIRST_SOUND_SLICE = 11  # before it, onnx gives a sliced free axis the name of the whole one


def pin_sizes(
    skeleton: Skeleton, sources: Iterable[Skeleton] | None = None, *, is_thorough: bool = True
) -> Report:
    """Only a thorough run asks about Slice and Range, which are everywhere and rarely wrong.

    With `sources`, a wrong size that cannot be stated, and that is new, is an error.
    """
    if not may_be_inferred_wrongly(skeleton, is_thorough=is_thorough):
        return Report()
    context = Context(skeleton)
    for facts in Facts.of_model(context).with_subgraphs():
        facts.infer_all()
    if not any(k.onnx_shape for outcome in context.outcomes.values() for k in outcome.outputs):
        return Report()
    pinner = _Pinner(context)
    pinner.run()
    if any(map(runtimes_differ, model_nodes(skeleton.proto))):
        sources = None  # what does not fit in onnxruntime may fit in another
    if sources is not None and (misfit := new_misfit(Facts.of_model(skeleton), sources)):
        raise LinkError(f"The parts cannot run rightly as they are wired: {misfit}.")
    if not pinner.pinned:
        return Report()
    require_ir_version(skeleton.proto)
    drop_stale_shapes(skeleton)  # they may have been inferred by onnx
    facts, outputs = Facts.of_model(skeleton), skeleton.proto.graph.output
    stale = [v for v in outputs if is_refuted(types.shape_of(v.type), facts.shape_of(v.name))]
    correct_values(facts, stale)
    return Report(
        notes=[f"stated the sizes of {listing(pinner.pinned, 3)}, which onnx infers wrongly"]
    )


def may_be_inferred_wrongly(skeleton: Skeleton, *, is_thorough: bool = False) -> bool:
    is_old = versions_of(skeleton.proto).get("", 0) < _FIRST_SOUND_SLICE
    suspects = ONNX_MAY_BE_WRONG - (set() if is_thorough or is_old else {"Slice", "Range"})
    return any(suspects.intersection(NameScan(each).op_types()) for each in owners(skeleton.proto))


class _Pinner(Sweep):
    changes_types = True

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.calls.called())
        self.pinned: dict[str, None] = {}
        self.has_shape_readers = bool(context.calls.count(SHAPE_READERS))
        self._declared_in = cache(lambda facts: {value.name for value in declarations(facts.graph)})

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        if node.op_type not in ONNX_MAY_BE_WRONG or callee_id(node) in self.context.functions:
            return super().rewrite_node(node, place)
        rewrite, body = Rewrite(node, place), GraphProto()
        if runtimes_differ(node) and not self.has_shape_readers:
            return None
        for position, name in enumerate(node.output[:]):
            known = place.facts.known(name)
            if not name or not known.onnx_shape or _is_pinned(name, place.facts):
                continue
            if (target := _target(known)) is not None:
                rewrite.after("Reshape", rewrite.literal(target), output=position)
            elif name not in self._declared_in(place.facts):
                body.value_info.add(name=name, type=_with_own_names(known, rewrite))
            else:
                continue
            self.pinned[name] = None
        if not rewrite.is_restructured and not body.value_info:
            return None
        body.node.extend(rewrite.nodes())
        return place.put(body)


def runtimes_differ(node: NodeProto) -> bool:
    """onnxruntime departs from the specification for such a pool, so its sizes suit no other."""
    given = {each.name: each for each in node.attribute} if node.op_type.endswith("Pool") else {}
    is_dilated = "dilations" in given and set(given["dilations"].ints) - {1}
    return bool(is_dilated) and "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME")


def _is_pinned(name: str, facts: Facts) -> bool:
    readers = [facts.index.nodes[at] for at in facts.index.readers.get(name, ())]
    if len(readers) != 1 or readers[0].op_type != "Reshape":
        return False
    target = facts.known(readers[0].input[-1]).values
    return target is not None and list(target) == _target(facts.known(name))


def _target(known: Known) -> list[int] | None:
    """The shape for a Reshape that changes nothing. None if that would not set onnx right."""
    pairs = list(zip_longest(known.shape or (), known.onnx_shape or ()))
    wrong = [size for size, inferred in pairs if inferred != size and inferred is not UNKNOWN]
    if not any(isinstance(inferred, int) and inferred != size for size, inferred in pairs):
        return None
    if fixed(wrong) is None or 0 in wrong:
        return None
    return [size if isinstance(size, int) else 0 for size in known.shape or ()]


def _with_own_names(known: Known, rewrite: Rewrite) -> TypeProto:
    """A declared name wins over an inferred one, so no buffer is shared on the wrong one."""
    type_ = copy_of(declaration_of(known))
    for dimension, inferred in zip(types.dimensions(type_), known.onnx_shape or (), strict=False):
        if isinstance(inferred, Symbol) and types.size_of(dimension) is None:
            dimension.dim_param = rewrite.fresh("size")
    return type_
