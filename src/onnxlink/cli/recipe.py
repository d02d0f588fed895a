"""Recipes: all that the flags of `link` and `switch` can say, and loops, in a TOML file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from onnxlink._errors import LinkError, about
from onnxlink._text import split_pair
from onnxlink.api.blueprint import Blueprint
from onnxlink.api.control import for_each, loop, switch
from onnxlink.api.glue import parse
from onnxlink.api.model import Model, artifact_of, as_identifier, load, part_of
from onnxlink.api.spelling import split_output
from onnxlink.cli.settings import Choices, Delivery, overruled
from onnxlink.cli.sources import files_read, is_recipe, is_spelled_operator
from onnxlink.cli.toml_table import Table
from onnxlink.glue.header import DEFAULT_OPSET
from onnxlink.glue.operators import spelled_operator

FORMAT = 1

_KINDS = ("parts", "switch", "loop", "for_each")
_ANY_LEVEL = ("opset", "dedupe", "merge_common", "outputs")
_DATA_FILES = ("data_file", "max_data_size")
_TOP_LEVEL = (
    "format",
    "out",
    "simplify",
    "ir_version",
    "external_data",
    *_DATA_FILES,
    "diagram",
    "verify",
)
_PIPELINE = ("chain", "wires", "inputs", "share", "casts", "each", "share_dims", "input_order")
_SWITCH = ("condition", "then", "otherwise", "optional")
_LOOP = ("step", "carry", "count", "until", "index", "collect", "empty")
_VERIFY = ("inputs", "dims", "rtol", "atol", "strict", "custom_ops")


_MOST_INCLUDED, _DEEPEST = 300, 32


class _TooManyRecipesError(Exception):
    """Passes the inner recipes, so that only the outermost is named."""


class Recipe:
    def __init__(self, path: Path, _outer: Recipe | None = None) -> None:
        within: list[Path] = [] if _outer is None else _outer._within
        self._path = path
        self._within: list[Path] = [*within, Path(os.path.realpath(path))]
        self._included: Iterator[int] = count() if _outer is None else _outer._included
        if next(self._included) > _MOST_INCLUDED or len(within) > _DEEPEST:
            raise _TooManyRecipesError(
                f"It includes more than {_MOST_INCLUDED} recipes in all, or nests them more than "
                f"{_DEEPEST} deep. Write some of them to files first."
            )
        with about(path):
            if self._within[-1] in within:
                raise LinkError("the recipe includes itself.")
            self._table = Table.read(path)
            files_read.append(path)
            if (format_ := self._table.get("format", int)) not in (None, FORMAT):
                raise LinkError(
                    f"it has format {format_}, and this onnxlink reads format {FORMAT}."
                )
            self._table.require_only([*_KINDS, *_PIPELINE, *_ANY_LEVEL, *_TOP_LEVEL])
            self.delivery = self._delivery()

    def build(self, choices: Choices | None = None) -> Model:
        """`choices` win over the recipe's own."""
        with about(self._path):
            try:
                model = self._build(self._table, choices or Choices())
            except _TooManyRecipesError as error:
                if len(self._within) > 1:
                    raise
                raise LinkError(str(error)) from None
        return Model(replace(artifact_of(model), name=as_identifier(self._path.stem)))

    def _delivery(self) -> Delivery:
        table = self._table
        verify = table.get("verify", bool, dict)
        options = table.table("verify") if isinstance(verify, dict) else Table({}, table.folder)
        options.require_only(_VERIFY)
        if table.get("external_data", bool) is False and table.values.keys() & _DATA_FILES:
            raise LinkError("'external_data = false' does not go with data_file or max_data_size.")
        return Delivery(
            out=None if (out := table.path("out")) is None else str(out),
            simplify=table.get("simplify", bool),
            ir_version=table.get("ir_version", int),
            external_data=table.get("external_data", bool),
            data_file=table.get("data_file", str),
            max_data_size=table.size("max_data_size"),
            diagram=table.path("diagram"),
            verify=True if isinstance(verify, dict) else verify,
            inputs_file=options.path("inputs"),
            dims=list(options.mapping("dims", int).items()),
            strict=options.get("strict", bool),
            custom_ops=[table.folder / name for name in options.strings("custom_ops")] or None,
            rtol=options.get("rtol", float, int),
            atol=options.get("atol", float, int),
        )

    def _build(self, table: Table, given: Choices) -> Model:
        kinds = [key for key in _KINDS if key in table.values]
        if len(kinds) != 1:
            where = repr(table.prefix[:-1]) if table.prefix else "a recipe"
            raise LinkError(
                f"{where} needs exactly one of the tables parts, switch, loop and for_each."
            )
        (kind,) = kinds
        if stray := [key for key in _PIPELINE if key in table.values and kind != "parts"]:
            raise LinkError(f"{table.prefix + stray[0]!r} goes with parts, not with {kind}.")
        own = _choices(table, replace(given, outputs=None))
        choices = _choices(table, given)
        if kind == "parts":
            parts = table.table(kind).values
            if all(
                split_output(text, parts)[1].partition(".")[0] in parts
                for text in given.outputs or ()
            ):
                return self._pipeline(table, choices)
            return _with_outputs(self._pipeline(table, own), self._path.stem, choices)
        build = {"switch": self._switch, "loop": self._loop, "for_each": self._for_each}[kind]
        model = build(table.table(kind), choices)
        return model if choices.outputs is None else _with_outputs(model, kind, choices)

    def _pipeline(self, table: Table, choices: Choices) -> Model:
        parts = table.table("parts")
        for key, value in parts.values.items():
            is_setting = key in (*_PIPELINE, *_ANY_LEVEL, *_TOP_LEVEL)
            if is_setting and isinstance(value, list | bool | int):
                raise LinkError(
                    f"{key!r} stands below [{parts.prefix[:-1]}], so it is read as a part. "
                    "Move it above."
                )
        blueprint = Blueprint(
            {name: part_of(self._model(parts, name, choices)) for name in parts.values},
            is_chain=bool(table.get("chain", bool)),
            **{key: table.strings(key) for key in _PIPELINE if key != "chain"},
        )
        return choices.built(blueprint)

    def _switch(self, table: Table, choices: Choices) -> Model:
        table.require_only(_SWITCH)
        return switch(
            table.get("condition", str, required=True),
            then=self._model(table, "then", choices),
            otherwise=self._model(table, "otherwise", choices),
            optional=table.strings("optional"),
            opset=choices.opset,
            dedupe=choices.dedupe is not False,
        )

    def _loop(self, table: Table, choices: Choices) -> Model:
        table.require_only(_LOOP)
        return loop(
            self._model(table, "step", choices),
            carry=table.mapping("carry", str),
            count=table.get("count", int, str),
            until=table.get("until", str),
            index=table.get("index", str),
            collect=table.mapping("collect", str),
            empty=table.strings("empty"),
            opset=choices.opset,
            dedupe=choices.dedupe is not False,
        )

    def _for_each(self, table: Table, choices: Choices) -> Model:
        table.require_only(("step", "over"))
        over = table.strings("over") if "over" in table.values else None
        return for_each(self._model(table, "step", choices), over=over, opset=choices.opset)

    def _model(self, table: Table, key: str, outer: Choices) -> Model:
        """A model is a file, an operator, text, another recipe, or a recipe written in place."""
        # What is said of sharing outside holds inside too, since it cannot be undone later.
        choices = Choices(dedupe=outer.dedupe, merge_common=outer.merge_common)
        value = table.get(key, str, dict, required=True)
        if isinstance(value, dict):
            inner = table.table(key)
            if "text" in value:
                inner.require_only(("text", "opset"))
                with about(table.prefix + key):
                    opset = inner.get("opset", int)
                    return parse(
                        inner.get("text", str), opset=DEFAULT_OPSET if opset is None else opset
                    )
            inner.require_only([*_KINDS, *_PIPELINE, *_ANY_LEVEL, "text"])
            return self._build(inner, choices)
        if is_spelled_operator(value, table.folder):
            return Model(spelled_operator(value))
        path = table.path(key)
        assert path is not None
        return Recipe(path, self).build(choices) if is_recipe(path) else load(path)


def _choices(table: Table, given: Choices) -> Choices:
    opset: Any = table.get("opset", int, dict)
    if isinstance(opset, dict):
        opset = table.mapping("opset", int)
    own = Choices(
        outputs=table.strings("outputs") if "outputs" in table.values else None,
        opset=opset,
        dedupe=table.get("dedupe", bool),
        merge_common=table.get("merge_common", bool),
    )
    return overruled(own, given)


def _with_outputs(model: Model, name: str, choices: Choices) -> Model:
    """Choose among a finished model's own values, each written `[NAME=]VALUE`."""
    part = as_identifier(name)
    own = {value.name for value in artifact_of(model).graph.output}
    outputs = []
    for text in choices.outputs or ():
        pair = None if text in own else split_pair(text, lambda _, v: v in own or "=" not in v)
        new, value = ("", text) if pair is None else (f"{pair[0]}=", pair[1])
        value = value if value in own else value.removeprefix(f"{part}.")
        outputs.append(f"{new}{part}.{value}")
    return replace(choices, outputs=outputs).built(Blueprint({part: artifact_of(model)}))
