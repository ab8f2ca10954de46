"""Stacked cells, ConvLSTM and stateful layers. Ten steps make a loop, and three are unrolled."""

import numpy as np
import pytest

import nnexport
from nnexport.runtime import Runner
from tests.formats.keras.helpers import assert_close, assert_matches, both_versions, build, predict, records


@both_versions
def test_stacked_cells(k, tmp_path):
    L = k.layers

    def function(x):
        cells = [L.GRUCell(3), L.LSTMCell(2, use_bias=False), L.GRUCell(4, reset_after=False, activation="relu")]
        y, *states = L.RNN(cells, return_state=True, go_backwards=True)(x)
        again = L.RNN([L.GRUCell(3), L.LSTMCell(2)], return_sequences=True)
        return [y, *states[1], states[2], again(x[:, :3], initial_state=states[:2])]

    data = assert_matches(build(k, function, (10, 2)), tmp_path)
    assert len({node.op.region for node in Runner(data).graph.nodes if node.op.code == "WHILE"}) == 1


@both_versions
def test_convolutional_lstms(k, tmp_path):
    L = k.layers

    def function(rows, images):
        first = L.ConvLSTM1D(2, 3, strides=2, return_sequences=True, return_state=True)(rows)
        return [*first, L.Bidirectional(L.ConvLSTM2D(2, (2, 3), padding="same"))(images)]

    assert_matches(build(k, function, (10, 7, 3), (3, 4, 5, 1)), tmp_path, suffixes=[".h5"])


@both_versions
def test_stateful_layers_follow_a_stream(k):
    L = k.layers

    def function(x):
        return L.LSTM(2, stateful=True)(L.Bidirectional(L.GRU(2, stateful=True, return_sequences=True))(x))

    model = build(k, function, {"shape": (10, 2), "batch_size": 1})
    [stream] = records(model, 3)
    found = Runner(nnexport.export(model).data).run_many([stream[:, None]])
    assert_close(found, [np.stack([predict(model, [x[None]])[0] for x in stream])])


@pytest.mark.filterwarnings("ignore:.*was passed an input with a mask")
@both_versions
def test_a_backward_layer_of_its_own(k, tmp_path):
    """Unrolled, it also has its outputs zeroed by a mask that Keras has not reversed."""
    L = k.layers

    def function(x):
        every = {"return_sequences": True, "return_state": True, "unroll": True}
        both = L.Bidirectional(L.LSTM(2, **every), backward_layer=L.GRU(3, go_backwards=True, **every))
        y, h, _, g = both(masked := L.Masking()(x))
        alike = L.Bidirectional(L.SimpleRNN(2, return_sequences=True, unroll=True), "mul")
        backward = L.SimpleRNN(2, "relu", go_backwards=True, unroll=True)
        last = L.Bidirectional(L.SimpleRNN(2, unroll=True), "ave", backward_layer=backward)
        return [y, g, alike(masked), last(y, initial_state=[h, L.Dense(2)(g)])]

    model = build(k, function, (3, 4))
    [x] = records(model)
    x[0, 2:] = 0
    with pytest.warns(nnexport.errors.ExportWarning, match="zeroes the wrong steps"):
        assert_matches(model, tmp_path, inputs=[x])


@both_versions
def test_a_frozen_direction_or_cell_keeps_its_weights_in_h5(k, tmp_path):
    """That format lists frozen weights last. All have one shape here, so that only the results can show a mix-up."""

    def stack():
        return k.layers.RNN([k.layers.SimpleRNNCell(3), k.layers.SimpleRNNCell(3)])

    both, one = k.layers.Bidirectional(stack()), stack()
    model = build(k, lambda x: [both(x), one(x)], (3, 3))
    both.forward_layer.trainable = one.cell.cells[0].trainable = False
    assert_matches(model, tmp_path, suffixes=[".h5"])


@both_versions
def test_a_backward_layer_of_its_own_keeps_its_weights_beside_a_frozen_forward_one(k, tmp_path):
    backward = k.layers.SimpleRNN(3, go_backwards=True, name="own")
    model = build(k, both := k.layers.Bidirectional(k.layers.SimpleRNN(3), backward_layer=backward), (4, 3))
    for weight in both.forward_layer.weights:  # which the file does not note
        weight._trainable = False
    assert_matches(model, tmp_path, suffixes=[".h5"])
