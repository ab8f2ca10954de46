"""Masks go where Keras takes them. Each model ends in a layer whose result shows whether a mask reached it."""

import zipfile

import numpy as np
import pytest
import tensorflow as tf

import nnexport
from nnexport.errors import NotSupportedError
from tests.formats.keras.helpers import VERSIONS, assert_close, assert_matches, both_versions, build, run, save

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* mask")

STEPS = 10
# Padding after, before and amid the real steps, and none.
IDS = np.array(
    [[3, 1, 4, 1, 5, 0, 0, 0, 0, 0], [0, 0, 0, 2, 7, 1, 8, 2, 8, 1], [6, 0, 0, 9, 3, 0, 4, 4, 0, 0], [*range(1, 10), 2]]
)


def embedded(L, ids):
    return L.Embedding(10, 4, mask_zero=True)(ids)


def recurrent(L, ids, other):
    x, y = embedded(L, ids), embedded(L, other)
    state = L.SimpleRNN(3)(y)
    return [
        L.RNN(L.LSTMCell(3))(L.Dropout(0.5)(L.BatchNormalization()(L.Dense(3)(x)))),
        L.GlobalAveragePooling1D()(L.SimpleRNN(3, return_sequences=True, go_backwards=True)(x)),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True))(x),
        L.SimpleRNN(3, return_sequences=True)(x, initial_state=state),
        L.SimpleRNN(3, zero_output_for_mask=True)(x),
        *L.LSTM(2, return_sequences=True, return_state=True, unroll=True)(x),
    ]


def passed_or_dropped(L, ids, other):
    x = embedded(L, ids)
    layers = [L.Conv1D(2, 1), L.TimeDistributed(L.Dense(2)), L.LayerNormalization(), L.ReLU(), L.Identity()]
    layers += [L.SpatialDropout1D(0.5), L.Rescaling(2.0, 1.0), L.Normalization(mean=1.0, variance=2.0)]
    is_keras_3 = L is VERSIONS[3].layers
    layers += [L.SpectralNormalization(inner) for inner in (L.Dense(2), L.Conv1D(2, 1))] if is_keras_3 else [L.Layer()]
    return [L.GlobalAveragePooling1D()(y) for y in (*(layer(x) for layer in layers), x + x)]


def merges(L, ids, other):
    x, y, plain = embedded(L, ids), embedded(L, other), L.Embedding(10, 4)(other)
    merged = [
        kind()(inputs) for kind in (L.Add, L.Multiply, L.Maximum, L.Concatenate) for inputs in ([x, y], [plain, x, y])
    ]
    return [*merged, *(L.GlobalAveragePooling1D()(z) for z in (*merged, L.Concatenate(axis=1)([x, y])))]


def attention(L, ids, other):
    def pair():
        return embedded(L, ids), embedded(L, other)

    return [
        L.MultiHeadAttention(2, 3)(*pair()),
        L.MultiHeadAttention(2, 3, dropout=0.1)(*pair(), use_causal_mask=True),
        L.GlobalAveragePooling1D()(L.MultiHeadAttention(1, 3)(*pair())),
        L.Attention()(list(pair()), use_causal_mask=True),
        L.GlobalAveragePooling1D()(L.AdditiveAttention()(list(pair()), use_causal_mask=True)),
        *(
            [L.GlobalAveragePooling1D()(L.GroupQueryAttention(2, 4, 2)(*pair()))]
            if hasattr(L, "STFTSpectrogram")
            else []
        ),
    ]


def transformer(L, ids, other):
    """Newer releases take the mask off the attention's input, so it matters which layers run before it."""
    x = embedded(L, ids)
    dropped = L.Dropout(0.1)(x)
    y = L.LayerNormalization()(L.Add()([x, L.MultiHeadAttention(2, 3)(dropped, dropped)]))
    early = L.Dense(2)(L.Dense(2)(L.Dense(2)(L.Dense(2)(L.GlobalAveragePooling1D()(x)))))
    return [L.GlobalAveragePooling1D()(y), L.GlobalAveragePooling1D()(x), early, L.Embedding(10, 1)(other)]


@both_versions
@pytest.mark.parametrize("function", [recurrent, passed_or_dropped, merges, attention, transformer])
def test_mask_zero(k, function, tmp_path):
    inputs = {"shape": (STEPS,), "dtype": "int32"}, (STEPS,)
    model = build(k, lambda *ids: function(k.layers, *ids), *inputs)
    values = [IDS.astype(np.int32), np.roll(IDS, 1, axis=0).astype(np.float32)]
    assert_matches(model, tmp_path, suffixes=[".h5"] if function is transformer else [], inputs=values)


def padded(value):
    steps = np.random.default_rng(0).normal(size=(*IDS.shape, 3)).astype(np.float32)
    steps[:, 1, 0] = value  # one feature alone does not mask a step
    return np.where(IDS[..., None] > 0, steps, np.float32(value))


@both_versions
def test_masking_reaches_into_a_nested_model(k, tmp_path):
    L, value = k.layers, -1.0
    inner = k.Sequential([k.Input((STEPS, 3)), L.SimpleRNN(3, return_sequences=True)])

    def function(x):
        x = L.Masking(value)(x)
        return [x, L.GlobalAveragePooling1D(keepdims=True)(inner(x))]

    assert_matches(build(k, function, (STEPS, 3)), tmp_path, suffixes=[".keras"], inputs=[padded(value)])


def test_masks_that_are_inputs(tmp_path):
    k = VERSIONS[3]

    def function(x, steps, pairs):
        return [k.layers.GRU(3)(x, mask=steps), k.layers.MultiHeadAttention(2, 3)(x, x, attention_mask=pairs)]

    model = build(k, function, (STEPS, 3), {"shape": (STEPS,), "dtype": "bool"}, (STEPS, STEPS))
    pairs = (IDS[:, None] > IDS[:, :, None]).astype(np.float32)
    assert_matches(model, tmp_path, suffixes=[], inputs=[padded(0), IDS > 0, pairs])


@pytest.mark.filterwarnings("ignore:the data has only")
def test_masks_hold_in_int8():
    L = (k := VERSIONS[2]).layers

    def function(x):
        x = L.Masking()(x)
        return L.Concatenate()([L.GRU(4)(x), L.GlobalAveragePooling1D()(L.MultiHeadAttention(2, 3)(x, x))])

    model, x = build(k, function, (STEPS, 3)), padded(0)
    data = nnexport.export(model, quantize="int8", data=x).data
    assert nnexport.verify(data, expect="int8", target="micro").passed
    found, expected = nnexport.runtime.Runner(data).run_many([x[:, None]])[0][:, 0], np.asarray(model(x))
    assert np.abs(found - expected).max() < 0.05 * np.ptp(expected)


@both_versions
def test_a_layer_that_would_read_a_mask_in_another_way_is_refused(k):
    model = build(k, lambda x: k.layers.Softmax()(k.layers.Masking()(x)), (3, 3))
    with pytest.raises(NotSupportedError, match="its input has a mask"):
        nnexport.export(model)


@both_versions
def test_only_a_function_that_changes_nothing_keeps_a_mask(k, tmp_path):
    L, ops = k.layers, getattr(k, "ops", tf)

    def function(ids):
        x = embedded(L, ids)
        wide = L.Activation("linear", dtype="float64")(x)
        results = [ops.cast(x, "float32"), ops.convert_to_tensor(x), ops.cast(wide, "float32")]
        if ops is not tf:
            results += [ops.real(x), ops.conj(x), ops.array(x), ops.swapaxes(x, 1, 1), ops.moveaxis(x, 1, 1)]
            results += [ops.diff(x, 0), ops.diff(x, 1), ops.swapaxes(x, 1, 2)]
        return [L.GlobalAveragePooling1D()(y) for y in results]

    model = build(k, function, {"shape": (STEPS,), "dtype": "int32"})
    assert_matches(model, tmp_path, suffixes=[".keras"], inputs=[IDS.astype(np.int32)])


@both_versions
def test_a_stated_mask_beside_one_that_the_tensor_carries(k, tmp_path):
    L = k.layers

    def function(ids, stated):
        def new():
            return embedded(L, ids)

        shared = new()
        results = [
            k.Sequential([L.Dense(3), L.SimpleRNN(3, return_sequences=True)])(shared, mask=stated),
            shared,  # the nested model has left the stated mask on it
            L.BatchNormalization()(new(), mask=stated),
            L.SimpleRNN(3, return_sequences=True)(new(), mask=None),
            k.Sequential([L.Dense(3)])(new(), mask=None),
            L.TimeDistributed(L.Dense(2))(new(), mask=stated),
            L.Attention()([new(), new()], mask=[stated, None]),
            L.AdditiveAttention()([new(), new()], mask=[None, stated]),
        ]
        if k is VERSIONS[3]:
            for key in ("query_mask", "value_mask"):
                layers = L.MultiHeadAttention(2, 3), L.GroupQueryAttention(2, 2, 1)
                results += [layer(new(), new(), **{key: stated}) for layer in layers]
        return [L.GlobalAveragePooling1D()(y) for y in results]

    model = build(k, function, (STEPS,), {"shape": (STEPS,), "dtype": "bool"})
    assert_matches(model, tmp_path, suffixes=[".keras"], inputs=[IDS.astype(np.float32), np.roll(IDS, 1, axis=0) > 0])


def test_earlier_releases_lose_a_mask_at_a_cast_and_pass_no_stated_one_on(tmp_path):
    """The expected results are those of the same layers with the mask that such a release has there."""
    L = (k := VERSIONS[3]).layers
    embedding, pooling = L.Embedding(10, 4, mask_zero=True), L.GlobalAveragePooling1D()
    wide, norm = L.Dense(2, dtype="float64"), L.BatchNormalization()

    def function(ids, stated):
        x = embedding(ids)
        return [pooling(wide(x)), pooling(norm(x, mask=stated))]

    model = build(k, function, (STEPS,), {"shape": (STEPS,), "dtype": "bool"})
    inputs = [IDS.astype(np.float32), np.roll(IDS, 1, axis=0) > 0]
    x = embedding(IDS)
    with zipfile.ZipFile(save(model, tmp_path)) as new, zipfile.ZipFile(path := tmp_path / "old.keras", "w") as old:
        old.writestr("metadata.json", '{"keras_version": "3.10.0"}')
        for name in ("config.json", "model.weights.h5"):
            old.writestr(name, new.read(name))
    expected = [np.mean(wide(x).numpy(), axis=1), pooling(norm(x)).numpy()]
    assert_close(run(nnexport.export(path, batch=len(IDS)).data, inputs), expected)


def test_a_mask_with_several_values_for_a_step_is_refused():
    L = (k := VERSIONS[3]).layers
    model = build(k, lambda x: L.ConvLSTM1D(2, 1)(L.Masking()(x)), (3, 3, 2))
    with pytest.raises(NotSupportedError, match="several values for each step"):
        nnexport.export(model)


def test_a_mask_at_an_augmentation_is_refused():
    k = VERSIONS[2]
    model = build(k, lambda x: k.layers.RandomFlip()(k.layers.Masking()(x)), (3, 3, 2))
    with pytest.raises(NotSupportedError, match="its input has a mask"):
        nnexport.export(model)


def test_a_normalized_embedding_that_keras_would_cut_to_integers_is_refused(tmp_path):
    k = VERSIONS[3]
    model = k.Sequential([k.Input((STEPS,), dtype="int32"), k.layers.SpectralNormalization(k.layers.Embedding(10, 4))])
    assert not np.any(model(IDS))
    model.save(tmp_path / "model.keras")
    with pytest.raises(NotSupportedError, match="integer type of its input"):
        nnexport.export(tmp_path / "model.keras")
