"""Glue that is a function: an `onnx.FunctionProto`, or one written with onnxscript."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, ModelProto

from onnxlink._errors import LinkError
from onnxlink.glue.header import complete_header
from onnxlink.glue.ports import set_ports
from onnxlink.graph.calls import callee_id, function_id
from onnxlink.graph.names import Names
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Glued, ScriptFunction
from onnxlink.storage.skeleton import Skeleton


def function_artifact(source: FunctionProto | ScriptFunction) -> Artifact:
    """A graph that calls the function once. It has the functions that a script calls too."""
    function = _proto_of(source)
    if not function.name or not function.output:
        raise LinkError(f"The function {function.name!r} needs a name and at least one output.")
    model = ModelProto(functions=[function, *map(_proto_of, _called_by(source))])
    model.graph.name = function.name
    model.graph.node.add(op_type=function.name, domain=function.domain, overload=function.overload)
    # A function may return an input, or one value twice. A call needs a new name for each.
    names = Names(function.input)
    set_ports(model.graph, function.input, [names.fresh(name) for name in function.output])
    complete_header(model, {})
    return Artifact(Skeleton.borrowing(model), Glued("function"), function.name)


def called_function(artifact: Artifact) -> FunctionProto | None:
    """The function that the artifact stands for, until it is fitted."""
    if not (isinstance(artifact.origin, Glued) and artifact.origin.form == "function"):
        return None
    wanted = callee_id(artifact.graph.node[0])
    return next(each for each in artifact.skeleton.proto.functions if function_id(each) == wanted)


def _proto_of(source: FunctionProto | ScriptFunction) -> FunctionProto:
    return source if isinstance(source, FunctionProto) else source.to_function_proto()


def _called_by(source: Any) -> list[FunctionProto | ScriptFunction]:
    """Directly or not. Older versions of onnxscript give protos, and newer ones scripts."""
    find = getattr(getattr(source, "function_ir", None), "get_called_functions", None)
    return [] if find is None else list(find().values())
