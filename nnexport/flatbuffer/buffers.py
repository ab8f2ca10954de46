"""The stored bytes of constants: packing, streaming, and finding the equal ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnexport.graph import Array, DType, Shape

PIECE = 1 << 20  # values copied at a time from a constant that is not already laid out as the file needs
SAMPLES = 64


class Buffer(NamedTuple):
    values: Array
    dtype: DType

    @property
    def size(self) -> int:
        return (self.values.size + 1) // 2 if self.dtype is DType.INT4 else self.values.size * self.dtype.numpy.itemsize

    def chunks(self) -> Iterator[memoryview]:
        if self.dtype is DType.INT4:
            yield from _packed(_pieces(self.values))
        elif self.values.flags.c_contiguous and self.values.dtype == self.dtype.numpy:
            yield self.values.reshape(-1).view(np.uint8).data
        else:
            for piece in _pieces(self.values):
                yield np.ascontiguousarray(piece, self.dtype.numpy).reshape(-1).view(np.uint8).data


class Pool:
    """Distinct buffers. One is read in full only if another has the same size and the same sample of values."""

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self._by_sample: dict[tuple[int, bool, bytes], int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._digested: set[int] = set()

    def add(self, buffer: Buffer) -> int:
        """The index of the one stored copy."""
        values, new = buffer.values, len(self.buffers)
        whole = values.size <= 16 * SAMPLES
        sample = values if whole else values.flat[:: values.size // SAMPLES | 1]
        key = (buffer.size, buffer.dtype is DType.INT4, sample.astype(buffer.dtype.numpy, copy=False).tobytes())
        index = self._by_sample.setdefault(key, new)
        if index != new and not whole and not _same_memory(buffer, self.buffers[index]):
            if index not in self._digested:
                self._digested.add(index)
                self._by_digest.setdefault(_digest(self.buffers[index]), index)
            index = self._by_digest.setdefault(_digest(buffer), new)
        if index == new:
            self.buffers.append(buffer)
        return index


def values_of(stored: memoryview, shape: Shape, dtype: DType, count: int) -> Array:
    """A view of `stored`, except for int4, which is unpacked."""
    if dtype is not DType.INT4:
        return np.ndarray(shape, dtype.numpy, stored)
    pairs = np.frombuffer(stored, np.int8)
    return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).reshape(-1)[:count].reshape(shape)


def _same_memory(one: Buffer, other: Buffer) -> bool:
    return one.dtype is other.dtype and one.values.__array_interface__ == other.values.__array_interface__


def _digest(buffer: Buffer) -> bytes:
    import hashlib

    digest = hashlib.sha256()
    for chunk in buffer.chunks():
        digest.update(chunk)
    return digest.digest()


def _pieces(values: Array) -> Iterator[Array]:
    """Views of at most `PIECE` values that follow each other in row-major order."""
    if values.size <= PIECE:
        yield values
    elif rows := PIECE // (values.size // len(values)):
        yield from (values[start : start + rows] for start in range(0, len(values), rows))
    else:
        for row in values:
            yield from _pieces(row)


def _packed(pieces: Iterator[Array]) -> Iterator[memoryview]:
    """Two values to a byte, the first in the low half."""
    odd: Array = np.zeros(0, np.uint8)
    for piece in pieces:
        halves = np.concatenate([odd, piece.astype(np.uint8).reshape(-1) & 15])
        even = len(halves) & ~1
        yield (halves[0:even:2] | halves[1:even:2] << 4).data
        odd = halves[even:]
    yield odd.data
