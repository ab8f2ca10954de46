"""Models built with the real Keras 3 and tf-keras, and their exported files on the real interpreter."""

import warnings

import keras
import numpy as np
import pytest
import tf_keras
from ai_edge_litert.interpreter import Interpreter

import nnexport

VERSIONS = {3: keras, 2: tf_keras}
SUFFIXES = (".h5", ".keras")
IMAGE, SEQUENCE, VOLUME, VECTOR = (7, 9, 4), (5, 6), (4, 5, 6, 3), (6,)

both_versions = pytest.mark.parametrize("k", VERSIONS.values(), ids=["keras3", "keras2"])
both_formats = pytest.mark.parametrize("suffix", SUFFIXES)


def scrambled(model):
    """Weights that are nowhere 0 or 1, so that a forgotten or misplaced one shows."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        shape, role = tuple(weight.shape), weight.name.rpartition("/")[2].partition(":")[0]
        if role in ("moving_variance", "variance", "gamma", "scale"):
            weight.assign(random.uniform(0.5, 1.5, shape))
        elif role != "count":
            fan_in = 4 if len(shape) < 2 or role == "embeddings" else np.prod(shape[:-1])
            weight.assign(random.normal(0, fan_in**-0.5, shape))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def build(k, function, *shapes):
    """A functional model. In place of a shape, the keywords of an input may be given."""
    specs = [shape if isinstance(shape, dict) else {"shape": shape} for shape in shapes]
    inputs = [k.Input(name=f"x{index}", **spec) for index, spec in enumerate(specs)]
    return scrambled(k.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)))


def records(model, count=2):
    random = np.random.default_rng(1)
    ends = [((count, *x.shape[1:]), getattr(x.dtype, "name", x.dtype)) for x in model.inputs]
    return [
        random.integers(0, 10, shape, dtype) if "int" in dtype else random.normal(0.2, 1.5, shape).astype(np.float32)
        for shape, dtype in ends
    ]


def predict(model, inputs):
    outputs = model(inputs if len(inputs) > 1 else inputs[0], training=False)
    return [np.asarray(y, np.float32) for y in keras.tree.flatten(outputs)]


def save(model, folder, suffix=".keras"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that HDF5 is a legacy format
        model.save(path := folder / f"model{suffix}")
    return path


def run(data, inputs):
    """The outputs of a float file."""
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_close(found, expected, tolerance=1e-4):
    """The tolerance is a share of how much the records' outputs differ, so no constant output passes."""
    assert [y.shape for y in found] == [y.shape for y in expected]
    for y, reference in zip(found, expected):
        spread = np.ptp(reference, axis=0).max()
        assert np.abs(y - reference).max() < tolerance * spread


def assert_matches(model, folder, suffixes=SUFFIXES, inputs=None, expected=None, tolerance=1e-4):
    """The files made from each saved form and from the live model compute what Keras does. Gives one of them."""
    inputs = inputs or records(model)
    sources = [*(save(model, folder, suffix) for suffix in suffixes), model]
    expected = expected or predict(model, inputs)
    for data in dict.fromkeys(nnexport.export(source, batch=len(inputs[0]), check=False).data for source in sources):
        assert_close(run(data, inputs), expected, tolerance)
    return data
