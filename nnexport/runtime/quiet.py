"""Keeps what the interpreters' C++ code prints off the terminal."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2
_lock = threading.RLock()  # the descriptor belongs to the whole process


@contextmanager
def diverted_stderr(descriptor: int | None = None) -> Iterator[None]:
    """Send the process's standard error to `descriptor`, or nowhere."""
    with _lock, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        saved = os.dup(_STDERR)
        try:
            os.dup2(nowhere.fileno() if descriptor is None else descriptor, _STDERR)
            yield
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)
