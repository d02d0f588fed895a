"""The names of functions, of calls and of what is inside, such that inlining restores them."""

from __future__ import annotations

import re
from collections.abc import Collection

from onnx import GraphProto, NodeProto

from onnxlink.analysis.scopes import SCOPE_KEYS, Scope
from onnxlink.graph.edit import remove_where
from onnxlink.graph.names import Names
from onnxlink.graph.rename import rename

DOMAIN = "outlined"

_LAST_NUMBER = re.compile(r"(^|[._])\d+$")


def function_name(scope: Scope) -> str:
    """The class, or else `layers` for `layers.2`."""
    stems = (_LAST_NUMBER.sub("", each.label) for each in reversed(scope.path()))
    name = re.sub(
        r"\W", "_", scope.class_name or next(filter(None, stems), "block"), flags=re.ASCII
    )
    return name if name.isidentifier() else f"_{name}"


def call_name(scope: Scope) -> str:
    """The scope's name. A module of a linked part gets the part's folder in front."""
    name = outer = ""
    for each in scope.path()[1:]:
        continues = not name or each.label != each.name
        name += each.name.removeprefix(outer) if continues else f"/{each.name}"
        outer = each.name
    return name


def inner_name(name: str, scope: Scope) -> str:
    """A value's name without the scope in front: `norm.weight` for `lm.layers.2.norm.weight`."""
    if name.startswith(scope.name + "/"):
        return name[len(scope.name) + 1 :] or name
    return name.partition(f"{scope.label}.")[2] or name


def place_inside(node: NodeProto, own: Scope, function: Scope) -> None:
    """Name a node, and state its modules, from the function's scope down."""
    path = own.path()[len(function.path()) :]
    labels = [scope.label for scope in path]
    leaf = node.name.removeprefix(call_name(own) + ".").rpartition("/")[2] or node.op_type
    node.name = "/".join([*labels, leaf])
    remove_where(node.metadata_props, lambda entry: entry.key in SCOPE_KEYS)
    if any(scope.class_path for scope in path):
        modules = [".".join(labels[: depth + 1]) for depth in range(len(labels))]
        _state_modules(node, modules, path, leaf)


def node_in(scope: Scope, member: NodeProto) -> NodeProto:
    """An empty node that lies directly in the scope, by the same means as `member` does."""
    path = scope.path()[1:]
    folders = [each for each in path if member.name.startswith(f"{each.name}/")]
    modules = path[len(folders) :]
    leaf = scope.label.replace("/", ".")
    node = NodeProto(name=f"{folders[-1].name}/{leaf}" if folders else leaf)
    if modules:
        _state_modules(node, [each.name for each in modules], modules, leaf)
    return node


def _state_modules(node: NodeProto, names: list[str], scopes: list[Scope], leaf: str) -> None:
    """As the exporter writes them, with a last entry for the operation itself."""
    for key, entries in zip(SCOPE_KEYS, (names, [each.class_path for each in scopes]), strict=True):
        node.metadata_props.add(key=key, value=repr([*entries, leaf]))


def vacate_folders(
    graph: GraphProto, calls: Collection[str], values: Names, fixed: Collection[str]
) -> None:
    """Turn `layers.2/Add` into `layers.2.Add` if a call is named `layers.2`.

    The inliner puts a body in its call's folder only if nothing else is in there.
    """

    def moved(name: str) -> str:
        ends = (slash.start() for slash in re.finditer("/", name))
        end = next((end for end in ends if name[:end] in calls), len(name))
        return name[:end] + name[end:].replace("/", ".")

    made = [name for node in graph.node for name in node.output[:] if name not in fixed]
    new = {name: values.fresh(moved(name)) for name in made if moved(name) != name}
    nodes = Names(node.name for node in graph.node)
    for node in graph.node:
        if (name := moved(node.name)) != node.name:
            node.name = nodes.fresh(name)
    if new:
        rename(graph, new)
