"""Keeping a callee's default alive when the function that calls it is kept.

`Keep<b>` passes `a=@b` to a callee whose `a` has a default. Once that callee is inlined, nothing
would supply the default for a call of `Keep` that leaves `b` out. So such calls get a `Keep` of
their own, which does not pass `a`.
"""

from __future__ import annotations

from collections.abc import Collection

from onnx import NodeProto

from onnxlink._errors import Inexact
from onnxlink.graph.calls import FunctionId, callee_id
from onnxlink.graph.edit import copy_of, remove_where
from onnxlink.graph.walk import all_nodes
from onnxlink.infer.context import Context
from onnxlink.rewrite.place import Place
from onnxlink.rewrite.sweep import Sweep


class DefaultKeeper(Sweep):
    visits_uncalled = True

    def __init__(self, context: Context, chosen: Collection[FunctionId]) -> None:
        calls = context.calls
        self._defaulted: dict[FunctionId, set[str]] = {}  # by chosen function
        concerned = []
        for id_ in calls.callees_first:
            function = calls.functions[id_]
            forwards = any(callee in chosen for callee in calls.callees[id_])
            nodes = all_nodes(function) if forwards else ()
            passed_on = {reference for node in nodes for reference in self._at_risk(node).values()}
            own = {default.name for default in function.attribute_proto[:]}
            if id_ in chosen:
                self._defaulted[id_] = own | passed_on
            elif passed_on - own:
                concerned.append(id_)
        self.is_needed = bool(concerned)
        super().__init__(context, calls.reaching(concerned))

    def rewrite_node(self, node: NodeProto, place: Place) -> list[NodeProto] | None:
        result = self.descend(node, place)
        try:
            unset = {
                n for n, ref in self._at_risk(node).items() if place.facts.attribute(ref) is None
            }
        except Inexact:  # nothing calls this function
            unset = set()
        if unset:
            result = result or copy_of(node)
            remove_where(result.attribute, lambda attribute: attribute.name in unset)
        return None if result is None else [result]

    def _at_risk(self, node: NodeProto) -> dict[str, str]:
        """The references that `node` passes where a default stands behind, by attribute."""
        defaulted = self._defaulted.get(callee_id(node), ())
        attributes = node.attribute[:] if defaulted else ()
        return {
            a.name: a.ref_attr_name for a in attributes if a.ref_attr_name and a.name in defaulted
        }
