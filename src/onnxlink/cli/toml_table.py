"""A TOML table that knows its keys and their types, and where it stands in its file."""

from __future__ import annotations

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnxlink._errors import LinkError, suggestion
from onnxlink._text import decoded, names_a_folder, parse_size

_KINDS = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
    list: "a list",
}


class Table:
    def __init__(self, values: dict[str, Any], folder: Path, prefix: str = "") -> None:
        self.values, self.folder, self.prefix = values, folder, prefix

    @classmethod
    def read(cls, path: Path) -> Table:
        try:
            text = decoded(path.read_bytes())
            return cls(tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n")), path.parent)
        except OSError as error:
            raise LinkError(f"cannot be read: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise LinkError(f"line {line} is not UTF-8. Save the recipe as UTF-8.") from None
        except RecursionError:
            raise LinkError("its lists or tables nest too deeply.") from None
        except ValueError as error:  # TOMLDecodeError, or a number of thousands of digits
            hint = " Write a path with / or in 'single quotes'." if "\\" in text else ""
            raise LinkError(f"it is not valid TOML: {error}.{hint}") from None

    def require_only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                raise LinkError(f"unknown key {self.prefix + key!r}. {suggestion(key, keys)}")

    def get(self, key: str, *kinds: type, required: bool = False) -> Any:
        if key not in self.values:
            if required:
                raise LinkError(f"the key {self.prefix + key!r} is missing.")
            return None
        value = self.values[key]
        if type(value) not in kinds:
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise LinkError(f"{self.prefix + key!r} must be {wanted}, not {value!r}.")
        return value

    def table(self, key: str) -> Table:
        return Table(self.get(key, dict) or {}, self.folder, f"{self.prefix}{key}.")

    def mapping(self, key: str, kind: type) -> dict[str, Any]:
        """A table of names. TOML reads an unquoted name with dots as nested tables."""
        inner = self.table(key)
        flat: dict[str, Any] = {}
        for name, value in inner.values.items():
            if isinstance(value, dict):
                flat |= {f"{name}.{rest}": v for rest, v in inner.mapping(name, kind).items()}
            else:
                flat[name] = inner.get(name, kind)
        return flat

    def strings(self, key: str) -> list[str]:
        value = self.get(key, list, str) or []
        if not all(isinstance(item, str) for item in value):
            raise LinkError(f"{self.prefix + key!r} must list strings, not {value!r}.")
        return [value] if isinstance(value, str) else value

    def size(self, key: str) -> int | None:
        value = self.get(key, str, int)
        try:
            return None if value is None else parse_size(str(value))
        except ValueError as error:
            raise LinkError(f"{self.prefix + key!r}: {error}") from None

    def path(self, key: str) -> Path | None:
        value = self.get(key, str)
        if value is not None and not (value and value.isprintable()):
            raise LinkError(
                f"{self.prefix + key!r} is {value!r}. Write a path with / or in 'single quotes'."
            )
        if value is not None and names_a_folder(value):
            raise LinkError(f"{self.prefix + key!r} is the folder {value!r}. Add a file name.")
        return None if value is None else self.folder / value
