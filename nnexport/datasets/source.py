"""What every form of data comes down to: records that can be read by number."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnexport.datasets.slots import Slots
from nnexport.errors import DataError, counted, listing
from nnexport.graph import Array

LABEL_KEYS = ("y", "labels")


class Records(NamedTuple):
    """Model-ready records, stacked along a new first axis."""

    inputs: tuple[Array, ...]
    labels: Array | None = None

    @property
    def length(self) -> int:
        return len(self.inputs[0])

    def take(self, indices: Array) -> "Records":
        labels = None if self.labels is None else self.labels[indices]
        return Records(tuple(values[indices] for values in self.inputs), labels)


class Source(NamedTuple):
    slots: Slots
    length: int
    read: Callable[[Array], Records]  # takes record numbers; safe to call from several threads
    integers: tuple[bool, ...]  # for each input, whether the data stores it as integers
    files: Callable[[], Sequence[Path]] = tuple


def bind_inputs(keys: Sequence[str], names: Sequence[str]) -> list[str]:
    """The key that holds each input: its own name, else its position, else `x` or the only one that is not labels."""
    for wanted in (list(names), [f"input_{index}" for index in range(len(names))]):
        if set(wanted) <= set(keys):
            if wanted != list(names) and (surplus := f"input_{len(names)}") in keys:
                raise DataError(f"has '{surplus}', but the model takes {counted(len(names), 'input')}", fix=REMEDY)
            return wanted
    if len(names) == 1:
        others = [key for key in keys if key not in LABEL_KEYS]
        if "x" in keys or len(others) == 1:
            return ["x"] if "x" in keys else others
    elif set(positional := [f"arr_{index}" for index in range(len(names))]) == set(keys) - set(LABEL_KEYS):
        return positional
    missing = next(name for name in names if name not in keys)
    fix = f"name the arrays after the model's inputs ({listing(names)})" + (", or x" if len(names) == 1 else "")
    raise DataError(
        f"has no array for input '{missing}' (it has {listing(keys) or 'none'})",
        fix=fix,
    )


def bind_labels(keys: Sequence[str], inputs: Sequence[str]) -> str | None:
    return next((key for key in LABEL_KEYS if key in keys and key not in inputs), None)


REMEDY = "give one array or file for each of the model's inputs"


def wrong_count(found: int, slots: Slots) -> DataError:
    names = listing(slot.name for slot in slots)
    return DataError(f"has {counted(found, 'input')}, but the model takes {len(slots)} ({names})", fix=REMEDY)


def no_records() -> DataError:
    return DataError("the data has no records", fix="give at least one")


def stack_records(slots: Slots, records: Iterable[Sequence[Array]], where: Callable[[int], str]) -> Records:
    """For records that are stored one by one: each gives the values of every input, known to fit its slot."""
    stacks = [np.stack([values.reshape(slot.shape) for values in stored]) for slot, stored in zip(slots, zip(*records))]
    return Records(tuple(slot.ready(stack, where) for slot, stack in zip(slots, stacks)))
