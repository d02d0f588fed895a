"""A refused conversion."""

from __future__ import annotations

from onnxlink._errors import LinkError


class ConversionError(LinkError):
    """`Inexact`, with the node and the versions named."""

    def __init__(self, message: str, domain: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.domain, self.reason = domain, reason or message


def opset_name(domain: str, version: int) -> str:
    return f"{domain or 'opset'} {version}"
