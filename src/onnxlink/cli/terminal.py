"""All that reaches the terminal. Rich draws only the bar, so no name is read as markup."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import TextIO

import typer

from onnxlink._text import printable, printable_message

_WORTH_A_BAR = 64 * 2**20
_WORTH_A_LINE = 1.0  # seconds


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    lines = "\n".join(map(printable, text.split("\n")))
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _complain(kind: str, message: object) -> None:
    with suppress(OSError):  # there is nowhere left to say so
        say(f"{kind}: {printable_message(str(message))}", sys.stderr)


@contextmanager
def usable_streams() -> Iterator[None]:
    """Ignore a closed stdout or stderr, and end with one line if stdout takes no more."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            _complain("error", _describe(error))
        sys.exit(1)
    finally:
        for stream in (sys.stdout, sys.stderr):
            _discard_unwritten(stream)


def _discard_unwritten(stream: TextIO) -> None:
    """Python flushes once more as it exits, and would report the failure in its own words."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Print errors and warnings as lines, and clean up when asked to terminate."""
    from onnxlink._errors import LinkError

    def show(message: object, *_: object, **__: object) -> None:
        _complain("warning", message)

    with warnings.catch_warnings(), _terminating_cleanly():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise typer.Exit(1) from None
        except (LinkError, OSError, UnicodeEncodeError, RecursionError, MemoryError) as error:
            _complain("error", _describe(error))
            raise typer.Exit(1) from None


def _describe(error: Exception) -> str:
    if isinstance(error, OSError):
        subject = "Cannot write the output" if error.filename is None else error.filename
        return f"{subject}: {error.strerror or error}."
    if isinstance(error, UnicodeEncodeError):  # Python keeps such bytes of an argument as they are
        return f"{error.object[:200]!r} is not valid UTF-8, as a name in a model must be."
    if isinstance(error, RecursionError):
        return "The model or the recipe nests too deeply."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    return str(error)


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    """A signal that is ignored stays so, as under nohup."""
    is_main = threading.current_thread() is threading.main_thread()
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in known if is_main and signal.getsignal(number) != signal.SIG_IGN]

    def end(number: int, _: object) -> None:
        for each in numbers:  # a closing terminal sends more than one
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    previous = {number: signal.signal(number, end) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """A function of (done, total) that draws a bar on a terminal, if the copy is long."""
    if quiet or not sys.stderr.isatty():
        yield lambda done, total: None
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


@contextmanager
def activity(title: str, *, quiet: bool) -> Iterator[Callable[[str], None]]:
    """A function that names each step. A terminal shows them once the work has taken a while."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    line = Progress(*columns, console=Console(stderr=True), transient=True)
    task, steps = line.add_task(title, total=None), count(1)
    timer = threading.Timer(_WORTH_A_LINE, line.start)
    try:
        timer.start()
        yield lambda step: line.update(
            task, description=f"{title}, step {next(steps):,}: {printable(step)}"
        )
    finally:
        timer.cancel()
        timer.join()
        if line.live.is_started:
            line.stop()
