"""Reads arrays from an HDF5 file without ever leaving it. h5py's low-level calls are several times faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nnexport import limits
from nnexport.errors import FormatError
from nnexport.formats.keras.settings import SAVE_AGAIN
from nnexport.graph import Array

_BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)


@contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        raise FormatError(f"is damaged, or no Keras file ({str(error)[:120]})", fix=SAVE_AGAIN) from None


class Hdf5:
    """Paths are relative to the root and follow hard links alone."""

    def __init__(self, source: Any) -> None:
        """`source` is a `Path` or a binary stream."""
        with _intact():
            self._file = h5py.File(source, "r", **({"locking": False} if isinstance(source, Path) else {}))
            self._root = h5py.h5g.open(self._file.id, b"/")
        self._last: tuple[str, Any] = "", self._root  # each open group takes memory, and reads come group by group
        self._elements = 0

    def close(self) -> None:
        self._file.close()

    def _open(self, path: str) -> Any:
        """None if there is nothing at `path`."""
        folder, _, name = path.rpartition("/")
        if folder != self._last[0]:
            group = self._root
            for part in folder.split("/"):
                group = _child(group, part)
            self._last = folder, group
        return _child(self._last[1], name)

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
        return values.astype(np.float32, copy=False)


def _child(group: Any, name: str) -> Any:
    if not name:
        return group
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
