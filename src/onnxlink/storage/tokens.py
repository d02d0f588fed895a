"""Short stand-ins for the bytes of a tensor, while a model passes through protobuf."""

from __future__ import annotations

import secrets
import struct

# Random, so that no model holds it by chance or by design. No token reaches a result.
MARK = secrets.token_hex(8).encode()
_NUMBERS = struct.Struct("<QQ")
SIZE = len(MARK) + _NUMBERS.size  # a whole number of floats and of doubles


def make(first: int, second: int = 0) -> bytes:
    return MARK + _NUMBERS.pack(first, second)


def numbers(data: bytes, at: int = 0) -> tuple[int, int]:
    first, second = _NUMBERS.unpack_from(data, at + len(MARK))
    return first, second
