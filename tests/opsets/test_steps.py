"""Every rewriting step gives the same values before and after, wherever the node stands."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import assert_close, checked, nodes_of, operators, opset_of, parse, refused, run

import onnxlink
from opsets.hard_values import CODES, feeds_for, model_of
from opsets.step_cases import EXACT, INEXACT


def in_a_branch(model):
    """The nodes inside an If, reading the inputs and constants from outside it."""
    graph, inner = model.graph, {value.name: f"inner_{value.name}" for value in model.graph.output}
    branch = helper.make_graph(graph.node, "branch", [], graph.output)
    for node in branch.node:
        for field in (node.input, node.output):
            field[:] = [inner.get(name, name) for name in field]
    for value in branch.output:
        value.name = inner[value.name]
    del graph.node[:]
    graph.node.append(
        helper.make_node("If", ["flag"], list(inner), then_branch=branch, else_branch=branch)
    )
    graph.input.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))


def in_a_function(model):
    """The nodes inside a function that gets its constants and its attributes from the call."""
    graph, passed = model.graph, []
    for attribute in (a for node in graph.node for a in node.attribute if not a.HasField("g")):
        passed.append(onnx.AttributeProto.FromString(attribute.SerializeToString()))
        passed[-1].name = f"a{len(passed)}"
        attribute.CopyFrom(
            onnx.AttributeProto(
                name=attribute.name, type=attribute.type, ref_attr_name=passed[-1].name
            )
        )
    inputs = [value.name for value in (*graph.input, *graph.initializer)]
    outputs = [value.name for value in graph.output]
    model.functions.append(
        helper.make_function(
            "local", "F", inputs, outputs, graph.node, model.opset_import, [a.name for a in passed]
        )
    )
    del graph.node[:]
    graph.node.add(op_type="F", domain="local", input=inputs, output=outputs, attribute=passed)
    model.opset_import.add(domain="local", version=1)


def require_known(*opsets):
    if max(opsets) > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is older than this opset")


@pytest.mark.filterwarnings("ignore:onnx's checker rejects the result, as it does a source")
@pytest.mark.parametrize("setting", [None, in_a_branch, in_a_function])
@pytest.mark.parametrize("case", EXACT, ids=str)
def test_exact(case, setting):
    require_known(case.source, case.target)
    for type_ in CODES if "{T}" in case.text else ["float"]:
        plain, source = (model_of(case.text, case.source, type_) for _ in range(2))
        if setting:
            setting(source)
        result = onnxlink.convert(source, case.target).to_proto()
        assert opset_of(checked(result)) == case.target
        if setting is None and case.nodes is not None:
            assert len(list(nodes_of(result.graph))) == case.nodes, operators(result)
        for size in case.sizes:
            feeds = feeds_for(plain, size)
            if case.engine == "reference":
                evaluator = ReferenceEvaluator(plain)
                wanted = dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
            else:
                wanted = run(plain, feeds, optimize=False)
            flag = {"flag": np.array(True)} if setting is in_a_branch else {}
            assert_close(run(result, feeds | flag), wanted, 1e-4)


@pytest.mark.parametrize(
    ("source", "target", "text", "reason"), INEXACT, ids=lambda v: str(v)[-30:]
)
def test_inexact_is_refused(source, target, text, reason):
    require_known(source, target)
    model = parse(f"g {text}", source)
    op_type = model.graph.node[-1].op_type
    if op_type == "Erf" and "tensor(int32)" in onnx.defs.get_schema("Erf", 13).inputs[0].types:
        pytest.skip("this onnx still gives Erf 13 integers")
    with refused(op_type, f"from opset {source} to {target}", reason):
        onnxlink.convert(model, target)
