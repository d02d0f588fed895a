"""How to link, and what to do with a result, as flags or a recipe say it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Choices:
    """How to link. None means "not said", and leaves the choice to a recipe."""

    outputs: list[str] | None = None
    opset: int | dict[str, int] | None = None
    dedupe: bool | None = None
    merge_common: bool | None = None


@dataclass(frozen=True)
class Delivery:
    """None, and an empty mapping, mean "not said"."""

    out: Path | None = None
    external_data: bool | None = None
    verify: bool | None = None
    inputs: Path | None = None
    dims: dict[str, int] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    diagram: Path | None = None
    dry_run: bool = False
    json: bool = False
    quiet: bool = False
    ir_version: int | None = None
    data_file: str | None = None
    max_data_bytes: int | None = None
    is_out_a_folder: bool = False  # it was typed with a slash at the end
    recipe: Path | None = None
    strict: bool | None = None
    custom_ops: list[Path] | None = None

    @property
    def verifies(self) -> bool:
        """An option of verification asks for it too."""
        options = self.inputs, self.dims or None, self.rtol, self.atol, self.strict, self.custom_ops
        return any(o is not None for o in options) if self.verify is None else self.verify

    @property
    def data_files(self) -> bool | str | None:
        """What `Model.save` takes as `external_data`."""
        return self.external_data if self.data_file is None else self.data_file

    def over(self, base: Delivery) -> Delivery:
        said: dict[str, Any] = {
            f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not None
        }
        said["dims"] = base.dims | self.dims
        if self.external_data is False:
            base = replace(base, data_file=None, max_data_bytes=None)
        elif self.data_file is not None or self.max_data_bytes is not None:
            base = replace(base, external_data=None)
        return replace(base, **said)
