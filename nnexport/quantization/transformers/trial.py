"""The held-out check of this folder's rewrites. They change the graph, so it comes before all other methods."""

from collections.abc import Iterable

from nnexport import flatbuffer
from nnexport.analysis.interval import EVERYTHING
from nnexport.analysis.weight_structure import is_compressed
from nnexport.datasets import Dataset
from nnexport.graph import Graph
from nnexport.quantization.calibration.ranges import build_calibrated
from nnexport.quantization.config.precisions import Precisions
from nnexport.quantization.equalization.factors import equalize
from nnexport.quantization.methods import Method, judged, kept
from nnexport.quantization.preparation import Prepared, prepare
from nnexport.quantization.rewrite.integer_graph import quantize
from nnexport.quantization.validation import Validator

# Feeds on which each form is calibrated, and on which it is then measured. More decide close calls better, but the
# two forms of a transformer usually differ manyfold.
_FEEDS = 8
# Who prunes or clusters a model wants a small download, and the added ops do not compress as its weights do. So where
# they grow the file by more than a twentieth, they have to halve the error.
_MOST_GROWTH, _WORTH_GROWTH = 1.05, 0.5
_NAME = "transformer rewrites"


def prepare_best(graph: Graph, precisions: Precisions, data: Dataset) -> tuple[Prepared, list[Method]]:
    """Prepare a copy of `graph`, with the transformer rewrites unless held-out records favour it without them."""
    prepared = prepare(graph.copy(), precisions, data, as_transformer=True)
    fitting, held_out = data.split() if prepared.is_transformer and prepared.props.effort == "full" else (data, None)
    if held_out is None:
        return prepared, [kept(_NAME, "unchecked, since no record is held out")] if prepared.is_transformer else []
    sample = fitting.sample(_FEEDS * data.batch)
    plain = prepare(graph.copy(), precisions, sample)
    validator = Validator(graph, held_out.sample(_FEEDS * data.batch), EVERYTHING)
    forms: Iterable[Graph] = (_quickly_quantized(form, precisions, sample) for form in (prepared, plain))
    is_much_larger = False
    if is_compressed(graph):  # only then do the sizes count, and both forms have to be in memory at once
        forms = list(forms)
        size, plain_size = (flatbuffer.write(form).size for form in forms)
        is_much_larger = size > _MOST_GROWTH * plain_size
    error, without = validator.errors(forms)
    verdict = judged(_NAME, error, without)
    if is_much_larger and error > _WORTH_GROWTH * without:
        verdict = Method(_NAME, "dropped", f"{verdict.reason}, which is not worth their size in a compressed model")
    return prepared if verdict.outcome == "kept" else prepare(graph.copy(), precisions, data), [verdict]


def _quickly_quantized(prepared: Prepared, precisions: Precisions, data: Dataset) -> Graph:
    extremes = prepared.extremes(data)
    calibrated = build_calibrated(prepared, extremes, equalize(prepared, extremes), data)
    return quantize(calibrated.graph, calibrated.ranges, precisions.plan(calibrated.graph, replay=False)).graph
