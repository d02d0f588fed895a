"""Glue in onnx's text syntax."""

from __future__ import annotations

import re

from onnx import ModelProto, TensorProto, parser

from onnxlink._errors import LinkError, about
from onnxlink._text import printable
from onnxlink.glue.checking import check_and_mend
from onnxlink.glue.fitting import fitted
from onnxlink.glue.header import DEFAULT_OPSET, complete_header
from onnxlink.graph import types
from onnxlink.graph.arrays import as_element_type
from onnxlink.graph.index import Index
from onnxlink.graph.walk import model_nodes, tensors
from onnxlink.opsets.versions import requested_versions
from onnxlink.origins.artifact import Artifact
from onnxlink.origins.single import Glued, untyped_inputs
from onnxlink.storage.skeleton import Skeleton

STRING = r'"(?:[^"\\]|\\.)*"'
# What onnx's parser raises. Older versions let the C++ library's own errors through.
PARSE_FAILURES = (parser.ParseError, ValueError, IndexError, RuntimeError)

_STRING_OR_COMMENT = re.compile(rf"{STRING}|#[^\n]*", re.DOTALL)
_BEFORE_MISSING_NAME = re.compile(r"\s*(<[^>]*>\s*)?(?=\()")
_ERROR_LINE = re.compile(r"line: (\d+)")
_LONGEST_QUOTE = 80
_SMALLEST_USUAL_BITS = 1024  # below, a 16-bit float is less than 0.0001


def parsed(text: str, opset: int = DEFAULT_OPSET) -> Artifact:
    """The header, the graph's name and the types may be left out."""
    versions = requested_versions(opset)
    if (start := _BEFORE_MISSING_NAME.match(_code_only(text))) is not None:
        model = _parse(f"{text[: start.end()]}glue {text[start.end() :]}", text)
    else:
        model = _parse(text, text)
    with about(model.graph.name):
        for tensor in tensors(model):
            _require_fitting_numbers(tensor)
        complete_header(model, versions)
        lines = _sort_with_lines(model, text)
        check_and_mend(model, lines)
    artifact = Artifact(Skeleton.borrowing(model), Glued("graph", lines), model.graph.name)
    return artifact if untyped_inputs(artifact) else fitted(artifact, ())


def parser_complaint(error: Exception) -> str:
    """The last line of the parser's message, which says what it expected."""
    message = error.args[0] if error.args else ""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    return printable(text.strip().rpartition("\n")[2])


def _parse(complete: str, typed: str) -> ModelProto:
    if "\0" in complete:  # the parser would take it for the end
        raise LinkError("The text has a null character in it.")
    try:
        return parser.parse_model(complete)
    except PARSE_FAILURES as error:
        found = _ERROR_LINE.search(str(error))
        place = _quote(typed.split("\n"), int(found[1])) + ": " if found else ""
        raise LinkError(
            f"{place}The text does not parse. {parser_complaint(error)} "
            "The form is `name (x) => (y) { y = Relu(x) }`."
        ) from None


def _require_fitting_numbers(tensor: TensorProto) -> None:
    """The parser stores any whole number, and takes one for the bits of a 16-bit float."""
    numbers, element = (
        [*tensor.int32_data, *tensor.uint64_data],
        types.element_name(tensor.data_type),
    )
    subject = f"The constant {tensor.name!r}"
    if element in ("float16", "bfloat16"):
        if small := [number for number in numbers if number and number < _SMALLEST_USUAL_BITS]:
            raise LinkError(
                f"{subject}: {small[0]} would be read as the bits of a {element}. Write a float, "
                "and Cast it."
            )
    elif numbers and re.fullmatch(r"bool|u?int(8|16|32)", element):
        as_element_type(numbers, tensor.data_type, subject)


def _sort_with_lines(model: ModelProto, text: str) -> list[str]:
    """Sort the graph, and return the line of each node. The parser itself keeps no positions."""
    code, rows = _code_only(text), text.split("\n")
    start, number = 0, 1
    for node in model_nodes(model):
        pattern = re.compile(rf"=\s*(?:\w+\s*\.\s*)*{re.escape(node.op_type)}\s*[<(:]")
        if (found := pattern.search(code, start)) is not None:
            number += code.count("\n", start, found.start())
            start = found.start() + 1
        node.doc_string = _quote(rows, number)  # the syntax has none, and it moves with the node
    Index(model.graph).sort()
    lines = [node.doc_string for node in model_nodes(model)]
    for node in model_nodes(model):
        node.ClearField("doc_string")
    return lines


def _code_only(text: str) -> str:
    """The text with blanks in place of its strings and comments."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def _quote(rows: list[str], number: int) -> str:
    number = min(number, len(rows))
    row = rows[number - 1].strip()
    row = row if len(row) <= _LONGEST_QUOTE else f"{row[:_LONGEST_QUOTE]}..."
    return f"line {number}, `{printable(row)}`"
