"""Verifying for a command: its flags, its `.npz` file and its JSON."""

from __future__ import annotations

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxlink._errors import LinkError, about
from onnxlink._text import readable_size
from onnxlink.api.model import Model
from onnxlink.api.verify import verified
from onnxlink.cli import terminal
from onnxlink.cli.settings import Delivery
from onnxlink.verifying.request import Request
from onnxlink.verifying.verify import Verification

_MOST_BYTES = 2 * 10**9


def verify_result(model: Model, settings: Delivery, staged: Path | None) -> Verification:
    """`staged` is the model's file, written and not yet committed."""
    inputs, libraries = read_inputs(settings.inputs_file), settings.custom_ops or ()
    request = Request.of(inputs, dict(settings.dims or ()), settings.rtol, settings.atol, libraries)
    with terminal.activity("verifying", quiet=settings.quiet) as progress:
        outcome = verified(
            model,
            replace(request, progress=progress),
            strict=settings.strict is not False,
            written=staged,
            way_out="To write it all the same, pass --no-strict.",
        )
    if not outcome and not settings.json:  # the warning has given the reason and the advice
        model.report.verification[-1] = "not verified: see the warning"
    return outcome


def read_inputs(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    with about(path):
        try:
            with zipfile.ZipFile(path) as archive:
                return {
                    member.removesuffix(".npy"): _read_array(archive, member)
                    for member in archive.namelist()
                }
        except LinkError:
            raise
        except Exception as error:  # zipfile, zlib and numpy each have their own
            if isinstance(error, OSError) and error.strerror:
                raise LinkError(f"cannot be read: {error.strerror}.") from error
            raise LinkError(
                "it is damaged, or is not an .npz of plain arrays. Write it with numpy.savez."
            ) from error


def _read_array(archive: zipfile.ZipFile, member: str) -> Any:
    name, format_ = member.removesuffix(".npy"), np.lib.format
    with archive.open(member) as stream:
        is_first = format_.read_magic(stream) == (1, 0)
        read_header = format_.read_array_header_1_0 if is_first else format_.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise LinkError(
            f"{name!r} holds Python objects, and reading those could run code. Save strings with "
            f"array.astype(str), and numbers in the type of the input."
        )
    if (size := math.prod(shape) * dtype.itemsize) > _MOST_BYTES:
        raise LinkError(f"{name!r} takes {readable_size(size)}. Verify with a smaller input.")
    with archive.open(member) as stream:
        return format_.read_array(stream, allow_pickle=False)
