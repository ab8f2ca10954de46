"""The fused LSTM on the bare interpreters, against numpy."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nnexport
from nnexport import flatbuffer, ops
from nnexport.graph import Constant, Graph, Quantization, Tensor
from nnexport.ops.lstm import HIDDEN, MEMORY
from nnexport.quantization.gptq import reconstruction
from nnexport.report.arena import estimate_arena
from nnexport.runtime import Runner, micro_arena_bytes
from nnexport.verification import verify
from tests.layers.helpers import noise, sigmoid

pytestmark = pytest.mark.filterwarnings("ignore:the data has only")

WIDTH, UNITS = 3, 5
WEIGHTS = [noise(*shape, seed=gate) / 2 for shape in ((UNITS, WIDTH), (UNITS, UNITS), (UNITS,)) for gate in range(4)]
RECORDS = noise(40, 7, WIDTH)
KERNELS = ["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "BUILTIN_REF", "micro"]


@pytest.fixture(autouse=True)
def estimated_arena(monkeypatch):
    """Measuring it would take most of each export's time."""
    monkeypatch.setattr("nnexport.pipeline.targeting.micro_arena_bytes", lambda data: None)


def in_numpy(x, clip=np.inf, weights=WEIGHTS):
    h = c = np.zeros((len(x), UNITS))
    outputs = []
    for step in x.swapaxes(0, 1):
        i, f, g, o = (step @ weights[gate].T + h @ weights[4 + gate].T + weights[8 + gate] for gate in range(4))
        c = np.clip(sigmoid(f) * c + sigmoid(i) * np.tanh(g), -clip, clip)
        outputs.append(h := sigmoid(o) * np.tanh(c))
    return np.stack(outputs, 1)


def as_tensorflow_writes_it(shape, **options):
    """Nothing clears the state."""
    graph = Graph([Tensor("x", shape)])
    batch = shape[options.get("time_major", False)]
    state = [Tensor(name, (batch, UNITS), is_variable=True) for name in "hc"]
    inputs = [*graph.inputs, *map(Constant.of, WEIGHTS), *state]
    graph.outputs = graph.add(ops.SequenceLSTM(**options), inputs, "y", ("y",)).outputs
    return graph


def as_layer(steps=7, weights=WEIGHTS):
    model = nnexport.Model()
    model.add("input", name="x", shape=(steps, WIDTH))
    layer = model.add("lstm", name="y", unit=UNITS, integrate_bias=True, return_sequences=True)
    layer.set_weights(*(np.concatenate(weights[start : start + 4]).T for start in (0, 4, 8)))
    return model


def exported(model, scheme, data=RECORDS[4:], **options):
    quantizing = {"quantize": scheme, "data": data} if scheme else {}
    return nnexport.export(model, target="micro", **quantizing, **options).data


def bare(data, kernels):
    """A function of real values that calls one interpreter again and again, and never resets it."""
    graph = flatbuffer.read(data)
    (x,), (y,) = graph.inputs, graph.outputs
    if kernels == "micro":
        micro = pytest.importorskip("tflite_micro").runtime.Interpreter.from_bytes(data)
        write, invoke, read = lambda values: micro.set_input(values, 0), micro.invoke, lambda: micro.get_output(0)
    else:
        lite = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])
        lite.allocate_tensors()
        first, last = lite.get_input_details()[0]["index"], lite.get_output_details()[0]["index"]
        write, invoke, read = lambda values: lite.set_tensor(first, values), lite.invoke, lambda: lite.get_tensor(last)

    def run(values):
        write(x.quantization.quantize(values, x.dtype) if x.quantization else values)
        invoke()
        return y.quantization.dequantize(read()) if y.quantization else read()

    return run


@pytest.mark.parametrize("scheme", [None, "int8"])
def test_a_layer_starts_from_zeros_in_every_call(scheme):
    data = exported(as_layer(), scheme, batch=2)
    assert [node.op.code for node in flatbuffer.read(data).nodes] == ["MAXIMUM", "MAXIMUM", ops.SequenceLSTM.code]
    assert verify(data, expect=scheme, target="micro").passed
    for kernels in KERNELS:
        run = bare(data, kernels)
        first, _, again = run(RECORDS[:2]), run(RECORDS[2:4]), run(RECORDS[:2])
        np.testing.assert_array_equal(first, again)
        np.testing.assert_allclose(first, in_numpy(RECORDS[:2]), atol=0.03 if scheme else 1e-5)


def test_our_float_file_stays_stateless_when_it_is_quantized(tmp_path):
    (path := tmp_path / "float.tflite").write_bytes(exported(as_layer(), None))
    run = bare(exported(path, "int8"), "AUTO")
    np.testing.assert_array_equal(run(RECORDS[:1]), run(RECORDS[:1]))


@pytest.mark.parametrize("scheme", [None, "int8"])
def test_a_tflite_source_goes_on_from_the_call_before(scheme, tmp_path):
    graph = as_tensorflow_writes_it((1, 7, WIDTH), cell_clip=0.5)
    (path := tmp_path / "source.tflite").write_bytes(flatbuffer.write(graph).to_bytes())
    data = exported(path, scheme)
    for kernels in KERNELS:
        run = bare(data, kernels)
        found = np.concatenate([run(RECORDS[:1]), run(RECORDS[1:2])], axis=1)
        np.testing.assert_allclose(found, in_numpy(RECORDS[:2].reshape(1, 14, -1), 0.5), atol=0.03 if scheme else 1e-5)


def test_a_tflite_source_gets_int8_weights_in_the_dynamic_scheme():
    data = nnexport.export(as_tensorflow_writes_it((1, 7, WIDTH)), quantize="dynamic").data
    assert verify(data, expect="dynamic").passed and not verify(data, target="micro").passed
    np.testing.assert_allclose(bare(data, "AUTO")(RECORDS[:1]), in_numpy(RECORDS[:1]), atol=0.03)


@pytest.mark.parametrize("scheme", ["mixed", "mixed | high=float32"])
def test_a_solver_works_around_a_tflite_sources_state(scheme):
    graph = as_tensorflow_writes_it((1, 7, WIDTH))
    graph.outputs = graph.add(ops.Tanh(), graph.outputs, "z", ("z",)).outputs
    data = exported(graph, scheme)
    assert verify(data, expect=scheme if "high" in scheme else "mixed | high=int16").passed
    found = Runner(data).run([RECORDS[:1]])[0]
    np.testing.assert_allclose(found, np.tanh(in_numpy(RECORDS[:1])), atol=0.03)


def test_the_gradient_follows_the_state_back_through_time():
    node = as_tensorflow_writes_it((7, 2, WIDTH), time_major=True, cell_clip=10.0).nodes[0]
    x, direction, weights = RECORDS[:2].astype(np.float64), noise(2, 7, WIDTH, seed=1), noise(2, 7, UNITS)
    [gradient] = node.op.backward(node)([x.swapaxes(0, 1)], [], [weights.swapaxes(0, 1)])
    change = (in_numpy(x + 1e-5 * direction) - in_numpy(x - 1e-5 * direction)) / 2e-5
    assert (gradient.swapaxes(0, 1) * direction).sum() == pytest.approx((change * weights).sum(), rel=1e-3)


def test_a_long_memory_gets_the_range_that_it_needs():
    """The gates stay open, so the memory climbs to 40 and comes down again."""
    weights = [np.zeros_like(part) for part in WEIGHTS]
    weights[2][:, 0], weights[8][:], weights[9][:], weights[11][:] = 3, 7.5, 7.5, 7.5
    x = np.zeros((4, 100, WIDTH), np.float32)
    x[:, :, 0] = np.where(np.arange(100) < np.array([[40], [38], [35], [30]]), 1, -1)
    data = exported(as_layer(100, weights), "int8", x)
    [node] = [node for node in flatbuffer.read(data).nodes if isinstance(node.op, ops.SequenceLSTM)]
    assert node.inputs[-1].quantization.scale * 2**15 == 64
    for kernels in KERNELS:
        np.testing.assert_allclose(bare(data, kernels)(x[:1]), in_numpy(x[:1], weights=weights), atol=0.1)


def test_the_state_is_not_clipped_to_suit_the_next_op():
    model = as_layer()
    model.add("activation", activation="relu")
    found = Runner(exported(model, "int8")).run([RECORDS[:1]])[0]
    np.testing.assert_allclose(found, in_numpy(RECORDS[:1]).clip(0), atol=0.03)


def test_gptq_lets_the_rounding_errors_of_a_gate_cancel(monkeypatch):
    """The inputs move together, and one weight of each matrix takes most of its range."""
    weights = [part.copy() / (1 if gate >= 4 else 30) for gate, part in enumerate(WEIGHTS)]
    for matrix in weights[:4]:
        matrix[0, 0] = 2
    x = 10 * RECORDS[:, :, :1] + RECORDS / 10

    def error():
        found = Runner(exported(as_layer(weights=weights), "int8", x[8:])).run_many([x[:8, None]])[0][:, 0]
        return np.abs(found - in_numpy(x[:8], weights=weights))[..., 1:].mean()

    with_gptq = error()
    monkeypatch.setattr(reconstruction, "reconstructed_lstm_inputs", lambda node, *_: node.inputs)
    assert with_gptq < 0.8 * error()


@pytest.mark.parametrize(
    ("position", "parameters", "words"),
    [
        (MEMORY, Quantization.of(0.001), "not a power of two"),
        (MEMORY, Quantization.of(2.0**-8), "not a power of two from"),
        (HIDDEN, Quantization.of(0.5), "scale is not the result's"),
        (1, Quantization.of(np.ones(UNITS)), "one scale for each matrix"),
    ],
)
def test_scales_that_the_kernel_would_misread_are_faults(position, parameters, words):
    graph = flatbuffer.read(exported(as_tensorflow_writes_it((1, 7, WIDTH)), "int8 | effort=fast"))
    [node] = graph.nodes
    graph.set_input(node, position, replace(node.inputs[position], quantization=parameters))
    assert words in verify(flatbuffer.write(graph)).faults[0].message


@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
@pytest.mark.parametrize(("widths", "both_ways"), [((40, 3), True), ((3,) * 8, False)], ids=["activations", "planning"])
def test_the_estimated_arena_holds(widths, both_ways):
    pytest.importorskip("tflite_micro")
    model = as_layer()
    for units in widths:
        model.add("lstm", unit=units, return_sequences=True, bidirectional=both_ways)
    model.randomize_weights()
    data = exported(model, "int8 | effort=fast", force=True)  # so many random layers leave no signal
    assert 1 <= estimate_arena(flatbuffer.read(data)).bytes / micro_arena_bytes(data) < 1.2
