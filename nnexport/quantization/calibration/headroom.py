"""Room beyond the observed extremes, for small tensors that were calibrated on few records.

After n records, one new record in n + 1 exceeds the greatest value seen. Its excess is taken to be exponentially
distributed, with the mean b by which the highest records exceed the next. Headroom h leaves b exp(-h/b) / (n + 1) of
that error, and adds rounding noise in proportion to h and to the root of the tensor's size. The sum is least at

    h = b ln(_BREAK_EVEN / ((n + 1) sqrt(size)))

So there is none for a large tensor, for many records, or for an extreme that many records reach, as pixels do.
"""

from math import log, sqrt

import numpy as np

from nnexport.graph import Array

# Higher leaves more room, which clips fewer new records and makes the steps coarser for all the others.
_BREAK_EVEN = 1500.0
_TAIL_RECORDS = 8  # the mean excess is taken over these. More are steadier, but reach into the bulk of the values.


def tail_lengths(size: int, records: int) -> float:
    """The headroom that pays, in multiples of the mean excess."""
    return max(0.0, log(_BREAK_EVEN / ((records + 1) * sqrt(size)))) if records > _TAIL_RECORDS else 0.0


def with_headroom(end: float, maxima: Array, size: int) -> float:
    """The upper `end` of a range, given each record's greatest value. An end that a method has chosen stays."""
    lengths, highest = tail_lengths(size, len(maxima)), np.sort(maxima)[-_TAIL_RECORDS - 1 :]
    if not lengths or not np.isclose(end, highest[-1], rtol=1e-4, atol=0) or highest[-1] == highest[-2]:
        return end
    return end + lengths * float(np.mean(highest[1:] - highest[0]))
