"""All that reaches the terminal. Rich draws only the bar, so no name is read as markup."""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

import typer

from onnxlink._text import printable

_WORTH_A_BAR = 64 * 2**20


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    lines = "\n".join(map(printable, text.split("\n")))
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Print errors and warnings as lines, and clean up when asked to terminate."""
    from onnxlink._errors import LinkError

    def show(message: object, *_: object, **__: object) -> None:
        say(f"warning: {message}", sys.stderr)

    with warnings.catch_warnings(), _terminating_cleanly():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except LinkError as error:
            say(f"error: {error}", sys.stderr)
            raise typer.Exit(1) from None


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[int, int], None] | None]:
    """A function of (done, total) that draws a bar on a terminal, if the copy is long."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    columns = "writing", BarColumn(), DownloadColumn(), TransferSpeedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("")
    with ExitStack() as stack:

        def update(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if total >= _WORTH_A_BAR and not bar.live.is_started:
                stack.enter_context(bar)

        yield update
