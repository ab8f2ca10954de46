"""The axes of the page's charts."""

from collections.abc import Iterable
from math import ceil, floor, isfinite, log10
from typing import NamedTuple


class Axis(NamedTuple):
    """Maps values to pixels, the first tick to `start` and the last to `end`."""

    ticks: list[float]
    start: float
    end: float

    @staticmethod
    def over(values: Iterable[float], start: float, end: float) -> "Axis":
        """An axis with round ticks that covers the finite `values`."""
        finite = [value for value in values if isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        rough = (high - low or abs(high) or 1) / 5
        power = 10.0 ** floor(log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        first = floor(low / step)
        return Axis([step * n for n in range(first, max(first + 1, ceil(high / step)) + 1)], start, end)

    def at(self, value: float) -> float:
        """A value beyond the ticks, or not a number, lands on the nearer end."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + (min(share, 1) if share > 0 else 0) * (self.end - self.start), 1)
