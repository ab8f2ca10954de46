"""Finds the one kind of damage on which the HDF5 library loops for ever rather than failing."""

import mmap
import struct
from pathlib import Path

_SIGNATURE = b"GCOL\x01"  # starts each global heap, which is where text attributes are kept
_HEADER = struct.Struct("<H6xQ")  # of an object: its number and size. The heap's own has its size in the same place.


def has_endless_heap(path: Path) -> bool:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_SIGNATURE)
        while 0 <= start <= len(data) - _HEADER.size:
            end, position = start + _HEADER.unpack_from(data, start)[1], start + _HEADER.size
            while position + _HEADER.size <= end <= len(data):
                number, size = _HEADER.unpack_from(data, position)
                step = (_HEADER.size + size + 7) // 8 * 8 % 2**64 if number else size  # object 0 is the free space
                if not step:
                    return True
                position += step
            start = data.find(_SIGNATURE, start + 1)
    return False
