"""The command: arguments in, pipeline called, report printed."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from nnexport import progress
from nnexport.cli.arguments import build_parser
from nnexport.errors import Error, ExportWarning, FormatError, LimitError, collect_warnings

_INTERRUPTED = 130
_BROKEN_PIPE = 141  # both as a shell reports the signal
_PROGRESS_DELAY = 0.5  # seconds; a stage that is over by then shows nothing
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `argv`, the process is taken to be ours."""
    if argv is None:
        _spare_collections()
    words = list(sys.argv[1:] if argv is None else argv)
    with collect_warnings() as noted, _warning_lines(), progress.showing(_bar if sys.stderr.isatty() else None):
        try:
            return _run(words)
        except Error as error:
            message, status = str(error), error.exit_status
        except MemoryError:
            shortage = LimitError("out of memory", fix="use a smaller model or batch, or a machine with more memory")
            message, status = str(shortage), shortage.exit_status
        except KeyboardInterrupt:
            message, status = "interrupted", _INTERRUPTED
        except BrokenPipeError:
            return _BROKEN_PIPE
    _tell("error", message)
    if "--json" in words:
        from nnexport.report import Report

        with suppress(Error, BrokenPipeError):
            _print(Report.of_failure(words[0], message, status, noted).to_json())
    return status


def _spare_collections() -> None:
    """Modules and graphs are many long-lived objects. Searching them for garbage takes a fifth of a small export."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _run(words: Sequence[str]) -> int:
    try:
        arguments = vars(build_parser().parse_args(words))
    except SystemExit:  # --help and --version
        _print("", end="")
        return 0
    from nnexport.cli.commands import run_command

    as_json = arguments.pop("json")
    text, failure = run_command(arguments.pop("command"), arguments, as_json)
    _print(text)
    if failure:
        _tell("error", failure.message)
    return failure.exit_status if failure else 0


def _print(text: str, end: str = "\n") -> None:
    try:
        print(_encodable(text, sys.stdout), end=end, flush=True)
    except OSError as error:
        # Python flushes once more as it exits, and would print a traceback when that fails too.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise FormatError(f"standard output cannot be written ({error.strerror})", fix="redirect it") from None


def _tell(kind: str, message: str) -> None:
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(message.splitlines()))
    with suppress(OSError):
        print(f"{kind}: {line}", file=sys.stderr, flush=True)


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def _warning_lines() -> Iterator[None]:
    """Our own warnings become `warning:` lines. Those of libraries are about code that the user cannot change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ExportWarning)
        warnings.showwarning = lambda message, *_, **__: _tell("warning", str(message))
        yield


def _bar(items: Iterable[Any], label: str, total: int | None) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=_PROGRESS_DELAY)
