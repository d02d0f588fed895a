"""Hypothesis strategies for valid models that are hard on scopes.

Every value that flows is a float tensor of shape [N, 2, 2], so any of them can go anywhere.
"""

from dataclasses import dataclass, field

import numpy as np
from google.protobuf import text_format
from hypothesis import note
from hypothesis import strategies as st
from onnx import AttributeProto, TensorProto, helper, numpy_helper

# Few, so that clashes are the rule, and like those that an inliner or a linker invents.
NAMES = ["x", "y", "t", "t_1", "F/t", "F_1/t", "n/t", "g/t", "p_t", "%s", "é名", "L" * 130]
NODE_NAMES = ["", "", "", "n", "F", "n/Neg", "F/Add", "é%"]
OPSETS = [9, 11, 13, 18, 21]
FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
ATTRIBUTE_TYPES = {
    "a": AttributeProto.FLOAT,
    "b": AttributeProto.FLOAT,
    "axis": AttributeProto.INT,
    "g": AttributeProto.GRAPH,
}


def declare(name, element=FLOAT, shape=("N", 2, 2)):
    return helper.make_tensor_value_info(name, element, shape)


@dataclass
class Scope:
    opset: int
    tensors: list
    flag: str
    bounds: list  # scalars, which a call may have omitted
    attributes: list  # of the function that this is in
    visible: set
    depth: int = 0
    in_function: bool = False
    inner: set = field(default_factory=set)  # onnxruntime lets no later value take these names
    nodes: list = field(default_factory=list)
    initializers: list = field(default_factory=list)

    def nested(self):
        lists = [*self.tensors], self.flag, [*self.bounds], self.attributes
        return Scope(self.opset, *lists, {*self.visible}, self.depth + 1, self.in_function)


class Builder:
    def __init__(self, draw, *, mixed_opsets, graph_arguments):
        self.draw, self.functions = draw, []
        self.opset = self.pick(OPSETS)
        self.mixed_opsets, self.graph_arguments = mixed_opsets, graph_arguments

    def pick(self, choices):
        return choices[self.draw(st.integers(0, len(choices) - 1))]

    def maybe(self):
        return self.draw(st.booleans())

    def name(self, scope):
        taken = scope.visible | scope.inner
        name = self.pick([n for n in NAMES if n not in taken] or [f"t_{len(taken)}_{scope.depth}"])
        scope.visible.add(name)
        return name

    def add(self, scope, op_type, inputs, attributes=(), outputs=None, **options):
        outputs = outputs or [self.name(scope)]
        used = {node.name for node in scope.nodes} - {""}
        name = self.pick([n for n in NODE_NAMES if n not in used])
        node = helper.make_node(op_type, inputs, outputs, name, **options)
        node.attribute.extend(attribute for attribute in attributes if attribute is not None)
        scope.nodes.append(node)
        return outputs[0]

    def constant(self, scope, value, dtype=np.float32):
        tensor = numpy_helper.from_array(np.asarray(value, dtype))
        if scope.in_function or self.maybe():
            return self.add(scope, "Constant", [], value=tensor)
        tensor.name = self.name(scope)
        scope.initializers.append(tensor)
        return tensor.name

    def attribute(self, scope, name, like, *, required=False):
        """A value, a reference to one of the function's own of the same type, or nothing."""
        kind = ATTRIBUTE_TYPES[like]
        references = [own for own in scope.attributes if ATTRIBUTE_TYPES[own] == kind]
        choice = self.pick([*references, *references, "", *([] if required else [None])])
        if choice:
            return AttributeProto(name=name, type=kind, ref_attr_name=choice)
        if choice is None:
            return None
        if like == "g":
            return helper.make_attribute(name, self.branch(scope))
        return helper.make_attribute(
            name, self.pick([1, 2, 0] if like == "axis" else [0.5, 0.25, 0.0])
        )

    def subgraph(self, outer, scope, inputs, more_outputs=()):
        self.fill(scope, 1)
        result = scope.tensors[-1]
        outputs = [*more_outputs, declare(result)]
        outer.inner |= (scope.visible - outer.visible) | scope.inner
        return helper.make_graph(scope.nodes, "body", inputs, outputs, scope.initializers)

    def branch(self, outer):
        return self.subgraph(outer, outer.nested(), [])

    def shadowing(self, scope):
        """A name for an input of a body, which may hide a tensor from outside."""
        name = self.pick([None, *(t for t in scope.tensors if t not in scope.inner)]) or self.name(
            scope
        )
        scope.inner.add(name)
        scope.tensors = [t for t in scope.tensors if t != name]
        return name

    def fill(self, scope, at_least):
        makers = [self.elementwise, self.leaky, self.softmax, self.clip, self.centre, self.weigh]
        may_call = bool(self.functions) and scope.depth < 3
        makers += [self.branching, self.branching, self.loop, self.scan] * (scope.depth < 2)
        for _ in range(self.draw(st.integers(at_least, 3 if scope.depth else 4))):
            calls = [self.call] * 6 * (may_call and self.calls_left > 0)
            scope.tensors.append(self.pick(makers + calls)(scope, self.pick(scope.tensors[::-1])))

    def elementwise(self, scope, x):
        op_type = self.pick(["Neg", "Tanh", "Sub", "Add"])
        return self.add(
            scope, op_type, [x, self.pick(scope.tensors)] if op_type in "Sub Add" else [x]
        )

    def leaky(self, scope, x):
        return self.add(scope, "LeakyRelu", [x], [self.attribute(scope, "alpha", "a")])

    def softmax(self, scope, x):
        return self.add(scope, "Softmax", [x], [self.attribute(scope, "axis", "axis")])

    def clip(self, scope, x):
        if scope.opset < 11:
            return self.add(scope, "Clip", [x], [self.attribute(scope, "max", "a")])
        return self.add(scope, "Clip", [x, self.bound(scope)])

    def bound(self, scope):
        choice = self.pick([*scope.bounds, *scope.bounds, "", None])
        return self.constant(scope, -0.125) if choice is None else choice

    def centre(self, scope, x):
        axes = [self.pick([1, 2])]
        if scope.opset < 18:
            return self.add(scope, "Sub", [x, self.add(scope, "ReduceMean", [x], axes=axes)])
        return self.add(
            scope,
            "Sub",
            [x, self.add(scope, "ReduceMean", [x, self.constant(scope, axes, np.int64)])],
        )

    def weigh(self, scope, x):
        """With one of few weights, so that equal ones meet. Some are large enough to be stubs."""
        weight = self.constant(scope, np.full(self.pick([2, 300]), self.pick([0.002, -0.003])))
        return self.add(scope, "Add", [x, self.add(scope, "ReduceSum", [weight])])

    def branching(self, scope, _):
        branches = [
            self.attribute(scope, f"{side}_branch", "g", required=True) for side in ("then", "else")
        ]
        return self.add(scope, "If", [scope.flag], branches)

    def loop(self, scope, x):
        count, body = self.constant(scope, self.pick([2, 0]), np.int64), scope.nested()
        number, going, state = self.name(body), self.name(body), self.shadowing(body)
        body.tensors.append(state)
        again = self.add(body, "Identity", [going])
        inputs = [declare(number, INT64, []), declare(going, BOOL, []), declare(state)]
        graph = self.subgraph(scope, body, inputs, [declare(again, BOOL, [])])
        result = self.add(scope, "Loop", [count, "", x], body=graph)
        return self.add(scope, "Add", [result, x])

    def scan(self, scope, x):
        items, body = self.constant(scope, [0.5, -1.0]), scope.nested()
        state, item = self.shadowing(body), self.name(body)
        body.tensors.append(self.add(body, "Add", [state, item]))
        graph = self.subgraph(scope, body, [declare(state), declare(item, FLOAT, [])])
        return self.add(scope, "Scan", [x, items], body=graph, num_scan_inputs=1)

    def call(self, scope, x):
        self.calls_left -= 1
        function = self.pick(self.functions)
        inputs = [x, self.pick(scope.tensors), scope.flag, self.bound(scope)]
        attributes = [
            self.attribute(scope, name, name, required=name == "g" and name in function.attribute)
            for name in [
                *function.attribute,
                *(default.name for default in function.attribute_proto),
            ]
            if name != "g" or name in function.attribute or scope.depth < 2
        ]
        used = self.draw(st.integers(0, len(function.output) - 1))
        outputs = [
            self.name(scope) if i == used or self.maybe() else ""
            for i in range(len(function.output))
        ]
        inputs = inputs[:3] if not inputs[3] and self.maybe() else inputs
        where = {"domain": "local", "overload": function.overload}
        self.add(scope, function.name, inputs, attributes, outputs, **where)
        return outputs[used]

    def function(self):
        self.calls_left = 2  # calls multiply, and more would take minutes to run
        opset = self.pick(OPSETS) if self.mixed_opsets else self.opset
        scope = Scope(opset, [], "", [], [], set(), in_function=True)
        inputs = [self.name(scope) for _ in range(4)]
        scope.tensors, scope.flag, scope.bounds = inputs[:2], inputs[2], inputs[3:]
        declared = [
            name
            for name in ATTRIBUTE_TYPES
            if (name != "g" or self.graph_arguments) and self.maybe()
        ]
        defaults = [
            self.attribute(scope, name, name, required=True) for name in declared if self.maybe()
        ]
        plain = [name for name in declared if name not in {default.name for default in defaults}]
        scope.attributes = declared
        self.fill(scope, 1)
        outputs = [scope.tensors[-1], *([self.pick(scope.tensors)] if self.maybe() else [])]
        taken = {(function.name, function.overload) for function in self.functions}
        name, overload = self.pick(
            [i for i in [("F", ""), ("F", "v2"), ("F_1", ""), ("Neg", "")] if i not in taken]
        )
        described = [declare(tensor) for tensor in dict.fromkeys(scope.tensors) if self.maybe()]
        self.functions.append(
            helper.make_function(
                "local",
                name,
                inputs,
                outputs,
                scope.nodes,
                self.imports(opset),
                plain,
                defaults,
                overload=overload,
                value_info=described,
            )
        )

    def imports(self, opset):
        return [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]

    def model(self):
        """From a tensor and a flag to a tensor, which may be twice as long."""
        for _ in range(self.draw(st.integers(0, 3))):
            self.function()
        self.calls_left = 4
        scope = Scope(self.opset, [], "", [], [], set())
        first, scope.flag = self.name(scope), self.name(scope)
        scope.tensors.append(first)
        self.fill(scope, 1)
        described = [declare(tensor) for tensor in scope.tensors[1:-1] if self.maybe()]
        output = declare(scope.tensors[-1])
        if self.maybe():
            longer = self.add(scope, "Concat", [scope.tensors[-1], first], axis=0)
            output = declare(longer, shape=("M", 2, 2))
        inputs = [declare(first), declare(scope.flag, BOOL, [])]
        graph = helper.make_graph(
            scope.nodes, "g", inputs, [output], scope.initializers, value_info=described
        )
        return helper.make_model(
            graph, opset_imports=self.imports(self.opset), functions=self.functions, ir_version=10
        )


@st.composite
def models(draw, *, mixed_opsets=False, graph_arguments=False):
    """The flags allow those features. onnx's checker passes neither until they are inlined."""
    mixed, graphs = (allowed and draw(st.booleans()) for allowed in (mixed_opsets, graph_arguments))
    model = Builder(draw, mixed_opsets=mixed, graph_arguments=graphs).model()
    note(text_format.MessageToString(model, as_one_line=True))  # its repr shows too little
    return model
