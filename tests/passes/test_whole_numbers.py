"""Integers within a model: on Micro, and beside quantized tensors."""

import numpy as np
import pytest

import nnexport
from nnexport import ops, passes
from nnexport.graph import DType, Target, Tensor
from nnexport.runtime import Runner
from tests.passes.helpers import Sketch

LARGE = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 3, 4, 5), np.int32)  # float32 would round them


def on_micro(function, *feed):
    sketch = Sketch()
    sketch.graph.inputs = [Tensor(f"x{at}", x.shape, DType.INT32) for at, x in enumerate(feed)]
    graph = sketch.giving(function(sketch, *sketch.graph.inputs))
    passes.legalize(graph, Target.MICRO, lambda node: [DType.FLOAT32])
    return Runner(graph, "micro").run(feed)[0]


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 2, 3)])
def test_micro_transposes_integers_exactly(order):
    np.testing.assert_array_equal(on_micro(lambda s, x: s(ops.Transpose(), x, order), LARGE), LARGE.transpose(order))


@pytest.mark.parametrize("batch_dims", [0, 1])
def test_micro_gathers_integers_exactly(batch_dims):
    positions = np.int32([[3, 0, 0], [1, 2, 3]])
    found = on_micro(lambda s, *xs: s(ops.Gather(axis=2, batch_dims=batch_dims), *xs), LARGE, positions)
    expected = [x.take(own, 1) for x, own in zip(LARGE, positions)] if batch_dims else LARGE.take(positions, 2)
    np.testing.assert_array_equal(found, expected)


def quantized_results(records, *layers):
    model = nnexport.Model()
    model.add("input", name="x", shape=records.shape[1], dtype="int32")
    for type_name, props in layers:
        model.add(type_name, props)
    runner = Runner(nnexport.export(model, quantize="int8", data=records, force=True).data, "builtin")
    return np.concatenate([runner.run([record[None]])[0] for record in records])


@pytest.mark.filterwarnings("ignore:.*will run in float32", "ignore:.*distinct records")
def test_a_quantized_count_is_not_truncated():
    flags = np.tri(24, 7, dtype=np.int32, k=-1)
    layers = [("cast", "dtype=float32"), ("reduce", "operation=sum | axis=1"), ("cast", "dtype=int32")]
    np.testing.assert_array_equal(quantized_results(flags, *layers).ravel(), flags.sum(1))


def test_a_model_of_integers_alone_can_be_quantized():
    x = np.arange(72, dtype=np.int32).reshape(24, 3)
    layers = [("cumsum", "name=sum | axis=1"), ("constant", "name=cap | shape=3 | value=99 | dtype=int32")]
    found = quantized_results(x, *layers, ("function", "function=minimum | input_layers=sum,cap"))
    np.testing.assert_array_equal(found, np.minimum(x.cumsum(1), 99))


@pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")
def test_the_magnitude_of_a_spectrum_is_no_whole_number():
    sketch, x = Sketch((1, 1, 8)), np.random.default_rng(0).normal(0, 3, (60, 1, 1, 8)).astype(np.float32)
    sizes = sketch(ops.ComplexAbs(), sketch(ops.Rfft2D(), sketch.x, [1, 8]))
    graph = sketch.giving(sketch(ops.Cast(in_data_type=DType.FLOAT32, out_data_type=DType.INT32), sizes))
    [found] = Runner(nnexport.export(graph, quantize="int8", data=x, force=True).data).run_many([x])
    assert np.mean(found == np.floor(abs(np.fft.rfft(x)))) > 0.9
