"""The walk of the forward pass over a model's graphs, one node after the other."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from onnx import GraphProto, NodeProto, TypeProto, helper, numpy_helper

from onnxlink._errors import LinkError
from onnxlink.analysis.folding import literal
from onnxlink.graph import schemas, types
from onnxlink.graph.calls import CallGraph, callee_id
from onnxlink.graph.imports import (
    ANY_DEFAULT_OPSET,
    FIRST_OPSET_WITH_INTEGER_CONSTANTS,
    Versions,
    feedable_inputs,
    versions_of,
)
from onnxlink.graph.index import Index
from onnxlink.graph.names import Names
from onnxlink.graph.walk import constant_tensor, declarations, describe_node, subgraphs
from onnxlink.opsets.steps import ML
from onnxlink.passes.specializing import classical, control, shapes, values
from onnxlink.passes.specializing.branches import Lifter
from onnxlink.passes.specializing.declaring import Declarer, claims_in
from onnxlink.passes.specializing.functions import Functions
from onnxlink.passes.specializing.known import Known, Visible
from onnxlink.passes.weights import as_constants
from onnxlink.storage.skeleton import Skeleton


@dataclass
class _Root:
    """A main graph or a function's body, with all the graphs inside it."""

    versions: Versions
    lifter: Lifter
    has_folded: bool = False


class Forward:
    """One run over a model. With `declares` it folds nothing and updates only those values."""

    def __init__(
        self,
        skeleton: Skeleton,
        fixed: Mapping[str, int],
        symbols: Mapping[str, str],
        *,
        declares: Collection[str] | None = None,
    ) -> None:
        self.skeleton, self.declares, self.folds = skeleton, declares, declares is None
        model = skeleton.proto
        self._inputs = feedable_inputs(model)
        sizes = [s for value in self._inputs.values() for s in types.shape_of(value.type) or ()]
        self.declarer = Declarer(fixed, {size for size in sizes if isinstance(size, str)}, symbols)
        self.calls = CallGraph(model)
        self.functions = Functions(self.calls, self._visit_body)
        self.lifted: list[str] = []
        self.has_met_obscurity = False  # only then may it have believed a claim
        self._main = _Root(versions_of(model), Lifter(model.graph))
        self._numbers = count()

    def run(self) -> Visible:
        given = {n: self.declarer.believed(Known(), v.type) for n, v in self._inputs.items()}
        walk = _Walk(self, self._main, self.skeleton.proto.graph, Visible(), is_certain=True)
        walk.run(given)
        return walk.scope

    def finish(self) -> None:
        """The last changes, once the dead nodes are gone."""
        self._main.lifter.restore_names()
        self.functions.adopt(self._main.versions.get("", ANY_DEFAULT_OPSET))

    def named(self, known: Known, name: str | None) -> Known:
        """With a new symbol for each unknown size, so that it is known again when it comes back.

        A value of the main graph passes its `name`, and so has the same symbols in every run.
        """
        if known.shape is None or None not in known.shape:
            return known
        stem = f"#{next(self._numbers)}" if name is None else f"#:{name}"
        sizes = [f"{stem}:{at}" if size is None else size for at, size in enumerate(known.shape)]
        return replace(known, type=helper.make_tensor_type_proto(known.element_type, sizes))

    def _visit_body(
        self, graph: GraphProto, inputs: Sequence[Known], versions: Versions, is_certain: bool
    ) -> tuple[list[Known], bool]:
        root = _Root(self._main.versions | versions, Lifter(graph))
        walk = _Walk(self, root, graph, Visible(), is_certain)
        outputs = walk.run({v.name: known for v, known in zip(graph.input, inputs, strict=True)})
        if root.has_folded:
            Index(graph).remove_dead()
            root.lifter.restore_names()
            Index(graph).splice({0: [*as_constants(graph), *graph.node[:1]]})
        return outputs, root.has_folded


class _Walk:
    """The pass over one graph. `is_certain` says that the graph runs whenever the model does."""

    def __init__(
        self, forward: Forward, root: _Root, graph: GraphProto, outer: Visible, is_certain: bool
    ) -> None:
        self._forward, self._root, self._graph = forward, root, graph
        self._is_certain = is_certain
        self._is_main = graph is forward.skeleton.proto.graph
        self.scope = outer.new_child()
        self._claims = claims_in(graph)
        self._outputs = {value.name for value in graph.output}

    def run(self, inputs: Mapping[str, Known]) -> list[Known]:
        graph, forward = self._graph, self._forward
        self._learn_weights(graph)
        for name, known in inputs.items():
            self._define(name, known)
        pending, done = deque(graph.node[:]), []
        while pending:
            node = pending.popleft()
            if forward.folds and (condition := self._condition(node)) is not None:
                pending.extendleft(reversed(self._lift(node, condition)))
            else:
                self._learn(node)
                done += self._folded(node) if forward.folds else [node]
        if forward.folds:
            del graph.node[:]
            graph.node.extend(done)
        self._declare()
        return [self._known(value.name) for value in graph.output]

    def _known(self, name: str) -> Known:
        return self.scope.get(name) or Known()

    def _learn_weights(self, graph: GraphProto) -> None:
        skeleton = self._forward.skeleton
        for tensor in graph.initializer[:]:
            self.scope[tensor.name] = Known.of_tensor(tensor, skeleton)
        for sparse in graph.sparse_initializer[:]:
            self.scope[sparse.values.name] = Known.of_tensor(sparse, skeleton)

    def _learn(self, node: NodeProto) -> None:
        inputs = [self._known(name) if name else None for name in node.input[:]]
        try:
            results = self._results(node, inputs)
        except shapes.CannotFit as reason:
            # In a branch or a loop, the node may never run.
            if self._is_certain:
                raise self._contradiction(node, str(reason)) from None
            results = []
        is_obscured = results is None or any(k is not None and k.is_obscured for k in inputs)
        found = dict(zip(node.output[:], results or (), strict=False))
        for name in filter(None, node.output[:]):
            known = found.get(name) or Known()
            if is_obscured or known.is_obscured:
                self._forward.has_met_obscurity = True
                known = self._forward.declarer.believed(known, self._claims.get(name))
            elif not types.is_known(known.type) and name in self._claims:
                known = Known(types.covering(self._claims[name], TypeProto()))
            self._define(name, known)

    def _define(self, name: str, known: Known) -> None:
        self.scope[name] = self._forward.named(known, name if self._is_main else None)

    def _results(self, node: NodeProto, inputs: list[Known | None]) -> list[Known] | None:
        """None if inference has nothing to say about the operator."""
        forward, id_ = self._forward, callee_id(node)
        if id_ in forward.calls.functions:
            return forward.functions.after(node, self.scope, self._is_certain)
        version = self._root.versions.get(node.domain, 0)
        if graphs := subgraphs(node):
            if (rule := control.rule_for(node, version)) is not None:
                return rule(node, inputs, self._visit)
            for graph in graphs:
                claimed = [forward.declarer.believed(Known(), v.type) for v in graph.input]
                self._visit(graph, claimed)
            return None
        if id_ == ("", "Constant", ""):
            return self._constant(node)
        if (schema := schemas.schema_at(node.domain, node.op_type, version)) is None:
            return None
        if not node.domain and (computed := values.computed(node, inputs)):
            return computed
        if node.domain == ML and (by_rows := classical.inferred(node, inputs)):
            return by_rows
        if schema.has_type_and_shape_inference_function or schemas.has_body(schema):
            return shapes.inferred(node, inputs, schema, version)
        return None

    def _constant(self, node: NodeProto) -> list[Known]:
        for attribute in node.attribute[:]:
            if (array := literal(attribute.name, attribute)) is not None:
                return [Known.of_array(array)]
            if attribute.name == "value" and attribute.HasField("t"):
                return [Known.of_tensor(attribute.t, self._forward.skeleton)]
            if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
                return [Known.of_tensor(attribute.sparse_tensor, self._forward.skeleton)]
        return []

    def _visit(self, graph: GraphProto, inputs: Sequence[Known]) -> list[Known]:
        walk = _Walk(self._forward, self._root, graph, self.scope, is_certain=False)
        return walk.run({v.name: known for v, known in zip(graph.input, inputs, strict=False)})

    def _contradiction(self, node: NodeProto, reason: str) -> LinkError:
        declarable = self._forward.declarer.declarable
        read = [
            f"{name!r} ({types.describe(declarable(self._known(name).type))})"
            for name in dict.fromkeys(filter(None, node.input))
        ]
        return LinkError(
            f"The edit contradicts the model: {describe_node(node)} cannot take "
            f"{' and '.join(read)}: {reason}. Check the sizes; `onnxlink inspect` shows those of "
            "the inputs."
        )

    # Edits

    def _condition(self, node: NodeProto) -> bool | None:
        return self._known(node.input[0]).truth if control.is_if(node) else None

    def _lift(self, node: NodeProto, condition: bool) -> list[NodeProto]:
        branch, graph = self._root.lifter.branch(node, condition), self._graph
        self._root.has_folded = True
        if self._is_main:
            side = "then" if condition else "else"
            self._forward.lifted.append(f"the {side} branch of {describe_node(node)}")
        for inner in branch.node:
            inner.name = inner.name and self._node_names.fresh(inner.name)
        self._learn_weights(branch)
        outputs = set(node.output)
        self._claims.update(
            (name, type_)
            for name, type_ in claims_in(branch).items()
            if name in outputs or name not in self._claims
        )
        graph.value_info.extend(v for v in branch.value_info if v.name not in outputs)
        graph.initializer.extend(branch.initializer)
        graph.sparse_initializer.extend(branch.sparse_initializer)
        graph.quantization_annotation.extend(branch.quantization_annotation)
        return branch.node[:]

    @cached_property
    def _node_names(self) -> Names:
        return Names(node.name for node in self._graph.node)

    def _folded(self, node: NodeProto) -> list[NodeProto]:
        """What stands for the node: itself, Constant nodes, or nothing but initializers."""
        made = {name: self.scope[name] for name in node.output[:] if name}
        stores = self._is_main and self._outputs.isdisjoint(made)
        if stores and (tensor := constant_tensor(node)) is not None:
            self._graph.initializer.append(tensor)
            self._graph.initializer[-1].name = node.output[0]
            return []
        if not made or not all(known.is_foldable for known in made.values()):
            return [node]
        if not stores and (
            node.op_type == "Constant"
            or self._root.versions.get("", 0) < FIRST_OPSET_WITH_INTEGER_CONSTANTS
        ):
            return [node]
        self._root.has_folded = True
        tensors = [numpy_helper.from_array(np.asarray(k.values), n) for n, k in made.items()]
        if stores:
            self._graph.initializer.extend(tensors)
            return []
        return as_constants(GraphProto(initializer=tensors))

    def _declare(self) -> None:
        forward, graph = self._forward, self._graph
        declared = [*graph.value_info, *graph.output] if self._is_main else declarations(graph)
        for value in declared:
            is_wanted = forward.declares is None or value.name in forward.declares
            if is_wanted and (known := self.scope.get(value.name)) is not None:
                forward.declarer.update(value.type, known.type)
