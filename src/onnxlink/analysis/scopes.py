"""The modules that the nodes of one graph came from, as a tree."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from onnx import NodeProto

from onnxlink._errors import LinkError, suggestion
from onnxlink._patterns import as_list
from onnxlink.graph.index import Index
from onnxlink.graph.walk import reachable

# The metadata of a node that lists the names of its modules, and their classes.
SCOPE_KEYS = ("pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy")

_NO_MODULE = ("", "_empty_nn_module_stack_from_metadata_hook")
_WILDCARDS = frozenset("*?[")
_NUMBERED = re.compile(r"(.*[._]|)\d+", re.DOTALL)


@dataclass(eq=False)
class Scope:
    """A module. Two parts of a linked model may each have a scope of the same name."""

    name: str  # `m.vit.layers.2` or `/lm/model/layers.2`; empty for the root
    parent: Scope | None = field(default=None, repr=False)
    class_path: str = ""  # `transformers.models.vit.modeling_vit.ViTLayer`, if it is known
    children: dict[str, Scope] = field(default_factory=dict, repr=False)
    own: list[int] = field(default_factory=list, repr=False)  # the nodes in none of the children

    @property
    def class_name(self) -> str:
        return self.class_path.rpartition(".")[2]

    @property
    def label(self) -> str:
        """The name without the parent's: `layers.2`."""
        outer = self.parent.name if self.parent else ""
        rest = self.name.removeprefix(outer)
        return rest.lstrip("./") if rest[:1] in (".", "/") else self.name

    def walk(self) -> list[Scope]:
        """This scope and all inside it, each before its children."""
        return list(reachable([self], lambda scope: reversed(scope.children.values())))

    def path(self) -> list[Scope]:
        """The scopes from the root down to this one."""
        found = [self]
        while (parent := found[-1].parent) is not None:
            found.append(parent)
        return found[::-1]

    def positions(self) -> list[int]:
        """Its nodes, those of its children included."""
        return sorted(position for scope in self.walk() for position in scope.own)

    def families(self) -> list[list[Scope]]:
        """The children, grouped where they are of one class and differ only in a last number."""
        groups: dict[tuple[str, str, bool], list[Scope]] = {}
        for child in self.children.values():
            numbered = _NUMBERED.fullmatch(child.label)
            stem = numbered[1] if numbered else child.label
            groups.setdefault((stem, child.class_path, bool(numbered)), []).append(child)
        return list(groups.values())

    def matches(self, glob: str) -> bool:
        # A class's path counts only in full: `*layers.*` does not mean `timm.layers.PatchEmbed`.
        if glob in (self.name, self.class_path):
            return bool(glob)
        return any(name and fnmatchcase(name, glob) for name in (self.name, self.class_name))


class Scopes:
    """The scopes of a main graph, a subgraph or a function's body. A node is its position."""

    def __init__(self, index: Index) -> None:
        self.root = Scope("")
        self._known: dict[tuple[str, str, str], Scope] = {}
        self.of_node = list(map(self._scope_of, index.nodes))
        self._move_constants_to_readers(index)
        for position, scope in enumerate(self.of_node):
            scope.own.append(position)

    def names(self) -> list[str]:
        """All that a glob may match."""
        scopes = list(self.root.walk())
        names = [scope.name for scope in scopes] + [scope.class_name for scope in scopes]
        return [name for name in dict.fromkeys(names) if name]

    def matching(self, glob: str) -> list[Scope]:
        """The outermost scopes that match by name or class."""
        if _WILDCARDS.isdisjoint(glob):  # there may be as many of these as there are scopes
            named = self._by_name.get(glob, {})
            return [scope for scope in named if named.keys().isdisjoint(scope.path()[:-1])]
        found, pending = [], [self.root]
        while pending:
            if (scope := pending.pop()).matches(glob):
                found.append(scope)
            else:
                pending += reversed(scope.children.values())
        return found

    def repeating(self) -> list[list[Scope]]:
        """The outermost families of more than one scope, such as the layers."""
        found, pending = [], [self.root]
        while pending:
            families = pending.pop().families()
            found += [family for family in families if len(family) > 1]
            pending += [family[0] for family in reversed(families) if len(family) == 1]
        return found

    @cached_property
    def _by_name(self) -> dict[str, dict[Scope, None]]:
        found: dict[str, dict[Scope, None]] = {}
        for scope in self.root.walk():
            for name in filter(None, (scope.name, scope.class_path, scope.class_name)):
                found.setdefault(name, {})[scope] = None
        return found

    def _scope_of(self, node: NodeProto) -> Scope:
        notes = {entry.key: entry.value for entry in node.metadata_props[:]}
        # The last entries are the operation's own. Without them, a module's nodes share a key.
        names, classes = (notes.get(key, "").rpartition(",")[0] for key in SCOPE_KEYS)
        key = node.name.rpartition("/")[0], names, classes
        if key not in self._known:
            scope = self.root
            for name, class_path in _path(*key):
                scope = scope.children.setdefault(name, Scope(name, scope, class_path))
            self._known[key] = scope
        return self._known[key]

    def _move_constants_to_readers(self, index: Index) -> None:
        """TorchScript leaves some Constant and Identity nodes unscoped."""
        for position, node in reversed(list(enumerate(index.nodes))):
            if self.of_node[position] is self.root and node.op_type in ("Constant", "Identity"):
                readers = [at for name in node.output[:] for at in index.readers.get(name, ())]
                if readers and index.outputs.isdisjoint(node.output):
                    self.of_node[position] = _around({self.of_node[at] for at in readers})


def require_matches(globs: str | Iterable[str], graphs: Sequence[Scopes]) -> None:
    """Each glob must match a scope in one of the graphs."""
    for glob in as_list(globs):
        if not any(scopes.matching(glob) for scopes in graphs):
            names = [name for scopes in graphs for name in scopes.names()]
            raise LinkError(f"No scope matches {glob!r}. {scope_advice(glob, names)}")


def scope_advice(glob: str, names: Sequence[str]) -> str:
    if not names:
        return "The model has no scopes: its nodes have no folders in their names and no modules."
    endings = [name for name in names if fnmatchcase(name, f"*[./]{glob}")]
    return f"{suggestion(glob, endings or names)} `onnxlink inspect --scopes` lists them."


def _around(scopes: Iterable[Scope]) -> Scope:
    """The innermost scope that holds them all."""
    levels = zip(*(scope.path() for scope in scopes), strict=False)
    shared: list[Scope] = [level[0] for level in levels if len(set(level)) == 1]
    return shared[-1]


def _path(folder: str, names: str, classes: str) -> list[tuple[str, str]]:
    """The name and class of each scope on the way to a node."""
    entries, paths = _strings(names), _strings(classes)
    paths = paths if len(paths) == len(entries) else [""] * len(entries)
    modules = {n: path for n, path in zip(entries, paths, strict=True) if n not in _NO_MODULE}
    # Folders come first, since a link puts the name of the part in front of a node's name.
    folders = []
    for step in re.finditer("[^/]+", folder):
        if step[0] in modules:
            break
        folders.append((folder[: step.end()], ""))
    return [*folders, *modules.items()]


def _strings(unclosed: str) -> list[str]:
    """The items of a Python list that lacks its last bracket. Anything else has none."""
    try:
        items = ast.literal_eval(unclosed + "]") if unclosed.startswith("[") else []
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
    return items if isinstance(items, list) and all(isinstance(i, str) for i in items) else []
