"""input= and output=, and what stays in float beside a float input or output."""

import json

import numpy as np
import pytest

from nnexport import ops
from nnexport.errors import PropertyError
from nnexport.graph import DType, Target
from nnexport.quantization import Recipe
from nnexport.schemes import parse_scheme
from nnexport.solvers import Dumper
from nnexport.verification import verify
from tests.layers.helpers import noise
from tests.passes.helpers import Sketch, codes
from tests.quantization.models import RELU, dense, file_of, network, outputs, quantized

SIZES = np.float32([0.01, 1, 300, 1e5])
MEANS = 20 * SIZES


def body(sketch, x, undo=1, gains=1, offsets=0):
    hidden = dense(sketch, x, "hidden", noise(16, x.shape[-1]) / undo, noise(16), RELU)
    weights = noise(4, 16, seed=1) / 4 * np.reshape(gains, (-1, 1))
    return dense(sketch, hidden, "head", weights, np.zeros(4) + offsets)


def normalized():
    sketch = Sketch((1, 4))
    x = sketch(ops.Mul(), sketch(ops.Sub(), sketch.x, MEANS), 1 / SIZES)
    return sketch.giving(body(sketch, x)), lambda seed: noise(200, 4, seed=seed) * SIZES + MEANS


def raw_columns():
    sketch = Sketch((1, 4))
    hidden = dense(sketch, sketch.x, "hidden", noise(16, 4) / SIZES, -noise(16, 4) @ (MEANS / SIZES), RELU)
    head = dense(sketch, hidden, "head", noise(4, 16, seed=1))
    return sketch.giving(head), lambda seed: noise(200, 4, seed=seed) * SIZES + MEANS


def uneven_outputs():
    sketch = Sketch((1, 4))
    head = body(sketch, sketch.x, gains=SIZES, offsets=100 * SIZES)
    return sketch.giving(sketch(ops.Reshape(), head, [1, 4, 1])), lambda seed: noise(200, 4, seed=seed)


def logarithms():
    sketch = Sketch((1, 4))
    head = body(sketch, sketch(ops.Log(), sketch(ops.Add(), sketch.x, np.float32(1))), undo=4)
    return sketch.giving(sketch(ops.Exp(), head)), lambda seed: np.exp(5 + 1.5 * noise(200, 4, seed=seed).clip(-3, 3))


def joined_inputs():
    sketch = Sketch((1, 1), (1, 3))
    branch = dense(sketch, sketch.graph.inputs[1], "branch", noise(3, 3))
    joined = sketch(ops.Concatenation(axis=1), sketch.x, branch)
    graph = sketch.giving(body(sketch, joined, undo=np.float32([1e4, 1, 1, 1])))
    return graph, lambda seed: {"x0": noise(200, 1, seed=seed) * 1e4, "x1": noise(200, 3, seed=seed + 9)}


def padded_sensors():
    sketch = Sketch((1, 6, 1, 4))
    window = sketch(ops.Conv2D(padding=ops.Padding.SAME), sketch.x, noise(4, 3, 1, 4) / SIZES, noise(4))
    return sketch.giving(window), lambda seed: noise(200, 6, 1, 4, seed=seed) * SIZES


CASES = [
    (normalized, "input"),
    (raw_columns, "input"),
    (joined_inputs, "input"),
    (padded_sensors, "input"),
    (uneven_outputs, "output"),
    (logarithms, "io"),
]


def worst_column(graph, found, data, kernels="xnnpack"):
    """The typical error, as a share of the typical distance from the column's median."""
    expected = outputs(graph, data)
    errors = np.median(np.abs(outputs(found, data, kernels) - expected), axis=0)
    return (errors / np.median(np.abs(expected - np.median(expected, axis=0)), axis=0)).max()


@pytest.mark.filterwarnings("ignore::nnexport.ExportWarning")
@pytest.mark.parametrize(("case", "side"), CASES)
@pytest.mark.parametrize("target", [Target.LITERT, Target.MICRO])
def test_a_float_side_saves_values_of_very_different_sizes(case, side, target):
    graph, make = case()
    kernels = "xnnpack" if target is Target.LITERT else pytest.importorskip("tflite_micro") and "micro"
    scheme = f"int8 | {side}=float32"
    found = quantized(graph, scheme, data=make(0), target=target)
    assert worst_column(graph, found, make(1), kernels) < 0.12
    assert worst_column(graph, quantized(graph, "int8 | effort=fast", data=make(0)), make(1)) > 0.2
    assert {node.dtype for node in found.nodes if isinstance(node.op, ops.WeightedOp)} == {DType.INT8}
    assert verify(file_of(found), scheme, target).passed and not verify(file_of(found), "int8", target).passed


def test_trained_layers_before_a_logarithm_are_no_spectrogram():
    sketch = Sketch((1, 4))
    hidden = dense(sketch, sketch.x, "hidden", noise(16, 4), noise(16))
    power = sketch(ops.Add(), sketch(ops.Mul(), hidden, hidden), np.float32(1e-3))
    found = quantized(sketch.giving(body(sketch, sketch(ops.Log(), power))), "int8 | effort=fast | input=float32")
    assert {node.dtype for node in found.nodes if isinstance(node.op, ops.WeightedOp)} == {DType.INT8}


def test_even_values_are_quantized_at_once():
    sketch = Sketch((1, 4))
    graph = sketch.giving(sketch(ops.Logistic(), body(sketch, sketch(ops.Mul(), sketch.x, np.float32(0.5)))))
    found = codes(quantized(graph, "int8 | effort=fast | io=float32"))
    assert found == ["QUANTIZE", *codes(graph), "DEQUANTIZE"]


@pytest.mark.parametrize(
    ("keys", "types"),
    [("input=uint8", "uint8 int8"), ("output=float32", "int8 float32"), ("io=int16 | output=float32", "int16 float32")],
)
def test_each_side_has_its_own_type(keys, types):
    found = quantized(network(), f"int8 | effort=fast | {keys}")
    assert f"{found.inputs[0].dtype} {found.outputs[0].dtype}" == types
    assert verify(file_of(found), f"int8 | {keys}").passed
    for side in ("input", "output"):
        faults = verify(file_of(found), f"int8 | {side}={'float32' if side == 'input' else 'uint8'}").faults
        assert faults[-1].message.startswith(side)


def test_io_beside_both_sides_is_refused():
    with pytest.raises(PropertyError, match="io has no effect"):
        parse_scheme("int8 | io=uint8 | input=int8 | output=float32")


def test_a_range_or_type_that_the_user_set_wins():
    graph, make = normalized()
    found = quantized(graph, "int8 | effort=fast | input=float32", "x0: range=0,255", data=make(0))
    assert found.nodes[0].output.quantization.scale == pytest.approx(1)
    found = quantized(graph, "int8 | effort=fast | input=float32", "mul: dtype=int16", data=make(0))
    assert DType.INT16 in [node.dtype for node in found.nodes if isinstance(node.op, ops.DepthwiseConv2D)]


def test_a_stored_configuration_keeps_the_sides_unless_the_user_states_others(tmp_path):
    graph, make = logarithms()
    found = quantized(graph, "mixed | input=float32 | output=float32", data=make(0), observer=Dumper(tmp_path))
    config = next(path for path in tmp_path.glob("*.json") if "final" in path.name.lower())
    assert "input=float32" in json.loads(config.read_text())["nnexport"]["settings"]
    assert file_of(quantized(graph, None, data=make(0), config=config)) == file_of(found)
    scheme = Recipe.of("int8 | io=int8", config=config).scheme
    assert scheme.input is scheme.output is DType.INT8
