"""Glue that is one node."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from onnx import ModelProto, helper, parser

from onnxlink._errors import LinkError
from onnxlink.glue.attributes import make_attribute
from onnxlink.glue.checking import check_attributes, schema_of
from onnxlink.glue.header import DEFAULT_OPSET, complete_header
from onnxlink.glue.ports import set_operator_ports
from onnxlink.glue.text import PARSE_FAILURES, STRING, parser_complaint
from onnxlink.graph.imports import Versions, canonical, versions_of
from onnxlink.opsets.versions import JUDGED, requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Glued
from onnxlink.storage.skeleton import Skeleton

_SPELLING = re.compile(r"op:\s*(?:([\w.-]+)\.)?(\w+)\s*(<.*>)?\s*", re.DOTALL)
_STRING_OR_WORD = re.compile(rf"{STRING}|=\s*(?!inf\b|nan\b)([A-Za-z_]\w*)\s*(?=[,>])")


def operator(
    op_type: str, domain: str, opset: int, attributes: Mapping[str, Any] | None = None
) -> Artifact:
    """One node, with its schema's required ports until it is fitted."""
    if not op_type.isidentifier():
        raise LinkError(f"{op_type!r} is not the name of an operator. A domain goes in domain=.")
    model, domain = ModelProto(), canonical(domain)
    model.graph.name = op_type
    node = model.graph.node.add(op_type=op_type, domain=domain)
    versions = _versions(domain, opset)
    complete_header(model, versions)
    schema = schema_of(domain, op_type, versions_of(model)[domain])
    given = {name: value for name, value in (attributes or {}).items() if value is not None}
    node.attribute.extend(make_attribute(name, value, schema) for name, value in given.items())
    complete_header(model, versions)  # a graph attribute may use other domains
    if schema is not None:
        check_attributes(node, schema)
    set_operator_ports(model)
    return Artifact(Skeleton.borrowing(model), Glued("operator"), op_type)


def spelled_operator(text: str) -> Artifact:
    """`op:Softmax`, `op:ArgMax<axis=1>` or `op:DOMAIN.NAME`. `<opset=N>` is as in `operator`."""
    if (found := _SPELLING.fullmatch(text)) is None:
        raise LinkError(f"{text!r} is not of the form op:NAME, op:DOMAIN.NAME or op:NAME<axis=1>.")
    domain, op_type, listed = found.groups("")
    # A shell takes the quotes off a string, so a bare word is one.
    listed = _STRING_OR_WORD.sub(lambda word: f'="{word[1]}"' if word[1] else word[0], listed)
    try:
        node = parser.parse_node(f"y = Node {listed} ()")
    except PARSE_FAILURES as error:
        raise LinkError(
            f"The attributes in {text!r} do not parse. {parser_complaint(error)}"
        ) from None
    if any(attribute.ref_attr_name for attribute in node.attribute):
        raise LinkError(f"The attributes in {text!r} need values, not references.")
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if len(attributes) < len(node.attribute):
        raise LinkError(f"{text!r} gives an attribute twice.")
    return operator(op_type, domain, attributes.pop("opset", DEFAULT_OPSET), attributes)


def _versions(domain: str, opset: int) -> Versions:
    """`opset` is the version of the node's own domain. Its default suits only onnx's main one."""
    if domain and opset == DEFAULT_OPSET:
        return {}
    if domain in JUDGED:
        return requested_versions({domain: opset})
    if not isinstance(opset, int) or opset < 1:
        raise LinkError(f"The opset of {domain!r} must be a whole number above 0, not {opset!r}.")
    return {domain: opset}
