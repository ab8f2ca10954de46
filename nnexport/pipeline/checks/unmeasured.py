"""Without data there is no gate. A file that has collapsed still shows it on the checks' made-up inputs."""

import numpy as np

from nnexport.errors import listing, warn
from nnexport.evaluation.metrics import sqnr
from nnexport.graph import Array
from nnexport.pipeline.checks.passes import Baseline
from nnexport.report import words
from nnexport.runtime import Runner

# An error of about a third of the output. Made-up inputs are harder than real ones, so a higher limit would warn of
# good files: published detectors that keep 20 dB on photos come as low as 11 dB on noise.
_LEAST_DB = 10.0


def warn_of_collapse(baseline: Baseline, quantized: Runner) -> None:
    """A float output is judged by its median, since a single input may saturate a softmax or leave an op's domain."""
    results, poor = [quantized.run(feed) for feed in baseline.feeds], []
    for name, expected, found in zip(quantized.graph.output_names, zip(*baseline.outputs), zip(*results)):
        ratios = [sqnr(y, z) for y, z in zip(expected, found) if _is_signal(y)]
        if ratios and (median := float(np.median(ratios))) < _LEAST_DB:
            poor.append(f"'{name}' ({words.decibels(median)})")
    if poor:
        warn(
            f"on made-up inputs, the quantized model is far from the float one in output {listing(poor)}; "
            "give --data, so that it is judged on real records"
        )


def _is_signal(values: Array) -> bool:
    return bool(values.dtype.kind == "f" and np.isfinite(values).all() and values.any())
