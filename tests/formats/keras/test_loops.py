"""`while_loop`, and the functions that are read as a loop, on what is hard for them."""

import keras
import numpy as np
import pytest
from keras import ops

import nnexport
from nnexport.errors import ShapeError, UsageError
from tests.formats.keras.helpers import assert_matches, build, run


class Halving(keras.layers.Layer):
    """Goes round more often for a larger record."""

    def build(self, shape):
        self.dense = keras.layers.Dense(shape[-1], activation="tanh")
        self.dense.build(shape)

    def call(self, x):
        def body(y, total):
            return y * 0.5, total + self.dense(y)

        return ops.while_loop(lambda y, _: ops.max(ops.abs(y)) > 0.1, body, (x, ops.zeros((1, 3))))[1]

    def compute_output_shape(self, shape):
        return shape


def exported(function, *inputs):
    model = build(keras, function, *(x.shape[1:] for x in inputs))
    return run(nnexport.export(model, batch=len(inputs[0]), check=False).data, inputs)


def test_each_record_goes_round_as_often_as_it_would_alone(tmp_path):
    model, x = build(keras, Halving(), (3,)), np.float32([[0.01, 0, 0], [1, -2, 0.5], [40, 3, -9]])
    expected = [np.concatenate([model(record[None]) for record in x])]
    assert_matches(model, tmp_path, (), [x], expected)
    assert "WHILE" in {kind.code for kind in nnexport.export(model, check=False).report.file.operators}


def test_a_model_cannot_end_inside_a_loop():
    with pytest.raises(UsageError, match="'it/loopstart' lies inside a loop"):
        nnexport.export(build(keras, Halving(name="it"), (3,)), outputs=["it/loopstart"])


def test_a_loop_end_needs_its_own_start():
    model = nnexport.Model()
    model.add("input", "name=x | shape=3")
    model.add("aggregate", "name=sum | operation=sum | axis=1")
    model.add("cast", "name=goes_on | dtype=bool")
    model.add("loop_end", "input_layers=goes_on,x,x")
    with pytest.raises(ShapeError, match="outputs of one loop_start"):
        model.lower()


def test_singular_values_of_the_largest_matrices_at_any_scale():
    random = np.random.default_rng(0)
    full, low = random.normal(size=(31, 40)), random.normal(size=(31, 5)) @ random.normal(size=(5, 40))
    graded = full * np.logspace(0, -3, 40)
    x = np.float32([full * 1e20, full * 1e-20, low, graded, np.eye(31, 40), full * 0])
    values, ranks, inverses = exported(lambda x: [ops.svd(x, compute_uv=False), ops.matrix_rank(x), ops.pinv(x)], x)
    assert ranks.tolist() == [31, 31, 5, 31, 31, 0]
    for matrix, found, inverse in zip(x.astype(float), values, inverses):
        expected, wanted = np.linalg.svd(matrix, compute_uv=False), np.linalg.pinv(matrix, 1e-5)
        assert np.abs(found - expected).max() <= 2e-5 * expected.max()
        assert np.abs(inverse - wanted).max() <= 1e-3 * np.abs(wanted).max()


def test_gammainc_from_zero_to_far_beyond_its_step():
    order, end = (np.float32(grid)[None] for grid in np.meshgrid([0.01, 0.5, 3, 80], [0, 1e-3, 1, 75, 90, 1e6, np.inf]))
    np.testing.assert_allclose(exported(ops.gammainc, order, end)[0], ops.gammainc(order, end), atol=1e-4)


def test_gammainc_of_high_orders():
    order = np.float32([[101, 1e3, 1e4]] * 3)
    end = order + np.sqrt(order) * np.float32([[-1], [0], [2]])
    expected = ops.gammainc(order.astype(np.float64), end.astype(np.float64))
    np.testing.assert_allclose(exported(ops.gammainc, order, end)[0], expected, atol=2e-4)
    vast = np.float32([[1e6, 1e8]])  # where TensorFlow gives up on the series, and the mean is all but the median
    np.testing.assert_allclose(exported(ops.gammainc, vast, vast)[0], 0.5, atol=1e-3)


def test_nextafter_is_exact():
    x = np.float32([[0, 1, -1, 2, 3.3, 1e-30, -7e20, np.inf, np.finfo(np.float32).max]] * 3)
    y = np.float32([np.full(9, -np.inf), x[0], np.full(9, np.inf)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(exported(ops.nextafter, x, y)[0], np.nextafter(x, y))
