"""Progress of long stages. The library reports it here and shows nothing; the command installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    display = _display.get()
    return display(items, label, total) if display else items


@contextmanager
def showing(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
