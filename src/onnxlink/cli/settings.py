"""How to link, and what to do with a result, as flags or a recipe say it.

None means "not said", and leaves the choice to a recipe.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from onnxlink.cli import options
from onnxlink.cli.options import VERIFYING, WRITING, Texts, flag, size_flag, toggle, with_flags

if TYPE_CHECKING:
    from onnxlink.api.blueprint import Blueprint
    from onnxlink.api.model import Model

_OUTPUT = "An output or inner value to keep. Default: all unread outputs."
_MERGE_COMMON = "Compute once what several parts compute alike."
_SIMPLIFY = "Simplify the result, as the command of that name does."
_IR_VERSION = "The IR version of the result. Default: what its opset and features need."
_EXTERNAL_DATA = "Weights in OUT.data. Default: if over 2 GB, or if an input has them so."
_DATA_FILE = "Weights in a file of this name, beside OUT."
_MAX_DATA_SIZE = "Weights in numbered files of at most this size, such as 200MB or 1.5GiB."
_DIAGRAM = "Draw the parts: .mmd, .dot, .svg or .png."
_DRY_RUN = "Show the plan and write no model."
_VERIFY = "Compare the result with its sources in onnxruntime."
_STRICT = "Fail if the result cannot be verified (the default)."


@dataclass(frozen=True)
class Choices:
    """How to link."""

    outputs: Annotated[Texts, flag("[NAME=]PART.VALUE", _OUTPUT, "--output")] = None
    opset: options.Opset = None  # a recipe may give one for each domain
    dedupe: options.Dedupe = None
    merge_common: Annotated[bool | None, toggle("--merge-common", _MERGE_COMMON)] = None

    def built(self, blueprint: "Blueprint") -> "Model":
        return blueprint.wired().build(
            self.outputs,
            opset=self.opset,
            dedupe=self.dedupe is not False,
            merge_common=bool(self.merge_common),
        )


@dataclass(frozen=True)
class Delivery:
    out: Annotated[str | None, flag("OUT", "The file to write.", "--out", "-o", **WRITING)] = None
    simplify: Annotated[bool | None, toggle("--simplify", _SIMPLIFY, **WRITING)] = None
    ir_version: Annotated[int | None, flag("N", _IR_VERSION, **WRITING)] = None
    external_data: Annotated[
        bool | None, toggle("--external-data/--no-external-data", _EXTERNAL_DATA, **WRITING)
    ] = None
    data_file: Annotated[str | None, flag("NAME", _DATA_FILE, **WRITING)] = None
    max_data_size: Annotated[int | None, size_flag(_MAX_DATA_SIZE, **WRITING)] = None
    dry_run: Annotated[bool, toggle("--dry-run", _DRY_RUN, **WRITING)] = False
    diagram: Annotated[Path | None, flag("FILE", _DIAGRAM, **WRITING)] = None
    json: Annotated[bool, toggle("--json", "Print as JSON.", **WRITING)] = False
    quiet: Annotated[bool, toggle("--quiet", "No report and no progress bar.", "-q", **WRITING)] = (
        False
    )
    verify: Annotated[bool | None, toggle("--verify/--no-verify", _VERIFY, **VERIFYING)] = None
    inputs_file: options.Inputs = None
    dims: options.Dims = None
    rtol: options.Rtol = None
    atol: options.Atol = None
    strict: Annotated[bool | None, toggle("--strict/--no-strict", _STRICT, **VERIFYING)] = None
    custom_ops: options.CustomOps = None

    def __post_init__(self) -> None:
        if self.external_data is False and (self.data_file, self.max_data_size) != (None, None):
            raise typer.BadParameter(
                "it does not go with --data-file or --max-data-size.",
                param_hint="--no-external-data",
            )

    @property
    def verifies(self) -> bool:
        """An option of verification asks for it too."""
        given = self.inputs_file, self.rtol, self.atol, self.custom_ops
        is_implied = bool(self.dims or self.strict) or any(each is not None for each in given)
        return is_implied if self.verify is None else self.verify

    def over(self, base: "Delivery") -> "Delivery":
        if self.external_data is False:
            base = replace(base, data_file=None, max_data_size=None)
        elif self.data_file is not None or self.max_data_size is not None:
            base = replace(base, external_data=None)
        return replace(overruled(base, self), dims=[*(base.dims or ()), *(self.dims or ())])


Settings = TypeVar("Settings", Choices, Delivery)


def overruled(base: Settings, said: Settings) -> Settings:
    return replace(base, **{key: value for key, value in vars(said).items() if value is not None})


with_delivery = with_flags(Delivery)
