"""Small models with random weights, run on the real interpreter."""

import numpy as np

from nnexport.model import Model
from nnexport.runtime import Runner


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def fill(model):
    """Weights that are nowhere 0 or 1, so that a forgotten one shows."""
    for seed, (layer, spec) in enumerate(model.stored_weights()):
        values = noise(*spec.shape, seed=seed + 1) / 2
        layer.weights[spec.name] = np.abs(values) + 0.1 if spec.name == "moving_variance" else values
    return model


def single(type_name, props, *inputs):
    """A model of one layer, called `it`, for inputs shaped like these."""
    model = Model()
    for index, x in enumerate(inputs):
        shape = {"input_shape": x.shape[1:]} if x.ndim == 4 and "channels_last" not in props else {"shape": x.shape[1:]}
        model.add("input", name=f"x{index}", dtype=x.dtype, **shape)
    model.add(type_name, [props] if props else [], name="it", input_layers=[f"x{i}" for i in range(len(inputs))])
    return fill(model)


def run(model, *inputs, layout="source", kernels="xnnpack"):
    return Runner(model.lower(batch=len(inputs[0]), layout=layout), kernels).run(list(inputs))


def codes(model, **options):
    return [node.op.code for node in model.lower(**options).nodes]


def assert_close(found, expected, tolerance=1e-4):
    expected = expected if isinstance(expected, list) else [expected]
    assert [y.shape for y in found] == [y.shape for y in expected]
    for y, reference in zip(found, expected):
        np.testing.assert_allclose(y, reference, rtol=10 * tolerance, atol=tolerance)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
