"""Valid Keras models that have no correct translation."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

import nnexport
from nnexport.errors import NotSupportedError
from tests.formats.keras.helpers import IMAGE, SEQUENCE, SUFFIXES, VECTOR, VERSIONS, both_versions, build, save

OPTION = "; let Keras load it with --custom-objects"


def assert_refused(model, folder, words, live=True):
    for source in [*(save(model, folder, suffix) for suffix in SUFFIXES), *[model] * live]:
        with pytest.raises(NotSupportedError, match=words):
            nnexport.export(source)


def own_layer(k, name):
    return type(name, (k.layers.Layer,), {"call": lambda self, x: x * 2, "__module__": "mine"})


IN_BOTH = {
    "mask=a tensor": lambda n, x: n.Softmax()(x, mask=x),
    r"'it' \(Dropout\): training=True": lambda n, x: n.Dropout(0.5, name="it")(x, training=True),
    r"\(BatchNormalization\): training=True": lambda n, x: n.BatchNormalization()(x, training=True),
    r"\(SimpleRNN\): training=True": lambda n, x: n.SimpleRNN(2, dropout=0.5)(x, training=True),
    "score_mode=concat": lambda n, x: n.Attention(score_mode="concat")([x, x]),
    "two lengths": lambda n, x: n.Attention()([x, x[:, :3]], use_causal_mask=True),
    "attention_axes": lambda n, x: n.MultiHeadAttention(1, 2, attention_axes=(2,))(*[n.Reshape((5, 3, 2))(x)] * 2),
    "neighbouring axes": lambda n, x: n.Softmax([1, 3])(n.Reshape((5, 3, 2))(x)),
    "within itself": lambda n, x: n.TimeDistributed(n.TimeDistributed(n.Dense(2)))(n.Reshape((5, 3, 2))(x)),
    "batch axis": lambda n, x: n.Concatenate(axis=0)([x, x]),
    "works across the batch axis": lambda n, x: x[0],
}
IN_KERAS_3 = {
    "no one meaning": lambda n, x: n.RandomCrop(2, 2)(n.Reshape((5, 3, 2))(x)),
    "axis=-2": lambda n, x: n.GroupNormalization(1, axis=-2)(x),
    r"\(SVD\): singular vectors": lambda n, x: ops.svd(x)[0],
    r"\(Dense\): singular vectors and eigenvectors": lambda n, x: n.Dense(2)(ops.eigh(x[..., :5])[1]),
    r"\(Polar\): a complex tensor": lambda n, x: ops.polar(x, x),
    r"\(Sin\): a complex tensor": lambda n, x: ops.real(ops.sin(ops.polar(x, x))),
    r"\(Bincount\): the size of its result": lambda n, x: ops.bincount(ops.cast(x[:, 0], "int32")),
    r"\(Nonzero\): the size of its result": lambda n, x: ops.nonzero(x)[0],
    r"\(Cast\): the labels of ctc_decode": lambda n, x: ops.cast(ops.ctc_decode(x, ops.argmax(x[:, 0], 1))[0], "int8"),
    "strategy=beam_search": lambda n, x: ops.ctc_decode(x, ops.argmax(x[:, 0], 1), "beam_search")[1],
    "dtype=uint16": lambda n, x: ops.cast(x, "uint16"),
    "axis=None": lambda n, x: n.Softmax(axis=None)(x),
    "over the last axes": lambda n, x: n.RMSNormalization(axis=1)(x[:, :, :5]),
    "a least value above the greatest": lambda n, x: ops.clip(x, 1, -1),
    "a tensor where TFLite needs a constant": lambda n, x: ops.conv(x, ops.transpose(x, (0, 2, 1))[:, :, :2]),
    r"\(Add\): works across": lambda n, x: x[:, :2] + x[:, 0],
    r"\(Mean\): works across": lambda n, x: ops.mean(x),
    r"\(Reshape\): works across": lambda n, x: ops.reshape(x, (-1, 6)),
    r"\(Transpose\): works across": lambda n, x: ops.transpose(x),
    r"\(Squeeze\): works across": lambda n, x: ops.squeeze(x),
    r"\(Pad\): works across": lambda n, x: ops.pad(x, [[1, 0], [0, 0], [0, 0]]),
}
IN_KERAS_2 = {
    "time_major": lambda n, x: n.SimpleRNN(2, time_major=True)(x),
    "along one axis": lambda n, x: n.BatchNormalization([1, 2])(x),
    "rising order": lambda n, x: n.LayerNormalization([2, 1])(x),
    r"math\.digamma|Digamma": lambda n, x: tf.math.digamma(x),
}


@pytest.mark.parametrize(
    ("major", "words"),
    [(major, words) for major, own in ((3, IN_KERAS_3), (2, IN_KERAS_2)) for words in IN_BOTH | own],
)
def test_what_would_change_the_result_is_refused(major, words, tmp_path):
    k, function = VERSIONS[major], (IN_BOTH | IN_KERAS_3 | IN_KERAS_2)[words]
    model = build(k, lambda x: function(k.layers, x), {"shape": SEQUENCE, "batch_size": 2})
    assert_refused(model, tmp_path, words)


@both_versions
def test_a_lambda_is_named_and_never_run(k, tmp_path):
    trace = tmp_path / "trace"
    function = eval(f"lambda x: (open({str(trace)!r}, 'w').close(), x)[1]", {})  # so that it holds no reference
    model = build(k, k.layers.Lambda(function, output_shape=VECTOR, name="mine"), VECTOR)
    trace.unlink(missing_ok=True)
    assert_refused(model, tmp_path, rf"layer 'mine' \(Lambda\): holds Python code.*{OPTION}", live=False)
    assert not trace.exists()


@both_versions
@pytest.mark.parametrize("name", ["Twice", "Attention", "ReLU", "Softmax"])
def test_a_custom_layer_is_named_whatever_its_class_is_called(k, name, tmp_path):
    inner = k.Sequential([k.Input(VECTOR), k.layers.Dense(2), own_layer(k, name)(name="mine")], name="inner")
    assert_refused(
        build(k, inner, VECTOR), tmp_path, rf"layer 'inner' .*: layer 'mine' \({name}\): .*custom.*{OPTION}", live=False
    )


def test_a_custom_layer_that_looks_like_an_operation(tmp_path):
    kind = own_layer(tf_keras, "Sqrt")
    kind.get_config = lambda self: {}
    assert_refused(build(tf_keras, kind(name="mine"), VECTOR), tmp_path, "'mine' .*custom layer", live=False)


@both_versions
def test_a_custom_activation(k, tmp_path):
    def twice(x):
        return x * 2

    assert_refused(
        build(k, k.layers.Dense(2, activation=twice), VECTOR), tmp_path, "activation '.*twice' is custom", live=False
    )


@both_versions
def test_a_live_layer_that_cannot_describe_itself_is_traced(k):
    def fail(self):
        raise NotImplementedError

    kind = own_layer(k, "Twice")
    kind.get_config = fail
    assert nnexport.load(build(k, kind(name="mine"), VECTOR))["mine"].props.value == 2


@both_versions
def test_a_subclassed_model(k, tmp_path):
    model = type("Net", (k.Model,), {"call": lambda self, x: x * 2, "__module__": "mine"})()
    model(np.zeros((1, 2), np.float32))
    with pytest.raises(NotSupportedError, match=f"'Net' is no Sequential or functional model.*{OPTION}"):
        nnexport.load(save(model, tmp_path))


@both_versions
def test_a_model_that_is_not_built(k):
    with pytest.raises(NotSupportedError, match="is not built"):
        nnexport.load(k.Sequential([k.layers.Dense(2)]))


def test_a_nested_model_that_truncates_its_input(tmp_path):
    inner = build(keras, keras.layers.Rescaling(2.0), {"shape": IMAGE, "dtype": "uint8"})
    assert_refused(build(keras, inner, IMAGE), tmp_path, "casts a float input to uint8")


def test_a_model_that_keras_has_quantized(tmp_path):
    model = build(keras, keras.layers.Dense(2), VECTOR)
    model.quantize("int8")
    assert_refused(model, tmp_path, "export the float model")
