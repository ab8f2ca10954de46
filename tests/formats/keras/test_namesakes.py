"""What looks like one of Keras's layers but computes something else is read right, or refused."""

import keras
import numpy as np
import pytest
import tf_keras
from keras import ops

import nnexport
from nnexport.errors import NotSupportedError
from tests.formats.keras.helpers import IMAGE, SEQUENCE, assert_matches, build, run, save


def own_layer(k, name, **config):
    members = {
        "call": lambda self, x: keras.tree.flatten(x)[0] * 2,
        "get_config": lambda self: k.layers.Layer.get_config(self) | config,
    }
    return type(name, (k.layers.Layer,), members | {"__module__": "mine"})(name="mine")


@pytest.mark.parametrize(
    ("k", "kind", "config"),
    [
        (keras, "LayerScale", {"init_values": 0.0, "projection_dim": 4}),
        (keras, "LayerNormalization", {"axis": -1, "epsilon": 0.1}),
        (keras, "Average", {}),
        (keras, "RandomInvert", {"factor": 0.5}),
        (tf_keras, "RandomInvert", {"factor": 0.5, "seed": None}),
        (tf_keras, "RMSNormalization", {"axis": -1, "epsilon": 0.1}),
    ],
)
def test_a_class_of_a_built_in_name_in_a_file_without_modules(k, kind, config, tmp_path):
    with pytest.raises(NotSupportedError, match=rf"'mine' \({kind}\): is a custom layer"):
        nnexport.load(save(build(k, own_layer(k, kind, **config), IMAGE), tmp_path, ".h5"))


def test_functions_that_share_a_name_with_a_layer(tmp_path):
    def functions(x):
        return [ops.average(x, axis=1), keras.activations.relu(x, 0.1, 2.0, 0.5)]

    assert_matches(build(keras, functions, SEQUENCE), tmp_path)


def test_all_that_is_refused_is_named_at_once(tmp_path):
    layers = [own_layer(keras, "First"), keras.layers.RandomCrop(4, 4, name="small")]
    layers += [keras.layers.Dense(2), keras.layers.Softmax(None, name="all")]
    inner = keras.Sequential([keras.Input(IMAGE), *layers], name="inner")
    model = build(keras, lambda x: ops.image.elastic_transform(inner(x)) - ops.mean(x), IMAGE)
    with pytest.raises(NotSupportedError) as caught:
        nnexport.load(save(model, tmp_path))
    for words in (
        "'mine' (First)",
        "'small' (RandomCrop)",
        "'all'",
        "(ElasticTransform): draws",
        "(Mean): works across",
    ):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    "case",
    ["h5_custom_layerscale"]
    + [f"keras_semantics/{name}" for name in ("average", "clip_crossed", "relu_function", "rms_axis")]
    + [f"keras_semantics/{name}" for name in ("softmax_all_axes", "uint8_wrap")],
)
def test_a_known_fault_is_right_or_refused(corpus, case):
    [source], recorded = (corpus / "faults" / case).glob("model.*"), np.load(corpus / "faults" / case / "io.npz")
    try:
        data = nnexport.export(source, batch=4).data
    except NotSupportedError:
        assert "relu_function" not in case
    else:
        np.testing.assert_allclose(run(data, [recorded["input_0"]])[0], recorded["output_0"], atol=1e-3)
