"""Which weights count as clustered, and what is done differently for a pruned or clustered model."""

import numpy as np
import pytest

from nnexport import ops
from nnexport.analysis.weight_structure import is_clustered
from nnexport.graph import DType, Emitter, Graph, Tensor
from nnexport.quantization.calibration import headroom
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch
from tests.quantization.models import decibels, dense, quantized, records


def clustered(weights, count=16):
    centroids = np.quantile(weights, (np.arange(count) + 0.5) / count).astype(np.float32)
    return centroids[np.abs(weights[..., None] - centroids).argmin(-1)]


def after_batch_norm(rows):
    return np.float32(rows * np.random.default_rng(1).uniform(0.2, 3, (len(rows), 1)))


def test_short_rows_are_seen_to_be_clustered():
    assert is_clustered(after_batch_norm(clustered(noise(64, 9))))
    assert not is_clustered(after_batch_norm(noise(64, 9)))


@pytest.mark.parametrize("shape", [(64, 9), (32, 300)])
def test_weights_in_8_bits_are_not_clustered_even_if_an_outlier_leaves_them_few_values(shape):
    steps = np.rint(noise(*shape) * 6)
    steps[3, 4] = 127
    assert not is_clustered(after_batch_norm(steps))


def test_a_clustered_embedding_keeps_its_shared_values():
    graph = Graph([Tensor("tokens", (1, 4), DType.INT32)])
    table = clustered(noise(50, 8) * np.geomspace(1, 0.05, 8, dtype=np.float32))
    rows = Emitter(graph, "words", ()).add(ops.Gather(), table, graph.inputs[0])
    graph.outputs = [Emitter(graph, "dense", ()).add(ops.FullyConnected(), rows, noise(3, 8), noise(3))]
    tokens = np.random.default_rng(0).integers(0, 50, (60, 4), np.int32)
    stored = quantized(graph, "int8 | effort=fast", data={"tokens": tokens}).nodes[0].inputs[0].data
    assert len(np.unique(stored)) == 16


@pytest.mark.parametrize("compress", [clustered, lambda w: w * (np.abs(w) > 0.7)], ids=["clustered", "pruned"])
def test_headroom_spares_new_records_from_clipping(monkeypatch, compress):
    sketch = Sketch((1, 20))
    graph = sketch.giving(dense(sketch, sketch.x, "dense", compress(noise(4, 20))))
    few, new = records(graph, 24), records(graph, 400, seed=1)
    with_it = decibels(graph, quantized(graph, data=few), new)
    monkeypatch.setattr(headroom, "_BREAK_EVEN", 1.0)
    assert decibels(graph, quantized(graph, data=few), new) < with_it - 3


def test_an_end_that_records_share_gets_no_headroom():
    maxima = np.linspace(0.5, 1, 20)
    assert headroom.with_headroom(1.0, maxima, size=4) > 1
    assert headroom.with_headroom(1.0, np.append(maxima, 1.0), size=4) == 1
