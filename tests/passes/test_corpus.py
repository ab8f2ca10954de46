"""The trained models, from float file to device."""

import json

import numpy as np
import pytest

from nnexport import formats, passes
from nnexport.datasets import open_dataset
from nnexport.formats.tflite import load_tflite
from nnexport.graph import Target
from nnexport.quantization import Quantizer, Recipe
from nnexport.runtime import Runner
from tests.ops.kernels import left_on_cpu, runner
from tests.passes.helpers import codes

# The ops in TensorFlow's conversion of each Keras model.
CONVERTERS_OPS = {
    "ad_autoencoder": 10,
    "mobilenetv3_small_imagenet": 116,
    "resnet8_cifar10": 16,
    "streaming_wakeword": 11,
    "vww_mobilenetv1": 31,
}
MODELS = [*CONVERTERS_OPS, "mnist_cnn"]


@pytest.mark.parametrize("name", CONVERTERS_OPS)
def test_keras_models_need_no_more_ops_than_the_converter(corpus, name):
    graph = formats.load(corpus / "models" / name / "model.h5").lower()
    passes.optimize(graph)
    assert len(graph) <= CONVERTERS_OPS[name]
    assert not {"TRANSPOSE", "SHAPE", "PACK"} & set(codes(graph))


def built(folder, scheme, target):
    """The quantized graph, and the feeds that it was calibrated on."""
    graph = load_tflite(folder / "model_float.tflite")
    passes.optimize(graph)
    meta = json.loads((folder / "meta.json").read_text())
    with np.load(folder / "calib.npz") as arrays:
        data = open_dataset((arrays["x"][:8] * np.float32(meta["scale"]) + np.float32(meta["offset"])), graph)
    quantizer = Quantizer(graph, Recipe.of(f"{scheme} | effort=fast", target=target), data)
    return quantizer.build(quantizer.plan), list(data.feeds())


@pytest.mark.parametrize("scheme", ["int8", "int16"])
@pytest.mark.parametrize("name", MODELS)
def test_micro_agrees_with_the_reference_kernels(corpus, name, scheme):
    graph, feeds = built(corpus / "models" / name, scheme, Target.MICRO)
    micro, reference = runner(graph, "micro"), Runner(graph, "reference")
    for feed in feeds[:3]:
        (found,), (expected,) = micro.run(feed), reference.run(feed)
        step = graph.outputs[0].quantization.scale
        assert np.ptp(expected) > 20 * step
        assert np.abs(found - expected).max() < 2.5 * step


@pytest.mark.parametrize("name", MODELS)
def test_vela_leaves_nothing_on_the_cpu(corpus, name, tmp_path):
    graph, _ = built(corpus / "models" / name, "int8", Target.ETHOS_U)
    assert left_on_cpu(graph, tmp_path) == []
