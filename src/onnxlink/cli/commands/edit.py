"""`edit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import onnxlink
from onnxlink.cli import options
from onnxlink.cli.options import Texts, flag, toggle
from onnxlink.cli.pairs import parse_pairs, some_text, whole_number
from onnxlink.cli.running import run
from onnxlink.cli.settings import Delivery, with_delivery
from onnxlink.cli.sources import files_read, model_of


@with_delivery
def edit(
    delivery: Delivery,
    source: options.In,
    fix: Annotated[Texts, flag("DIM=SIZE", "Fix a symbolic dimension.")] = None,
    shape: Annotated[
        Texts,
        flag("INPUT=1,3,224,224", "Set an input's sizes. A name frees one, and ? keeps it."),
    ] = None,
    bind: Annotated[
        Texts, flag("NAME=NUMBERS|FILE.npy", "Give an input or a weight its values.")
    ] = None,
    insert: Annotated[
        Texts, flag("VALUE=PART", "Put a part between a value and all that read it.")
    ] = None,
    type_: Annotated[
        Texts, flag("PORT=int32", "Give an input or output another element type.", "--type")
    ] = None,
    layout: Annotated[
        Texts, flag("PORT=nchw:nhwc", "Give an input or output another order of axes.")
    ] = None,
    cast: Annotated[Texts, flag("", "", hidden=True)] = None,
    rename: Annotated[Texts, flag("OLD=NEW", "Rename a value. Both sides may have a *.")] = None,
    meta: Annotated[Texts, flag("KEY=VALUE", "Set the model's metadata.")] = None,
    strip: Annotated[
        bool, toggle("--strip", "Remove doc strings, training_info and inner metadata.")
    ] = False,
    opset: options.Opset = None,
) -> None:
    """Change sizes, types and layouts, bind inputs, insert parts, or rename values."""
    if cast:
        raise typer.BadParameter("use --type PORT=int32 here.", param_hint="--cast")
    if not (fix or shape or bind or insert or type_ or layout or rename or meta or strip):
        raise typer.BadParameter(
            "say what to change: --fix, --shape, --bind, --insert, --type, --layout, --rename, "
            "--meta or --strip."
        )
    sizes = parse_pairs(fix, "--fix", "DIM=SIZE", whole_number)
    shapes = parse_pairs(shape, "--shape", "INPUT=1,3,224,224", _shape)
    bound = parse_pairs(bind, "--bind", "NAME=NUMBER, NAME=1,2,3 or NAME=FILE.npy", _values)
    parts = parse_pairs(insert, "--insert", "VALUE=PART", some_text)
    types = parse_pairs(type_, "--type", "PORT=int32", some_text)
    layouts = parse_pairs(layout, "--layout", "PORT=nchw:nhwc", some_text)
    names = parse_pairs(rename, "--rename", "OLD=NEW", some_text)
    metadata = parse_pairs(meta, "--meta", "KEY=VALUE", str)

    def build() -> onnxlink.Model:
        model = model_of(source)
        # A part may need the new opset, and fixed sizes may be what makes a conversion possible.
        if opset is not None and parts:
            model = onnxlink.convert(model, opset)
        edited = onnxlink.edit(
            model,
            fix=sizes,
            shapes=shapes,
            bind={name: _read_array(v) if isinstance(v, Path) else v for name, v in bound.items()},
            insert={value: model_of(part) for value, part in parts.items()},
            types=types,
            layouts=layouts,
            rename=names,
            metadata=metadata,
            strip=strip,
        )
        return edited if opset is None or parts else onnxlink.convert(edited, opset)

    run(delivery, build)


def _shape(text: str) -> list[int | str]:
    """Nothing after the `=` is the shape of a scalar."""
    return list(map(_size, _items(text)))


def _size(text: str) -> int | str:
    if text == "?" or text.isidentifier():
        return text
    return -1 if text == "-1" else whole_number(text)


def _items(text: str) -> list[str]:
    inside = text.strip().removeprefix("[").removesuffix("]")
    return [item.strip() for item in inside.split(",")] if inside else []


def _values(text: str) -> Any:
    if text.lower().endswith(".npy"):
        return Path(text)
    return list(map(_number, _items(text))) if "," in text or "[" in text else _number(text)


def _number(text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text)
    except ValueError:
        return float(text)


def _read_array(path: Path) -> Any:
    import numpy as np

    files_read.append(path)
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise onnxlink.LinkError(f"{path}: cannot be read: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError) as error:
        raise onnxlink.LinkError(
            f"{path}: it is not an .npy file of one plain array. Write it with numpy.save."
        ) from error
