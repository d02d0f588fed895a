"""Renaming values on request."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto

from onnxlink._errors import LinkError
from onnxlink._patterns import filled
from onnxlink._report import Rename, Report
from onnxlink.analysis.lookup import captured_values
from onnxlink.graph.rename import rename
from onnxlink.graph.walk import all_graphs, defined_names, root_graphs
from onnxlink.storage.skeleton import Skeleton


def rename_values(
    skeleton: Skeleton, patterns: Mapping[str, str], report: Report
) -> dict[str, str]:
    """All names change at once, so two can swap. Returns the new name of each that changed."""
    model = skeleton.proto
    new: dict[str, str] = {}
    for pattern, stars, old in captured_values(skeleton, patterns):
        name = _new_name(pattern, patterns[pattern], stars)
        if new.setdefault(old, name) != name:
            raise LinkError(f"{old!r} cannot be renamed to both {new[old]!r} and {name!r}.")
    new = {old: name for old, name in new.items() if old != name}
    _require_free(model, new)
    rename(model.graph, new)
    for info in model.training_info:
        rename(info.algorithm, new)
        for binding in (*info.initialization_binding, *info.update_binding):
            binding.key = new.get(binding.key, binding.key)
        for binding in info.update_binding:
            binding.value = new.get(binding.value, binding.value)
    report.renamed += [Rename("value", old, name) for old, name in new.items()]
    return new


def _new_name(pattern: str, template: str, stars: tuple[str, ...]) -> str:
    if template.count("*") != len(stars):
        raise LinkError(f"{pattern}={template} must have the same number of * on both sides.")
    if name := filled(template, stars):
        return name
    raise LinkError(f"{pattern}={template} would leave a value without a name.")


def _require_free(model: ModelProto, new: Mapping[str, str]) -> None:
    main, *others = (graph for root in root_graphs(model) for graph in all_graphs(root))
    taken = set(defined_names(main)) - new.keys()
    inner = {name for graph in others for name in defined_names(graph)}
    givers: dict[str, str] = {}
    for old, name in new.items():
        if name in taken or name in inner:
            where = "" if name in taken else " in a subgraph"
            advice = f", or rename that too: --rename {name}=OTHER" if name in taken else ""
            raise LinkError(
                f"Cannot rename {old!r} to {name!r}: the name is taken by another value{where}. "
                f"Choose another{advice}."
            )
        if givers.setdefault(name, old) != old:
            raise LinkError(
                f"Cannot rename both {givers[name]!r} and {old!r} to {name!r}. Choose two names."
            )
