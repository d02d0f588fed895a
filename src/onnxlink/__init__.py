"""A linker for ONNX models: it joins them, takes them apart, converts and compares them.

Public are the names in `__all__`. Everything else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxlink import compose, inliner, utils, version_converter
    from onnxlink._errors import InvalidModelError, LinkError, LinkWarning, VerificationError
    from onnxlink.api.chain import chain
    from onnxlink.api.control import for_each, loop, switch
    from onnxlink.api.convert import convert
    from onnxlink.api.diff import diff
    from onnxlink.api.edit import edit
    from onnxlink.api.extract import extract
    from onnxlink.api.glue import op, parse
    from onnxlink.api.handles import Part, Value
    from onnxlink.api.inline import inline
    from onnxlink.api.lower import lower
    from onnxlink.api.model import Model, load
    from onnxlink.api.outline import outline
    from onnxlink.api.pipeline import Pipeline
    from onnxlink.api.replace import replace
    from onnxlink.api.simplify import simplify
    from onnxlink.api.split import split
    from onnxlink.api.verify import verify
    from onnxlink.verifying.diff import Diff
    from onnxlink.verifying.verify import Verification

__version__ = "0.3.0"

__all__ = [
    "Diff",
    "InvalidModelError",
    "LinkError",
    "LinkWarning",
    "Model",
    "Part",
    "Pipeline",
    "Value",
    "Verification",
    "VerificationError",
    "chain",
    "compose",
    "convert",
    "diff",
    "edit",
    "extract",
    "for_each",
    "inline",
    "inliner",
    "load",
    "loop",
    "lower",
    "op",
    "outline",
    "parse",
    "replace",
    "simplify",
    "split",
    "switch",
    "utils",
    "verify",
    "version_converter",
]

# Names are imported on first use, so that `onnxlink --help` does not wait for onnx. A command is
# in the module of `api` that has its name.
_HOMES = {
    "_errors": ("InvalidModelError", "LinkError", "LinkWarning", "VerificationError"),
    "api.control": ("for_each", "loop", "switch"),
    "api.glue": ("op", "parse"),
    "api.model": ("Model", "load"),
    "api.pipeline": ("Pipeline",),
    "api.handles": ("Part", "Value"),
    "verifying.diff": ("Diff",),
    "verifying.verify": ("Verification",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'onnxlink' has no attribute {name!r}")
        if name in ("compose", "inliner", "utils", "version_converter"):
            return import_module(f"onnxlink.{name}")
        home = next((home for home, names in _HOMES.items() if name in names), f"api.{name}")
        globals()[name] = getattr(import_module(f"onnxlink.{home}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
