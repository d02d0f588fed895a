"""Recipes: all that the flags of `link` and `switch` can say, and loops, in a TOML file."""

from __future__ import annotations

import os
from pathlib import Path

from onnxlink._errors import LinkError, about
from onnxlink.api.blueprint import Blueprint
from onnxlink.api.control import loop, switch
from onnxlink.api.model import Model, artifact_of, load
from onnxlink.cli.settings import Delivery
from onnxlink.cli.table import Table
from onnxlink.opsets.target import Opset

FORMAT = 1

_ANY_LEVEL = ("opset", "dedupe")
_DATA_FILES = ("data_file", "max_data_size")
_TOP_LEVEL = ("format", "out", "external_data", *_DATA_FILES, "diagram", "verify")
_PIPELINE = ("parts", "chain", "wires", "inputs", "share", "casts", "outputs")
_SWITCH = ("condition", "then", "otherwise", "optional")
_LOOP = ("step", "carry", "count", "until", "index", "collect")
_VERIFY = ("inputs", "dims", "rtol", "atol")


class Recipe:
    def __init__(self, path: Path, _within: tuple[Path, ...] = ()) -> None:
        self._path, self._within = path, (*_within, Path(os.path.realpath(path)))
        with about(path):
            if self._within[-1] in _within:
                raise LinkError("the recipe includes itself.")
            self._table = Table.read(path)
            if (format_ := self._table.get("format", int)) not in (None, FORMAT):
                raise LinkError(
                    f"it has format {format_}, and this onnxlink reads format {FORMAT}."
                )
            self._table.require_only([*_PIPELINE, "switch", "loop", *_ANY_LEVEL, *_TOP_LEVEL])
            self.delivery = self._delivery()

    def build(self, opset: Opset | None = None, dedupe: bool | None = None) -> Model:
        """`opset` and `dedupe` win over the recipe's own."""
        with about(self._path):
            return self._build(self._table, opset, dedupe)

    def _delivery(self) -> Delivery:
        table = self._table
        verify = table.get("verify", bool, dict)
        options = table.table("verify") if isinstance(verify, dict) else Table({}, table.folder)
        options.require_only(_VERIFY)
        if table.get("external_data", bool) is False and table.values.keys() & _DATA_FILES:
            raise LinkError("'external_data = false' does not go with data_file or max_data_size.")
        return Delivery(
            recipe=self._path,
            out=table.path("out"),
            external_data=table.get("external_data", bool),
            data_file=table.get("data_file", str),
            max_data_bytes=table.size("max_data_size"),
            diagram=table.path("diagram"),
            verify=True if isinstance(verify, dict) else verify,
            inputs=options.path("inputs"),
            dims=options.mapping("dims", int),
            rtol=options.get("rtol", float, int),
            atol=options.get("atol", float, int),
        )

    def _build(self, table: Table, opset: Opset | None, dedupe: bool | None) -> Model:
        kinds = [key for key in ("parts", "switch", "loop") if key in table.values]
        if len(kinds) != 1:
            where = repr(table.prefix[:-1]) if table.prefix else "a recipe"
            raise LinkError(f"{where} needs exactly one of the tables parts, switch and loop.")
        if stray := [key for key in _PIPELINE if key in table.values and kinds != ["parts"]]:
            raise LinkError(f"{table.prefix + stray[0]!r} goes with parts, not with {kinds[0]}.")
        if opset is None:
            opset = table.get("opset", int, dict)
            opset = table.mapping("opset", int) if isinstance(opset, dict) else opset
        # What is said outside holds inside too, since sharing cannot be undone later.
        dedupe = table.get("dedupe", bool) if dedupe is None else dedupe
        build = {"parts": self._pipeline, "switch": self._switch, "loop": self._loop}[kinds[0]]
        return build(table, opset, dedupe)

    def _pipeline(self, table: Table, opset: Opset | None, dedupe: bool | None) -> Model:
        parts = table.table("parts")
        for key, value in parts.values.items():
            is_setting = key in (*_PIPELINE, *_ANY_LEVEL, *_TOP_LEVEL)
            if is_setting and isinstance(value, list | bool | int):
                raise LinkError(
                    f"{key!r} stands below [{parts.prefix[:-1]}], so it is read as a part. "
                    "Move it above."
                )
        blueprint = Blueprint(
            {name: artifact_of(self._model(parts, name, dedupe)) for name in parts.values},
            is_chain=bool(table.get("chain", bool)),
            wires=table.strings("wires"),
            inputs=table.strings("inputs"),
            share=table.strings("share"),
            casts=table.strings("casts"),
        )
        outputs = table.strings("outputs") if "outputs" in table.values else None
        return blueprint.wired().build(outputs, opset=opset, dedupe=dedupe is not False)

    def _switch(self, outer: Table, opset: Opset | None, dedupe: bool | None) -> Model:
        table = outer.table("switch")
        table.require_only(_SWITCH)
        return switch(
            table.get("condition", str, required=True),
            then=self._model(table, "then", dedupe),
            otherwise=self._model(table, "otherwise", dedupe),
            optional=table.strings("optional"),
            opset=opset,
            dedupe=dedupe is not False,
        )

    def _loop(self, outer: Table, opset: Opset | None, dedupe: bool | None) -> Model:
        table = outer.table("loop")
        table.require_only(_LOOP)
        return loop(
            self._model(table, "step", dedupe),
            carry=table.mapping("carry", str),
            count=table.get("count", int, str),
            until=table.get("until", str),
            index=table.get("index", str),
            collect=table.mapping("collect", str),
            opset=opset,
            dedupe=dedupe is not False,
        )

    def _model(self, table: Table, key: str, dedupe: bool | None) -> Model:
        """A model is a file, another recipe, or a recipe written in place."""
        if isinstance(table.get(key, str, dict, required=True), dict):
            inner = table.table(key)
            inner.require_only([*_PIPELINE, "switch", "loop", *_ANY_LEVEL])
            return self._build(inner, None, dedupe)
        path = table.path(key)
        assert path is not None
        return Recipe(path, self._within).build(None, dedupe) if is_recipe(path) else load(path)


def is_recipe(path: Path) -> bool:
    return path.suffix.lower() == ".toml"
