"""The ways in which a conversion says no."""

from __future__ import annotations

from onnxlink._errors import LinkError


class Inexact(Exception):  # noqa: N818
    """A node has no exact form at the target. The message is the reason, as a clause."""


class ConversionError(LinkError):
    """`Inexact`, with the node and the versions named."""

    def __init__(self, message: str, domain: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.domain, self.reason = domain, reason or message


def opset_name(domain: str, version: int) -> str:
    return f"{domain or 'opset'} {version}"
