"""What is in a model, read from its graph alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import ModelProto, ValueInfoProto

from onnxlink._report import fold_runs
from onnxlink._text import counted, printable, readable_size
from onnxlink.graph import types
from onnxlink.graph.calls import FunctionId, callee_id, display_name, function_id
from onnxlink.graph.imports import ML, feedable_inputs, versions_of
from onnxlink.graph.walk import all_nodes, initializer_names, model_nodes, tensors
from onnxlink.showing.aligned import table
from onnxlink.storage.skeleton import Skeleton
from onnxlink.storage.weights import nominal_size

Summary = dict[str, Any]

_LARGEST_SHOWN = 5
_LONGEST_METADATA = 100  # some models carry a whole vocabulary


def interface(skeleton: Skeleton) -> Summary:
    model = skeleton.proto
    with_defaults = set(initializer_names(model.graph))
    inputs = _values(feedable_inputs(model).values())
    return {
        "ir_version": model.ir_version,
        "opsets": {
            str(domain or "ai.onnx"): version for domain, version in versions_of(model).items()
        },
        "inputs": [value | {"has_default": value["name"] in with_defaults} for value in inputs],
        "outputs": _values(model.graph.output),
    }


def summarize(skeleton: Skeleton) -> Summary:
    """It never refuses: a broken model is the one that most needs looking at."""
    model = skeleton.proto
    uses = {function_id(f): Counter(map(callee_id, all_nodes(f))) for f in model.functions}
    in_graph = Counter(map(callee_id, all_nodes(model.graph)))
    everywhere = in_graph.copy()
    for counts in uses.values():
        everywhere.update(counts)

    def calls(counts: Counter[FunctionId]) -> dict[str, int]:
        return {display_name(id_): count for id_, count in counts.items() if id_ in uses}

    weights = sorted(tensors(model), key=nominal_size, reverse=True)
    by_type = skeleton.bytes_by_type()
    data_files = list({file.path: file for file in skeleton.files[1:]}.values())
    return {
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "file_bytes": sum(file.size for file in skeleton.files[:1]),
        "data_file_bytes": sum(file.size for file in data_files),
        "metadata": _metadata(model),
        **interface(skeleton),
        "nodes": everywhere.total(),
        "operators": {
            display_name(id_): n for id_, n in everywhere.most_common() if id_ not in uses
        },
        "weights": {
            "count": len(weights),
            "bytes": by_type.total(),
            "bytes_by_type": dict(by_type.most_common()),
            "largest": [
                {
                    "name": str(t.name),
                    "type": types.describe(types.type_of_tensor(t)),
                    "bytes": nominal_size(t),
                }
                for t in weights[:_LARGEST_SHOWN]
            ],
            "data_files": [file.path.name for file in data_files],
        },
        "tree_ensemble_bytes": _tree_bytes(model),
        "calls": calls(in_graph),
        "functions": {
            display_name(id_): {"nodes": c.total(), "calls": calls(c)} for id_, c in uses.items()
        },
    }


def _metadata(model: ModelProto) -> Summary:
    return {
        "domain": str(model.domain),
        "model_version": model.model_version,
        "doc_string": str(model.doc_string),
        "props": {str(entry.key): str(entry.value) for entry in model.metadata_props},
    }


def _tree_bytes(model: ModelProto) -> int:
    """Trees are kept in attributes, so most of their bytes are not among the weights."""
    nodes = (node for node in model_nodes(model) if node.domain == ML)
    attributes = [a for n in nodes if n.op_type.startswith("TreeEnsemble") for a in n.attribute]
    return sum(nominal_size(a.t) if a.HasField("t") else a.ByteSize() for a in attributes)


def _values(values: Iterable[ValueInfoProto]) -> list[Summary]:
    return [{"name": str(value.name), "type": types.describe(value.type)} for value in values]


def as_text(summary: Summary) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary["opsets"].items())
    producer = summary["producer"] or "unknown"
    inputs = [(v["name"], v["type"], "has a default" * v["has_default"]) for v in summary["inputs"]]
    operators = [(name, f"{count:,}") for name, count in summary["operators"].items()]
    size = f"File: {readable_size(summary['file_bytes'])}"
    if data := summary["data_file_bytes"]:
        size += f", and {readable_size(data)} of external data"
    sections: list[tuple[str, list[Any]]] = [
        (f"IR version {summary['ir_version']}; opsets: {opsets}; producer: {producer}", []),
        (size, []),
        *_metadata_section(summary["metadata"]),
        ("Inputs", _folded(inputs)),
        ("Outputs", _folded((value["name"], value["type"]) for value in summary["outputs"])),
        (f"Operators: {counted(summary['nodes'], 'node')}", operators),
        _weights_section(summary["weights"]),
    ]
    if trees := summary["tree_ensemble_bytes"]:
        sections.append((f"Tree ensembles: {readable_size(trees)} in attributes", []))
    if summary["functions"]:
        sections.append((f"Functions: {len(summary['functions'])}", list(_call_tree(summary))))
    return "\n\n".join("\n".join([printable(title), *table(rows)]) for title, rows in sections)


def _folded(rows: Iterable[tuple[str, ...]]) -> list[list[str]]:
    """A run of numbered ports takes one line, as in a report."""
    lines = fold_runs("\t".join(map(printable, row)).rstrip("\t") for row in rows)
    return [[*line.split("\t"), ""][:3] for line in lines]


def _metadata_section(metadata: Summary) -> list[tuple[str, list[Any]]]:
    fields = [(key, str(value)) for key, value in metadata.items() if value and key != "props"]
    rows = [(key, _shortened(text)) for key, text in [*fields, *metadata["props"].items()]]
    return [("Metadata", rows)] if rows else []


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_METADATA:
        return text
    return f"{text[:_LONGEST_METADATA]}... ({counted(len(text), 'character')})"


def _weights_section(weights: Summary) -> tuple[str, list[Any]]:
    title = f"Weights: {readable_size(weights['bytes'])} in {counted(weights['count'], 'tensor')}"
    if by_type := weights["bytes_by_type"]:
        title += f" ({', '.join(f'{name} {readable_size(n)}' for name, n in by_type.items())})"
    if files := weights["data_files"]:
        title += f", in {files[0] if len(files) == 1 else counted(len(files), 'data file')}"
    largest = weights["largest"]
    rows = [(w["name"] or "(a Constant)", w["type"], readable_size(w["bytes"])) for w in largest]
    return title + ("; the largest:" if rows else ""), rows


def _call_tree(summary: Summary) -> Iterator[tuple[str, str, str]]:
    """Each function's callees are shown once, so the tree stays short however the calls fan out."""
    functions, seen = summary["functions"], set()
    called = {name for function in functions.values() for name in function["calls"]}
    others = sorted(
        functions.keys() - summary["calls"].keys(), key=lambda name: (name in called, name)
    )
    pending = [
        (name, count, 0) for name, count in [*summary["calls"].items(), *((n, 0) for n in others)]
    ][::-1]
    while pending:
        name, count, depth = pending.pop()
        function = functions[name]
        if count or name not in seen:
            again = ", as above" if name in seen and function["calls"] else ""
            yield (
                "  " * depth + name,
                counted(count, "call"),
                counted(function["nodes"], "node") + again,
            )
        if name not in seen:
            seen.add(name)
            pending += [(callee, n, depth + 1) for callee, n in reversed(function["calls"].items())]
