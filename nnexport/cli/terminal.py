"""What the command shows: its result on standard output; warnings, errors and progress on standard error."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TextIO

from nnexport import progress
from nnexport.errors import ExportWarning, FormatError

_PROGRESS_DELAY = 0.5  # seconds; a stage that is over by then shows nothing


def print_result(text: str, end: str = "\n") -> None:
    try:
        print(_encodable(text, sys.stdout), end=end, flush=True)
    except OSError as error:
        # Python flushes once more as it exits, and would print a traceback when that fails too.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise FormatError(f"standard output cannot be written ({error.strerror})", fix="redirect it") from None


def tell(kind: str, message: str) -> None:
    from nnexport.report.words import printable

    line = printable(" ".join(message.splitlines()))
    with suppress(OSError):
        print(f"{kind}: {line}", file=sys.stderr, flush=True)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def warning_lines() -> Iterator[None]:
    """Our own warnings become `warning:` lines. Those of libraries are about code that the user cannot change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ExportWarning)
        warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
        yield


def progress_bars() -> AbstractContextManager[None]:
    return progress.showing(_bar if sys.stderr.isatty() else None)


def _bar(items: Iterable[Any], label: str, total: int | None) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=_PROGRESS_DELAY)
