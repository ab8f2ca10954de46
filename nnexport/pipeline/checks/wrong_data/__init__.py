"""Warns of data that fits the model's inputs, but is unlike what the model was trained on.

The accuracy gate cannot see this: a file calibrated on the wrong scale agrees with float on that same wrong data.
"""

from contextlib import suppress

from nnexport.datasets import Dataset
from nnexport.errors import Error, warn
from nnexport.graph import Graph
from nnexport.pipeline.checks.wrong_data.pixels import by_rescaling, by_stored_range
from nnexport.pipeline.checks.wrong_data.predictions import Classifier, by_labels, by_saturation
from nnexport.pipeline.checks.wrong_data.sample import Finding, Sample
from nnexport.pipeline.checks.wrong_data.statistics import by_arithmetic, by_statistics


def warn_of_wrong_data(graph: Graph, dataset: Dataset, subject: str = "the data") -> None:
    """`graph` must be as it was read, since the passes fold away the layers that hold its statistics."""
    sample = Sample(graph, dataset)
    with suppress(Error):  # a graph that cannot be run is reported by the stages that have to run it
        if problem := _find_problem(sample):
            warn(f"{subject} {problem}")


def _find_problem(sample: Sample) -> str:
    """The surest evidence comes first. Once it has confirmed the scale, only the labels are left to check."""
    scale: Finding | None = by_statistics(sample) or by_rescaling(sample) or by_arithmetic(sample)
    if scale and scale.problem:
        return scale.problem
    classifier = Classifier.of(sample) if scale is None or sample.labels is not None else None
    if classifier and (labelled := by_labels(classifier, scale_is_right=scale is not None)):
        return labelled.problem
    scale = scale or (classifier and by_saturation(classifier)) or by_stored_range(sample)
    return scale.problem if scale else ""
