"""Imports run one way."""

import ast

import pytest
from support import ROOT

SOURCE = ROOT / "src" / "onnxlink"
# Each may import from those before it.
LAYERS = """
    _stack _text _errors _patterns _report fast graph storage analysis opsets passes linking
    compat showing origins verifying inliner compose api __init__ cli __main__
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
