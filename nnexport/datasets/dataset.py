"""A set of records that can be streamed again and again, split and sampled."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnexport.datasets import audio, images
from nnexport.datasets.classes import number_classes
from nnexport.datasets.folders import folder_source
from nnexport.datasets.numpy_files import npy_source, npz_source
from nnexport.datasets.objects import object_source
from nnexport.datasets.preprocess import PreprocessProps, parse_preprocess
from nnexport.datasets.record_files import KNOWN_SUFFIXES, is_list, list_source
from nnexport.datasets.slots import Slots, input_slots, unpacked
from nnexport.datasets.source import Records, Source
from nnexport.datasets.tables import is_table, table_source
from nnexport.errors import DataError, FormatError, UsageError
from nnexport.files import reading
from nnexport.graph import Array, Graph, Shape, Tensor
from nnexport.properties import Strings

BLOCK_BYTES = 2 << 20
BLOCK_RECORDS = 512
MOST_HELD_OUT = 1_000


class Dataset:
    """Records for one model's inputs. Make one with `open_dataset`.

    Those for a model with state are a stream, of which every part keeps its order and has no gaps.
    """

    def __init__(
        self, source: Source, rows: Array | None = None, hashes: Array | None = None, is_stream: bool = False
    ) -> None:
        self.source = source
        self.is_stream = is_stream
        self._rows = rows  # None stands for all
        self._hashes = hashes

    def __len__(self) -> int:
        return self.source.length if self._rows is None else len(self._rows)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        return self.feeds()

    @property
    def slots(self) -> Slots:
        return self.source.slots

    @property
    def batch(self) -> int:
        """The number of records in one feed."""
        return self.slots[0].batch

    @property
    def feed_count(self) -> int:
        return -(-len(self) // self.batch)

    @property
    def record_bytes(self) -> int:
        return sum(slot.size * slot.dtype.itemsize for slot in self.slots)

    @property
    def has_labels(self) -> bool:
        return self._read(np.arange(1)).labels is not None

    @property
    def class_names(self) -> tuple[str, ...]:
        """By class number, from class folders or from labels that are text. Empty if the data does not name them."""
        return self.source.class_names

    @property
    def source_files(self) -> list[Path]:
        """Every file that the records come from."""
        return list(self.source.files())

    def block_length(self, most: int = BLOCK_RECORDS) -> int:
        """The records in a block: whole feeds, and no more than `most` unless a single feed has more."""
        fitting = min(most, BLOCK_RECORDS, BLOCK_BYTES // max(1, self.record_bytes))
        return max(1, fitting // self.batch) * self.batch

    def blocks(self, most: int = BLOCK_RECORDS) -> Iterator[Records]:
        """All records in order, `block_length(most)` at a time."""
        step = self.block_length(most)
        for start in range(0, len(self), step):
            yield self._read(np.arange(start, min(start + step, len(self))))

    def feeds(self) -> Iterator[tuple[Array, ...]]:
        """Real values in exactly the shapes of the model's inputs. Repeated records fill up the last feed."""
        for block in self.blocks():
            stacks = [pack(values, self.batch, slot.tensor.shape) for slot, values in zip(self.slots, block.inputs)]
            for index in range(len(stacks[0])):
                yield tuple(stack[index, ...] for stack in stacks)

    @property
    def hashes(self) -> Array:
        """64 bits for each record, from its model-ready values alone."""
        if self._hashes is None:
            self._hashes = np.concatenate([_hash_records(block) for block in self.blocks()])
        return self._hashes

    def split(self) -> "tuple[Dataset, Dataset | None]":
        """The records to fit on, and those held out: the fifth with the lowest hashes, at most 1,000.

        Equal records stay together. So if there is only one, or all are equal, none is held out: the result is None.
        Of a stream, the last fifth is held out.
        """
        if self.is_stream:
            cut = (self.feed_count - min(self.feed_count // 5, MOST_HELD_OUT)) * self.batch
            head, tail = np.split(np.arange(len(self)), [cut])
            return self._subset(head), self._subset(tail) if len(tail) else None
        hashes = self.hashes
        rank = min(-(-len(self) // 5), MOST_HELD_OUT) - 1
        cut = np.partition(hashes, rank)[rank]
        held = hashes <= cut if cut < hashes.max() else hashes < cut
        if not held.any():
            return self, None
        return self._subset(np.flatnonzero(~held)), self._subset(np.flatnonzero(held))

    def halves(self) -> "list[Dataset]":
        """Two parts, by hash or, of a stream, in order. Equal records stay together, so there may be only one."""
        if self.is_stream:
            is_first = np.arange(len(self)) < self.feed_count // 2 * self.batch
        else:
            is_first = self.hashes < np.partition(self.hashes, len(self) // 2)[len(self) // 2]
        return [self._subset(np.flatnonzero(part)) for part in (is_first, ~is_first) if part.any()]

    def sample(self, count: int) -> "Dataset":
        """In memory, up to `count` records with the lowest hashes, in that order. Of a stream, the first ones."""
        if count < 1:
            raise UsageError(f"cannot take a sample of {count} records", fix="ask for at least one")
        chosen = (np.arange(len(self)) if self.is_stream else np.argsort(self.hashes, kind="stable"))[:count]
        records = self._read(chosen)
        source = self.source._replace(length=len(chosen), read=records.take)
        return Dataset(source, None, self.hashes[chosen], self.is_stream)

    def glimpse(self, count: int) -> Records:
        """Up to `count` evenly spaced records. Unlike `sample`, it need not read them all."""
        return self._read(np.arange(0, len(self), -(-len(self) // count)))

    def _subset(self, positions: Array) -> "Dataset":
        rows = positions if self._rows is None else self._rows[positions]
        return Dataset(self.source, rows, self.hashes[positions], self.is_stream)

    def _read(self, positions: Array) -> Records:
        return self.source.read(positions if self._rows is None else self._rows[positions])


def open_dataset(
    data: Any,
    graph: Graph,
    preprocess: PreprocessProps | Strings | None = None,
    *,
    label_column: str | None = None,
    split: str = "train",
    labels: tuple[str, ...] = (),
) -> Dataset:
    """The records of `data` for the inputs of `graph`. The first is checked now, the others as they are read.

    `split` picks between the arrays of an `.npz` that holds both `x_train` and `x_test`. `labels` name the classes.
    """
    if isinstance(data, Dataset):
        if preprocess is not None:
            raise UsageError("the data is already open, so preprocess cannot apply", fix="give it to open_dataset")
        opened, wanted = ([list(tensor.shape) for tensor in side] for side in (_tensors(data), graph.inputs))
        if opened != wanted:
            raise DataError(f"the data was opened for inputs of {opened}, not {wanted}", fix="open it for this model")
        return Dataset(data.source, data._rows, data._hashes, True) if graph.is_stateful > data.is_stream else data
    slots = input_slots(graph, parse_preprocess(preprocess))
    if not isinstance(data, str | os.PathLike):
        return _checked(object_source(data, slots), graph, labels)
    with reading(path := Path(data)):
        source = table_source(path, slots, label_column) if _names_a_table(path) else _path_source(path, slots, split)
        return _checked(source, graph, labels)


def derived_dataset(data: Dataset, graph: Graph, stacks: Sequence[Array]) -> Dataset:
    """Records for `graph` that were computed from `data`, one from each feed. Labels stay if a feed is one record."""
    labels = [block.labels for block in data.blocks() if block.labels is not None] if data.batch == 1 else []
    records = Records(tuple(stacks), np.concatenate(labels) if labels else None)
    slots, integers = unpacked(input_slots(graph)), (False,) * len(stacks)
    return Dataset(Source(slots, records.length, records.take, integers, class_names=data.class_names))


def require_table(label_column: str | None, *data: Any) -> None:
    """Refuse a --label-column that none of the data has a use for."""
    if label_column is not None and not any(map(_names_a_table, data)):
        raise UsageError("--label-column has no effect, since the data is not a CSV or TSV file", fix="remove it")


def _names_a_table(data: Any) -> bool:
    if not isinstance(data, str | os.PathLike):
        return False
    with reading(path := Path(data)):
        return path.is_file() and path.suffix.lower() not in KNOWN_SUFFIXES and is_table(path) and not is_list(path)


def pack(records: Array, batch: int, shape: Shape) -> Array:
    """A stack of records as a stack of feeds of `shape`, the last one filled by repeating its own records."""
    if rest := len(records) % batch:
        records = np.concatenate([records, records[-rest:][np.arange(batch - rest) % rest]])
    return records.reshape(len(records) // batch, *shape)


def _tensors(dataset: Dataset) -> list[Tensor]:
    return [slot.tensor for slot in dataset.slots]


def _checked(source: Source, graph: Graph, labels: tuple[str, ...]) -> Dataset:
    source.read(np.arange(1))
    return Dataset(number_classes(source, graph, labels), is_stream=graph.is_stateful)


def _path_source(path: Path, slots: Slots, split: str) -> Source:
    if path.is_dir():
        return folder_source(path, slots)
    if path.exists() and not path.is_file():
        raise FormatError("is a pipe or a device, which cannot be read twice", fix="save the data in a file")
    with path.open("rb") as stream:
        start = stream.read(512)
    suffix = path.suffix.lower()
    if start.startswith(b"\x93NUMPY"):
        return npy_source(path, slots)
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise FormatError("is a spreadsheet", fix="save the sheet as 'CSV UTF-8'")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return npz_source(path, slots, split)
    if start.startswith(b"\x89HDF") or suffix in (".h5", ".hdf5"):
        from nnexport.datasets.hdf5 import hdf5_source

        return hdf5_source(path, slots)
    if suffix in (".npy", ".npz"):
        raise FormatError(f"is not a valid {suffix} file", fix="save it again with numpy")
    if suffix in images.FORMATS:
        raise FormatError("is a single image", fix="give the folder that holds the images")
    if suffix in audio.SUFFIXES:
        raise FormatError("is a single recording", fix="give the folder that holds the recordings")
    if b"\0" in start:
        raise FormatError(
            "is not a known form of data", fix="give HDF5, .npz, .npy, a folder, or a UTF-8 table or list"
        )
    return list_source(path, slots)


def _hash_records(records: Records) -> Array:
    from hashlib import sha256

    # Adding zero turns -0.0 into 0.0, which is the same value in other bytes.
    stacks = [values + np.float32(0) if values.dtype.kind == "f" else values for values in records.inputs]
    rows = [stack.reshape(records.length, -1).view(np.uint8) for stack in stacks]
    joined = rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)
    return np.frombuffer(b"".join([sha256(row).digest()[:8] for row in joined]), ">u8").astype(np.uint64)
