"""Imports run one way."""

import ast

import pytest
from support import ROOT

SOURCE = ROOT / "src" / "onnxlink"
# Each may import from those before it.
LAYERS = """
    _stack _text _errors _patterns _report fast graph storage infer analysis check rewrite opsets passes linking
    compat showing origins glue verifying inliner compose version_converter utils api __init__ cli
    __main__
""".split()
REPLACED = ("onnx.inliner", "onnx.compose", "onnx.utils", "onnx.version_converter")


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "layer",
    sorted(
        path.stem
        for path in SOURCE.iterdir()
        if path.suffix == ".py" or (path / "__init__.py").exists()
    ),
)
def test_a_layer_imports_only_from_below(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    files = [*SOURCE.glob(f"{layer}.py"), *SOURCE.glob(f"{layer}/**/*.py")]
    modules = {module for path in files for module in imported_by(path)}
    own = {
        f"{module}.__init__".split(".")[1]
        for module in modules
        if module.split(".")[0] == "onnxlink"
    }
    assert own - set(allowed) == set()
    assert [module for module in modules if module.startswith(REPLACED)] == []


def test_the_byte_tricks_are_used_only_through_their_package():
    outside = [path for path in SOURCE.rglob("*.py") if path.parent.name != "fast"]
    inner = {f"onnxlink.fast.{path.stem}" for path in (SOURCE / "fast").glob("*.py")}
    modules = {".".join(module.split(".")[:3]) for path in outside for module in imported_by(path)}
    assert modules & inner == set()


def private_members_of_others(path):
    """Private attributes that a file uses on other objects than `self`, and does not define."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if getattr(node.value, "id", "") == "self"}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {getattr(node.target, "id", "") for node in nodes if isinstance(node, ast.AnnAssign)}
    used = {node.attr for node in attributes} - own - {"_replace", "_asdict", "_getframe"}
    used |= {name.rpartition(".")[2] for name in imported_by(path) if name.count(".") > 1}
    return {name for name in used if name.startswith("_") and not name.startswith("__")}


def test_no_module_uses_the_private_members_of_another():
    found = {path.name: private_members_of_others(path) for path in SOURCE.rglob("*.py")}
    assert {name: members for name, members in found.items() if members} == {}
