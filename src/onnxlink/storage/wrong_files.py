"""Saying what a file is when it is not a model."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from onnxlink.storage.encoding import MAX_NESTING, TooDeepError, TruncatedError

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer, not the data itself. Run `git lfs pull`."
TOO_DEEP = f"its graphs or types nest deeper than the {MAX_NESTING} levels that protobuf reads."

# Offset, signature, what it is.
_OTHER_FORMATS = (
    (0, b"PK\x03\x04", "a zip archive (perhaps a PyTorch or Keras checkpoint)"),
    (0, b"PK\x05\x06", "an empty zip archive"),
    (0, b"GGUF", "a GGUF file"),
    (4, b"ORTM", "an onnxruntime .ort file"),
    (4, b"TFL3", "a TensorFlow Lite file"),
    (0, b"\x89HDF", "an HDF5 file"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (4, b"\0\0\0\0{", "a safetensors file"),
    (0, b"<!DOCTYPE", "a web page"),
    (0, b"<!doctype", "a web page"),
    (0, b"<html", "a web page"),
)


def other_format(head: bytes) -> str | None:
    """What a file that starts with `head` plainly is."""
    if not head:
        return "the file is empty."
    if head.startswith(LFS_POINTER):
        return f"it is {LFS_ADVICE}"
    for offset, signature, name in _OTHER_FORMATS:
        if head.startswith(signature, offset):
            return f"it is {name}, not an ONNX model."
    return None


def explain(error: DecodeError, head: bytes) -> str:
    if known := other_format(head):
        return known
    if isinstance(error, TooDeepError) or "depth" in str(error).lower():
        return TOO_DEEP
    # Every exporter writes the IR version first.
    if not head.startswith(b"\x08"):
        return "it is not an ONNX model."
    if isinstance(error, TruncatedError):
        return "the file is truncated: it ends in the middle of the model. Copy it again."
    return "it is not an ONNX model, or it is damaged."
