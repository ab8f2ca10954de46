"""The forms that a recurrent layer may take. `pipeline/recurrence.py` works them out from the target and the scheme."""

from collections.abc import Callable
from typing import NamedTuple


class Forms(NamedTuple):
    """Unrolling is always allowed, so the default suits every target and scheme."""

    fused: bool = False  # an LSTM may be one op
    looped: bool = False  # a cell may be the body of a WHILE
    gathers: bool = False  # a loop may read its step with GATHER
    is_resized: bool = False  # the file has open sizes, which rule out all of these; the user is told what that costs


FormsByLayer = Callable[[str], Forms]


def unrolled(layer: str) -> Forms:
    return Forms()


def compact(layer: str) -> Forms:
    """As for a float file on LiteRT."""
    return Forms(fused=True, looped=True, gathers=True)
