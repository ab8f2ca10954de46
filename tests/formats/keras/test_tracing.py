"""The user's own code: Lambda, custom layers and subclassed models, live or from a file with its module."""

import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

import nnexport
from nnexport.errors import AccuracyError, NotSupportedError
from nnexport.formats.keras import tracing
from nnexport.formats.keras.tracing.symbolic import trace_symbols
from tests.formats.keras.helpers import (
    IMAGE,
    SEQUENCE,
    VECTOR,
    assert_close,
    both_formats,
    both_versions,
    build,
    predict,
    records,
    run,
    save,
    scrambled,
)


def assert_traced(model, inputs=None):
    inputs = inputs or records(model)
    data = nnexport.export(model, batch=2, check=False).data
    assert_close(run(data, inputs), predict(model, inputs))


def subclassed(k, call, *inputs, **layers):
    model = type("Net", (k.Model,), {"call": call, "__module__": "mine"})(name="net")
    for name, layer in layers.items():
        setattr(model, name, layer)
    model(inputs[0] if len(inputs) == 1 else list(inputs))
    return scrambled(model)


def normal(*shape):
    return np.random.default_rng(2).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", ["lambda", "patches", "squeeze_excite", "subclassed"])
def test_the_models_of_the_corpus(corpus, name):
    model, x = runpy.run_path(corpus / "reach" / "custom_models.py")["MODELS"][name]()
    assert_traced(model, [x[:2]])
    names = {layer.name for layer in nnexport.load(model)}
    assert names >= {layer.name for layer in model.layers}


def windows(m, x):
    """Attention within windows, as vision transformers write it: records share axis 0 with windows, then heads."""
    batch = m.shape(x)[0]
    tiles = m.reshape(m.transpose(m.reshape(x, (batch, 2, 2, 3, 2, 12)), (0, 1, 3, 2, 4, 5)), (-1, 4, 12))
    q, k, v = (m.transpose(m.reshape(tiles, (-1, 4, 3, 2, 2)), (2, 0, 3, 1, 4))[index] for index in range(3))
    weights = m.nn.softmax(q @ m.transpose(k, (0, 1, 3, 2)) + normal(2, 4, 4))
    return m.reshape(weights @ v, (batch, -1))


@pytest.mark.parametrize(("k", "m"), [(keras, ops), (keras, tf), (tf_keras, tf)], ids=["ops", "tf", "keras2"])
def test_code_that_mixes_axis_0_with_others(k, m):
    def call(self, x):
        return self.head(windows(m, self.stem(x)))

    x = normal(2, 4, 6, 3)
    assert_traced(subclassed(k, call, x, stem=k.layers.Conv2D(12, 1), head=k.layers.Dense(3)), [x])


@both_versions
def test_a_language_model_with_positions_a_mask_and_a_learnt_token(k):
    class Block(k.layers.Layer):
        def __init__(self):
            super().__init__(name="block")
            self.attention, self.norm = k.layers.MultiHeadAttention(2, 3, name="look"), k.layers.LayerNormalization()
            self.token = self.add_weight(name="token", shape=(1, 1, 4))

        def call(self, x):
            x = tf.concat([tf.tile(self.token, [tf.shape(x)[0], 1, 1]), x], 1)
            steps = tf.range(tf.shape(x)[1])
            y = self.attention(x, x, attention_mask=(steps[:, None] >= steps)[None])
            return tf.nn.gelu(self.norm(x + y))

    def call(self, tokens):
        return self.block(self.words(tokens) + self.places(tf.range(tokens.shape[1])))

    tokens = np.arange(10, dtype=np.int32).reshape(2, 5)
    layers = {"words": k.layers.Embedding(10, 4), "places": k.layers.Embedding(5, 4), "block": Block()}
    assert_traced(model := subclassed(k, call, tokens, **layers), [tokens])
    assert {"block", "look"} <= {layer.name for layer in nnexport.load(model)}


TENSORFLOW = {
    "windows": lambda x: [
        tf.nn.max_pool2d(tf.nn.bias_add(tf.nn.conv2d(x, normal(2, 3, 4, 2), 2, "SAME"), normal(2)), 2, 1, "VALID"),
        tf.nn.avg_pool2d(tf.nn.depthwise_conv2d(x, normal(2, 2, 4, 2), [1, 1, 1, 1], "VALID"), 2, 2, "SAME"),
        tf.nn.conv2d_transpose(x, normal(3, 3, 2, 4), [tf.shape(x)[0], 14, 18, 2], 2),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        tf.image.resize(x, (5, 11)),
        tf.nn.depth_to_space(x, 2),
    ],
    "movement": lambda x: [
        *tf.split(x, [1, -1], 3),
        tf.stack(tf.unstack(x, axis=3)[::-1], 1)[..., 1:, None, ::-2],
        tf.pad(tf.reverse(tf.roll(x, 2, 1), [2]), [[0, 0], [1, 0], [0, 2], [0, 0]], "REFLECT"),
        tf.gather(x, tf.argmax(x[:, :2, :, 0], 2), axis=2, batch_dims=1),
        tf.linalg.band_part(x, 1, 0),
    ],
    "arithmetic": lambda x: [
        tf.math.l2_normalize(x, -1) + tf.nn.moments(x, [1], keepdims=True)[1],
        tf.where(x > 0, tf.math.erf(x), tf.nn.leaky_relu(x, 0.1)),
        tf.einsum("bhwc,cd->bdw", tf.cumsum(x, 1, exclusive=True, reverse=True), normal(4, 2)),
        tf.one_hot(tf.math.top_k(x, 2).indices, 4)
        * tf.reduce_logsumexp(tf.clip_by_value(x, -1, 1), 3)[..., None, None],
    ],
}


@pytest.mark.parametrize("name", TENSORFLOW)
def test_the_ops_of_tensorflow(name):
    assert_traced(build(tf_keras, tf_keras.layers.Lambda(TENSORFLOW[name]), IMAGE))


@both_versions
def test_code_in_the_settings_of_built_in_layers(k):
    def gelu(x):
        return x * x

    def function(x):
        steps = k.layers.TimeDistributed(k.layers.Lambda(lambda step: step[:, ::2] * 2))(x)
        return k.layers.Dense(2, activation=gelu, name="mine")(steps)

    assert_traced(model := build(k, function, SEQUENCE))
    assert "mine" in nnexport.load(model)


@both_versions
def test_a_mask_and_a_cell_of_ones_own(k):
    class Cell(k.layers.Layer):
        state_size = 4

        def call(self, x, states):
            return (y := k.activations.tanh(x + states[0] / 2)), [y]

    def function(tokens):
        x = k.layers.Embedding(10, 4, mask_zero=True)(tokens)
        return [k.layers.RNN(Cell())(x), k.layers.GlobalAveragePooling1D()(x)]

    tokens = np.array([[3, 1, 0, 4, 0], [0, 5, 9, 2, 6]], np.int32)
    assert_traced(build(k, function, {"shape": (5,), "dtype": "int32"}), [tokens])


@pytest.mark.filterwarnings("ignore:.*was passed an input with a mask")
@both_versions
def test_a_masked_backward_cell_in_tensorflows_ops_has_the_right_steps_zeroed(k):
    class Cell(k.layers.Layer):
        state_size = 4

        def call(self, x, states):
            return (y := tf.tanh(x + states[0] / 2)), [y]

    def function(tokens):
        x = k.layers.Embedding(10, 4, mask_zero=True)(tokens)
        alone = k.layers.RNN(Cell(), True, True, go_backwards=True, zero_output_for_mask=True)
        return [k.layers.Bidirectional(k.layers.RNN(Cell(), return_sequences=True))(x), *alone(x)]

    tokens = np.array([[3, 1, 4, 0], [0, 5, 9, 2]], np.int32)
    with k.utils.custom_object_scope({"Cell": Cell}):
        assert_traced(build(k, function, {"shape": (4,), "dtype": "int32"}), [tokens])


def test_equality_compares_values_and_the_model_is_left_as_it_was():
    model = build(
        keras, keras.layers.Lambda(lambda x: ops.where(x == 3, 0, x), (5,)), {"shape": (5,), "dtype": "int32"}
    )
    assert_traced(model, [np.arange(10, dtype=np.int32).reshape(2, 5)])
    assert len(model.layers[1]._inbound_nodes) == 1
    assert (keras.KerasTensor((1,)) == 3) is False


def test_a_subclassed_model_takes_other_sizes_and_names_its_ends():
    def call(self, inputs):
        return {"total": ops.sum(inputs["image"], (1, 2)), "twice": inputs["row"] * 2}

    model = subclassed(keras, call, {"row": normal(2, 3), "image": normal(2, *IMAGE)})
    graph = nnexport.load(model, input_shape="image=2:3:5").lower()
    assert (graph.input_names, graph.output_names) == (("image", "row"), ("total", "twice"))
    assert graph.outputs[0].shape == (1, 5)


TWO_SHAPES = r"': layer 'mine': its code has branches .* shapes \(1, 6\) and \(1, 1\); "


@pytest.mark.parametrize(
    ("k", "function", "words"),
    [
        (keras, lambda x: x + keras.random.normal((1, 6)), "'mine/add' .* draws random numbers"),
        (tf_keras, lambda x: x + tf.random.normal(tf.shape(x)), "'mine/addv2' .* draws random numbers"),
        (tf_keras, lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: x[:, :1]), TWO_SHAPES),
        (keras, lambda x: ops.cond(x[0, 0] > 0, lambda: x, lambda: x[:, :1]), TWO_SHAPES),
        (keras, lambda x: x if ops.sum(x) > 0 else -x, "cannot be traced .*without Python branches"),
        (
            keras,
            lambda x: ops.nonzero(ops.eig(ops.reshape(x[:, :4], (2, 2)))[0])[0],
            r"'mine/eig' \(Eig\).*\(Nonzero\)",
        ),
    ],
)
def test_code_that_has_no_static_form(k, function, words):
    with pytest.raises(NotSupportedError, match=words):
        nnexport.load(build(k, k.layers.Lambda(function, VECTOR, name="mine"), VECTOR))


def test_a_stateful_cell_of_your_own_is_refused_along_with_the_rest():
    class Cell(keras.layers.Layer):
        state_size = 3

        def call(self, x, states):
            return x + states[0], [x + states[0]]

    x = keras.Input(batch_shape=(1, 2, 3))
    y = keras.layers.Softmax(axis=None, name="whole")(keras.layers.RNN(Cell(name="sums"), stateful=True)(x))
    with pytest.raises(NotSupportedError, match=r"'whole' .*axis=None.*'sums/.* keeps state") as refusal:
        nnexport.load(keras.Model(x, y))
    assert "--custom-objects" not in str(refusal.value)


@both_versions
def test_code_that_keeps_state_is_refused_and_keeps_its_values(k):
    class Counter(k.layers.Layer):
        def build(self, shape):
            self.calls = self.add_weight(name="calls", shape=(), trainable=False)

        def call(self, x):
            self.calls.assign_add(1.0)
            return x * self.calls

    model = build(k, Counter(), VECTOR)
    before = model.get_weights()
    with pytest.raises(NotSupportedError, match="keeps state"):
        nnexport.load(model)
    assert model.get_weights() == before


MODULE = """
import {package} as keras
import tensorflow as tf

FACTOR = 3.0

class LayerScale(keras.layers.Layer):
    def build(self, shape):
        self.gamma = self.add_weight(name="gamma", shape=shape[-1:])

    def call(self, x):
        return x * (1 + self.gamma)

def gelu(x):
    return x * x

def make():
    layers = [keras.layers.Lambda(lambda x: tf.sin(x) * FACTOR, output_shape=(6,), name="wave"), LayerScale(name="own")]
    return keras.Sequential([keras.Input((6,)), *layers, keras.layers.Dense(2, activation=gelu)])
"""


@both_versions
@both_formats
def test_a_file_with_its_module(k, suffix, tmp_path):
    (module := tmp_path / "mine.py").write_text(MODULE.format(package=k.__name__))
    model = scrambled(runpy.run_path(module)["make"]())
    path, [x] = save(model, tmp_path, suffix), records(model)
    with pytest.raises(NotSupportedError, match=r"'wave' \(Lambda\).*'own' \(LayerScale\).*--custom-objects"):
        nnexport.export(path)
    result = nnexport.export(path, custom_objects=module, batch=2)
    assert_close(run(result.data, [x]), predict(model, [x]))
    assert "Keras" in reading(result)["detail"]


def reading(result):
    return next(check for check in result.report.to_dict()["checks"] if check["name"] == "reading")


def test_a_module_that_is_of_no_use(tmp_path):
    path, module = save(build(keras, keras.layers.Lambda(normal, VECTOR), VECTOR), tmp_path), tmp_path / "mine.py"
    for text, words in (("", "Keras cannot load it .*normal"), ("1 / 0", "cannot be imported .ZeroDivisionError")):
        module.write_text(text)
        with pytest.raises(nnexport.Error, match=words):
            nnexport.load(path, custom_objects=module)
    with pytest.raises(nnexport.Error, match="applies only to a Keras file"):
        nnexport.export("examples/digits.ini", custom_objects=module)


def test_a_live_model_is_compared_with_keras():
    """This layer computes one thing when it is traced and another when it runs."""
    two_faced = keras.layers.Lambda(lambda x: x * (2 if isinstance(x, keras.KerasTensor) else 3), VECTOR)
    with pytest.raises(AccuracyError, match="from that of Keras"):
        nnexport.export(build(keras, two_faced, VECTOR))
    assert reading(nnexport.export(build(keras, keras.layers.Dense(2), VECTOR)))["status"] == "passed"


def test_code_that_mixes_records_draws_a_warning():
    with pytest.warns(nnexport.ExportWarning, match="depends on the others in its batch"):
        nnexport.export(build(keras, keras.layers.Lambda(lambda x: x - ops.mean(x), VECTOR), VECTOR))


def test_only_the_inputs_that_have_to_be_are_taken_for_integers():
    def call(self, inputs):
        features, positions, tokens = inputs
        return tf.gather(features, positions, batch_dims=1) * 2 + ops.sum(self.table(tokens), 2)

    inputs = [normal(2, 6), np.int32([[5, 0, 2], [1, 1, 4]]), np.int32([[3, 0, 2], [1, 2, 3]])]
    assert_traced(subclassed(keras, call, *inputs, table=keras.layers.Embedding(4, 5)), inputs)


def test_an_index_that_is_no_tuple_is_traced_on_any_backend(monkeypatch):
    monkeypatch.setattr(tracing, "_tracers", lambda model: [trace_symbols])
    x = normal(2, *SEQUENCE)
    model = subclassed(keras, lambda self, x: x[0][1:][...][None], x)
    assert_close(run(nnexport.export(model, batch=2, check=False).data, [x]), [x[:, 1:]])


def test_a_pipeline_of_preprocessing_layers():
    steps = [keras.layers.Rescaling(0.5, 1), keras.layers.RandomFlip(), keras.layers.CenterCrop(4, 5)]
    assert_traced(build(keras, keras.layers.Pipeline(steps), IMAGE))


@both_versions
def test_a_look_up_is_not_sent_to_a_trace_that_would_fail(k, tmp_path):
    model = build(k, k.layers.IntegerLookup(vocabulary=[7, 3]), {"shape": (2,), "dtype": "int64"})
    for source in (model, save(model, tmp_path)):
        with pytest.raises(NotSupportedError, match=r"\(IntegerLookup\): .*hash.*before the model"):
            nnexport.export(source)
