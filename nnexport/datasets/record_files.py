"""Folders and list files: records that each lie in files of their own."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from nnexport.datasets import images
from nnexport.datasets.numpy_files import npy_column
from nnexport.datasets.raw import decode_raw, slots_for_raw
from nnexport.datasets.slots import Slot, Slots, unpacked
from nnexport.datasets.source import Records, Source, no_records, stack_records, wrong_count
from nnexport.errors import DataError, FormatError, counted, listing, place, warn
from nnexport.files import read_text, reading
from nnexport.graph import Array

_NOTES = (".txt", ".md", ".json", ".csv")  # what people keep beside raw records
_NUMBERS = re.compile(r"[-+\d]*[.,;][-+.,;\s\deE]+")  # a row of a table
_CLUTTER = ("thumbs.db", "desktop.ini")


def folder_source(folder: Path, slots: Slots) -> Source:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_file()]
    names = sorted((name for name in names if name[0] != "." and name.lower() not in _CLUTTER), key=_natural_order)
    records = (
        [name for name in names if _suffix(name) == ".npy" or _suffix(name) in images.FORMATS]
        or [name for name in names if _suffix(name) not in _NOTES]
        or names
    )
    if not records:
        raise DataError("has no records", fix="put the files in the folder itself, since subfolders are not read")
    if skipped := sorted(set(names) - set(records)):
        warn(f"{folder}: skipped {counted(len(skipped), 'file')} of another kind than the records: {listing(skipped)}")
    absolute = folder.absolute()
    return _source(slots, len(records), lambda row: [absolute / records[row]], folder, [])


def list_source(path: Path, slots: Slots) -> Source:
    text = read_text(path)
    if "\0" in text:
        raise FormatError("is not a text file", fix="list one record's files on each line")
    lines = [stripped for line in text.splitlines() if (stripped := line.strip()) and not stripped.startswith("#")]
    if not lines:
        raise no_records()
    folders = (Path.cwd(), path.absolute().parent)

    def find(name: str) -> Path | None:
        return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)  # noqa: PTH113

    def files_of(row: int) -> list[Path]:
        if whole := find(lines[row]):
            return [whole]
        names = re.findall(r'"([^"]+)"|(\S+)', lines[row])
        found = [(quoted or bare, find(quoted or bare)) for quoted, bare in names]
        if missing := [name for name, file in found if not file]:
            if _NUMBERS.fullmatch(lines[-1]):
                raise FormatError("holds numbers, not file names", fix="save them with numpy as .npy or .npz")
            raise FormatError(
                f"lists '{missing[0]:.120}', which is not a file",
                fix="give paths from the working folder or from the list's folder",
            )
        return [file for _, file in found if file]

    return _source(slots, len(lines), files_of, path, [path])


def _source(slots: Slots, length: int, files_of: Callable[[int], list[Path]], origin: Path, own: list[Path]) -> Source:
    with place("record 0"):
        slots = _slots_for(slots, files_of(0))
        integers = tuple(values.dtype.kind in "iu" for values in _read_record(slots, files_of(0)))

    def record(row: int) -> list[Array]:
        with place(f"record {row}"):
            return _read_record(slots, files_of(row))

    def read(rows: Array) -> Records:
        def where(index: int) -> str:
            return f"record {rows[index]} ({listing(file.name for file in files_of(rows[index]))})"

        with place(origin):
            return stack_records(slots, map(record, rows.tolist()), where)

    return Source(slots, length, read, integers, lambda: own + [f for row in range(length) for f in files_of(row)])


def _slots_for(slots: Slots, files: Sequence[Path]) -> Slots:
    whole = unpacked(slots)
    if slots[0].batch == 1 or _suffix(files[0].name) in images.FORMATS:
        return slots
    if _suffix(files[0].name) == ".npy":
        return whole if whole[0].fits(npy_column(files[0]).shape) else slots
    return slots_for_raw(slots, sum(file.stat().st_size for file in files))


def _read_record(slots: Slots, files: Sequence[Path]) -> list[Array]:
    if len(files) == 1:
        return _read_file(slots, files[0])
    if len(files) != len(slots):
        raise wrong_count(len(files), slots)
    return [_read_file((slot,), file)[0] for slot, file in zip(slots, files)]


def _read_file(slots: tuple[Slot, ...], path: Path) -> list[Array]:
    suffix = _suffix(path.name)
    with reading(path):
        if suffix != ".npy" and suffix not in images.FORMATS:
            return decode_raw(slots, path.stat().st_size, path.read_bytes)
        if len(slots) > 1:
            raise wrong_count(1, slots)
        if suffix in images.FORMATS:
            return [images.read_image(path, slots[0])]
        column = npy_column(path)
        if not slots[0].fits(column.shape):
            raise slots[0].misfit(column.shape)
        return [column.whole()]


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def _natural_order(name: str) -> tuple[str, str]:
    """Puts 2.bin before 10.bin."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
