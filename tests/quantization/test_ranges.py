import numpy as np
import pytest

from nnexport import ops
from nnexport.evaluation import Evaluator
from nnexport.graph import DType
from nnexport.quantization import Interval
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch
from tests.quantization.models import dense, outputs, quantized, weighted


def input_range(scheme, data, op=None):
    sketch = Sketch((1, data.shape[1]))
    graph = sketch.giving(sketch(op or ops.Abs(), sketch.x))
    (tensor,) = quantized(graph, scheme, data=np.float32(data)).inputs
    return Interval.covered_by(tensor.quantization, tensor.dtype)


RAMP = np.arange(1, 102)[:, None] * [-1, 0.5, 2]  # record k spans from -k to 2k


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("ranges=minmax", (-101, 202)),
        ("ranges=percentile", (-100, 200)),
        ("ranges=percentile | min_percentile=25 | max_percentile=50", (-76, 102)),
        ("ranges=moving_average | moving_avg_batch=50 | moving_avg_const=0.5", (-88, 176)),  # 50, then 75, then 88
    ],
)
@pytest.mark.parametrize("effort", ["fast", "full"])
def test_each_method_gives_the_range_worked_out_by_hand(settings, expected, effort):
    scheme = f"int16 | effort={effort} | {settings}"
    assert input_range(scheme, RAMP).high == pytest.approx(expected[1], rel=1e-4)
    assert input_range(scheme.replace("int16", "int8"), RAMP) == pytest.approx(expected, abs=0.7)


def test_mse_clips_a_long_tail_for_less_error():
    data = np.random.default_rng(0).laplace(size=(100, 4000))
    errors = {}
    for method in ("mse", "minmax"):
        parameters = input_range(f"int8 | effort=fast | ranges={method}", data).parameters(DType.INT8)
        errors[method] = np.square(parameters.dequantize(parameters.quantize(data, DType.INT8)) - data).mean()
    assert errors["mse"] < 0.95 * errors["minmax"]


def test_no_range_is_spent_where_the_only_reader_is_flat():
    assert input_range("int8", noise(40, 4) * 50, ops.Relu6()) == pytest.approx((0, 6), abs=0.05)


def test_int16_leaves_room_for_records_beyond_the_calibration_data():
    assert input_range("int16", RAMP).high == pytest.approx(404, rel=1e-4)


def test_logits_get_finer_steps_where_the_softmax_is_saturated_and_no_blame_for_it():
    sketch = Sketch((1, 1))
    graph = sketch.giving(sketch(ops.Softmax(), dense(sketch, sketch.x, "logits", [[40], [-40], [0]], [0, 0, 1])))
    data = noise(200, 1)
    found = quantized(graph, data=data)
    assert weighted(found, "logits").output.quantization.scale < 0.1 < np.ptp(data * 40) / 255
    assert np.abs(outputs(found, data) - outputs(graph, data)).mean() < 0.01
    assert min(layer.own_sqnr_db for layer in Evaluator(graph, data).per_layer(found)) > 20
