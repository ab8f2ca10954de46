"""Room for bytes that are written once and read many times."""

import threading
import weakref
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from nnexport.files import writing
from nnexport.graph import Array

MEMORY_BYTES = 8 << 20


class Spool:
    """Kept in memory while small, then in a nameless temporary file. Several threads may share it."""

    def __init__(self) -> None:
        import tempfile

        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def append(self, values: Array) -> int:
        """Store the array's bytes, and give the offset at which they start."""
        with self._lock, _on_disk():
            start = self._file.seek(self.size)
            self.size += self._file.write(_bytes_of(np.ascontiguousarray(values)))
            self._file.flush()
        return start

    def read_into(self, values: Array, offset: int) -> None:
        with self._lock:
            self._file.seek(offset)
            _bytes_of(values)[:] = self._file.read(values.nbytes)


def _bytes_of(values: Array) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _on_disk() -> AbstractContextManager[None]:
    return writing(Path("a temporary file in TMPDIR"))
