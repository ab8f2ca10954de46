"""Reads arrays from an HDF5 file without ever leaving it. h5py's low-level calls are several times faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nnexport import limits
from nnexport.errors import FormatError, LimitError
from nnexport.formats.keras.settings import SAVE_AGAIN
from nnexport.graph import Array

_BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_HARMLESS_BYTES, _MOST_COMPRESSION = 2**25, 100


@contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        raise FormatError(f"is damaged, or no Keras file ({str(error)[:120]})", fix=SAVE_AGAIN) from None


def require_plausible(packed: int, unpacked: int) -> None:
    """Keras compresses nothing, and trained weights hardly shrink, so this stops only what was made to fill memory."""
    if unpacked > max(_HARMLESS_BYTES, _MOST_COMPRESSION * packed):
        raise LimitError(f"{packed:,} of its bytes would unpack to {unpacked:,}", fix=SAVE_AGAIN)


class Hdf5:
    """Paths are relative to the root and follow hard links alone."""

    def __init__(self, source: Any) -> None:
        """`source` is a `Path` or a binary stream."""
        with _intact():
            self._file = h5py.File(source, "r", **({"locking": False} if isinstance(source, Path) else {}))
            self._root = h5py.h5g.open(self._file.id, b"/")
        self._trail: list[tuple[str, Any]] = []  # the last path alone stays open, since each object takes memory
        self._elements = 0

    def close(self) -> None:
        self._file.close()

    def _open(self, path: str) -> Any:
        """None if there is nothing at `path`."""
        found, trail = self._root, self._trail
        for depth, name in enumerate(filter(None, path.split("/"))):
            if depth == len(trail) or trail[depth][0] != name:
                trail[depth:] = [(name, _child(found, name))]
            found = trail[depth][1]
        return found

    def __contains__(self, path: str) -> bool:
        with _intact():
            return self._open(path) is not None

    def members(self, path: str) -> list[str]:
        with _intact():
            group = self._open(path)
            return [name.decode() for name in group] if isinstance(group, h5py.h5g.GroupID) else []

    def texts(self, path: str, name: str) -> list[str] | None:
        """The strings of an attribute, or None if there is none."""
        with _intact():
            owner = self._open(path)
            if owner is None or not h5py.h5a.exists(owner, name.encode()):
                return None
            attribute = h5py.h5a.open(owner, name.encode())
            shape, dtype = attribute.shape, attribute.dtype
            if not prod(shape):
                return []
            if not h5py.check_string_dtype(dtype):
                raise TypeError(f"{name} is not text")
            limits.CONFIG_BYTES.check(prod(shape) * dtype.itemsize)
            values = np.zeros(shape, dtype)
            attribute.read(values)
            return [value.decode() for value in values.flat]

    def array(self, path: str) -> Array:
        """As float32. Values of that type are read straight into the result."""
        with _intact():
            dataset = self._open(path)
            if not isinstance(dataset, h5py.h5d.DatasetID):
                raise FormatError(f"the weight '{path}' is missing", fix=SAVE_AGAIN)
            _require_inside(dataset.get_create_plist(), path)
            shape, dtype = dataset.shape, dataset.dtype
            self._elements += prod(shape)
            limits.PARAMETERS.check(self._elements)
            require_plausible(dataset.get_storage_size(), prod(shape) * dtype.itemsize)
            is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names
            if (
                not (dtype.kind in "fiu" or is_bfloat16)
                or dataset.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED
            ):
                raise FormatError(f"the weight '{path}' holds no numbers", fix=SAVE_AGAIN)
            values = np.empty(shape, dtype)
            dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, dataset.get_type() if is_bfloat16 else None)
        if is_bfloat16:
            return (values.view("<u2").astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore"):  # the pipeline names any weight that is not finite
            return values.astype(np.float32, copy=False)


def _child(group: Any, name: str) -> Any:
    link = name.encode()
    if not isinstance(group, h5py.h5g.GroupID) or not group.links.exists(link):
        return None
    if group.links.get_info(link).type != h5py.h5l.TYPE_HARD:
        raise FormatError(f"'{name}' is a link, which could lead to another file", fix=SAVE_AGAIN)
    return h5py.h5o.open(group, link)


def _require_inside(storage: Any, path: str) -> None:
    if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
        raise FormatError(f"the weight '{path}' is stored in another file", fix=SAVE_AGAIN)
    if any(storage.get_filter(index)[0] not in _BUILT_IN_FILTERS for index in range(storage.get_nfilters())):
        raise FormatError(f"the weight '{path}' needs an HDF5 plug-in", fix=SAVE_AGAIN)
