"""ONE's HDF5 layout: `/value/<record>/<input>`, typed or raw.

h5py's low-level calls are used throughout: they are several times faster, and follow no link unasked.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nnexport import limits
from nnexport.datasets.raw import decode_raw, slots_for_raw
from nnexport.datasets.slots import Slot, Slots, unpacked
from nnexport.datasets.source import Records, Source, no_records, stack_records, wrong_count
from nnexport.errors import DataError, FormatError, place
from nnexport.graph import Array

_LAYOUT = "store each input as the dataset /value/<record>/<input>, both numbered from 0 without gaps"


def hdf5_source(path: Path, slots: Slots) -> Source:
    absolute = path.absolute()
    with _opened(absolute) as value:
        length, raw = value.get_num_objs(), h5py.h5a.exists(value, b"rawData")
        if not length:
            raise no_records()
        with place("record 0"):
            first = _datasets(value, 0, slots)
        if raw:
            slots = slots_for_raw(slots, sum(map(_byte_length, first)))
        elif all(slot.fits(_shape(dataset)) for slot, dataset in zip(unpacked(slots), first)):
            slots = unpacked(slots)
        integers = tuple(not raw and dataset.dtype.kind in "iu" for dataset in first)

    def record(value: Any, row: int) -> list[Array]:
        with place(f"record {row}"):
            return [(_raw if raw else _typed)(*pair) for pair in zip(slots, _datasets(value, row, slots))]

    def read(rows: Array) -> Records:
        # Opened for each block, because the library's caches grow for as long as a file stays open.
        with place(path), _opened(absolute) as value:
            return stack_records(slots, [record(value, row) for row in rows.tolist()], lambda i: f"record {rows[i]}")

    return Source(slots, length, read, integers, lambda: [path])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The group `/value`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield _member(file["/"].id, "value", h5py.h5g.GroupID)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"is not a valid HDF5 file ({error!s:.120})", fix="save or copy it again") from None


def _member(group: Any, name: str, kind: type) -> Any:
    key = name.encode()
    if not group.links.exists(key):
        raise DataError(f"the HDF5 member '{name}' is missing", fix=_LAYOUT)
    if group.links.get_info(key).type != h5py.h5l.TYPE_HARD:  # a soft link can lead on to an external one
        raise FormatError(f"the HDF5 member '{name}' is a link, which is never followed", fix="store the data itself")
    member = h5py.h5o.open(group, key)
    if not isinstance(member, kind):
        raise DataError(f"the HDF5 member '{name}' is of the wrong kind", fix=_LAYOUT)
    return member


def _datasets(value: Any, row: int, slots: Slots) -> list[Any]:
    group = _member(value, str(row), h5py.h5g.GroupID)
    if group.get_num_objs() != len(slots):
        raise wrong_count(group.get_num_objs(), slots)
    datasets = [_member(group, str(index), h5py.h5d.DatasetID) for index in range(len(slots))]
    for slot, dataset in zip(slots, datasets):
        storage = dataset.get_create_plist()  # before the shape, for which a virtual dataset opens its files
        if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
            raise FormatError(f"{slot} is stored in another file, which is never opened", fix="store the data itself")
        if storage.get_layout() == h5py.h5d.CHUNKED:
            limits.TENSOR_ELEMENTS.check(prod(storage.get_chunk()))
    return datasets


def _typed(slot: Slot, dataset: Any) -> Array:
    if not slot.fits(shape := _shape(dataset)):
        raise slot.misfit(shape)
    return _values(slot, dataset, shape, "fiub")


def _raw(slot: Slot, dataset: Any) -> Array:
    read = partial(_values, slot, dataset, _shape(dataset), "fiubVS")
    return decode_raw([slot], _byte_length(dataset), lambda: read().tobytes())[0]


def _shape(dataset: Any) -> tuple[int, ...]:
    shape = dataset.shape
    return (0,) if shape is None else shape


def _byte_length(dataset: Any) -> int:
    return prod(_shape(dataset)) * int(dataset.dtype.itemsize)


def _values(slot: Slot, dataset: Any, shape: tuple[int, ...], kinds: str) -> Array:
    dtype = dataset.dtype
    if dtype.kind not in kinds or dtype.hasobject:
        raise DataError(f"{slot} holds {dtype.name} values", fix="store real numbers")
    values = np.empty(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values
