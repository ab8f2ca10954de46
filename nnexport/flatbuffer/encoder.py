"""A flatbuffer builder that packs a whole table or vector in one step, and stores equal ones once."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import flatbuffers

from nnexport.flatbuffer import schema

ALIGNMENT = 16


class _Packing(NamedTuple):
    """How a table with a given set of fields is laid out."""

    vtable: bytes
    body: struct.Struct
    alignment: int
    order: tuple[tuple[str, int], ...]  # each field's name, and its place in the table if it is an offset, else 0


class Encoder:
    """Objects are added back to front and known by their distance from the end.

    A negative distance stands for something that will follow the finished bytes, as the weights do.
    """

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 14)
        self._builder.Prep(ALIGNMENT, 0)  # makes the finished length a multiple of it
        self._length = 0
        self._known: dict[object, int] = {}

    def table(self, table: str, /, **fields: Any) -> int:
        """Fields that hold the schema's default are left out."""
        defaults = schema.layout(table).defaults
        present = {name: value for name, value in fields.items() if value != defaults[name]}
        key = (table, *present.items())
        if known := self._known.get(key):
            return known
        vtable, body, alignment, order = _packing(table, tuple(present))
        vtable_at = self._once(vtable, 2, 0)
        at = self._reserve(body.size, alignment, 4)
        values = [at - place - present[name] if place else present[name] for name, place in order]
        body.pack_into(self._builder.Bytes, self._builder.head, vtable_at - at, *values)
        self._known[key] = at
        return at

    def vector(self, items: bytes, item_size: int) -> int:
        return self._once((len(items) // item_size).to_bytes(4, "little") + items, max(4, item_size), 4)

    def integers(self, values: Sequence[int], code: str = "i") -> int:
        return self._once(struct.pack(f"<I{len(values)}{code}", len(values), *values), 8 if code == "q" else 4, 4)

    def string(self, text: str | bytes) -> int:
        encoded = text.encode(errors="replace") if isinstance(text, str) else text
        return self._once(len(encoded).to_bytes(4, "little") + encoded + b"\0", 4, 4)

    def tables(self, targets: Sequence[int]) -> int:
        at = self._reserve(4 + 4 * len(targets), 4, 4)
        offsets = [at - 4 * place - target for place, target in enumerate(targets, 1)]
        struct.pack_into(f"<{len(targets) + 1}I", self._builder.Bytes, self._builder.head, len(targets), *offsets)
        return at

    def finish(self, root: int) -> bytes:
        self._builder.Finish(root, schema.IDENTIFIER)
        return bytes(self._builder.Output())

    def _once(self, packed: bytes, alignment: int, prefix: int) -> int:
        at = self._known.get((packed, alignment))
        if at is None:
            at = self._known[packed, alignment] = self._reserve(len(packed), alignment, prefix)
            self._builder.Bytes[self._builder.head : self._builder.head + len(packed)] = packed
        return at

    def _reserve(self, size: int, alignment: int, prefix: int) -> int:
        """Zeroed room at the builder's head, aligned after its first `prefix` bytes."""
        size += -(self._length + size - prefix) % alignment
        if self._builder.head <= size:
            self._builder.Prep(1, size)
        self._builder.head -= size
        self._length += size
        return self._length


@cache
def _packing(table: str, present: tuple[str, ...]) -> _Packing:
    """The widest fields come first, so that none needs padding."""
    fields = schema.layout(table).fields
    sizes = {name: struct.calcsize(fields[name].format) for name in present}
    places, end = {}, 4
    for name in sorted(present, key=lambda name: -sizes[name]):
        places[name] = end
        end += sizes[name]
    by_slot = {fields[name].slot: place for name, place in places.items()}
    entries = [by_slot.get(slot, 0) for slot in range(max(by_slot, default=-1) + 1)]
    return _Packing(
        struct.pack(f"<{len(entries) + 2}H", 4 + 2 * len(entries), end, *entries),
        struct.Struct("<i" + "".join(fields[name].format for name in places)),
        max([4, *sizes.values()]),
        tuple((name, place if fields[name].is_offset else 0) for name, place in places.items()),
    )
