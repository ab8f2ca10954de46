"""Code in `keras.ops` is traced without TensorFlow's graphs. `KERAS_BACKEND` picks the backend that runs these."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import nnexport
from nnexport.errors import NotSupportedError
from nnexport.formats.keras import tracing
from nnexport.formats.keras.tracing.graph import trace_graph
from nnexport.formats.keras.tracing.symbolic import trace_symbols
from tests.formats.keras.helpers import assert_close, run, scrambled

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
TOKENS = np.array([[3, 0, 4, 0], [0, 5, 9, 2]], np.int32)


@pytest.fixture(autouse=True)
def only_symbols(monkeypatch):
    monkeypatch.setattr(tracing, "_tracers", lambda _: [trace_symbols])


class Net(keras.Model):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts, self.gain = function, list(parts), self.add_weight(shape=(4,))

    def call(self, x):
        return self.function(x, self.gain, *self.parts)


class Cell(layers.Layer):
    """Its output is none of its states."""

    state_size, output_size = [4, 4], 4

    def call(self, x, states, training=False):
        total = ops.concatenate([states[0][:, :2], x[:, 2:]], 1) / 2 + x
        return total * states[1] + (1 if training else x), [total, ops.tanh(states[1] + total)]


def assert_traced(model, x):
    model(ops.convert_to_tensor(x))
    expected = keras.tree.flatten(scrambled(model)(ops.convert_to_tensor(x)))
    assert_close(run(nnexport.export(model, batch=2, check=False).data, [x]), [*map(ops.convert_to_numpy, expected)])


def test_a_constant_may_be_the_left_operand():
    assert_traced(Net(lambda x, gain: [gain * x, ops.exp(gain) - x, gain**2 / (1 + x * x)]), STEPS)


def test_a_layer_may_give_a_constant_or_nothing():
    class Positions(layers.Layer):
        def call(self, x):
            return ops.arange(ops.size(x) // ops.shape(x)[0] // 3 if ops.ndim(x) == 3 else 1, dtype="float32"), None

    assert_traced(Net(lambda x, _, positions: x + positions(x)[0], Positions()), STEPS)


def test_a_layer_that_was_built_with_an_open_size():
    def function(x, _, project):
        return (y := project(x)) * ops.arange(1, y.shape[1] + 1, dtype="float32")[:, None]

    project = layers.EinsumDense("abc,cd->abd", (None, 5))
    project.build((None, None, 4))
    assert_traced(Net(function, project), STEPS)


@pytest.mark.parametrize("axis", [-1, (1, 2)], ids=str)
def test_a_softmax_that_is_given_a_mask(axis):
    def function(x, _, softmax):
        return [softmax(x, x > -1), softmax(x, mask=ops.cast(x[:, :1] > 0, "int32"))]

    assert_traced(Net(function, layers.Softmax(axis)), STEPS)


def test_control_flow_that_starts_from_constants():
    def function(x, gain):
        start = ops.zeros((ops.shape(x)[0], 4))
        return [
            ops.cond(ops.sum(gain) > 0, lambda: x * 2, lambda: -x),
            ops.fori_loop(0, 3, lambda _, total: total / 2 + x[:, 0], start),
            ops.scan(lambda total, step: (total / 2 + step, total + step), start, ops.moveaxis(x, 1, 0))[0],
        ]

    assert_traced(Net(function), STEPS)


def test_a_loop_that_counts_up_to_a_computed_bound():
    def function(x, _):
        bound = ops.argmax(x[0, 1])
        return ops.while_loop(lambda count, _: count < bound, lambda count, y: (count + 1, y * 2), (0, x))[1]

    model, expected = Net(function), [x * 2 ** x[1].argmax() for x in STEPS]
    model(ops.convert_to_tensor(STEPS))
    np.testing.assert_allclose(run(nnexport.export(model, batch=2, check=False).data, [STEPS])[0], expected)


@pytest.mark.parametrize(
    "switches",
    ["return_state", "go_backwards", "zero_output_for_mask", "go_backwards zero_output_for_mask unroll"],
)
def test_a_cell_of_ones_own_with_a_mask(switches):
    options = dict.fromkeys(switches.split(), True)
    if "unroll" in options and keras.backend.backend() == "torch":
        pytest.skip("Keras itself fails on this layer")
    parts = layers.Embedding(10, 4, mask_zero=True), layers.RNN(Cell(), return_sequences=True, **options)
    assert_traced(Net(lambda x, _, words, loop: loop(words(x)), *parts), TOKENS)


def test_cells_with_code_in_other_places():
    def function(x, _, gru, each, loop):
        return [gru(x), each(ops.stack([x, -x], 1)), loop(x, initial_state=[x[:, 0], x[:, 1]], training=True)]

    gru = layers.GRU(2, activation=lambda x: x / (1 + x * x))
    assert_traced(Net(function, gru, layers.TimeDistributed(layers.RNN(Cell())), layers.RNN(Cell())), STEPS)


def test_attention_and_a_residual_sum_under_a_mask():
    def function(tokens, _, words, attention, add, pool):
        x = words(tokens)
        return [pool(add([x, attention(x, x)])), pool(x)]

    parts = layers.Embedding(10, 4, mask_zero=True), layers.MultiHeadAttention(2, 3), layers.Add()
    assert_traced(Net(function, *parts, layers.GlobalAveragePooling1D()), TOKENS)


@pytest.mark.parametrize("tracer", [trace_symbols, trace_graph])
def test_attention_that_is_given_a_query_mask(tracer, monkeypatch):
    if tracer is trace_graph and keras.backend.backend() != "tensorflow":
        pytest.skip("only TensorFlow has graphs")
    monkeypatch.setattr(tracing, "_tracers", lambda _: [tracer])
    attention = layers.MultiHeadAttention(2, 3)
    assert_traced(Net(lambda x, _, attend: attend(x, x, query_mask=x[..., 0] > 0), attention), STEPS)


def test_a_cell_that_cannot_be_traced_is_refused_for_that():
    class Branching(Cell):
        def call(self, x, states):
            return (x if ops.sum(x) > 0 else -x), states

    model = keras.Sequential([keras.Input((3, 4)), layers.RNN(Branching())])
    with pytest.raises(NotSupportedError, match="cannot be traced"):
        nnexport.load(model)
