"""Reads tables and vectors from bytes that may be damaged. The generated readers check no bounds."""

import struct
from collections.abc import Callable
from mmap import mmap
from typing import Any

from nnexport.errors import FormatError
from nnexport.flatbuffer import schema

Data = bytes | bytearray | memoryview | mmap
Table = dict[str, Any]  # an offset field holds its target's position, or 0 if it is absent
NEWER = "newer fields"  # the key that marks a table with fields that the bindings do not have

_Reading = tuple[str, int, Callable[[Any, int], tuple[Any, ...]], bool]  # name, place, unpacker, whether an offset
_Plan = tuple[int, Table, list[_Reading]]
_UINT32 = struct.Struct("<I").unpack_from
_INT32 = struct.Struct("<i").unpack_from


class StructureError(FormatError):
    """The bytes parse, but what they describe is not a graph."""

    def __init__(self, cause: str, fix: str = "convert the model again") -> None:
        super().__init__(cause, fix)


def damaged(what: str) -> FormatError:
    return FormatError(f"is truncated or damaged ({what})", fix="copy or convert the model again")


class Decoder:
    def __init__(self, data: Data) -> None:
        self.view = memoryview(data).toreadonly()
        self._size = len(self.view)
        self._plans: dict[tuple[str, int], _Plan] = {}
        # Offsets can point at one long vector again and again, which would make a small file take for ever.
        self._allowance = 4 * self._size + 4096

    def root(self) -> Table:
        if self.view[4:8] != schema.IDENTIFIER:
            cause = "is not a TFLite file" if self._size else "is empty"
            raise FormatError(cause, fix="name a .tflite file that a converter wrote")
        return self.table("Model", _UINT32(self.view, 0)[0])

    def table(self, table: str, at: int) -> Table:
        view = self.view
        if at & 3 or at + 4 > self._size:
            raise damaged(f"no {table} table at byte {at}")
        key = (table, at - _INT32(view, at)[0])
        extent, defaults, fields = self._plans.get(key) or self._plan(*key)
        if at + extent > self._size:
            raise damaged(f"the {table} table at byte {at} runs past the end")
        values = defaults.copy()
        for name, place, unpack, is_offset in fields:
            (value,) = unpack(view, at + place)
            if is_offset and not 0 < value < self._size:
                raise damaged(f"the {table} table at byte {at} points outside the file")
            values[name] = value + at + place if is_offset else value
        return values

    def tables(self, table: str, at: int) -> list[Table]:
        offsets = self.integers(at, "I")
        self.spend(4 * len(offsets))
        return [self.table(table, at + 4 * place + offset) for place, offset in enumerate(offsets, 1)]

    def vector(self, at: int, item_size: int = 1) -> memoryview:
        """The items' bytes, not copied."""
        return self.view[at + 4 : at + 4 + self._count(at, item_size) * item_size]

    def integers(self, at: int, code: str = "i") -> tuple[int, ...]:
        count = self._count(at, 8 if code == "q" else 4)
        self.spend(count)
        return struct.unpack_from(f"<{count}{code}", self.view, at + 4)

    def blob(self, at: int) -> bytes:
        items = self.vector(at)
        self.spend(len(items) // 8)
        return bytes(items)

    def string(self, at: int) -> str:
        text = self.blob(at)
        end = at + 4 + len(text)
        if at and (end >= self._size or self.view[end]):
            raise damaged(f"the string at byte {at} has no end")
        return text.decode(errors="replace")

    def check(self, table: str, values: Table, *unread: str) -> None:
        """Vectors and strings that we have no use for must be sound too, since the runtimes look at them."""
        for name in unread:
            if at := values[name]:
                if item_size := schema.layout(table).fields[name].item_size:
                    self._count(at, item_size)
                else:
                    self.string(at)

    def span(self, start: int, size: int) -> memoryview:
        """Bytes that lie outside the flatbuffer, as in a file above 2 GB."""
        if start + size > self._size:
            raise damaged(f"{size:,} bytes at {start:,} run past the end")
        return self.view[start : start + size]

    def spend(self, items: int) -> None:
        self._allowance -= items
        if self._allowance < 0:
            raise damaged("it describes far more than its size can hold")

    def _count(self, at: int, item_size: int) -> int:
        if not at:
            return 0
        if at & 3 or at + 4 > self._size:
            raise damaged(f"no vector at byte {at}")
        count: int = _UINT32(self.view, at)[0]
        if at + 4 + count * item_size > self._size:
            raise damaged(f"the vector at byte {at} runs past the end")
        return count

    def _plan(self, table: str, at: int) -> _Plan:
        """What the vtable at `at` says: how far a table reaches, and where its fields are."""
        size = int.from_bytes(self.view[at : at + 2], "little") if at >= 0 else 0
        if size < 4 or (at | size) & 1 or at + size > self._size:
            raise damaged(f"no layout for a {table} table at byte {at}")
        self.spend(size // 2)
        places = struct.unpack_from(f"<{size // 2 - 2}H", self.view, at + 4)
        layout, extent = schema.layout(table), 4
        fields: list[_Reading] = []
        for name, field in layout.fields.items():
            if field.slot < len(places) and (place := places[field.slot]):
                unpacker = struct.Struct(f"<{field.format}")
                if place % min(4, unpacker.size):
                    raise damaged(f"a {table} table has a field that is not aligned")
                extent = max(extent, place + unpacker.size)
                fields.append((name, place, unpacker.unpack_from, field.is_offset))
        plan = self._plans[table, at] = (extent, layout.defaults | {NEWER: any(places[layout.slots :])}, fields)
        return plan
