"""Swaps the checked float model and its records for those of `input=pixels`, once they are seen to compute the same."""

import numpy as np

from nnexport.datasets.preprocess import parse_preprocess
from nnexport.datasets.slots import input_slots
from nnexport.errors import withhold_warnings
from nnexport.graph import Graph
from nnexport.pipeline.checks.passes import Baseline, check_passes
from nnexport.pipeline.checks.probes import make_probes
from nnexport.pipeline.data import Data
from nnexport.pipeline.metadata.inputs import for_pixels
from nnexport.pipeline.pixels import as_pixel_records, taking_pixels
from nnexport.pipeline.request import Request
from nnexport.runtime import Runner


def switch_to_pixels(request: Request, graph: Graph, data: Data) -> tuple[Graph, Data, Baseline | None]:
    """The baseline is of made-up pixels, and None with --no-check."""
    preprocess = request.options.preprocess
    folded = taking_pixels(graph, preprocess)
    baseline = _require_same_results(graph, folded, preprocess) if request.options.check else None
    folded.description = for_pixels(graph.description, graph, folded, preprocess)
    records, eval_records = (as_pixel_records(one, folded) if one else None for one in data[:2])
    # Golden inputs are the model's real values. They have proved the float file, and the gate judges the rest.
    return folded, Data(records, eval_records), baseline


def _require_same_results(graph: Graph, folded: Graph, preprocess: str | None) -> Baseline:
    """The data reader's arithmetic before the old graph, against the new graph."""
    slots, random = input_slots(graph, parse_preprocess(preprocess)), np.random.default_rng(0)
    probes = make_probes(graph)
    before, after = Runner(graph), Runner(folded)
    baseline, results = Baseline([], [], "random image"), []
    stored_feeds = []
    for probe in probes:
        stored, real = list(probe), list(probe)
        for position, (slot, tensor) in enumerate(zip(slots, folded.inputs)):
            if tensor is not slot.tensor:
                stored[position] = random.integers(0, 256, tensor.shape, np.uint8)
                real[position] = slot.ready(stored[position].reshape(-1, *slot.shape), str).reshape(tensor.shape)
        baseline.feeds.append(tuple(real))
        baseline.outputs.append(before.run(real))
        results.append(after.run(stored))
        stored_feeds.append(tuple(stored))
    with withhold_warnings():  # that noise leaves a classifier unmoved is no news to the user
        check_passes(baseline, after, results, lambda: graph)
    return baseline._replace(feeds=stored_feeds)
