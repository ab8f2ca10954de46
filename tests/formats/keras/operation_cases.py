"""Functions of Keras tensors: `keras.ops` in Keras 3, TensorFlow's in Keras 2, and Python's operators in both."""

from functools import partial

import numpy as np
import tensorflow as tf
from keras import ops

from tests.formats.keras.cases import case
from tests.formats.keras.helpers import IMAGE, SEQUENCE

_ROW = np.arange(1, 7, dtype=np.float32)
_BORDERS = [[0, 0], [1, 2], [3, 0]]

_OPERATORS = {
    "arithmetic": lambda x: (x + 3) * x / 6 - x,
    "reversed": lambda x: 2 - 3 / (1 + x * x),
    "array": lambda x: x * _ROW - _ROW[:5, None],
    "sign": lambda x: -abs(x),
    "power": lambda x: x**3,
    "slices": lambda x: x[:, 1:-1, ::2],
    "index": lambda x: x[:, -1],
    "new-axis": lambda x: x[:, :, 2, None],
    "backwards": lambda x: x[:, 3::-2, ::-1],
}
_KERAS_3 = {
    "unary": lambda x: [ops.sin(x), ops.cos(x), ops.exp(x), ops.square(x), ops.tanh(x), ops.stop_gradient(x)],
    "positive": lambda x: [function(ops.abs(x) + 0.5) for function in (ops.sqrt, ops.rsqrt, ops.log)],
    "extremes": lambda x: [ops.maximum(x, 0.5), ops.minimum(0.3, x), ops.maximum(x, -x), ops.clip(x, -1, 2)],
    "divide": lambda x: ops.divide(x, ops.square(x) + 1),
    "activations": lambda x: [ops.relu(x), ops.relu6(x), ops.silu(x), ops.hard_sigmoid(x), ops.hard_silu(x)],
    "options": lambda x: [ops.leaky_relu(x, 0.4), ops.elu(x, 0.5), ops.gelu(x), ops.gelu(x, approximate=False)],
    "more-options": lambda x: [ops.celu(x), ops.soft_shrink(x), ops.hard_shrink(x), ops.squareplus(x)],
    "softmax": lambda x: [ops.softmax(x, axis=1), ops.log_softmax(x), ops.glu(x), ops.sparsemax(x, axis=1)],
    "reductions": lambda x: [ops.mean(x, 1), ops.sum(x, (1, 2)), ops.max(x, -1, keepdims=True), ops.min(x, 1)],
    "matmul": lambda x: ops.matmul(x, ops.transpose(x, (0, 2, 1))),
    "joins": lambda x: [ops.concatenate([x, -x], axis=1), ops.stack([x, -x], axis=-1), *ops.split(x, 2, axis=2)],
    "shapes": lambda x: [ops.reshape(x, (-1, 3, 10)), ops.squeeze(ops.expand_dims(x, 2), 2), ops.cast(x, "float32")],
    "pad": lambda x: [ops.pad(x, _BORDERS), ops.pad(x, _BORDERS, mode="reflect"), ops.pad(x, _BORDERS, "symmetric")],
}
_KERAS_2 = {
    "unary": lambda x: [tf.sin(x), tf.exp(x), tf.square(x), tf.tanh(x), tf.identity(x), tf.math.rsqrt(x * x + 1)],
    "extremes": lambda x: [tf.maximum(x, 0.5), tf.minimum(x, y=-x), tf.clip_by_value(x, -1, 2), tf.pow(x, 2.0)],
    "activations": lambda x: [tf.nn.relu(x), tf.nn.relu6(x), tf.nn.silu(x), tf.sigmoid(x), tf.nn.selu(x)],
    "options": lambda x: [tf.nn.leaky_relu(x, 0.4), tf.nn.leaky_relu(x), tf.nn.gelu(x), tf.nn.gelu(x, True)],
    "softmax": lambda x: [tf.nn.softmax(x, axis=1), tf.nn.log_softmax(x)],
    "reductions": lambda x: [tf.reduce_mean(x, 1), tf.reduce_sum(x, (1, 2)), tf.reduce_max(x, -1, keepdims=True)],
    "matmul": lambda x: [tf.matmul(x, x, transpose_b=True), tf.matmul(x, x, True), x @ tf.transpose(x, (0, 2, 1))],
    "joins": lambda x: [tf.concat([x, -x], 1), tf.stack([x, -x], axis=-1), *tf.split(x, 2, axis=2)],
    "shapes": lambda x: [tf.reshape(x, (-1, 3, 10)), tf.squeeze(tf.expand_dims(x, 2), 2), tf.cast(x, tf.float32)],
    "pad": lambda x: [tf.pad(x, _BORDERS), tf.pad(x, _BORDERS, mode="REFLECT")],
}


def _preprocessed(name, k, x):
    return getattr(k.applications, name).preprocess_input(x * 100)


OPERATIONS = [
    *(
        case(f"ops-{name}", lambda k, x, function=function: function(x), SEQUENCE, only=major)
        for major, functions in ((None, _OPERATORS), (3, _KERAS_3), (2, _KERAS_2))
        for name, function in functions.items()
    ),
    *(
        case(f"preprocess_input-{name}", partial(_preprocessed, name), (7, 9, 3))
        for name in ("resnet50", "densenet", "mobilenet_v2")
    ),
    case("ops-broadcast", lambda k, x, y: x * y, IMAGE, (1, 1, 4)),
]
