"""Compares the data with the means and variances that the model's first normalization layers kept from training."""

from collections.abc import Sequence

import numpy as np

from nnexport import ops
from nnexport.graph import Array, Graph, Statistics, Tensor
from nnexport.pipeline.checks.wrong_data.sample import Finding, Sample, constant_operand, divisor_of, span
from nnexport.runtime import Runner

# A misfit counts doublings: 1 is a typical channel that spreads twice or half as far as in training, or lies one
# standard deviation off. Lower bounds catch subtler mistakes, and more often blame records that are merely unusual.
_FITS = 0.5  # up to this, a scaling is taken to be the right one
_FITS_CLOSELY = 0.25  # the same for one that was computed from the data, and so fits more easily
_DOUBTFUL = 0.9  # from this, the data is blamed if another scaling fits
_WRONG = 3.5  # from this, it is blamed even if none does
_WRONG_AT_INPUT = 1.5  # the same for exact statistics of the input itself
_AS_GOOD = 0.05  # within this of the best fit, the simplest scaling is named
_FEWEST_VALUES = 16  # for each channel, to estimate its variance
_ENOUGH_VALUES = 4096
_FEWEST_RECORDS = 16  # since the pixels of one image are much alike
_LEAST_PROGRESS = 0.02  # of a moving average, from its initial value toward the true one
_SCALED_TOP = 1.25  # min-max scaling gives values up to 1, and new records go a little beyond those of training


def by_statistics(sample: Sample) -> Finding | None:
    layers = _first_trained(sample.graph)
    return _compare(sample, layers, are_certain=True) if layers else None


def by_arithmetic(sample: Sample) -> Finding | None:
    """For a model that starts with (x - a) / b, column by column, as PyTorch models and TFLite files standardize.

    Those need not be a mean and a deviation. So the data is blamed only if another scaling matches them, and never if
    the result looks like that of min-max scaling.
    """
    shift = sample.first_op()
    mean = constant_operand(shift, (ops.Sub,))
    if shift is None or mean is None or mean.size == 1:
        return None
    readers = list(sample.graph.readers(shift.output))
    deviation = divisor_of(readers[0]) if len(readers) == 1 else None
    if deviation is None or deviation.size not in (1, mean.size) or (deviation == 1).all():
        return None
    if readers[0].output.shape != shift.inputs[0].shape:  # such as each value's distances to several centres
        return None
    results = np.array(list(sample.run(sample.runner([readers[0].output]))))
    if 1 / _SCALED_TOP <= np.abs(results).max() <= _SCALED_TOP:
        return None
    mean, variance = np.broadcast_arrays(mean, np.square(deviation))
    guessed = Statistics(shift.inputs[0], shift.label, mean, variance, is_moving=False)
    return _compare(sample, [guessed], are_certain=False)


def _compare(sample: Sample, layers: Sequence[Statistics], are_certain: bool) -> Finding | None:
    runner = sample.runner(list(dict.fromkeys(layer.tensor for layer in layers)))
    misfits = _misfits(sample, runner, layers, None)
    if not misfits:
        return None
    worst = max(misfits, key=misfits.__getitem__)
    if misfits[worst] < _DOUBTFUL:
        return Finding() if are_certain else None

    layer = layers[worst]
    problem = (
        f"is unlike what the model was trained on: {sample.slot} gets values {span(sample.given_range)}, which do not "
        f"match the statistics in layer '{layer.layer}'"
    )
    computed = sample.standardization() if are_certain else []
    is_at_input = layer.tensor is sample.slot.tensor
    if is_at_input:  # the model standardizes for itself, so the data may have been before
        computed = [*sample.undoing(layer.mean, np.sqrt(layer.variance)), *computed]
    for candidates, bound in ((sample.conventions(), _FITS), (computed, _FITS_CLOSELY)):
        tried = {text: max(_misfits(sample, runner, layers, text).values(), default=np.inf) for text in candidates}
        enough = min(bound, misfits[worst] / 3, min(tried.values(), default=0) + _AS_GOOD)
        if fitting := [text for text in tried if tried[text] <= enough]:
            return Finding(f"{problem}; {sample.advice(fitting[0])}")
    if are_certain and misfits[worst] >= (_WRONG_AT_INPUT if is_at_input and not layer.is_moving else _WRONG):
        return Finding(f"{problem}; check that it is scaled as in training, and not twice")
    return None


def _first_trained(graph: Graph) -> list[Statistics]:
    """Those that no other comes before. Deeper ones depend more on what the records show, and less on their scale."""
    trained = [found for found in graph.statistics if found.mean.any() or (found.variance != 1).any()]
    watched = {found.tensor for found in trained}
    behind: set[Tensor] = set()
    for node in graph.nodes if watched else ():
        if any(tensor in watched or tensor in behind for tensor in node.inputs):
            behind.update(node.outputs)
    return [found for found in trained if graph.is_used(found.tensor) and found.tensor not in behind]


def _misfits(sample: Sample, runner: Runner, layers: Sequence[Statistics], preprocess: str | None) -> dict[int, float]:
    """By position in `layers`, for those of which the sample shows enough."""
    tensors = list(dict.fromkeys(layer.tensor for layer in layers))
    per_feed = [layer.tensor.size // layer.mean.size for layer in layers]
    moments: list[list[tuple[Array, Array]]] = [[] for _ in layers]
    for count, outputs in enumerate(sample.run(runner, preprocess), 1):
        for layer, found in zip(layers, moments):
            found.append(_moments(outputs[tensors.index(layer.tensor)], layer.mean.shape))
        if count * sample.dataset.batch >= _FEWEST_RECORDS and count * min(per_feed) >= _ENOUGH_VALUES:
            break
    misfits = {}
    for index, (layer, found) in enumerate(zip(layers, moments)):
        if sample.length * per_feed[index] >= _FEWEST_VALUES * sample.dataset.batch and sample.length > 1:
            means, variances = map(np.array, zip(*found))
            misfits[index] = _misfit(layer, means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0))
    return misfits


def _moments(values: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and variance of each channel, where `shape` has the channels' axes and broadcasts along the others."""
    shape = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
    with np.errstate(all="ignore"):
        return values.mean(axes, np.float64).reshape(-1), values.var(axes, np.float64).reshape(-1)


def _misfit(layer: Statistics, mean: Array, variance: Array) -> float:
    """The median over the channels, so that a few dead or heavy-tailed ones do not count.

    A moving average starts at mean 0 and variance 1, and after a short training part of that is left in it. How much
    is not stored, so each share that the variances allow is taken out, and the best fit counts.
    """
    kept_mean, kept_variance = (values.reshape(-1).astype(np.float64) for values in (layer.mean, layer.variance))
    live = kept_variance > 1e-12 * kept_variance.max()
    if not live.any():
        return 0.0
    most_left = min(kept_variance[live].min(), 1 - _LEAST_PROGRESS) if layer.is_moving else 0
    left = most_left * (1 - np.geomspace(1, 1e-4, 60))[:, None]
    expected_mean, expected_variance = kept_mean[live] / (1 - left), (kept_variance[live] - left) / (1 - left)
    with np.errstate(all="ignore"):
        spread = np.log2(variance[live] / expected_variance) / 2
        # A column that is rarely anything but its usual value may not vary at all in so few records.
        spread[:, variance[live] == 0] = 0
        shift = np.log2(1 + np.abs(mean[live] - expected_mean) / np.sqrt(expected_variance))
        return float(np.median(np.nan_to_num(np.hypot(spread, shift), nan=np.inf), axis=1).min())
