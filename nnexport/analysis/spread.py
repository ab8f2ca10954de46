"""Whether one 8-bit scale can serve all of a tensor's values.

Its columns are the positions of its last axis, or of its only long one if a record's values form a vector.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nnexport.graph import Array

# A column whose standard deviation is under this many steps is coarse: rounding adds 4% of it. Even, normal data has
# about 30. Higher keeps more ops in float, for less and less gain.
_COLUMN_STEPS = 8
# The same for the size that a quarter of the values stay below. Normal data has about 10.
_VALUE_STEPS = 4
# A column that is zero in more than this share of the rows says little about the size of its future values.
_SPARSE = 0.9


class Spread(NamedTuple):
    """What the records show of a tensor. The arrays have one value for each column."""

    low: Array
    high: Array
    deviation: Array
    is_sparse: Array
    small_value: float  # a quarter of the values that are not zero are smaller than this

    @staticmethod
    def of(values: Array) -> "Spread":
        """`values` stacks the tensor's values in each run."""
        long_axes = [length for length in values.shape[2:] if length > 1]
        width = long_axes[0] if len(long_axes) == 1 else values.shape[-1] if values.ndim > 1 else 1
        # With each column contiguous, numpy reduces an image's three channels many times faster.
        columns = np.nan_to_num(values.reshape(-1, width).T.copy(), copy=False)
        sizes = np.abs(columns[columns != 0])
        small = float(np.quantile(sizes, 0.25, overwrite_input=True)) if sizes.size else 0.0
        is_sparse = (columns == 0).mean(axis=1) > _SPARSE
        return Spread(columns.min(axis=1), columns.max(axis=1), columns.std(axis=1, dtype=np.float64), is_sparse, small)

    @property
    def step(self) -> float:
        return (float(self.high.max(initial=0)) - float(self.low.min(initial=0))) / 255

    @property
    def faintest(self) -> float:
        """The least standard deviation among the columns that vary."""
        return float(self.deviation[(self.high > self.low) & ~self.is_sparse].min(initial=np.inf))

    @property
    def has_coarse_columns(self) -> bool:
        """A column varies by few steps, because another is far larger or because it lies far from zero."""
        return self.faintest < _COLUMN_STEPS * self.step

    @property
    def has_coarse_records(self) -> bool:
        """Many values are within a few steps of zero, because a few are far larger."""
        return 0 < self.small_value < _VALUE_STEPS * self.step

    @property
    def is_coarse(self) -> bool:
        return self.has_coarse_columns or self.has_coarse_records


def spreads(runs: Iterable[Sequence[Array]]) -> list[Spread]:
    """From the values of several tensors in each run, the spread of each tensor."""
    return [Spread.of(np.stack(values)) for values in zip(*runs)]
