"""Models that tensorflow-model-optimization has wrapped, against what Keras computes for them."""

import os
import runpy
from functools import partial
from unittest import mock

import numpy as np
import pytest

import nnexport
from nnexport import ops
from nnexport.errors import Error, UsageError
from nnexport.runtime import Runner

pytestmark = pytest.mark.filterwarnings("ignore")
RECORDS = np.random.default_rng(0).normal(size=(32, 6, 5, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def k():
    return pytest.importorskip("tf_keras")


@pytest.fixture(scope="module")
def tfmot(k):
    with mock.patch.dict(os.environ):  # importing it switches later imports of Keras to the legacy one
        return pytest.importorskip("tensorflow_model_optimization")


def residual(k):
    k.utils.set_random_seed(0)
    layers, image = k.layers, k.Input(RECORDS.shape[1:])
    stem = layers.ReLU(6.0)(layers.BatchNormalization(momentum=0.5)(layers.Conv2D(8, 3, padding="same")(image)))
    x = layers.Add()([stem, layers.DepthwiseConv2D(3, padding="same", activation="relu")(stem)])
    x = layers.Dense(16, activation="tanh", name="hidden")(layers.Flatten()(layers.MaxPooling2D()(x)))
    return k.Model(image, layers.Dense(4, name="scores")(x))


def observed(model):
    """Ranges and statistics move in any call that is marked as training, which is quicker than fitting."""
    for _ in range(2):
        model(RECORDS, training=True)
    return model


def results(source, **options):
    runner = Runner(bytes(nnexport.export(source, **options)))
    return runner.run_many([RECORDS[:, None]])[0][:, 0], runner.graph


def live_and_saved(model, tmp_path):
    model.save(tmp_path / "model.h5")
    return model, tmp_path / "model.h5"


def test_a_quantization_aware_model_needs_no_data(k, tfmot, tmp_path):
    model = observed(tfmot.quantization.keras.quantize_model(residual(k)))
    expected = model(RECORDS).numpy()
    learnt = {weight.name: weight.numpy() for weight in model.get_layer("quant_scores").weights}
    low, high = (learnt[f"quant_scores/post_activation_{end}:0"] for end in ("min", "max"))
    for source in live_and_saved(model, tmp_path):
        assert np.mean(np.abs(results(source)[0] - expected) < 1e-5) > 0.95  # a value may tip into the next step
        found, graph = results(source, quantize="int8")
        assert graph.outputs[0].quantization.scale == pytest.approx((high - low) / 255, rel=1e-6)
        assert np.abs(found - expected).max() <= 2.01 * (high - low) / 255
        last = graph.nodes[-1].inputs[1]
        step = learnt["quant_scores/kernel_max:0"] / 127
        np.testing.assert_array_equal(last.data, np.rint(learnt["scores/kernel:0"].T / step))


def test_layers_without_a_range_are_named_and_then_calibrated(k, tfmot, tmp_path):
    def annotate(layer):
        return tfmot.quantization.keras.quantize_annotate_layer(layer) if layer.name == "scores" else layer

    model = observed(
        tfmot.quantization.keras.quantize_apply(k.models.clone_model(residual(k), clone_function=annotate))
    )
    for source in live_and_saved(model, tmp_path):
        with pytest.raises(UsageError, match=r"has learnt no range for 'input_\d+', 'conv2d.*--data"):
            nnexport.export(source, quantize="int8")
    assert np.abs(results(model, quantize="int8", data=RECORDS)[0] - model(RECORDS).numpy()).max() < 0.2


def test_a_users_own_quantize_config_is_traced(k, tfmot):
    quantization = tfmot.quantization.keras

    class FourBitOutput(quantization.QuantizeConfig):
        def nothing(self, *_):
            return []

        get_weights_and_quantizers = get_activations_and_quantizers = nothing
        set_quantize_weights = set_quantize_activations = nothing

        def get_output_quantizers(self, layer):
            return [quantization.quantizers.AllValuesQuantizer(4, per_axis=False, symmetric=False, narrow_range=True)]

        def get_config(self):
            return {}

    layers = [k.Input(RECORDS.shape[1:]), quantization.QuantizeWrapperV2(k.layers.Dense(2), FourBitOutput())]
    model = observed(k.Sequential(layers))
    found, graph = results(model)
    np.testing.assert_allclose(found, model(RECORDS), atol=1e-5)
    assert isinstance(graph.nodes[-1].op, ops.FakeQuant)


def test_a_pruning_wrapper_applies_its_mask(k, tfmot, tmp_path):
    base = tfmot.sparsity.keras.prune_low_magnitude(residual(k))
    model = k.Sequential([k.Input(RECORDS.shape[1:]), base])  # a nested model lists its weights in one run
    for mask in (weight for weight in model.weights if weight.name.endswith("mask:0")):
        mask.assign(np.random.default_rng(0).integers(0, 2, mask.shape))
    found = [results(source)[0] for source in reversed(live_and_saved(model, tmp_path))]
    for values in found:  # Keras comes last, since a call applies the masks for good
        np.testing.assert_allclose(values, model(RECORDS), atol=1e-4)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_clustering_wrapper_gives_each_weight_its_centroid(k, tfmot, tmp_path, per_channel):
    clustering = tfmot.clustering.keras
    options = {"cluster_centroids_init": clustering.CentroidInitialization.LINEAR, "cluster_per_channel": per_channel}
    model = clustering.cluster_weights(residual(k), 4, **options)
    for source in live_and_saved(model, tmp_path):
        np.testing.assert_allclose(results(source)[0], model(RECORDS), atol=1e-4)


def test_a_keras_archive_of_pruning_wrappers_applies_their_masks(k, tfmot, tmp_path):
    layers = [k.Input(RECORDS.shape[1:]), k.layers.Conv2D(3, 3), k.layers.BatchNormalization()]
    layers += [k.layers.Reshape((4, 9)), k.layers.LSTM(4), k.layers.Dense(2)]
    model = tfmot.sparsity.keras.prune_low_magnitude(k.Sequential(layers))
    for seed, mask in enumerate(weight for weight in model.weights if "/mask" in weight.name):
        mask.assign(np.random.default_rng(seed).integers(0, 2, mask.shape))
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(results(tmp_path / "model.keras")[0], model(RECORDS), atol=1e-4)


def test_a_keras_archive_of_quantizing_wrappers_is_read_but_not_by_keras(k, tfmot, tmp_path):
    model = observed(tfmot.quantization.keras.quantize_model(residual(k)))
    model.save(path := tmp_path / "model.keras")
    assert np.mean(np.abs(results(path)[0] - model(RECORDS).numpy()) < 1e-5) > 0.95
    with pytest.raises(Error, match=r"Keras cannot load it.*save as \.h5"):
        nnexport.export(path, custom_objects={})


MODULE = """
import tensorflow_model_optimization as tfmot

quantizers = tfmot.quantization.keras.quantizers

class FourBitKernel(tfmot.quantization.keras.QuantizeConfig):
    def nothing(self, *_):
        return []

    get_activations_and_quantizers = set_quantize_activations = get_output_quantizers = nothing

    def get_weights_and_quantizers(self, layer):
        return [(layer.kernel, quantizers.LastValueQuantizer(4, per_axis=False, symmetric=True, narrow_range=True))]

    def set_quantize_weights(self, layer, weights):
        (layer.kernel,) = weights

    def get_config(self):
        return {}
"""


def test_a_file_with_wrappers_needs_only_the_users_own_classes(k, tfmot, tmp_path):
    (module := tmp_path / "mine.py").write_text(MODULE)
    config = runpy.run_path(module)["FourBitKernel"]()
    wrapped = tfmot.quantization.keras.QuantizeWrapperV2(k.layers.Dense(2), config)
    model = observed(k.Sequential([k.Input(RECORDS.shape[1:]), wrapped]))
    model.save(path := tmp_path / "model.h5")
    with pytest.raises(nnexport.Error, match=r"holds Dense and FourBitKernel.*--custom-objects"):
        nnexport.export(path)
    np.testing.assert_allclose(results(path, custom_objects=module)[0], model(RECORDS), atol=1e-5)


@pytest.mark.parametrize("wrapped", ["embedding", "recurrent"])
def test_a_wrapper_takes_a_mask_but_passes_none_on(k, tfmot, wrapped, tmp_path):
    layers = {
        "embedding": k.layers.Embedding(9, 3, mask_zero=True, embeddings_initializer="he_normal"),
        "recurrent": k.layers.GRU(4, return_sequences=True),
    }
    wrap = tfmot.sparsity.keras.prune_low_magnitude
    if wrapped == "recurrent":  # a pruned one cannot be saved as .h5
        wrap = partial(tfmot.clustering.keras.cluster_weights, number_of_clusters=4)
    layers[wrapped] = wrap(layers[wrapped])
    model = k.Sequential([k.Input((5,), dtype="int32"), *layers.values(), k.layers.GlobalAveragePooling1D()])
    model.save(tmp_path / "model.h5")
    words = np.array([[3, 0, 8, 0, 0]], np.int32)
    (found,) = Runner(bytes(nnexport.export(tmp_path / "model.h5"))).run([words])
    np.testing.assert_allclose(found, model(words), atol=1e-5)
