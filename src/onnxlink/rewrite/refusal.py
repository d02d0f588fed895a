"""A refused conversion."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnxlink._errors import LinkError

Attempt = Callable[[int], object]  # converts to a version, or raises a ConversionError


class ConversionError(LinkError):
    """`Inexact`, with the node and the versions named."""

    def __init__(
        self, message: str, domain: str = "", reason: str = "", retry: Attempt | None = None
    ) -> None:
        """`retry` converts just the refused node, to another version."""
        super().__init__(message)
        self.domain, self.reason, self.retry = domain, reason or message, retry

    def first_that_works(self, versions: Iterable[int], attempt: Attempt) -> int | None:
        """The whole model is tried only at versions that every node refused so far can reach."""
        refusals = [self]
        for version in versions:
            if all(refusal._node_reaches(version) for refusal in refusals):
                try:
                    attempt(version)
                except ConversionError as refusal:
                    if refusal.domain == self.domain:
                        refusals.append(refusal)
                else:
                    return version
        return None

    def _node_reaches(self, version: int) -> bool:
        try:
            if self.retry is not None:
                self.retry(version)
        except ConversionError:
            return False
        return True


def opset_name(domain: str, version: int) -> str:
    return f"{domain or 'opset'} {version}"
