"""The branches and loops of TensorFlow within the user's own code."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import nnexport
from nnexport.errors import NotSupportedError
from tests.formats.keras.helpers import SEQUENCE, assert_close, build, predict, run
from tests.formats.keras.test_tracing import normal, subclassed


def test_the_control_flow_of_tensorflow():
    def function(x):
        steps = tf.transpose(x, (1, 0, 2))

        def branch(row):
            return tf.cond(row[0, 0] > 0, lambda: tf.math.log(row[0, 0]) * row, lambda: -row)

        results = [
            tf.scan(lambda total, step: total / 2 + step, steps, reverse=True),
            tf.scan(lambda total, step: total * step, steps, initializer=steps[0] + 1),
            tf.map_fn(branch, steps, fn_output_signature=tf.float32),
            tf.vectorized_map(lambda pair: pair[0] * pair[1], (steps[:1], steps)),
            tf.function(lambda y: y * y)(steps),
        ]
        return [tf.transpose(y, (1, 0, 2)) for y in results]

    model, x = build(tf_keras, tf_keras.layers.Lambda(function), SEQUENCE), normal(2, *SEQUENCE)
    alone = [np.concatenate(ys) for ys in zip(*(predict(model, [record[None]]) for record in x))]
    assert_close(run(nnexport.export(model, batch=2, check=False).data, [x]), alone)
    assert not tf.config.functions_run_eagerly()


def test_a_branch_that_changes_a_variable_is_refused():
    calls = tf.Variable(1.0)

    def call(self, x):
        return tf.cond(x[0, 0] > 0, lambda: x * calls.assign_add(1.0), lambda: x * calls)

    model = subclassed(tf_keras, call, -np.ones((1, 3), np.float32))
    with pytest.raises(NotSupportedError, match="keeps state"):
        nnexport.load(model)
    assert calls.numpy() == 1


def test_a_loop_of_tensorflow_around_a_layer_is_refused():
    def call(self, x):
        return tf.while_loop(lambda count, _: count < 2, lambda count, y: (count + 1, self.dense(y)), (0, x))[1]

    with pytest.raises(NotSupportedError, match="a loop of TensorFlow's; use Python's"):
        nnexport.load(subclassed(tf_keras, call, normal(1, 3), dense=tf_keras.layers.Dense(3)))
