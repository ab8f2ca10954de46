"""Measures how much rounding or clipping each channel of each activation would change the model's outputs.

To first order, an error e in a value with gradient g changes the outputs by g e. So squared gradients weigh rounding
noise, and a histogram of the values with their gradients gives the cost of clipping at any point.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nnexport import progress
from nnexport.graph import Array, Feed, Tensor
from nnexport.quantization.calibration.observers import Extremes, activations, affordable_feeds, by_channel, observe
from nnexport.quantization.preparation import Prepared
from nnexport.quantization.tuning.gradients import Gradients

# A backward pass in NumPy is the slowest thing done for each feed. More feeds give steadier estimates, so a model gets
# as many as a budget of work allows. Work is counted in activation values, with a fixed charge for each op's overhead.
_MOST_FEEDS = 128
_WORK_BUDGET = 40_000_000
_WORK_PER_OP = 4_000

# Histogram bins on each side of zero, up to the channel's extreme. More place a clip better, and take more memory.
BINS = 32

# (bin, edge): what a value in the middle of the bin loses when clipped at the edge, as a share of the extreme.
_EXCESS = np.maximum(np.arange(BINS)[:, None] + 0.5 - np.arange(BINS + 1), 0).astype(np.float32) / BINS


class Importance:
    """Sums over records for one tensor, with an entry for each channel.

    An axis of two sides has the negative values first and the positive ones second, both as magnitudes.
    """

    def __init__(self, tensor: Tensor, extremes: Extremes) -> None:
        channels = len(extremes.low)
        self.records = 0
        self.positions = tensor.size // channels
        self.reach = np.stack([-extremes.low, extremes.high])  # (side, channel): where the histograms end
        self.energy = np.zeros(channels)  # the mean square of the values
        self.effect = np.zeros(channels)  # squared gradients, summed over positions
        self.live_effect = np.zeros(channels)  # the same without the zeros, which are stored exactly
        self.live_records = np.zeros(channels)  # how many records had a value other than zero
        self._counts = np.zeros((channels, 2 * BINS + 1))
        self._clipping = np.zeros((2, channels, BINS + 1))
        self._bins_per_unit = np.float32(BINS) / np.maximum(self.reach, np.float32(1e-20))
        self._zero_bins = np.arange(channels) * (2 * BINS + 1) + BINS

    def add(self, values: Array, gradients: Array | None, with_clipping: bool) -> None:
        x = by_channel(values)
        self.records += 1
        self.energy += np.einsum("pc,pc->c", x, x) / len(x)
        if gradients is None:
            return
        g, live = by_channel(gradients), x != 0
        self.effect += np.einsum("pc,pc->c", g, g)
        self.live_effect += np.einsum("pc,pc->c", g * live, g)
        self.live_records += live.any(axis=0)
        if with_clipping:
            self._add_clipping(x, g)

    def clipping(self) -> tuple[Array, Array]:
        """For a clip at each bin edge, the mean squared change of the model's outputs, and of the tensor itself.

        Both are arrays of (side, channel, edge).
        """
        squares = np.stack([side @ np.square(_EXCESS) for side in _sides(self._counts)])
        per_record = np.square(self.reach, dtype=np.float64)[:, :, None] / self.records
        return self._clipping * per_record, squares * per_record

    def _add_clipping(self, x: Array, g: Array) -> None:
        below, above = self._bins_per_unit
        bins = np.ceil(np.maximum(x, 0) * above)
        if self.reach[0].any():
            bins += np.floor(np.minimum(x, 0) * below)
        cells = (bins.clip(-BINS, BINS).astype(np.intp) + self._zero_bins).reshape(-1)
        self._counts += np.bincount(cells, minlength=self._counts.size).reshape(self._counts.shape)
        # Clipping errors all have one sign, so within a record their effects add up before they are squared.
        summed = np.bincount(cells, g.reshape(-1), self._counts.size).astype(np.float32).reshape(self._counts.shape)
        for total, side, reach in zip(self._clipping, _sides(summed), self.reach):
            if reach.any():
                total += np.square(side @ _EXCESS)


def measure_importance(
    prepared: Prepared, extremes: Mapping[Tensor, Extremes], sample: Sequence[Feed]
) -> dict[Tensor, Importance]:
    """Run the first feeds of `sample` forwards and backwards, and sum up each activation's values and gradients."""
    graph = prepared.graph
    work = sum(tensor.size + _WORK_PER_OP for tensor in activations(graph))
    feeds = sample[: affordable_feeds(_WORK_BUDGET / max(work, 1), _MOST_FEEDS)]
    found = {tensor: Importance(tensor, extremes[tensor]) for tensor in extremes}
    backward = Gradients(graph)
    for values in observe(graph, progress.track(feeds, "weighing channels", len(feeds))):
        with np.errstate(all="ignore"):
            gradients = backward.of(values)
            for tensor, importance in found.items():
                importance.add(values[tensor], gradients.get(tensor), with_clipping=tensor not in prepared.range_owners)
    return found


def _sides(bins: Array) -> tuple[Array, Array]:
    """The negative and the positive half of each histogram, both ordered outwards from zero."""
    return np.ascontiguousarray(bins[:, BINS - 1 :: -1]), bins[:, BINS + 1 :]
